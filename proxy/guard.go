package proxy

import (
	"streamguard/internal/audit"
	"streamguard/internal/resp"
	"streamguard/internal/streams"
	"streamguard/rules"
)

// The guards here are on commands that remove some of one stream's entries.

// judge looks a stream up as the commands so far have left it, and sets f's refusal to the
// verdict. It reports false if the session ended.
func (s *session) judge(f *finding, l *streams.Lookup, verdict func(*rules.Stream) string) bool {
	if !s.settle() {
		return false
	}
	l.Acks = s.tx.acked(streamName{f.db, f.key})
	s.server.Redis.Look(f.db, l)
	s.conclude(f, l, verdict)
	return true
}

// conclude sets f's refusal from a look-up that has been made.
func (s *session) conclude(f *finding, l *streams.Lookup, verdict func(*rules.Stream) string) {
	l.Growing = s.tx.expects(streamName{f.db, f.key})
	l.Exists = l.Exists || l.Growing
	if s.tx != nil && s.tx.blind != "" && (l.Exists || !l.Unlikely) {
		f.refusal = f.rule.RefuseBlind(s.tx.blind)
	} else if l.Err == nil {
		f.refusal = verdict(&l.Stream)
	}
	if l.Err != nil {
		f.refusal = f.rule.RefuseUnchecked(l.Err)
	}
}

func (s *session) xtrim(r *resp.Request) {
	rule := s.ruleFor(r)
	if rule == nil {
		s.forward(shared, r)
		return
	}
	o := &s.options
	if o.ParseTrim(r.Args); s.unguarded(r, rule, o.Flaw) {
		return
	}
	f, verdict := s.finding(rule, r.Args[1]), rule.JudgeTrim(o.Trim, nil)
	f.trim, f.refusal = o.Trim, verdict.Refusal
	if verdict.LookUp && !s.judge(f, streams.NewLookup(f.key, rule), func(stream *rules.Stream) string {
		verdict = rule.JudgeTrim(o.Trim, stream)
		return verdict.Refusal
	}) {
		return
	}
	if s.refuses(r, f) {
		return
	}
	e := s.audited(r, f)
	s.steer(shared, len(r.Raw))
	if s.expect(&e); rule.Observe {
		s.put(r.Raw)
	} else {
		s.putHead(r, o, &verdict.Trim)
	}
}

func (s *session) xdel(r *resp.Request) {
	rule := s.ruleFor(r)
	if rule == nil || len(r.Args) < s.last.command.risk.Least {
		s.forward(shared, r)
		return
	}
	d := rules.ParseDeletion(r.Args)
	if s.unguarded(r, rule, d.Flaw) {
		return
	}
	f := s.finding(rule, r.Args[1])
	l := streams.NewLookup(f.key, rule)
	if l.IDs = d.IDs; rule.Guards(rules.TakesEntries) && !s.judge(f, l, func(stream *rules.Stream) string {
		return rule.JudgeDeletion(commandName(r), &d, stream)
	}) {
		return
	}
	if !s.refuses(r, f) {
		s.send(shared, r.Raw, s.audited(r, f))
	}
}

// audited returns the expectation that audits how many entries r removes.
func (s *session) audited(r *resp.Request, f *finding) (e expectation) {
	// A transaction holds many of these, so they share all but the key.
	event, key := s.event(audit.ClientRemove, r, f), f.key
	if event.Key, event.Error = "", ""; s.lastRemoval == nil || *s.lastRemoval != event {
		s.lastRemoval = new(event)
	}
	shared := s.lastRemoval
	s.whenRun(&e, func(reply []byte) {
		event := *shared
		event.Key = key
		counts := integers(reply)
		for _, n := range counts {
			if reply[0] == ':' || n == 1 { // XDELEX and XACKDEL give a code for each ID
				event.Removed += n
			}
		}
		if event.Removed > 0 || len(counts) > 0 && event.Trim.By != rules.NoTrim {
			s.server.Audit.Record(event)
		}
	})
	return e
}

// xack notes what a transaction will have acknowledged, for the guards that follow in it.
func (s *session) xack(r *resp.Request) {
	if s.tx != nil && len(r.Args) > 3 && s.ruleFor(r) != nil {
		s.tx.credit(streamName{s.tx.db, string(r.Args[1])}, string(r.Args[2]), r.Args[3:])
	}
	s.forward(shared, r)
}
