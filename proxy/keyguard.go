package proxy

import (
	"context"
	"slices"
	"time"

	"streamguard/internal/audit"
	"streamguard/internal/resp"
	"streamguard/internal/streams"
	"streamguard/rules"
)

// The guards here are on commands that take whole keys, or change groups.

// A stake is a governed key that a command puts at risk.
type stake struct {
	*finding
	harm   rules.Harm
	lookup *streams.Lookup // nil unless it may hold a stream that the command would harm
}

// The index lacks streams that were made around this proxy since the last sweep. So a client's
// keys are looked up anyway, until that has found no stream `doubts` times. It
// regains one doubt a second. So a cache that shares the pattern soon costs next to nothing.
const doubts = 8

func (s *session) doubtsIndex() bool { return s.now > s.trustsUntil }

func (s *session) spendDoubt() {
	if s.doubtsIndex() {
		s.trustsUntil = max(s.trustsUntil, s.now.Add(-doubts*time.Second)).Add(time.Second)
	}
}

// stakes returns those of r's keys that need attention. For most commands there are none.
func (s *session) stakes(r *resp.Request, risk *rules.Risk) (all []stake) {
	if len(r.Args) < risk.Least {
		return nil
	}
	for _, find := range risk.Spans {
		span := find(r.Args, s.wall)
		if span.DB == rules.AnyDB {
			span.DB = s.database()
		} else if s.accepted && s.server.Keeper.Rules().InDB(span.DB) {
			if exists, err := s.server.Redis.HasDB(context.Background(), span.DB); !exists && err == nil {
				continue
			}
		}
		for i := span.From; i < span.To; i += span.Step {
			rule := s.consult(span.DB, r.Args[i])
			if rule == nil {
				continue
			}
			look := span.Harm&(rules.DropsPending|rules.BringsExpiry) != 0 && rule.Guards(span.Harm)
			if span.Harm&(rules.TakesKey|rules.SetsExpiry) != 0 {
				may, sure := s.server.Keeper.MayBeStream(r.Args[i])
				look = look || may || (!sure || s.doubtsIndex()) && rule.Guards(span.Harm)
			}
			if !look && span.Harm&(rules.MovesGroup|rules.BringsStream) == 0 {
				continue
			}
			st := stake{finding: &finding{rule: rule, db: span.DB, key: string(r.Args[i])}, harm: span.Harm}
			if look {
				st.lookup = streams.NewLookup(st.key, rule)
				st.lookup.Unlikely = true
			}
			all = append(all, st)
		}
	}
	return all
}

func (s *session) guardKeys(r *resp.Request) {
	c := &s.last.command
	stakes := s.stakes(r, &c.risk)
	if len(stakes) > 0 {
		strictest := stakes[max(0, slices.IndexFunc(stakes, func(st stake) bool { return !st.rule.Observe }))].rule
		if s.unguarded(r, strictest, c.risk.FlawIn(r.Args)) || !s.judgeStakes(r, stakes) {
			return
		}
	}
	if slices.ContainsFunc(stakes, func(st stake) bool { return st.lookup != nil && st.lookup.Err == nil && !st.lookup.Exists }) {
		s.spendDoubt()
	}
	for _, st := range stakes {
		if s.refuses(r, st.finding) {
			return
		}
	}

	var e expectation
	if len(stakes) > 0 {
		s.follow(&e, r, stakes)
	}
	if s.tx != nil && rules.Has(r.Args[:1], "RENAME", "RENAMENX") {
		s.tx.blind = "RENAME"
	}
	s.send(c.route, r.Raw, e)
}

// judgeStakes reports false if the session ended.
func (s *session) judgeStakes(r *resp.Request, stakes []stake) bool {
	byDB := map[int][]*streams.Lookup{}
	for _, st := range stakes {
		if st.lookup != nil {
			byDB[st.db] = append(byDB[st.db], st.lookup)
			st.lookup.Acks = s.tx.acked(streamName{st.db, st.key})
		}
	}
	if len(byDB) > 0 && !s.settle() {
		return false
	}
	for db, lookups := range byDB {
		s.server.Redis.Look(db, lookups...)
	}
	for _, st := range stakes {
		if st.lookup == nil || !st.rule.Guards(st.harm) {
			continue
		}
		s.conclude(st.finding, st.lookup, func(stream *rules.Stream) string {
			switch {
			case st.harm != rules.DropsPending:
				return st.rule.JudgeKey(commandName(r), st.harm, stream)
			case len(r.Args) != 5:
				return ""
			case s.tx != nil && s.tx.deals != "" && st.rule.Protects(string(r.Args[3])):
				return st.rule.RefuseBlind(s.tx.deals)
			}
			return st.rule.JudgeDelConsumer(string(r.Args[3]), string(r.Args[4]), stream)
		})
	}
	return true
}

// follow prepares for a command that goes ahead: no lease may outlive a change of groups,
// and what it does to streams is audited.
func (s *session) follow(e *expectation, r *resp.Request, stakes []stake) {
	var releases []func()
	var events []audit.Event
	zeroEmpties := false
	for _, st := range stakes {
		zeroEmpties = zeroEmpties || st.harm&rules.Stores != 0
		st.refusal = ""
		if st.harm&(rules.MovesGroup|rules.BringsStream) != 0 {
			releases = append(releases, s.server.Keeper.Hold(st.db, []byte(st.key), st.harm != rules.MovesGroup, s.flush))
			if s.tx != nil && (st.harm == rules.MovesGroup || s.carriesStream(r, st.rule)) {
				s.tx.change(streamName{st.db, st.key}, commandName(r))
			}
		}
		switch {
		case st.harm == rules.MovesGroup:
			event := s.event(audit.Regroup, r, st.finding)
			event.Group = groupIn(r)
			events = append(events, event)
		case st.harm&(rules.TakesKey|rules.SetsExpiry) != 0 && st.lookup != nil && st.lookup.Exists:
			event := s.event(audit.Expire, r, st.finding)
			if st.harm&rules.TakesKey != 0 {
				event.Action, event.Removed = audit.ClientRemove, st.lookup.Len
			}
			events = append(events, event)
		}
	}
	s.whenRun(e, func(reply []byte) {
		for _, release := range releases {
			release()
		}
		if failed(reply) || isNil(reply) || hasPrefix(reply, "+NOKEY") || hasPrefix(reply, ":0") && !zeroEmpties {
			return
		}
		for _, event := range events {
			s.server.Audit.Record(event)
		}
	})
}

// carriesStream reports whether what a queued RENAME, COPY, MOVE or RESTORE brings may be a stream.
func (s *session) carriesStream(r *resp.Request, rule *rules.Rule) bool {
	source := streams.NewLookup(string(r.Args[1]), rule)
	source.Unlikely = true
	if rules.Has(r.Args[:1], "RESTORE", "RESTORE-ASKING") || s.tx.makes || !s.settle() {
		return true
	}
	s.server.Redis.Look(s.database(), source)
	return source.Exists || source.Err != nil
}

func groupIn(r *resp.Request) string {
	switch {
	case rules.Is(r.Args[0], "XGROUP"):
		return string(r.Args[3])
	case rules.Is(r.Args[0], "XSETID"):
		return ""
	}
	return string(r.Args[2])
}
