package ledger

import (
	"cmp"
	"slices"

	"streamguard/rules"
)

// Pinned is the share of max_backlog from which a stream deserves attention, and NearlyFull from which it needs it.
const Pinned, NearlyFull = 0.5, 0.9

// A rank is a stream's place in a list. The zero fields come last.
type rank struct {
	trouble float64
	bytes   int64
	rules.Name
}

// rank puts a backlog that matters before any warning, of which there may be thousands alike.
func (e *Entry) rank() rank {
	r := rank{min(1, e.Fullness()), e.Bytes, e.Name}
	if e.Full {
		r.trouble = 2
	} else if e.Problem != "" {
		r.trouble = max(r.trouble, Pinned)
	}
	if e.Rule.Observe {
		r.trouble /= 8
	}
	return r
}

func (a rank) compare(b rank) int {
	if a.trouble != b.trouble || a.bytes != b.bytes {
		return cmp.Or(cmp.Compare(b.trouble, a.trouble), cmp.Compare(b.bytes, a.bytes))
	}
	return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.DB, b.DB))
}

// Worst returns up to n of the streams that are wanted, after skipping some: those in trouble first,
// and then the largest. It also returns how many are wanted in all.
func (l *Ledger) Worst(skip, n int, wanted func(*Entry) bool) (found []Entry, all int) {
	var ranks []rank
	var last *rank // that can still be among them
	cut := func() {
		slices.SortFunc(ranks, rank.compare)
		if len(ranks) > skip+n {
			ranks, last = ranks[:skip+n], new(ranks[skip+n-1])
		}
	}
	l.Each(func(e *Entry) {
		if wanted != nil && !wanted(e) {
			return
		}
		all++
		if r := e.rank(); last == nil || r.compare(*last) < 0 {
			if ranks = append(ranks, r); len(ranks) > 4*(skip+n) {
				cut()
			}
		}
	})
	cut()
	for _, r := range ranks[min(skip, len(ranks)):] {
		if e, ok := l.Get(r.Name); ok {
			found = append(found, e)
		}
	}
	return found, all
}
