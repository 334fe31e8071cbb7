package trim

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"

	"streamguard/internal/archive"
	"streamguard/internal/audit"
	"streamguard/internal/inspect"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// Under an archive, a trim is: read the oldest entries, make them durable, and then remove just
// those. No other trim removes anything, so none has to trust the mark.

const (
	// fileBytes is about the most that goes into one file, and cautiousBytes while the archive is failing.
	fileBytes, cautiousBytes = 12 << 20, 64 << 10
	// commitEntries is as many as archived.lua can count in a few milliseconds.
	commitEntries = 2000
)

// A batch is entries that are on their way to the archive.
type batch struct {
	plan    rules.Archiving
	entries []archive.Entry
	cuts    []*rules.Cut // that takes each
	gone    int64        // how many had ever left the stream before they were read; unknown if negative
	more    bool         // they are not all that may go
}

func (b *batch) read(ctx context.Context, h *archive.History) error {
	most, before := b.plan.Most()
	room := int64(fileBytes)
	if h.Trouble() != nil {
		room = cautiousBytes
	}
	for from := (rules.ID{}); int64(len(b.entries)) < most; from = b.entries[len(b.entries)-1].ID.Next() {
		if b.more = room <= 0; b.more {
			break
		}
		page, err := h.Live(ctx, "xrange", from, before.Previous(), most-int64(len(b.entries)))
		if err != nil || len(page) == 0 {
			return err
		}
		if b.entries == nil {
			n := min(most, 1+room/int64(len(page[0].Raw)))
			b.entries, b.cuts = make([]archive.Entry, 0, n), make([]*rules.Cut, 0, n)
		}
		for _, e := range page {
			c := b.plan.Takes(int64(len(b.entries)), e.ID)
			if c == nil {
				return nil
			}
			b.entries, b.cuts, room = append(b.entries, e), append(b.cuts, c), room-int64(len(e.Raw))
		}
	}
	return nil
}

// commit removes entries from i on, as many as one step takes, and returns how many that is.
func (t *Trimmer) commit(b *batch, i int, h *archive.History, rule *rules.Rule) (int, error) {
	c, n := b.cuts[i], 1
	for n < commitEntries && i+n < len(b.cuts) && b.cuts[i+n] == c {
		n++
	}
	last, digest := &b.entries[i+n-1], sha1.New()
	for name, value := range last.Fields() {
		digest.Write(name)
		digest.Write(value)
	}
	w := words{"2", h.Key, inspect.MarkKey(h.Name), h.Revision}.number(archive.MarkLasts.Milliseconds())
	w = append(w, b.entries[i].ID.String(), last.ID.String(), hex.EncodeToString(digest.Sum(nil))).number(int64(n), c.Keep, b.gone+int64(i))
	reply, err := archivedScript.ask(t.Redis.For(h.DB, h.Key).WithTimeout(archivePatience), w.flag(!c.Loss && !rule.DropUnacked).set(b.plan.Ignored))
	if err != nil {
		return 0, err
	}
	return int(resp.Integers(reply)[0]), nil
}

// archiveStep moves one file's worth of what plan decides to the archive. Unless action is empty,
// that is audited. It reports whether a further step may move more.
func (t *Trimmer) archiveStep(ctx context.Context, s *rules.Stream, plan func() rules.Archiving, action audit.Action) (moved Removal, more bool, err error) {
	b := &batch{}
	t.Redis.Resolve(ctx, []*rules.Stream{s}, func(int) {
		if b.plan = plan(); len(b.plan.Cuts) > 0 {
			s.Has(rules.Size)
		}
	})
	most, before := b.plan.Most()
	if s.Err != nil || most == 0 || before == (rules.ID{}) {
		return moved, false, s.Err
	}
	entrySize, memory := s.Bytes/max(1, s.Len), t.archiver(s.Rule).memory
	size := min(archiveMemory, max(entrySize, min(fileBytes, most*entrySize)))
	if err := memory.Acquire(ctx, size); err != nil {
		return moved, false, err
	}
	defer memory.Release(size)
	h, err := t.Archives.For(s.Rule).Open(ctx, s.Name, s.Rule)
	if err != nil {
		return moved, false, err
	}
	ends := &rules.Stream{Name: s.Name, Rule: s.Rule, Wanted: rules.Ends, Large: entrySize > largeEntry}
	t.Redis.Look(ctx, ends)
	if b.gone = ends.Added - ends.Len; ends.Added == 0 {
		b.gone = -rules.Unlimited
	}
	opened := h.Mark
	if err := errors.Join(ends.Err, b.read(ctx, h)); err != nil || len(b.entries) == 0 || h.Mark != opened {
		return moved, err == nil && h.Mark != opened, err // another process is at it
	}
	file, err := h.Write(ctx, b.entries)
	done := 0
	for n := 1; err == nil && n > 0 && done < len(b.entries); done += n {
		if n, err = t.commit(b, done, h, s.Rule); n > 0 {
			moved.Add(Removal{int64(n), b.entries[done].ID, b.entries[done+n-1].ID.Next()})
		}
	}
	t.recordArchived(s, b, done, action)
	if _, refused := errors.AsType[inspect.ReplyError](err); refused && done == 0 { // or else each try would leave a file
		return moved, false, errors.Join(err, h.Discard(ctx, file))
	}
	if err != nil || done == len(b.entries) { // after any other error, the trim may have been made
		return moved, err == nil && (b.more || int64(done) == s.Rule.MaxTrim), err
	}
	// The rest stay in Redis, where a client may yet delete them on purpose.
	if done > 0 {
		_, err = h.Write(ctx, b.entries[:done])
	}
	if err == nil {
		err = h.Discard(ctx, file)
	}
	return moved, err == nil, err
}

func (t *Trimmer) recordArchived(s *rules.Stream, b *batch, done int, action audit.Action) {
	for from, i := 0, 1; i <= done && action != ""; i++ {
		if i == done || b.cuts[i] != b.cuts[from] {
			e := Removal{int64(i - from), b.entries[from].ID, b.entries[i-1].ID.Next()}.Into(eventOn(s, action))
			e.Archived = true
			t.record(s, *b.cuts[from], e)
			from = i
		}
	}
}

// fruitlessSteps is how often a step may lose to another process, or to a change of the stream.
const fruitlessSteps = 20

// archiveAllOf takes steps until plan has nothing left.
func (t *Trimmer) archiveAllOf(ctx context.Context, name rules.Name, rule *rules.Rule, plan func(*rules.Stream, Removal) rules.Archiving, action audit.Action) (all Removal, err error) {
	for fruitless, more := 0, true; more; {
		var moved Removal
		s := t.archivable(name, rule)
		moved, more, err = t.archiveStep(ctx, s, func() rules.Archiving { return plan(s, all) }, action)
		all.Add(moved)
		if moved.Removed == 0 && more {
			if fruitless++; fruitless == fruitlessSteps {
				return all, errors.New("the stream keeps changing")
			}
		}
	}
	return all, err
}

func (t *Trimmer) archivable(name rules.Name, rule *rules.Rule) *rules.Stream {
	s := &rules.Stream{Name: name, Rule: rule}
	s.Pressure, _ = t.Ledger.Pressure(name, rule, t.Redis.Owner(name.Key).Addr)
	return s
}

// Drain archives all that is past a stream's limits, and returns how many entries that was.
func (t *Trimmer) Drain(ctx context.Context, name rules.Name, rule *rules.Rule, action audit.Action) (int64, error) {
	var length int64 // writers must not keep it from ending
	moved, err := t.archiveAllOf(ctx, name, rule, func(s *rules.Stream, moved Removal) rules.Archiving {
		plan := s.Archiving(rules.ClientTrim{})
		if moved.Removed == 0 {
			length = s.Len
		} else if moved.Removed >= length {
			return rules.Archiving{}
		}
		return plan
	}, action)
	return moved.Removed, err
}

// archiveForClient makes a client's trim. If the archive is down, that goes as far as is safe: nowhere.
func (t *Trimmer) archiveForClient(trim *rules.GuardedTrim, rule *rules.Rule) (Removal, error) {
	if t.archiveDown(trim.Name, rule) != "" {
		return Removal{}, nil
	}
	moved, err := t.archiveAllOf(context.Background(), trim.Name, rule, func(s *rules.Stream, moved Removal) rules.Archiving {
		return s.ArchivingFor(trim, trim.Most-moved.Removed)
	}, "")
	if inspect.Denied(err) {
		return moved, err
	}
	return moved, nil
}

// archiveIdle empties a stream that is past max_idle, and reports whether it is empty.
func (t *Trimmer) archiveIdle(ctx context.Context, r *review) bool {
	if t.archiveDown(r.Name, r.Rule) != "" && t.running.Load() {
		return false
	}
	moved, err := t.archiveAllOf(ctx, r.Name, r.Rule, func(s *rules.Stream, _ Removal) rules.Archiving { return s.ArchivingAll(r.LastID) }, audit.Sweep)
	if r.Len, r.visit.removed = r.Len-moved.Removed, r.visit.removed+moved.Removed; err != nil {
		r.Err = fmt.Errorf("it is past max_idle, and cannot be archived: %w", err)
	}
	return err == nil && r.Len == 0
}

func (t *Trimmer) archiveDown(name rules.Name, rule *rules.Rule) string {
	if rule.Archives() {
		if err := t.Archives.For(rule).TroubleOf(name); err != nil {
			return err.Error()
		}
	}
	return ""
}
