package trim

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"streamguard/internal/audit"
	"streamguard/internal/inspect"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// A review is the part of a sweep's visit that follows the trim. It finds what has been lost
// since the last sweep, and what is finished.
type review struct {
	*rules.Stream
	visit  *visit
	report *Report
	before *rules.Sighting
	losses []rules.Loss
	ending rules.Ending
}

// largeEntry is too much to fetch at each sweep, only to see that a stream has not changed.
const largeEntry = 256 << 10

func (v *visit) large() bool { return v.Bytes > v.Len*largeEntry }

func (t *Trimmer) newReview(v *visit, report *Report) *review {
	rule, before := v.Rule, v.memo.Seen
	ends := rule.MaxIdle > 0 || rule.GroupTTL > 0
	switch {
	case v.Err != nil || !v.Exists || v.outcome.Unfinished:
		return nil
	case len(v.Groups) == 0 && !rule.Promises() && rule.MaxIdle == 0 && !rule.Archives():
		v.memo.Seen = nil
		return nil
	case len(v.Groups) == 0 && !rule.Promises() && !rule.Archives() && before.WrittenWithin(rule.MaxIdle, time.Now()):
		return nil
	case !ends && before != nil && before.Len == v.Len && v.large():
		return nil
	}
	if scanned := t.Ledger.LastScan(); !v.memo.Swept && !scanned.IsZero() {
		before = &rules.Sighting{At: scanned}
	}
	s := &rules.Stream{Name: v.Name, Rule: rule, AllGroups: true, Known: rules.Kind, Exists: true, Large: v.large()}
	return &review{Stream: s, visit: v, report: report, before: before}
}

// review returns how long it spent looking.
func (t *Trimmer) review(ctx context.Context, visits []*visit, reports []*Report) time.Duration {
	var reviews []*review
	var streams []*rules.Stream
	for i, v := range visits {
		if r := t.newReview(v, reports[i]); r != nil {
			reviews, streams = append(reviews, r), append(streams, r.Stream)
		}
	}
	start := time.Now()
	t.Redis.Resolve(ctx, streams, func(i int) {
		r := reviews[i]
		r.losses, r.ending = r.Losses(r.before), r.Ending(r.before, r.Rule.Observe)
	})
	looking := time.Since(start)

	var idle []*review
	for _, r := range reviews {
		if r.Err == nil {
			r.visit.memo.Seen = r.Sighting()
			t.account(r)
			t.clearErased(ctx, r)
			t.abandon(r)
		}
		// A proxy has seen too little of a stream the first time. It may be getting IDs from the past.
		if r.Err == nil && r.ending.Idle && (r.before != nil || !t.running.Load()) {
			idle = append(idle, r)
		}
	}
	for idle := range slices.Chunk(idle, stepTrims) {
		t.retire(ctx, idle)
	}
	for _, r := range reviews {
		if r.Err != nil && ctx.Err() == nil {
			r.visit.outcome.Status.Doubt = r.Err.Error()
		}
	}
	return looking
}

// accounts is what has been accounted for in a stream: losses up to an ID, and all that a purge did until a time.
type accounts struct {
	lost   rules.ID
	purged time.Time
}

// note adds to a stream's notes, and returns its accounts as they were.
func (t *Trimmer) note(name rules.Name, rule *rules.Rule, lost rules.ID, fields []string) (accounts, error) {
	reply, err := noteScript.ask(t.Redis.For(name.DB, name.Key), noteWords(name, rule, lost, fields))
	if err != nil {
		return accounts{}, err
	}
	return accounts{idsIn(reply)[0], time.UnixMilli(resp.Integers(reply)[0])}, nil
}

func noteWords(name rules.Name, rule *rules.Rule, lost rules.ID, fields []string) words {
	return append(append(words{"2", name.Key, inspect.NotesKey(name.Key)}.number(rule.NotesLast().Milliseconds()), lost.String()), fields...)
}

// account writes a review's notes, and audits those of its losses that no proxy or verb has.
func (t *Trimmer) account(r *review) {
	var lost rules.ID
	var accounted accounts
	for _, loss := range r.losses {
		lost = rules.MaxID(lost, loss.UpTo)
	}
	if fields := inspect.NoteFields(r.ending.Notes); !r.Rule.Observe && (len(fields) > 0 || len(r.losses) > 0) {
		var err error
		if accounted, err = t.note(r.Name, r.Rule, lost, fields); err != nil && len(fields) > 0 {
			r.Err = fmt.Errorf("max_idle and group_ttl cannot keep their notes: %w", err)
		}
	}
	for _, loss := range r.losses {
		if accounted.lost.Before(loss.From) && (r.before == nil || accounted.purged.Before(r.before.At)) {
			e := r.visit.event(audit.Loss)
			e.Group, e.Promise, e.Removed, e.From, e.Before = loss.Group, loss.Promise, loss.Entries, loss.From, loss.UpTo.Next()
			e.Found, e.Allowed, e.Error = true, loss.Allowed, loss.Why()
			t.audit.Record(e)
		}
	}
}

// clearErased acknowledges the pending IDs of entries that hard_max_age has removed.
func (t *Trimmer) clearErased(ctx context.Context, r *review) {
	before := rules.MinID(r.Rule.Erased(r.Now), r.Head())
	for _, g := range r.Groups {
		if g.OldestPending.Before(before) && r.Err == nil {
			e := r.visit.event(audit.Vanish)
			e.Group = g.Name
			e.Entries, r.Err = t.target(r.Stream).Clear(ctx, g.Name, before, true)
			t.audit.Record(e)
		}
	}
}

// mayFinish reports whether what a review has found finished is to go. Under a rule that observes, it is audited instead.
func (t *Trimmer) mayFinish(r *review, e audit.Event) bool {
	if r.Rule.Observe {
		t.audit.Record(e)
	}
	if r.Rule.Observe || r.Rule.Unconfirmed {
		return false
	}
	r.Err = t.audit.Writable()
	return r.Err == nil
}

func finishWords(r *review, what string, idle time.Duration) words {
	return words{"2", r.Key, inspect.NotesKey(r.Key), what}.number(idle.Milliseconds())
}

// finished reads finish.lua's reply.
func (r *review) finished(reply []byte, err error) (length int64, done bool) {
	if err != nil {
		r.Err = fmt.Errorf("what is past max_idle or group_ttl could not be removed: %w", err)
		return 0, false
	}
	length = resp.Integers(reply)[0]
	return length, length >= 0
}

func (t *Trimmer) abandon(r *review) {
	for _, g := range r.ending.Abandoned {
		e := r.visit.event(audit.Abandon)
		e.Group, e.Entries, e.From, e.Before, e.Error = g.Name, g.Unread+g.Pending, g.Needs, r.LastID.Next(), g.Why()
		if !t.mayFinish(r, e) {
			continue
		}
		w := append(finishWords(r, "group", r.Rule.GroupTTL), g.Name, g.Delivered.String()).number(g.Pending)
		if _, done := r.finished(finishScript.ask(t.Redis.For(r.DB, r.Key), w)); done {
			t.audit.Record(e)
			r.report.GroupsDestroyed++
			r.visit.outcome.Unfinished, r.ending.Idle = true, false // the floor has risen
		}
	}
}

// retire removes streams of one node that are past max_idle.
func (t *Trimmer) retire(ctx context.Context, idle []*review) {
	var calls []redis.Cmder
	var archiving errgroup.Group
	for _, r := range idle {
		if r.Rule.Observe {
			r.visit.wouldRemove = r.Len
		}
		if r.ending.Idle = t.mayFinish(r, r.retirement(r.Len)); r.ending.Idle && r.Rule.Archives() {
			archiving.Go(func() error {
				r.ending.Idle = t.archiveIdle(ctx, r)
				return nil
			})
		}
	}
	_ = archiving.Wait() // each review has its own error
	idle = slices.DeleteFunc(idle, func(r *review) bool {
		if !r.ending.Idle {
			return true
		}
		check := r.Check(&rules.Effect{})
		w := append(finishWords(r, "stream", r.Rule.MaxIdle), r.LastID.String()).number(r.Len, int64(len(r.Groups)), max(0, r.Notes.Active.UnixMilli()))
		calls = append(calls, finishScript.call(w.flag(check.Protects).set(check.Ignored)))
		return false
	})
	if len(idle) == 0 {
		return
	}
	finishScript.run(t.Redis.For(idle[0].DB, idle[0].Key), calls)
	for i, r := range idle {
		if length, done := r.finished(inspect.Raw(calls[i].(*redis.RawCmd))); done {
			t.audit.Record(r.retirement(length))
			r.visit.removed, r.visit.Len, r.visit.retired, r.report.Retired = r.visit.removed+length, 0, true, true
		}
	}
}

func (r *review) retirement(length int64) audit.Event {
	e := r.visit.event(audit.Retire)
	if e.Removed = length; length > 0 {
		e.From, e.Before = r.First, r.Last.Next()
	}
	return e
}
