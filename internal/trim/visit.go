package trim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"streamguard/internal/admit"
	"streamguard/internal/audit"
	"streamguard/internal/clock"
	"streamguard/internal/ledger"
	"streamguard/rules"
)

// A visit is one round of work on a stream: look it up, take one step of its trim, and see how it then stands.
type visit struct {
	*rules.Stream
	outcome admit.Outcome
	begun   *admit.Visit
	node    string
	memo    ledger.Memo
	own     rules.ClientTrim
	trim    rules.GuardedTrim // the next to make

	removed, wouldRemove int64
	retired              bool
}

func (t *Trimmer) newVisit(begun *admit.Visit, rule *rules.Rule) *visit {
	v := &visit{Stream: &rules.Stream{Name: begun.Name, Rule: rule}, outcome: admit.Outcome{Rule: rule}, begun: begun, node: t.Redis.Owner(begun.Key).Addr}
	v.Pressure, v.memo = t.Ledger.Pressure(v.Name, rule, v.node)
	v.WrittenSize, v.GoingAround = begun.Written.Bytes/max(1, begun.Written.Entries), v.memo.Around != nil
	v.ArchiveDown = t.archiveDown(v.Name, rule)
	if begun.Awaited && !rule.DropUnacked {
		v.Has(rules.Groups) // what a transaction may add depends on whether there are any
	}
	return v
}

// resolve judges visits until they have all their facts, and returns how long that took.
func (t *Trimmer) resolve(ctx context.Context, visits []*visit, judge func(*visit)) time.Duration {
	start, streams := time.Now(), make([]*rules.Stream, len(visits))
	for i, v := range visits {
		streams[i] = v.Stream
	}
	t.Redis.Resolve(ctx, streams, func(i int) { judge(visits[i]) })
	return time.Since(start)
}

// visit carries out visits, and returns how long it spent looking. Removals are audited as action. Each must then be handed to end.
func (t *Trimmer) visit(ctx context.Context, visits []*visit, action audit.Action) (looking time.Duration) {
	status := func(v *visit) {
		if v.outcome.Unfinished { // the backlog is what the last step leaves
			v.outcome.Status = rules.Status{Room: t.Table.Unseen(v.Rule)}
		} else {
			v.outcome.Status = v.Status()
		}
		v.trim = v.outcome.Status.Drop
	}
	looking = t.resolve(ctx, visits, func(v *visit) {
		v.own = v.begun.ClientTrim()
		v.trim = v.Plan(v.own)
	})
	t.cut(visits, action, action != audit.Trim) // the trim after writes is part of the traffic, and goes on
	looking += t.resolve(ctx, visits, status)
	t.cut(visits, action, true)
	for _, v := range visits {
		if v.Err == nil && t.around(ctx, v, action) {
			looking += t.resolve(ctx, []*visit{v}, status)
		}
		v.outcome.More = v.memo.Around != nil
	}
	t.archiveDue(ctx, visits, action)
	return looking
}

// cut takes a step of each visit's trim. With audited, it does not if the audit cannot be written.
func (t *Trimmer) cut(visits []*visit, action audit.Action, audited bool) {
	writable := sync.OnceValue(t.audit.Writable)
	var cutting []*visit
	var trims []rules.GuardedTrim
	var sizes []int64
	for _, v := range visits {
		switch {
		case v.Err != nil || len(v.trim.Cuts) == 0:
		case audited && writable() != nil:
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
			t.record(v.Stream, c, r.byCut[j].Into(v.event(action)))
		}
	}
}

// record audits what a cut removed.
func (t *Trimmer) record(s *rules.Stream, c rules.Cut, e audit.Event) {
	if e.Removed == 0 {
		return
	}
	e.Trim = c.Trim()
	if c.Why != "" {
		e.Action, e.Group, e.Error = audit.Loss, c.Group, c.Why
		if e.Archived {
			e.Error += "; get them back with: " + rules.Restore(s.Name, e.From, e.Before.Previous())
		}
		_, _ = t.note(s.Name, s.Rule, e.Before.Previous(), nil) // without it, a sweep reports the loss again
	}
	t.audit.Record(e)
}

func (v *visit) event(action audit.Action) audit.Event { return eventOn(v.Stream, action) }

func eventOn(s *rules.Stream, action audit.Action) audit.Event {
	return audit.Event{Action: action, DB: s.DB, Key: s.Key, Rule: s.Rule.Name, Observed: s.Rule.Observe}
}

func (t *Trimmer) end(v *visit) {
	v.outcome.Problem = v.outcome.Status.Doubt
	if v.Err != nil {
		v.outcome.Status, v.outcome.Problem, v.outcome.Unfinished = rules.Status{Room: rules.InDoubt}, v.Err.Error(), false
	}
	cancelled := errors.Is(v.Err, context.Canceled)
	if v.retired || v.Err == nil && v.Known&rules.Kind != 0 && !v.Exists {
		t.Ledger.Remove(v.Name)
	} else if !cancelled {
		t.Ledger.Update(v.Name, v.outcome.Swept, v.enter)
	}
	if !v.begun.End(&v.outcome) || cancelled {
		return
	}
	e := v.event(audit.Doubt)
	e.Error = v.outcome.Problem
	t.audit.Record(e)
	if t.warn.Allow() {
		slog.Warn("a stream needs attention", "db", v.DB, "key", rules.Escape(v.Key), "rule", e.Rule, "why", v.outcome.Problem)
	}
}

// enter puts what the visit has found in the stream's entry, which keeps the rest.
func (v *visit) enter(e *ledger.Entry) {
	status := &v.outcome.Status
	e.Rule, e.Node, e.At, e.Around = v.Rule, v.node, clock.Now(), v.memo.Around
	if v.outcome.Swept || v.outcome.Problem != "" {
		e.Problem = v.outcome.Problem // some only a sweep looks for
	}
	if v.Err != nil {
		return
	}
	if v.Known&rules.Size != 0 {
		e.Bytes, e.Overhead = v.Bytes, v.Overhead
	} else {
		e.Bytes = v.Len * max(v.WrittenSize, e.Bytes/max(1, e.Len))
	}
	if v.Known&rules.Oldest != 0 && v.Len > 0 {
		e.OldestMs = v.First.Ms
	}
	if v.outcome.Swept {
		e.Seen, e.Swept, e.WouldRemove = v.memo.Seen, true, v.wouldRemove
	}
	e.Len = v.Len
	if status.Known {
		e.Fits, e.Backlog, e.BacklogLimit, e.Weight = status.Fits, status.Backlog, status.BacklogLimit, status.Weight
		e.Group, e.Full, e.Limit = status.Group, status.Full, status.Limit
	}
}
