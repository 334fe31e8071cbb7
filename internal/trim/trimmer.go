// Package trim makes every removal that is the proxy's to make: the guarded trims that follow
// writes and sweeps, clients' removals with their checks, and an operator's. Each reads what
// it depends on in the same atomic step.
package trim

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"streamguard/internal/admit"
	"streamguard/internal/audit"
	"streamguard/internal/clock"
	"streamguard/internal/inspect"
	"streamguard/rules"
)

// A Trimmer holds streams to their rules.
type Trimmer struct {
	Redis *inspect.Redis
	Table *admit.Table
	audit *audit.Log
	rules func() *rules.InForce
	warn  *rate.Limiter

	clientTrims, removals inspect.Pipelines
}

// New returns a trimmer that follows the rules in force.
func New(redis *inspect.Redis, log *audit.Log, inForce func() *rules.InForce) *Trimmer {
	return &Trimmer{Redis: redis, Table: admit.NewTable(inForce), audit: log, rules: inForce, warn: rate.NewLimiter(1, 50)}
}

// Run makes the visits that writes call for, until ctx ends. Each urgency has a delay, in which
// more writes and streams gather.
func (t *Trimmer) Run(ctx context.Context) {
	var workers sync.WaitGroup
	workers.Go(func() { t.work(ctx, rules.Now, 0) })
	workers.Go(func() { t.work(ctx, rules.Soon, 10*time.Millisecond) })
	workers.Go(func() { t.work(ctx, rules.Later, 200*time.Millisecond) })
	workers.Wait()
}

func (t *Trimmer) work(ctx context.Context, u rules.Urgency, delay time.Duration) {
	for q := t.Table.Queue(u); ; {
		select {
		case <-ctx.Done():
			return
		case <-q.Ready:
		}
		if delay > 0 {
			clock.Sleep(ctx, delay)
		}
		for streams := range slices.Chunk(q.Take(), inspect.Batch) {
			in, visits := t.rules(), make([]*visit, 0, len(streams))
			for _, s := range streams {
				begun := s.Begin(u)
				if rule := in.For(s.DB, []byte(s.Key)); rule != nil {
					visits = append(visits, newVisit(begun, rule))
				} else {
					begun.End(&admit.Outcome{})
				}
			}
			t.visit(ctx, visits, audit.Trim)
		}
	}
}

// A visit is one round of work on a stream: look it up, take one step of its trim, and see how it then stands.
type visit struct {
	*rules.Stream
	outcome admit.Outcome
	begun   *admit.Visit
	trim    rules.GuardedTrim // the next to make
	removed int64
}

func newVisit(begun *admit.Visit, rule *rules.Rule) *visit {
	v := &visit{Stream: &rules.Stream{Name: begun.Name, Rule: rule}, outcome: admit.Outcome{Rule: rule}, begun: begun}
	if begun.Awaited && !rule.DropUnacked {
		v.Has(rules.Groups) // what a transaction may add depends on whether there are any
	}
	return v
}

// visit carries out visits, and returns how long it spent looking. Removals are audited as action.
func (t *Trimmer) visit(ctx context.Context, visits []*visit, action audit.Action) (looking time.Duration) {
	streams := make([]*rules.Stream, len(visits))
	for i, v := range visits {
		streams[i] = v.Stream
	}
	resolve := func(judge func(*visit)) {
		start := time.Now()
		t.Redis.Resolve(ctx, streams, func(i int) { judge(visits[i]) })
		looking += time.Since(start)
	}

	resolve(func(v *visit) { v.trim = v.Plan(v.begun.ClientTrim()) })
	t.cut(visits, action)
	resolve(func(v *visit) {
		if v.outcome.Unfinished { // the backlog is what the last step leaves
			v.outcome.Status = rules.Status{Room: v.Rule.Unseen()}
		} else {
			v.outcome.Status = v.Status()
		}
		v.trim = v.outcome.Status.Drop
	})
	t.cut(visits, audit.Loss)
	for _, v := range visits {
		t.end(v)
	}
	return looking
}

func (t *Trimmer) cut(visits []*visit, action audit.Action) {
	writable := sync.OnceValue(t.audit.Writable)
	var cutting []*visit
	var trims []rules.GuardedTrim
	var sizes []int64
	for _, v := range visits {
		switch {
		case v.Err != nil || len(v.trim.Cuts) == 0:
		case action != audit.Trim && writable() != nil: // the trim after writes is part of the traffic, and goes on
			v.Err = writable()
		default:
			cutting, trims, sizes = append(cutting, v), append(trims, v.trim), append(sizes, v.Len-v.trim.Cuts[0].Keep)
		}
	}
	for i, r := range step(t.Redis, trims, sizes) {
		v := cutting[i]
		if r.err != nil {
			v.Err = fmt.Errorf("the trim failed: %w", r.err)
			continue
		}
		if r.removed > 0 || r.left != v.Len {
			v.Trimmed(r.left)
		}
		v.removed, v.outcome.Unfinished = v.removed+r.removed, r.more
		for j, c := range v.trim.Cuts {
			t.record(v, c, r.byCut[j], action)
		}
	}
}

// record audits what a cut removed.
func (t *Trimmer) record(v *visit, c rules.Cut, removed int64, action audit.Action) {
	if removed == 0 {
		return
	}
	e := v.event(action)
	e.Removed, e.Trim = removed, c.Trim()
	if c.Loss {
		e.Group, e.Error = v.outcome.Status.Group, "the backlog was over max_backlog: "+v.outcome.Status.Cause()
	} else if action == audit.Loss {
		e.Action = audit.Trim
	}
	t.audit.Record(e)
}

func (v *visit) event(action audit.Action) audit.Event {
	return audit.Event{Action: action, DB: v.DB, Key: v.Key, Rule: v.Rule.Name, Observed: v.Rule.Observe}
}

func (t *Trimmer) end(v *visit) {
	v.outcome.Problem = v.outcome.Status.Doubt
	if v.Err != nil {
		v.outcome.Status, v.outcome.Problem, v.outcome.Unfinished = rules.Status{Room: rules.InDoubt}, v.Err.Error(), false
	}
	if !v.begun.End(&v.outcome) || v.Err == context.Canceled { //nolint:errorlint // a look-up sets it as it is
		return
	}
	e := v.event(audit.Doubt)
	e.Error = v.outcome.Problem
	t.audit.Record(e)
	if t.warn.Allow() {
		slog.Warn("a stream needs attention", "db", v.DB, "key", rules.Escape(v.Key), "rule", e.Rule, "why", v.outcome.Problem)
	}
}
