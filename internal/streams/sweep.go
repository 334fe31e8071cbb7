package streams

import (
	"context"
	"slices"
	"time"

	"streamguard/internal/audit"
	"streamguard/rules"
)

// A Report is what a sweep did to one stream.
type Report struct {
	DB          int    `json:"db"`
	Key         string `json:"key"`
	Rule        string `json:"rule"`
	Length      int64  `json:"length"`
	Removed     int64  `json:"removed"`
	WouldRemove int64  `json:"would_remove,omitempty"` // if the rule only observes
	Deferred    bool   `json:"deferred"`
	Failed      bool   `json:"failed"`
	Note        string `json:"note,omitempty"`
	Observed    bool   `json:"observed,omitempty"`
	Full        bool   `json:"full"`
	Pin         string `json:"-"` // the group that holds a backlog worth telling of

	RawKey                      string `json:"-"`
	Fits, Backlog, BacklogLimit int64  `json:"-"` // see rules.Plan
	// Met is false if the rule has yet to judge whether a cut must be deferred.
	Met bool `json:"-"`
}

// Fullness returns the backlog as a share of max_backlog.
func (r *Report) Fullness() float64 { return float64(r.Backlog) / float64(max(1, r.BacklogLimit)) }

// Sweep holds the streams at keys to their rules, in short steps, and reports on each that
// exists and is governed. force makes deferred cuts. pace is told of all the time spent looking.
func (k *Keeper) Sweep(ctx context.Context, db int, keys []string, force bool, pace func(time.Duration)) (reports []Report) {
	for keys := range slices.Chunk(keys, batch) {
		var open []*swept
		k.mu.Lock()
		for _, key := range keys {
			if rule := k.Rules().For(db, []byte(key)); rule != nil {
				s := k.stream(db, []byte(key))
				s.users++
				open = append(open, &swept{stream: s, Report: Report{DB: db, Key: rules.Escape(key), RawKey: key, Rule: rule.Name, Observed: rule.Observe}})
			}
		}
		k.mu.Unlock()

		all := slices.Clone(open)
		for len(open) > 0 && ctx.Err() == nil {
			open = k.sweepStep(ctx, db, open, force, pace)
		}

		k.mu.Lock()
		for _, sw := range all {
			s := sw.stream
			s.users--
			// A stream that nobody writes is not worth its memory, and its next write
			// should not lean on an old look-up.
			if s.swept == s.admitted.Entries {
				if s.looked = 0; s.problem == "" && len(s.marks) < visitPages/2 {
					k.forget(s)
				}
			}
			s.swept = s.admitted.Entries
			if sw.found {
				reports = append(reports, sw.Report)
			}
		}
		k.mu.Unlock()
	}
	return reports
}

type swept struct {
	stream *stream
	visit  *visit
	found  bool // it is a stream, or may be
	Report
}

// sweepStep visits each stream once, and returns those that need another visit.
func (k *Keeper) sweepStep(ctx context.Context, db int, open []*swept, force bool, pace func(time.Duration)) []*swept {
	var visits []*visit
	k.mu.Lock()
	for _, sw := range open {
		if sw.visit = nil; !sw.stream.visiting {
			if sw.visit = sw.stream.begin(); force {
				sw.stream.history.Met, sw.stream.history.Kept = true, 0
			}
			visits = append(visits, sw.visit)
		}
	}
	k.mu.Unlock()
	if len(visits) == 0 {
		time.Sleep(time.Millisecond) // for the visits that writes began
		return open
	}
	looking := k.visit(ctx, db, visits, audit.Sweep)

	cutting := false
	open = slices.DeleteFunc(open, func(sw *swept) bool {
		v := sw.visit
		if v == nil {
			return false
		}
		// If writers outrun the cuts, the stream must not hold up the pass.
		outrun := v.removed > 0 && sw.Removed > 0 && v.Len-v.removed >= sw.Length
		sw.Length, sw.Removed = v.Len-v.removed, sw.Removed+v.removed
		sw.Met, sw.Deferred, sw.Failed = v.plan.History.Met, v.plan.History.Kept > 0, v.Err != nil
		_, sw.Note = v.problem()
		sw.found = v.Exists || v.Err != nil
		sw.WouldRemove, sw.Full, sw.Fits = v.wouldRemove, v.plan.Permit.Full, v.Rule.Fits(&v.Stream)
		sw.Backlog, sw.BacklogLimit, sw.Pin = v.plan.Left(v.removed + v.wouldRemove)
		cutting = cutting || v.more && v.removed > 0
		return !v.more || outrun
	})
	if !cutting { // the look-ups between the steps of a cut are part of the cut
		pace(looking)
	}
	return open
}
