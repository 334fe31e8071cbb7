package rules

import (
	"slices"
	"time"
)

const (
	// nodeEntries is what Redis packs into a node, and so what "~" normally leaves over.
	nodeEntries = 100
	// A cut is deferred if it takes more entries than this, and over half of the stream.
	drasticCut = 10_000
)

// A Cut removes a stream's oldest entries, as far as all its bounds allow. Unless it is a
// Loss it also stops at the floor, which must be read in the same atomic step.
type Cut struct {
	Before ID    // remove only older entries; End sets no bound
	Keep   int64 // leave at least this many
	Bytes  int64 // if set, stop once the stream is no larger
	Most   int64 // remove no more than this in one call
	Over   int64 // how many entries may stay for the sake of removing whole nodes only
	Loss   bool
}

// Trim returns the nearest XTRIM clause, for the audit.
func (c Cut) Trim() Trim {
	t := Trim{By: ByLen, Len: c.Keep, Approx: c.Over > 0, HasLimit: true, Limit: c.Most}
	switch {
	case c.Bytes > 0:
		t.By = NoTrim
	case c.Before != End && c.Over == 0 && !c.Loss:
		t.By, t.ID = ByID, c.Before
	}
	return t
}

// History is what must be remembered of a stream from one plan to the next.
type History struct {
	Met       bool  // the rule has judged the stream before
	Kept      int64 // the length at which a deferred cut holds it, or 0
	Allowance int64 // the backlog that it may reach, where that is above the default
}

// A Wish is the tightest of the clauses that hold, from XADDs that could not carry them.
type Wish struct {
	HasLen bool
	Len    int64
	ID     ID
}

// With returns w once an XADD with the clause own has been accepted.
func (w Wish) With(own Trim) Wish {
	switch {
	case own.By == ByLen && (!w.HasLen || own.Len < w.Len):
		w.HasLen, w.Len = true, min(own.Len, Unlimited)
	case own.By == ByID && w.ID.Before(own.ID):
		w.ID = own.ID
	}
	return w
}

// After returns w once n more entries have been added, which no client asked to remove.
func (w Wish) After(n int64) Wish {
	if w.HasLen {
		w.Len += n
	}
	return w
}

// A Plan is what a rule makes of a stream.
type Plan struct {
	Cuts    []Cut
	Permit  Permit
	History History
	// Backlog is exact from half of BacklogLimit up, and an upper bound below that.
	Backlog, BacklogLimit int64
	Doubt                 string // why the stream cannot be held to its rule
}

// Plan decides what may go from s and what writes may follow. loaded is when the rule
// came into force, by Redis's clock.
func (r *Rule) Plan(s *Stream, h History, w Wish, loaded time.Time) Plan {
	v := r.view(s)
	p := Plan{History: h, Doubt: v.doubt}
	if p.Doubt == "" && s.Expires && r.Guards(SetsExpiry) && (v.pinned || r.Promises()) {
		p.Doubt = "the stream has a TTL, which will take its protected entries; remove it with PERSIST"
	}
	if !h.Met || s.Len < h.Kept {
		p.History.Kept = 0
		if v.drastic() && (h.Kept > 0 || v.predates(loaded)) {
			p.History.Kept = s.Len
		}
	}
	p.History.Met = h.Met || !v.skewed()
	p.Permit = Permit{Unprotected: !v.pinned && !r.Promises(), Len: s.Len, Kept: p.History.Kept}

	keep := max(r.MinLen, p.History.Kept)
	p.Cuts = v.cuts(keep, w)
	v.boundBacklog(&p, keep, h.Met)
	return p
}

// Injected drops the cut that the "~" on each XADD has made already.
func (p *Plan) Injected() {
	p.Cuts = slices.DeleteFunc(p.Cuts, func(c Cut) bool { return c.Bytes == 0 && p.Permit.Len-c.Keep <= c.Over })
}

// drastic reports whether the rule would take so much that it may be a typing mistake.
func (v *view) drastic() bool {
	if v.Len <= drasticCut {
		return false
	}
	removable, backlog := v.byHead().excess(v.MinLen)
	// One stuck entry holds all later ones only until it is acknowledged.
	read, held := End, int64(0)
	for _, g := range v.Groups {
		if v.Protects(g.Name) {
			read, held = older(read, g.Delivered.Next()), held+g.Held
		}
	}
	past := removable + backlog
	removable = max(removable, v.count(read, past)-held)
	if _, limit := v.backlogLimit(); v.DropWhenFull && v.MaxBacklog != (Amount{}) {
		removable = max(removable, past-limit)
	}
	return removable > max(drasticCut, v.Len/2)
}

// predates reports whether the stream may have been there at the given time: it was,
// unless its oldest entry bears a time since then.
func (v *view) predates(t time.Time) bool {
	return v.count(idAt(t).Next(), 1) > 0 || v.count(idAt(v.Now.Add(futureGrace)), 1) == 0
}

func (v *view) cuts(keep int64, w Wish) (cuts []Cut) {
	add := func(c Cut) {
		c.Before, c.Most = older(c.Before, v.promised), min(c.Most, v.MaxTrim)
		if v.Len > c.Keep && v.First.Before(older(c.Before, v.floor.Needs)) {
			cuts = append(cuts, c)
		}
	}
	if v.MaxAge > 0 {
		add(Cut{Before: v.expired, Keep: keep, Most: Unlimited})
	}
	if v.MaxLen > 0 {
		c := Cut{Before: End, Keep: max(v.MaxLen, keep), Most: Unlimited, Over: nodeEntries - 1}
		if v.Exact {
			c.Over = 0
		}
		add(c)
	}
	if v.MaxBytes > 0 && v.Bytes > v.MaxBytes {
		add(Cut{Before: End, Keep: max(1, keep), Bytes: v.MaxBytes, Most: Unlimited, Over: nodeEntries - 1})
	}
	if w.HasLen {
		add(Cut{Before: End, Keep: max(w.Len, v.MinLen), Most: v.Len - w.Len})
	}
	add(Cut{Before: w.ID, Keep: v.MinLen, Most: Unlimited})
	return cuts
}
