package proxy

import (
	"bytes"
	"slices"

	"github.com/tidwall/redcon"

	"streamguard/internal/resp"
	"streamguard/internal/streams"
	"streamguard/rules"
)

// ruleFor returns the rule that governs argument i of r, or nil.
func (s *session) ruleFor(r *resp.Request, i int) *rules.Rule {
	if i >= len(r.Args) {
		return nil
	}
	return s.server.rules.For(s.database(), r.Args[i])
}

func (s *session) xadd(r *resp.Request) {
	rule := s.ruleFor(r, 1)
	if rule == nil {
		s.forward(shared, r)
		return
	}
	o := &s.options
	if o.ParseAdd(r.Args); o.Malformed {
		s.forwardMalformed(r, o)
		return
	}
	if !s.accepted {
		s.refuse(harmlessAdd(r), noAuth, nil)
		return
	}

	s.steer(shared, len(r.Raw)) // first, so that nothing delays a write once it is admitted
	o.Trim.Vet(s.now)
	w := &s.write
	w.DB, w.Key, w.Rule, w.Bytes, w.Time = s.database(), r.Args[1], rule, int64(len(r.From(o.IDAt))), s.now
	w.Queued, w.Delayed = s.tx != nil, s.tx != nil || s.mayBlock
	var e expectation
	full := s.server.keeper.Admit(w, &e.ticket)
	w.Key = nil // it would keep the request's buffer alive
	switch {
	case full != nil:
		s.refuse(harmlessAdd(r), rule.RefuseFull(string(r.Args[1]), full), s.event(r, rule, rules.Trim{}))
		return
	case rule.Unmet(&o.Trim, &w.Trim):
		s.wish(&e, o.Trim)
	case s.tx != nil:
		s.tx.hold(&e.ticket)
	}
	s.expect(&e)
	s.putHead(r, o, &w.Trim)
	s.put(r.From(o.IDAt))
}

// wish has the client's own clause applied afterwards, if Redis accepts the write that e is for.
func (s *session) wish(e *expectation, own rules.Trim) {
	ticket := e.ticket
	e.ticket = streams.Ticket{}
	s.whenRun(e, func(reply []byte) {
		if !hasPrefix(reply, "$") || hasPrefix(reply, "$-1") {
			own = rules.Trim{}
		}
		s.server.keeper.Answered(&ticket, own)
	})
}

// putHead adds to the batch all that stands before an XADD's ID, or all of an XTRIM,
// with trim in place of the client's clause.
func (s *session) putHead(r *resp.Request, o *rules.Options, trim *rules.Trim) {
	s.clause.set(trim)
	words := 2 + s.clause.words + len(o.Idempotent) + len(r.Args) - o.IDAt
	if o.NoMkStream {
		words++
	}
	b := append(append(redcon.AppendArray(s.batch, words), r.Before(2)...), s.clause.encoded...)
	if o.NoMkStream {
		b = redcon.AppendBulkString(b, "NOMKSTREAM")
	}
	for _, word := range o.Idempotent {
		b = redcon.AppendBulk(b, word)
	}
	s.batch = b
}

// A clause is the encoding of the last trim that a session sent, which is usually the next.
type clause struct {
	trim    rules.Trim
	words   int
	encoded []byte
}

func (c *clause) set(trim *rules.Trim) {
	if *trim == c.trim {
		return
	}
	var scratch [128]byte
	*c = clause{trim: *trim, encoded: c.encoded[:0]}
	for word := range bytes.FieldsSeq(trim.AppendWords(scratch[:0])) {
		c.words, c.encoded = c.words+1, redcon.AppendBulk(c.encoded, word)
	}
}

// nonsense is no option, number or ID to any server.
var nonsense = []byte("?")

// harmlessAdd needs the same permissions as r, and fails before it does anything.
func harmlessAdd(r *resp.Request) []byte {
	return resp.Command(r.Args[0], r.Args[1], nonsense, nonsense, nonsense)
}

// forwardMalformed lets Redis word the error, and makes sure that there is one.
func (s *session) forwardMalformed(r *resp.Request, o *rules.Options) {
	args := slices.Clone(r.Args)
	if o.Unknown > 0 {
		args[o.Unknown] = nonsense
	}
	s.send(shared, resp.Command(args...), expectation{})
}

// lookAhead bounds how many commands beforeLookUp reads ahead.
const lookAhead = 100

// beforeLookUp runs when a write is about to wait. If that is for a stream's first
// look-up, the pipeline's later streams may need theirs too, and can share the round trip.
func (s *session) beforeLookUp(first bool) {
	s.flush()
	if !first {
		return
	}
	ahead := s.in.Ahead()
	for range lookAhead {
		r, _ := ahead.Next()
		if r == nil {
			return
		}
		if rule := s.ruleFor(r, 1); rule != nil && rules.Is(r.Args[0], "XADD") {
			s.server.keeper.Expect(s.database(), r.Args[1], rule)
		}
	}
}
