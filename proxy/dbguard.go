package proxy

import (
	"cmp"
	"context"
	"slices"

	"streamguard/internal/audit"
	"streamguard/internal/resp"
	"streamguard/internal/streams"
	"streamguard/rules"
)

// guardDatabases serves FLUSHDB, FLUSHALL and SWAPDB.
func (s *session) guardDatabases(r *resp.Request) {
	reach := rules.ParseReach(r.Args, s.database())
	rule := s.server.Keeper.Rules().Strictest(reach.DBs)
	if rule == nil {
		s.forward(private, r)
		return
	}
	if s.rule = rule; s.unguarded(r, rule, reach.Flaw) || !s.settle() {
		return
	}
	whole := s.finding(rule, nil)
	if rule.Guards(rules.TakesDB) && s.refusesDatabases(r, reach.DBs, whole) {
		return
	}
	event, release := s.event(audit.ClientRemove, r, whole), func() {}
	if event.Rule, event.Error = "", ""; rules.Is(r.Args[0], "SWAPDB") {
		release = s.server.Keeper.HoldAll(s.flush)
		s.tx.change(streamName{}, "SWAPDB")
	}
	var e expectation
	s.whenRun(&e, func(reply []byte) {
		if release(); !failed(reply) {
			s.server.Audit.Record(event)
		}
	})
	s.send(private, r.Raw, e)
}

// refusesDatabases looks at every governed stream in dbs, until one is reason to refuse r.
func (s *session) refusesDatabases(r *resp.Request, dbs []int, whole *finding) (refused bool) {
	if s.tx != nil && s.tx.blind != "" && len(s.tx.coming) > 0 {
		whole.refusal = whole.rule.RefuseBlind(s.tx.blind)
		return s.refuses(r, whole)
	}
	all, unlisted := s.server.Redis.Databases(context.Background(), s.server.Keeper.Rules().Set, s.node)
	all = slices.DeleteFunc(all, func(d streams.Database) bool { return dbs != nil && !slices.Contains(dbs, d.DB) })
	err := streams.EachStream(context.Background(), all, nil, func(db int, keys []string) bool {
		var stakes []stake
		for _, key := range keys {
			if rule := s.consult(db, []byte(key)); rule != nil && rule.Guards(rules.TakesDB) {
				stakes = append(stakes, stake{&finding{rule: rule, db: db, key: key}, rules.TakesDB, streams.NewLookup(key, rule)})
			}
		}
		refused = !s.judgeStakes(r, stakes) || slices.ContainsFunc(stakes, func(st stake) bool { return s.refuses(r, st.finding) })
		return !refused
	})
	if err = cmp.Or(unlisted, err); err != nil && !refused {
		whole.refusal = whole.rule.RefuseUnchecked(err)
		return s.refuses(r, whole)
	}
	return refused
}
