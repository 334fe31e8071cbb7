// Package ledger keeps how every governed stream stood at its last visit, and adds that up: for the
// limits that streams share, and for operators. It does no I/O.
package ledger

import (
	"sync"
	"time"

	"streamguard/internal/clock"
	"streamguard/rules"
)

// A Ledger is the streams that sweeps have found, and those that have since come to matter.
type Ledger struct {
	// Changed is signalled when a total may have, and Moved when Redis's memory has by so much that a sweep should look why.
	Changed, Moved chan struct{}

	mu      sync.Mutex
	entries map[rules.Name]*entry
	limit   rules.TotalBacklog
	nodes   map[string]*node
	budgets map[budgetName]*budget
	scanned time.Time // when the last whole scan began
}

// An Entry is one stream. It is never changed once it is handed out.
type Entry struct {
	rules.Name
	Rule *rules.Rule
	Node string
	At   clock.Instant

	Len, Fits             int64
	Bytes, Overhead       int64 // as in rules.Stream
	Backlog, BacklogLimit int64
	Weight                rules.Weight
	WouldRemove           int64  // if the rule only observes
	OldestMs              uint64 // of its first ID, under an age limit
	Group, Problem        string
	Full                  bool
	Limit                 rules.Limit

	Memo
}

// A Memo is what one visit leaves for the next.
type Memo struct {
	Swept  bool // it has been
	Seen   *rules.Sighting
	Around *Cursor
}

// A Cursor is how far an Around has got: where it goes on, and how many entries it has left behind.
type Cursor struct {
	From   rules.ID
	Passed int64
}

// Fullness returns the backlog as a share of max_backlog.
func (e *Entry) Fullness() float64 { return float64(e.Backlog) / float64(max(1, e.BacklogLimit)) }

// BacklogBytes returns about what the backlog takes.
func (e *Entry) BacklogBytes() int64 { return min(e.Backlog, e.Len) * (e.Bytes / max(1, e.Len)) }

type entry struct {
	Entry
	called clock.Instant // when Balance last called for a visit
}

// New returns an empty ledger.
func New() *Ledger {
	return &Ledger{
		Changed: make(chan struct{}, 1), Moved: make(chan struct{}, 1),
		entries: map[rules.Name]*entry{}, nodes: map[string]*node{}, budgets: map[budgetName]*budget{},
	}
}

// Get returns a stream's entry, and reports whether there is one.
func (l *Ledger) Get(name rules.Name) (Entry, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.entries[name]; e != nil {
		return e.Entry, true
	}
	return Entry{}, false
}

// Update has edit bring a stream's entry up to date. One that is new is kept only if keep is set,
// or it matters: writes can make streams faster than any ledger should grow.
func (l *Ledger) Update(name rules.Name, keep bool, edit func(*Entry)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entries[name]
	next := Entry{Name: name}
	if e != nil {
		next = e.Entry
	}
	edit(&next)
	switch {
	case e != nil && e.Rule == next.Rule && e.Node == next.Node && e.Weight == next.Weight:
		e.Entry = next
		return
	case e != nil:
		l.count(e, -1)
	case next.Rule == nil, !keep && next.Weight == (rules.Weight{}) && next.Backlog == 0 && next.Problem == "":
		return
	default:
		e = &entry{}
		l.entries[name] = e
	}
	e.Entry = next
	l.count(e, 1)
}

// Remove forgets a stream.
func (l *Ledger) Remove(name rules.Name) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.entries[name]; e != nil {
		l.count(e, -1)
		delete(l.entries, name)
	}
}

// RemoveIf forgets the streams that gone reports.
func (l *Ledger) RemoveIf(gone func(*Entry) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for name, e := range l.entries {
		if gone(&e.Entry) {
			l.count(e, -1)
			delete(l.entries, name)
		}
	}
}

// Scanned follows a pass over all that a scan, which began at a time, has found.
func (l *Ledger) Scanned(began time.Time) {
	l.RemoveIf(func(e *Entry) bool { return e.At < clock.At(began) })
	l.mu.Lock()
	defer l.mu.Unlock()
	l.scanned = began
}

// Unscanned precedes passes under other rules, whose streams are not new for being unknown.
func (l *Ledger) Unscanned() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.scanned = time.Time{}
}

// LastScan returns when the last whole scan began, or zero. A stream that it did not find is newer.
func (l *Ledger) LastScan() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.scanned
}

// Each calls do with every entry, which it must not keep. Visits wait meanwhile.
func (l *Ledger) Each(do func(*Entry)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.entries {
		do(&e.Entry)
	}
}
