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
	o := rules.ParseAdd(r.Args)
	if o.Malformed {
		s.forwardMalformed(r, o)
		return
	}
	if !s.accepted {
		s.refuse(harmlessAdd(r), noAuth, nil)
		return
	}

	s.steer(shared, len(r.Raw)) // first, so that nothing delays a write once it is admitted
	w := streams.Write{
		DB: s.database(), Key: r.Args[1], Rule: rule, Own: rules.Plausible(o.Trim, s.now),
		Bytes: int64(len(r.From(o.IDAt))), Time: s.now,
		Delayed: s.tx != nil || s.mayBlock, Queued: s.tx != nil, Pause: s.pause,
	}
	a := s.server.keeper.Admit(&w)
	if a.Full != nil {
		s.refuse(harmlessAdd(r), rule.RefuseFull(string(w.Key), a.Full), s.event(r, rule, rules.Trim{}))
		return
	}

	e := expectation{ticket: a.Ticket}
	if wish := rule.Unmet(w.Own, a.Trim); s.tx != nil || wish.By != rules.NoTrim {
		s.answerLater(&e, wish)
	}
	s.expect(&e)
	s.batch = appendAddHead(s.batch, r, &o, a.Trim)
	s.put(r.From(o.IDAt))
}

// answerLater hands e's ticket back when the write has run, which in MULTI is not when
// it is answered.
func (s *session) answerLater(e *expectation, wish rules.Trim) {
	ticket := e.ticket
	e.ticket = streams.Ticket{}
	if wish.By == rules.NoTrim {
		s.tx.hold(ticket)
		return
	}
	s.whenRun(e, func(ok bool) {
		if !ok {
			wish = rules.Trim{}
		}
		s.server.keeper.Answered(&ticket, wish)
	})
}

// appendAddHead appends all of an XADD that comes before its ID, with trim as its clause.
func appendAddHead(b []byte, r *resp.Request, o *rules.Options, trim rules.Trim) []byte {
	others := len(r.Args) - o.IDAt + len(o.Idempotent)
	if o.NoMkStream {
		others++
	}
	b = appendTrimmed(b, r, trim, others)
	if o.NoMkStream {
		b = redcon.AppendBulkString(b, "NOMKSTREAM")
	}
	for _, word := range o.Idempotent {
		b = redcon.AppendBulk(b, word)
	}
	return b
}

// appendTrimmed appends r's name and key and then trim, as a command that has others more
// arguments to come.
func appendTrimmed(b []byte, r *resp.Request, trim rules.Trim, others int) []byte {
	var scratch [96]byte
	words := trim.AppendWords(scratch[:0])
	b = redcon.AppendArray(b, 2+bytes.Count(words, []byte{' '})+others)
	b = redcon.AppendBulk(redcon.AppendBulk(b, r.Args[0]), r.Args[1])
	for len(words) > 0 {
		end := 1
		for end < len(words) && words[end] != ' ' {
			end++
		}
		b, words = redcon.AppendBulk(b, words[1:end]), words[end:]
	}
	return b
}

// nonsense is no option, number or ID to any server.
var nonsense = []byte("?")

// harmlessAdd needs the same permissions as r, and fails before it does anything.
func harmlessAdd(r *resp.Request) []byte {
	return resp.Command(r.Args[0], r.Args[1], nonsense, nonsense, nonsense)
}

// forwardMalformed lets Redis word the error, and makes sure that there is one.
func (s *session) forwardMalformed(r *resp.Request, o rules.Options) {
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
