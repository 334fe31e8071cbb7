package guard

import (
	"bytes"
	"time"

	"github.com/tidwall/redcon"

	"streamguard/internal/command"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// mostWords leaves room for a trim in the longest command that Redis 6.2 takes.
const mostWords = 1<<20 - 6

// A Write is the verdict on an XADD. It is filled in place, since this is the hot path.
type Write struct {
	command.Options
	// Honoured means that the client's own clause counts, once Redis has accepted the write.
	Honoured bool
	Clause   rules.Trim // to send

	encoded      []byte // of the last clause, which is usually the next
	encodedWords int
	encodedFrom  rules.Trim
}

// Decide reads an XADD to a key that rule governs. If it is not well formed, that is the end of it: see Malformed.
func (w *Write) Decide(r *resp.Request, rule *rules.Rule, now time.Time) {
	w.ParseAdd(r.Args)
	w.Honoured, w.Clause = rule.Honours(&w.Trim, now), w.Trim
	rule.Rewrite(&w.Clause)
	if len(r.Args) > mostWords {
		w.Clause = rules.Trim{Refs: w.Clause.Refs} // the next write or sweep trims
	}
}

// Reject returns the verdict on a write that is malformed.
func (w *Write) Reject(r *resp.Request, rule *rules.Rule) Verdict {
	return malformed(r.Args, rule, w.Flaw)
}

// Rewritten reports whether the command differs from what the client sent.
func (w *Write) Rewritten() bool { return w.Clause.By != rules.NoTrim || w.Trim.By != rules.NoTrim }

// AppendHead appends all that is to stand before the entry's ID. The rest is r.From(w.IDAt).
func (w *Write) AppendHead(b []byte, r *resp.Request) []byte {
	if w.Clause != w.encodedFrom {
		var scratch [128]byte
		w.encoded, w.encodedWords, w.encodedFrom = w.encoded[:0], 0, w.Clause
		for word := range bytes.FieldsSeq(w.Clause.AppendWords(scratch[:0])) {
			w.encoded, w.encodedWords = redcon.AppendBulk(w.encoded, word), w.encodedWords+1
		}
	}
	words := 2 + w.encodedWords + len(w.Idempotent) + len(r.Args) - w.IDAt
	if w.NoMkStream {
		words++
	}
	b = append(append(redcon.AppendArray(b, words), r.Before(2)...), w.encoded...)
	if w.NoMkStream {
		b = redcon.AppendBulkString(b, "NOMKSTREAM")
	}
	for _, word := range w.Idempotent {
		b = redcon.AppendBulk(b, word)
	}
	return b
}

// A WriteCase is a Write with the stream's room, which a proxy takes from its last visit.
type WriteCase struct {
	Write
	stream  *rules.Stream
	request *resp.Request
}

// OpenWrite reads an XADD on a key that rule governs.
func OpenWrite(r *resp.Request, db int, rule *rules.Rule, pressure rules.Pressure, now time.Time) *WriteCase {
	c := &WriteCase{stream: &rules.Stream{Name: rules.Name{DB: db, Key: string(r.Args[1])}, Rule: rule, Pressure: pressure}, request: r}
	c.Decide(r, rule, now)
	return c
}

// Verdict decides the XADD, as far as the facts so far allow.
func (c *WriteCase) Verdict() Verdict {
	s, r := c.stream, c.request
	switch status := s.Status(); {
	case c.Malformed:
		return c.Reject(r, s.Rule)
	case s.Incomplete():
		return Verdict{Action: LookUp, Streams: []*rules.Stream{s}}
	case s.Err == nil && status.Full:
		return refuse(Full(&rules.Use{Name: s.Name, Rule: s.Rule}, s.Rule.RefuseFull(s.Name, &status.Room)))
	case s.Rule.Observe:
		return Verdict{}
	}
	return Verdict{Action: Rewrite, Send: append(c.AppendHead(nil, r), r.From(c.IDAt)...)}
}

// A ClientTrim is an XTRIM on a governed key.
type ClientTrim struct {
	command.Options
	Stream  *rules.Stream
	request *resp.Request
}

// OpenTrim reads an XTRIM on a key that rule governs.
func OpenTrim(r *resp.Request, db int, rule *rules.Rule) *ClientTrim {
	t := &ClientTrim{Stream: &rules.Stream{Name: rules.Name{DB: db, Key: string(r.Args[1])}, Rule: rule}, request: r}
	t.ParseTrim(r.Args)
	return t
}

// Verdict decides the XTRIM, as far as the facts so far allow.
func (t *ClientTrim) Verdict() Verdict {
	s, rule := t.Stream, t.Stream.Rule
	if t.Malformed {
		return malformed(t.request.Args, rule, t.Flaw)
	}
	if w := (Write{Options: t.Options, Clause: t.Trim}); !rule.Observe && rule.PassesTrim(&w.Clause) {
		return Verdict{Action: Rewrite, Send: w.AppendHead(nil, t.request)}
	}
	trim, refusal := s.JudgeTrim(t.Trim)
	if s.Err != nil {
		refusal = rule.RefuseUnchecked(rules.TrimsEntries, s.Err)
	}
	switch {
	case s.Incomplete():
		return Verdict{Action: LookUp, Streams: []*rules.Stream{s}}
	case refusal.Refused():
		return refuse(&Refusal{Refusal: refusal, Name: s.Name, Rule: rule, Command: "XTRIM", Trim: t.Trim, Err: s.Err})
	case rule.Observe:
		return Verdict{}
	}
	return Verdict{Action: Trim, Trim: trim}
}
