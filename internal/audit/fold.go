package audit

import (
	"time"

	"streamguard/rules"
)

const (
	// The first events of a kind get a line each. Later ones share a line a window, and
	// the window doubles while they keep coming.
	unfolded      = 10
	firstWindow   = time.Second
	longestWindow = time.Minute

	// Past this many kinds, events that one client or busy streams can repeat without end
	// lose their key and share a line.
	mostNoisyKinds = 1_000
	// Past this many, the rest get a line each: there is one only where entries went.
	mostKinds = 20_000
)

// A kind is what makes two events repeats of each other.
type kind struct {
	action                                Action
	observed, allowed, found              bool
	db                                    int
	key, rule, command, group, host, user string
}

type fold struct {
	seen   int
	last   Event // with the sums of Removed and Entries
	count  int64
	window time.Duration
	due    time.Time // of the folded line, or with no count, of forgetting the kind
}

type folds map[kind]*fold

// absorb reports whether e was folded into a later line.
func (fs folds) absorb(e Event, now time.Time) bool {
	k := kind{e.Action, e.Observed, e.Allowed, e.Found, e.DB, e.Key, e.Rule, e.Command, e.Group, e.Host(), e.User}
	f := fs[k]
	if f == nil {
		noisy := e.Action == Trim || e.Action == Reclaim || e.Removed+e.Entries == 0 && e.Action != Retire
		if noisy && len(fs) >= mostNoisyKinds {
			k = kind{action: e.Action, observed: e.Observed, db: e.DB, rule: e.Rule, user: e.User}
			f = fs[k]
		} else if len(fs) >= mostKinds {
			return false
		}
	}
	if f == nil {
		f = &fold{window: firstWindow}
		fs[k] = f
	}
	f.seen++
	if f.seen <= unfolded {
		f.due = now.Add(longestWindow)
		return false
	}
	if f.count == 0 {
		f.due = now.Add(f.window)
	}
	if e.Key != k.key { // the IDs of several streams make no range
		e.Key, e.From, e.Before = k.key, rules.ID{}, rules.ID{}
	} else if f.count > 0 {
		e.From, e.Before = rules.MinID(e.From, f.last.From), rules.MaxID(e.Before, f.last.Before)
	}
	if !e.Observed {
		e.Removed, e.Entries = e.Removed+f.last.Removed, e.Entries+f.last.Entries
	}
	f.last = e
	f.count++
	return true
}

// release hands over the folded lines that are due.
func (fs folds) release(now time.Time, line func(e Event, count int64)) {
	for k, f := range fs {
		switch {
		case now.Before(f.due):
		case f.count == 0:
			delete(fs, k)
		default:
			line(f.last, f.count)
			*f = fold{seen: unfolded, window: min(2*f.window, longestWindow), due: now.Add(longestWindow)}
		}
	}
}
