package proxy

import (
	"bytes"
	"time"

	"github.com/tidwall/redcon"

	"streamguard/internal/audit"
	"streamguard/internal/resp"
	"streamguard/internal/streams"
	"streamguard/rules"
)

// mostWords leaves room for a trim in the longest command that Redis 6.2 takes.
const mostWords = 1<<20 - 6

func (s *session) xadd(r *resp.Request) {
	rule := s.ruleFor(r)
	if rule == nil {
		s.forward(shared, r)
		return
	}
	o := &s.options
	if o.ParseAdd(r.Args); s.unguarded(r, rule, o.Flaw) {
		return
	}

	s.steer(shared, len(r.Raw)) // first, so that nothing delays a write once it is admitted
	o.Trim.Vet(s.wall)
	w := &s.write
	w.DB, w.Key, w.Rule, w.Bytes, w.Time = s.database(), r.Args[1], rule, int64(len(r.From(o.IDAt))), s.now
	w.Queued, w.Delayed = s.tx != nil, s.tx != nil || s.mayBlock
	var e expectation
	full := s.server.Keeper.Admit(w, &e.ticket)
	w.Key = nil // it would keep the request's buffer alive
	if full != nil {
		f := s.finding(rule, r.Args[1])
		if f.refusal = rule.RefuseFull(f.db, f.key, full); s.refuses(r, f) {
			return
		}
	}
	switch {
	case rule.Unmet(&o.Trim, &w.Trim):
		s.wish(&e, o.Trim)
	case s.tx != nil && !s.tx.doomed && e.ticket.Valid():
		s.tx.hold(&e.ticket)
	}
	if s.tx != nil && !s.tx.coming[streamName{w.DB, string(r.Args[1])}] {
		s.tx.expect(streamName{w.DB, string(r.Args[1])})
	}
	if s.expect(&e); rule.Observe {
		s.observeRewrite(r, rule)
		s.put(r.Raw)
		return
	}
	if len(r.Args) > mostWords {
		w.Trim.Strip(&o.Trim) // the next write or sweep trims
	}
	s.rewritten = w.Trim.By != rules.NoTrim || o.Trim.By != rules.NoTrim
	s.putHead(r, o, &w.Trim)
	s.put(r.From(o.IDAt))
}

// observeRewrite audits, at most once a second, that the client's own clause would be set aside.
func (s *session) observeRewrite(r *resp.Request, rule *rules.Rule) {
	if own := &s.options.Trim; rule.Replaces(own) && s.now.Sub(s.rewriteSeen) > time.Second {
		event := s.event(audit.Rewrite, r, s.finding(rule, r.Args[1]))
		event.Trim, event.Observed, s.rewriteSeen = *own, true, s.now
		s.server.Audit.Record(event)
	}
}

// wish has the client's own clause applied afterwards, if Redis accepts the write that e is for.
func (s *session) wish(e *expectation, own rules.Trim) {
	ticket := e.ticket
	e.ticket = streams.Ticket{}
	s.whenRun(e, func(reply []byte) {
		if !hasPrefix(reply, "$") || hasPrefix(reply, "$-1") {
			own = rules.Trim{}
		}
		s.server.Keeper.Answered(&ticket, own)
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

// lookAhead bounds how many commands expectWrites reads ahead.
const lookAhead = 100

// pause runs when a write is about to wait for the keeper.
func (s *session) pause(why streams.Wait) {
	switch s.flush(); {
	case why == streams.ForRoom && s.mayBlock:
		s.settle()
	case why == streams.ForFirstLookUp:
		s.expectWrites()
	}
}

// expectWrites lets the first look-ups of a pipeline's later streams share a round trip.
func (s *session) expectWrites() {
	ahead := s.in.Ahead()
	for range lookAhead {
		r, _ := ahead.Next()
		if r == nil {
			return
		}
		if len(r.Args) > 1 && rules.Is(r.Args[0], "XADD") && s.server.Keeper.Rules().For(s.database(), r.Args[1]) != nil {
			s.server.Keeper.Expect(s.database(), r.Args[1])
		}
	}
}
