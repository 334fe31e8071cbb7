package streams

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"streamguard/internal/audit"
	"streamguard/internal/clock"
	"streamguard/rules"
)

const (
	// batch is how many streams share a pipeline of look-ups.
	batch = 100
	// visitPages bounds the walking in one visit, so that other streams are not kept waiting.
	visitPages = 32
)

// A visit is one round of work on a stream: look it up, plan, and take one step of each cut.
// A stream has one visit at a time.
type visit struct {
	Lookup
	stream *stream

	admitted, answered rules.Amount // as the visit began
	changes, wishes    int
	waiters            chan struct{}

	plan        rules.Plan
	cuts        []*cut
	wouldRemove int64 // if the rule only observes
	removed     int64
	more        bool // another visit would get further
}

// begin starts a visit, when none is under way.
func (s *stream) begin() *visit {
	v := &visit{
		Lookup: Lookup{Stream: rules.Stream{Key: s.key}, Rule: s.rule, marks: s.marks},
		stream: s, admitted: s.admitted, answered: s.answered, changes: s.lease.changes, waiters: s.next,
	}
	s.visiting, s.next = true, nil
	return v
}

// tend visits the streams taken from a queue.
func (k *Keeper) tend(ctx context.Context, q *queue, waiting []*stream) {
	slices.SortStableFunc(waiting, func(a, b *stream) int { return a.db - b.db })
	for len(waiting) > 0 {
		var visits []*visit
		db := waiting[0].db
		k.mu.Lock()
		for ; len(waiting) > 0 && waiting[0].db == db && len(visits) < batch; waiting = waiting[1:] {
			s := waiting[0]
			waiting[0], *k.flag(q, s), q.cost = nil, false, q.cost-s.cost()
			if s.visiting {
				s.again = true
			} else {
				visits = append(visits, s.begin())
			}
		}
		k.mu.Unlock()
		if len(visits) > 0 {
			k.visit(ctx, db, visits, audit.Trim)
		}

		k.mu.Lock()
		for _, v := range visits {
			if v.more {
				k.ask(&k.now, v.stream)
			}
		}
		k.mu.Unlock()
	}
}

// visit carries out visits in one database, and returns how long it spent looking.
// Removals are audited as action.
func (k *Keeper) visit(ctx context.Context, db int, visits []*visit, action audit.Action) (looking time.Duration) {
	start := time.Now()
	lookups := make([]*Lookup, len(visits))
	for i, v := range visits {
		lookups[i] = &v.Lookup
	}
	pages := visitPages
	if k.redis.Mode != Full {
		pages = anyPages // there is no later visit to finish a count
	}
	k.redis.look(ctx, db, lookups, pages)
	for _, v := range visits {
		k.decide(ctx, v, action == audit.Sweep)
	}
	looking = time.Since(start)

	var cuts []*cut
	writable := sync.OnceValue(k.audit.Writable)
	for _, v := range visits {
		for _, planned := range v.plan.Cuts {
			// The trim that follows writes is part of the traffic, and goes on without the audit.
			if (planned.Loss || action == audit.Sweep) && writable() != nil {
				v.Err = writable()
				continue
			}
			v.cuts = append(v.cuts, &cut{Cut: planned, of: &v.Lookup})
		}
		cuts = append(cuts, v.cuts...)
	}
	makeCuts(ctx, cuts)
	for _, v := range visits {
		for _, c := range v.cuts {
			v.removed, v.more = v.removed+c.removed, v.more || c.more
			k.record(v, c, action)
		}
		k.finish(v)
	}
	return looking
}

// observe audits what a rule in observe mode would have removed.
func (k *Keeper) observe(v *visit, history rules.History) {
	if n := v.Rule.Forecast(&v.Stream, history).Remove; v.Err == nil && n > 0 {
		e := v.event(audit.Sweep)
		e.Removed, v.wouldRemove = n, n
		k.audit.Record(e)
	}
}

// decide plans a stream that was looked up, and lets the waiting writes go on.
func (k *Keeper) decide(ctx context.Context, v *visit, sweeping bool) {
	s := v.stream
	k.mu.Lock()
	history, wish := s.history, s.wish.After(s.admitted.Entries-s.answered.Entries)
	v.wishes = s.wishes
	loaded := k.tenures[s.rule].since
	k.mu.Unlock()

	if v.Err == nil {
		v.plan = v.Rule.Plan(&v.Stream, history, wish, v.Now.Add(-time.Since(loaded)))
	}
	if v.Err == nil && v.plan.Harsh() && !v.plan.Discount(v.drift(ctx)) {
		v.marks = nil
		v.fail(errUnfinished)
	}
	if v.Err == nil && v.Rule.Observe && sweeping {
		k.observe(v, v.plan.History)
	}
	if v.Err != nil {
		v.plan = rules.Plan{Permit: rules.InDoubt, History: history}
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case v.Rule.Observe || v.Rule != s.rule || k.redis.Mode != Full:
		v.plan.Cuts = nil
	case s.lastBare <= s.cut && !sweeping:
		v.plan.Injected()
	case v.Err == nil:
		s.cut = v.answered.Entries
	}
	if errors.Is(v.Err, errUnfinished) {
		v.Err, v.more = nil, true
		v.plan.Permit = s.permit.Recounting()
	}
	s.permit, s.base, s.looked = v.plan.Permit, v.answered, clock.Now()
	if s.filled = s.base; v.Err == nil && !v.more && s.permit.Floor == nil {
		s.filled = v.admitted // with no group, those are no backlog, however long they take
	}
	if s.marks = v.marks; s.lease.changes == v.changes {
		s.history = v.plan.History
	} else {
		s.revoke()
	}
	if v.waiters != nil {
		close(v.waiters)
	}
}

// record audits what a cut removed.
func (k *Keeper) record(v *visit, c *cut, action audit.Action) {
	if c.removed == 0 {
		return
	}
	e := v.event(action)
	e.Removed, e.Trim = c.removed, c.Trim()
	if floor := v.plan.Permit.Floor; c.Loss {
		e.Action, e.Group = audit.Loss, floor.Name
		e.Error = fmt.Sprintf("the backlog was over max_backlog, and the group needed entries from %s on", floor.Needs)
	}
	k.audit.Record(e)
}

func (v *visit) event(action audit.Action) audit.Event {
	return audit.Event{Action: action, DB: v.stream.db, Key: v.Key, Rule: v.Rule.Name, Observed: v.Rule.Observe}
}

// problem says what keeps the stream from being held to its rule, or returns "".
func (v *visit) problem() (audit.Action, string) {
	switch {
	case v.Err != nil:
		return audit.Doubt, v.Err.Error()
	case v.plan.History.Kept > 0:
		return audit.Defer, fmt.Sprintf("cut deferred: the rule would remove over half of the %d entries found; "+
			"correct the rule, or make the cut with: streamguard sweep --yes %s", v.plan.History.Kept, rules.Quote(v.Key))
	}
	return audit.Doubt, v.plan.Doubt
}

func (k *Keeper) finish(v *visit) {
	s := v.stream
	action, problem := v.problem()
	k.mu.Lock()
	news := problem != "" && problem != s.problem
	s.problem, s.visiting = problem, false
	s.permit.Len = max(0, s.permit.Len-v.removed)
	if !v.more && s.wishes == v.wishes {
		s.wish = rules.Wish{}
	}
	if s.again {
		s.again = false
		k.ask(&k.now, s)
	}
	k.mu.Unlock()

	if news && k.redis.Mode == Full {
		e := v.event(action)
		e.Error = problem
		k.audit.Record(e)
		if k.warn.Allow() {
			slog.Warn("a stream needs attention", "db", s.db, "key", rules.Escape(s.key), "rule", v.Rule.Name, "why", problem)
		}
	}
}
