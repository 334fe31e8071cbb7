package proxy

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/tidwall/redcon"

	"streamguard/internal/archive"
	"streamguard/internal/command"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// This file makes the reply to a read from the archive and Redis together.

// An excerpt is a part's entries. A reply starts with their number, so those that do not fit in
// memory are read twice: to count them, and to send them.
type excerpt struct {
	*part
	count int64
	held  []byte
	rest  cursor   // what follows those
	next  rules.ID // what follows all
}

// A cursor is what is left of a range.
type cursor struct {
	from, to rules.ID
	left     int64
}

// next returns the next page, or none at the end. It blocks.
func (c *cursor) next(ctx context.Context, h *archive.History, newest bool) (page []archive.Entry, err error) {
	if c.left > 0 {
		page, err = h.Page(ctx, c.from, c.to, c.left, newest)
	}
	if c.left -= int64(len(page)); len(page) == 0 {
		return nil, err
	}
	if last := page[len(page)-1].ID; newest {
		c.to = last.Previous()
	} else if c.from = last.Next(); last == rules.End {
		c.left = 0
	}
	return page, err
}

func appendEntries(b []byte, page []archive.Entry) []byte {
	b = slices.Grow(b, int(archive.Size(page)))
	for i := range page {
		b = append(b, page[i].Raw...)
	}
	return b
}

// gather reads a part's entries, and holds those that fit in room. It blocks.
func (r *read) gather(ctx context.Context, p *part, room int) (*excerpt, error) {
	e, at := &excerpt{part: p}, cursor{p.From, p.To, r.Count}
	for holding := true; ; {
		before := at
		page, err := at.next(ctx, p.history, r.Newest)
		if e.next = at.from; len(page) == 0 {
			return e, err
		}
		if holding && len(e.held)+int(archive.Size(page)) > room {
			holding, e.rest, e.rest.left = false, before, 0
			if r.Newest { // entries may be added meanwhile
				e.rest.to = page[0].ID
			}
		}
		if e.count += int64(len(page)); holding {
			e.held = appendEntries(e.held, page)
		} else if e.rest.left += int64(len(page)); !r.Newest {
			e.rest.to = page[len(page)-1].ID
		}
	}
}

// excerpts returns one for each part, or none if Redis's reply will do. With anyway, that is not to be had.
func (r *read) excerpts(anyway bool) (all []*excerpt, failure []byte) {
	ctx, archived := context.Background(), false
	for _, p := range r.parts {
		if p.inRedis && !anyway {
			continue
		}
		some, err := p.open(ctx, r.server.Trimmer.Archives)
		if err != nil {
			return nil, r.server.unreadable(p, err)
		}
		archived = archived || some
	}
	if !archived && !anyway {
		return nil, nil
	}
	room := mostHeld
	for _, p := range r.parts {
		if p.inRedis && !anyway {
			continue
		}
		e, err := r.gather(ctx, p, room)
		if err != nil {
			return nil, r.server.unreadable(p, err)
		}
		all, room = append(all, e), room-len(e.held)
	}
	if archived && len(r.Ranges) == 1 && !r.Newest {
		r.replaying = &part{Range: command.Range{From: all[0].next}, name: all[0].name, rule: all[0].rule, history: all[0].history}
	}
	return all, nil
}

// answerFromHistory answers the read if it needs the archive, or if Redis's reply was cut, and reports whether it did.
func (r *read) answerFromHistory(reply []byte, cut bool) bool {
	all, failure := r.offloadExcerpts(cut)
	return r.answerWith(all, failure, reply, cut)
}

func (r *read) offloadExcerpts(anyway bool) (all []*excerpt, failure []byte) {
	r.Offload(func() { all, failure = r.excerpts(anyway) })
	return all, failure
}

func (r *read) answerWith(all []*excerpt, failure, reply []byte, cut bool) bool {
	switch {
	case failure != nil:
		r.Reply(failure)
	case all == nil:
		return false
	case r.Named:
		return r.answerNamed(all, reply, cut)
	default:
		r.ReplyInParts(func(write func([]byte) bool) bool { return r.send(all[0], write) })
	}
	return true
}

// mostOfOthers bounds what a long reply has of each stream that has no part, since that is held whole.
const mostOfOthers = 1000

// answerNamed puts excerpts in the reply to an XREAD, among the other streams that Redis's has.
func (r *read) answerNamed(all []*excerpt, reply []byte, cut bool) bool {
	bySpan := map[[2]string]*excerpt{}
	for _, e := range all {
		bySpan[[2]string{string(e.Key), string(e.ID)}] = e
	}
	of := func(span command.Range) *excerpt { return bySpan[[2]string{string(span.Key), string(span.ID)}] }
	if cut {
		reply = nil
	}
	if others := slices.DeleteFunc(slices.Clone(r.Ranges), func(span command.Range) bool { return of(span) != nil }); cut && len(others) > 0 {
		if reply = r.Ask(command.Own, command.XRead(others, min(r.Count, mostOfOthers), -1), false); resp.Failed(reply) {
			r.Reply(reply)
			return true
		}
	}
	fromRedis := entriesByKey(reply)
	type stream struct {
		key     []byte
		excerpt *excerpt
		entries []byte
	}
	var streams []stream
	for _, span := range r.Ranges {
		if e := of(span); e != nil && e.count > 0 {
			streams = append(streams, stream{key: span.Key, excerpt: e})
		} else if entries := fromRedis[string(span.Key)]; e == nil && entries != nil {
			streams = append(streams, stream{key: span.Key, entries: entries})
		}
	}
	if streams == nil {
		return false
	}
	r.ReplyInParts(func(write func([]byte) bool) bool {
		head := redcon.AppendArray(nil, len(streams))
		if r.Identity.RESP3 {
			head[0] = '%'
		}
		for _, s := range streams {
			if !r.Identity.RESP3 {
				head = redcon.AppendArray(head, 2)
			}
			if !write(append(redcon.AppendBulk(head, s.key), s.entries...)) || s.excerpt != nil && !r.send(s.excerpt, write) {
				return false
			}
			head = nil
		}
		return true
	})
	return true
}

// entriesByKey takes a reply to XREAD apart, in either protocol.
func entriesByKey(reply []byte) map[string][]byte {
	byKey, words := map[string][]byte{}, resp.Elements(reply)
	if resp.HasPrefix(reply, "*") {
		pairs := words
		words = nil
		for _, pair := range pairs {
			words = append(words, resp.Elements(pair)...)
		}
	}
	for pair := range slices.Chunk(words, 2) {
		byKey[resp.Text(pair[0])] = pair[len(pair)-1]
	}
	return byKey
}

var errShrunk = errors.New("entries were deleted while a long reply was being sent")

// send writes an excerpt as an array, and reports whether all of it went.
func (r *read) send(e *excerpt, write func([]byte) bool) bool {
	sent := write(redcon.AppendArray(nil, int(e.count))) && write(e.held)
	for sent && e.rest.left > 0 {
		var page []archive.Entry
		var err error
		r.Offload(func() { page, err = e.rest.next(context.Background(), e.history, r.Newest) })
		if len(page) == 0 {
			slog.Warn("a client was disconnected, since its reply could not be finished", "key", rules.Escape(e.name.Key), "error", cmp.Or(err, errShrunk))
			return false
		}
		for i := 0; i < len(page) && sent; i++ {
			sent = write(page[i].Raw)
		}
	}
	return sent
}

// unreadable reports that a part cannot be read, and returns the client's error.
func (s *Server) unreadable(p *part, err error) []byte {
	s.Monitor.ArchiveUnreadable(p.rule, p.name, err)
	s.complain.Do(func() {
		slog.Error("a read needs the archive, which cannot answer", "key", rules.Escape(p.name.Key), "error", err)
	})
	return resp.Error("ARCHIVE this read may need archived entries of " + rules.Quote(p.name.Key) + ", which cannot be had: " + err.Error())
}
