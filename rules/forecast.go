package rules

import "fmt"

// A Forecast is what holding a stream to its rule would come to.
type Forecast struct {
	Remove   int64 // whole nodes may leave up to 99 of them; under max_bytes, an estimate
	Lose     int64 // of those, how many a group still needs
	Backlog  int64
	Pin      string // the group that the backlog stays for
	Full     bool
	Deferred bool // nothing goes until the cut is confirmed
	Doubt    string
}

// Forecast runs Plan for a stream with the given history, and counts what follows from it.
func (r *Rule) Forecast(s *Stream, h History) Forecast {
	plan := r.Plan(s, h, Wish{}, s.Now.Add(futureGrace))
	f := Forecast{Full: plan.Permit.Full, Deferred: plan.History.Kept > 0, Doubt: plan.Doubt}
	if f.Deferred {
		plan = r.Plan(s, History{Met: true, Allowance: plan.History.Allowance}, Wish{}, s.Now)
	}
	v := r.view(s)
	var removable int64
	if removable, f.Backlog = v.excess(r.MinLen); f.Backlog > 0 {
		f.Pin = v.floor.Name
	}
	if _, limit := v.backlogLimit(); !h.Met && !f.Full && f.Backlog >= limit && r.MaxBacklog == (Amount{}) {
		f.Doubt = fmt.Sprintf("group %s holds a backlog past the default max_backlog; a proxy that starts now leaves it room to double, "+
			"but one that is running may be refusing writes", Quote(f.Pin))
	}
	if r.DropWhenFull {
		f.Lose = max(0, f.Backlog-plan.BacklogLimit)
	}
	for _, c := range plan.Cuts {
		// A cut that may leave a node over takes nothing smaller than one.
		if c.Bytes > 0 {
			f.Remove, _ = v.byHead().excess(r.MinLen)
		} else if c.Loss || c.Over < removable && v.Len-c.Keep > c.Over {
			f.Remove = max(f.Remove, removable)
		}
	}
	if f.Lose > 0 {
		f.Remove, f.Backlog = removable+f.Lose, f.Backlog-f.Lose
	}
	return f
}

// Fits returns how many entries like those of s the count and byte limits leave room for,
// or 0 if the rule has neither.
func (r *Rule) Fits(s *Stream) int64 {
	v := view{Rule: r, Stream: s}
	if n := v.fits(); n < Unlimited {
		return n
	}
	return 0
}
