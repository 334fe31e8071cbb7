package trim

import (
	"context"
	"slices"
	"time"

	"streamguard/internal/audit"
	"streamguard/internal/inspect"
	"streamguard/rules"
)

// A Report is what a sweep did to one stream.
type Report struct {
	DB              int    `json:"db"`
	Key             string `json:"key"`
	Rule            string `json:"rule"`
	Length          int64  `json:"length"`
	Removed         int64  `json:"removed"`
	WouldRemove     int64  `json:"would_remove,omitempty"` // if the rule only observes
	Deferred        bool   `json:"deferred"`               // its rule's limits are held
	Failed          bool   `json:"failed"`
	Note            string `json:"note,omitempty"`
	Observed        bool   `json:"observed,omitempty"`
	Full            bool   `json:"full"`
	Retired         bool   `json:"stream_removed,omitempty"`
	GroupsDestroyed int    `json:"groups_destroyed,omitempty"`

	Name  rules.Name `json:"-"`
	Again bool       `json:"-"` // it follows another on the stream, in one pass
}

// Sweep holds the streams at keys to the rules that ruleFor gives them, in short steps, and
// reports on each that exists and has one. pace is told of all the time spent looking.
func (t *Trimmer) Sweep(ctx context.Context, db int, keys []string, ruleFor func(int, []byte) *rules.Rule, pace func(time.Duration)) (all []*Report) {
	for keys := range slices.Chunk(keys, inspect.Batch) {
		var open []*Report
		for _, key := range keys {
			open = append(open, &Report{DB: db, Key: rules.Escape(key), Name: rules.Name{DB: db, Key: key}})
		}
		all = append(all, open...)
		for len(open) > 0 && ctx.Err() == nil {
			open = t.sweepStep(ctx, open, ruleFor, pace)
		}
	}
	return slices.DeleteFunc(all, func(r *Report) bool { return r.Rule == "" })
}

// sweepStep visits each stream once, and returns those that need another visit.
func (t *Trimmer) sweepStep(ctx context.Context, open []*Report, ruleFor func(int, []byte) *rules.Rule, pace func(time.Duration)) (unfinished []*Report) {
	var visits []*visit
	var reports []*Report
	for _, r := range open {
		if rule := ruleFor(r.DB, []byte(r.Name.Key)); rule != nil {
			v := t.newVisit(t.Table.Begin(r.Name, rule), rule)
			v.outcome.Swept = true
			v.Has(rule.Troubles() | rules.Kind | rules.Groups | rules.Size)
			visits, reports = append(visits, v), append(reports, r)
		}
	}
	looking := t.visit(ctx, visits, audit.Sweep) + t.survey(ctx, visits) + t.review(ctx, visits, reports)
	for i, v := range visits {
		t.end(v)
		r, rule := reports[i], v.Rule
		// If writers outrun the cuts, the stream must not hold up the pass.
		if (v.outcome.Unfinished || v.outcome.More) && (r.Removed == 0 || v.Len < r.Length || v.removed == 0) {
			unfinished = append(unfinished, r)
		}
		if v.Exists || v.Err != nil {
			r.Rule, r.Observed, r.Deferred = rule.Name, rule.Observe, rule.Hold.Limits != ""
		}
		r.Length, r.Removed, r.Failed, r.Note = v.Len, r.Removed+v.removed, v.Err != nil, v.outcome.Problem
		r.Full, r.WouldRemove = v.outcome.Status.Full, v.wouldRemove
	}
	if len(unfinished) == 0 { // the look-ups between the steps of a cut are part of the cut
		pace(looking)
	}
	return unfinished
}

// survey finds out what operators are shown of the streams, audits what rules in observe mode
// would have removed, and returns how long that took.
func (t *Trimmer) survey(ctx context.Context, visits []*visit) time.Duration {
	looking := t.resolve(ctx, visits, func(v *visit) {
		if v.outcome.Unfinished {
			return
		}
		if v.Has(rules.Size) && v.Rule.MaxAge > 0 && v.Len > 0 && !v.large() {
			v.Has(rules.Oldest)
		}
		if v.Rule.Observe {
			f := v.Forecast()
			v.wouldRemove, v.outcome.Status.Backlog, v.outcome.Status.Group = f.Remove, f.Backlog, f.Group
		}
	})
	for _, v := range visits {
		if v.Err == nil && v.wouldRemove > 0 {
			e := v.event(audit.Sweep)
			e.Removed = v.wouldRemove
			t.audit.Record(e)
		}
	}
	return looking
}
