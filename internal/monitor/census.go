package monitor

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"streamguard/internal/ledger"
)

// Totals is about all the streams of one rule, as each stood at its last visit.
type Totals struct {
	Streams, Entries, Bytes  int64
	Backlog, BacklogBytes    int64
	WouldRemove              int64
	Full, NearlyFull, Pinned Filling // each stream is in one at most
	Backlogged               Filling // all that have a backlog
	Doubts                   int64
	// Some of them, which are zero if there is none:
	Longest, Largest, Oldest, Doubtful ledger.Entry
}

// A Filling is some streams that have a backlog.
type Filling struct {
	Streams int64
	Fullest ledger.Entry
}

func (f *Filling) add(e *ledger.Entry) {
	if f.Streams++; f.Streams == 1 || cmp.Or(cmp.Compare(e.Fullness(), f.Fullest.Fullness()), cmp.Compare(f.Fullest.Key, e.Key)) > 0 {
		f.Fullest = *e
	}
}

func (t *Totals) add(e *ledger.Entry) {
	t.Streams, t.Entries, t.Bytes, t.WouldRemove = t.Streams+1, t.Entries+e.Len, t.Bytes+e.Bytes+e.Overhead, t.WouldRemove+e.WouldRemove
	t.Backlog, t.BacklogBytes = t.Backlog+e.Backlog, t.BacklogBytes+e.BacklogBytes()
	switch {
	case e.Full:
		t.Full.add(e)
	case e.Fullness() > ledger.NearlyFull:
		t.NearlyFull.add(e)
	case e.Fullness() > ledger.Pinned:
		t.Pinned.add(e)
	}
	if e.Problem != "" {
		if t.Doubts++; t.Doubts == 1 || e.Key < t.Doubtful.Key {
			t.Doubtful = *e
		}
	}
	if e.Backlog > 0 {
		t.Backlogged.add(e)
	}
	if e.Len > t.Longest.Len {
		t.Longest = *e
	}
	if e.Bytes > t.Largest.Bytes {
		t.Largest = *e
	}
	if e.Len > 0 && e.OldestMs > 0 && (t.Oldest.Len == 0 || e.OldestMs < t.Oldest.OldestMs) {
		t.Oldest = *e
	}
}

// A census is the ledger, added up by the name of the rule.
type census struct {
	mu       sync.Mutex
	byRule   map[string]*Totals
	until    time.Time
	outdated atomic.Bool
}

func (c *census) outdate() { c.outdated.Store(true) }

var noTotals Totals // never changed

// Totals returns a function that gives a rule's, which must not be changed. Visits wait while the
// ledger is added up, so that takes no more than a small share of the time.
func (m *Monitor) Totals() func(rule string) *Totals {
	const restFactor = 20
	c := &m.census
	c.mu.Lock()
	defer c.mu.Unlock()
	if start := time.Now(); c.outdated.Swap(false) || start.After(c.until) {
		c.byRule = map[string]*Totals{}
		m.Trimmer.Ledger.Each(func(e *ledger.Entry) {
			if c.byRule[e.Rule.Name] == nil {
				c.byRule[e.Rule.Name] = &Totals{}
			}
			c.byRule[e.Rule.Name].add(e)
		})
		c.until = start.Add(restFactor * time.Since(start))
	}
	byRule := c.byRule
	return func(rule string) *Totals {
		if t := byRule[rule]; t != nil {
			return t
		}
		return &noTotals
	}
}
