package sweep

import (
	"cmp"
	"context"
	"slices"
	"time"

	"streamguard/internal/inspect"
	"streamguard/internal/trim"
)

const (
	// Only the worst few streams and groups are shown, so a summary is small for any keyspace.
	worstStreams = 20
	worstGroups  = 5
)

// A Summary is what one whole pass found.
type Summary struct {
	Ended  time.Time
	Took   time.Duration
	ByRule map[string]*Totals
	Worst  []Status
}

// Totals is about all the streams of one rule.
type Totals struct {
	Streams, Entries, Full, Deferred, InDoubt int64
}

// A Status is one of the worst streams.
type Status struct {
	trim.Report
	Groups []inspect.GroupStatus // furthest behind first
}

func (s *Summary) add(r *trim.Report) {
	t := s.ByRule[r.Rule]
	if t == nil {
		t = &Totals{}
		s.ByRule[r.Rule] = t
	}
	t.Streams++
	t.Entries += r.Length
	if r.Full {
		t.Full++
	}
	if r.Deferred {
		t.Deferred++
	}
	if r.Note != "" {
		t.InDoubt++
	}

	if i, _ := slices.BinarySearchFunc(s.Worst, r, func(w Status, r *trim.Report) int { return worse(r, &w.Report) }); i < worstStreams {
		s.Worst = slices.Insert(s.Worst[:min(len(s.Worst), worstStreams-1)], i, Status{Report: *r})
	}
}

// worse is positive if a deserves attention before b.
func worse(a, b *trim.Report) int {
	trouble := func(r *trim.Report) float64 {
		switch {
		case r.Note != "":
			return 1
		case r.Group != "":
			return r.Fullness()
		}
		return 0
	}
	return cmp.Or(cmp.Compare(trouble(a), trouble(b)), cmp.Compare(a.Length, b.Length))
}

// detail adds the groups of the worst streams.
func (b *background) detail(ctx context.Context, summary *Summary) {
	for i := range summary.Worst {
		w, start := &summary.Worst[i], time.Now()
		if length, groups, err := b.Redis.Progress(ctx, w.Name); err == nil {
			w.Length, w.Groups = length, groups
		}
		slices.SortStableFunc(w.Groups, func(a, b inspect.GroupStatus) int { return cmp.Compare(b.Pending+b.Unread, a.Pending+a.Unread) })
		w.Groups = w.Groups[:min(len(w.Groups), worstGroups)]
		b.pace(ctx, time.Since(start))
	}
}
