package rules

import (
	"fmt"
	"time"
)

// A view is a stream as its rule sees it.
type view struct {
	*Rule
	*Stream

	floor    *Group // of those that the rule protects, the one that needs the oldest ID, or nil
	expired  ID     // older entries are past max_age
	promised ID     // min_age covers this ID and later ones
	// An entry that bears no time is as old as the first dated one after it, at least. Until
	// that is past the age in question, the head of the stream cannot be dated.
	undatedHead bool
	doubt       string // why some entries cannot be dated
}

// view returns false if one of the facts has yet to be looked up.
func (s *Stream) view(facts Facts) (view, bool) {
	v := view{Rule: s.Rule, Stream: s, promised: End}
	if !s.Has(facts) {
		return v, false
	}
	for i := range s.Groups {
		if g := &s.Groups[i]; v.Protects(g.Name) && (v.floor == nil || g.Needs.Before(v.floor.Needs)) {
			v.floor = g
		}
	}
	if v.MinAge > 0 {
		v.promised = ID{}
	}
	if s.Known&Dates != 0 {
		v.date()
	}
	return v, true
}

func (v *view) date() {
	if v.UsesAge() && Skewed(v.Skew) {
		v.doubt = fmt.Sprintf("the clocks of Redis and streamguard differ by %s, so the age of entries is unknown", v.Skew.Abs().Round(time.Second))
		return
	}
	counters := v.First.Before(FirstDated)
	if expired := IDAt(v.Now.Add(-v.MaxAge)); v.MaxAge > 0 && v.FirstDated.Before(expired) {
		v.expired = expired
	}
	if promised := IDAt(v.Now.Add(-v.MinAge)); v.MinAge > 0 && (!counters || v.FirstDated.Before(promised)) {
		v.promised = promised
	}
	v.undatedHead = counters && (v.promised == ID{} || v.MaxAge > 0 && v.expired == ID{})
	switch {
	case v.undatedHead:
		v.doubt = "the stream's oldest IDs are not timestamps, so the age of those entries is unknown"
	case v.Ahead && v.UsesAge():
		v.doubt = "the stream's newest IDs are in the future, so the age of those entries is unknown"
	}
}

func when(applies bool, facts Facts) Facts {
	if applies {
		return facts
	}
	return 0
}

// protection is the facts that tell which entries are protected.
func (r *Rule) protection() Facts {
	return Length | when(!r.DropUnacked, Groups) | when(r.MinAge > 0, Dates)
}

// limits is the facts that tell which entries are past a limit.
func (r *Rule) limits() Facts {
	return Length | when(r.UsesAge(), Dates) | when(r.MaxBytes > 0 || r.MaxTotalBytes > 0, Size) | when(r.DeleteAcked, Groups)
}

// exemptions is what a guarded trim cannot find out for itself.
func (r *Rule) exemptions() Facts {
	return when(!r.DropUnacked && len(r.IgnoreGroups) > 0, Groups) | when(r.MinAge > 0, Dates)
}

// ignored names the groups that get no protection. Any other is protected, so a new one is safe.
func (v *view) ignored() (names []string) {
	for _, g := range v.Groups {
		if v.IgnoreGroups.Match([]byte(g.Name)) {
			names = append(names, g.Name)
		}
	}
	return names
}

// hasReaders reports whether there is a group that is not ignored.
func (v *view) hasReaders() bool { return len(v.Groups) > len(v.ignored()) }

func (v *view) floorID() ID {
	if v.floor == nil {
		return End
	}
	return v.floor.Needs
}

// entrySize is the mean size of an entry, and at least 1.
func (v *view) entrySize() int64 { return max(1, v.Bytes/max(1, v.Len)) }

// maxBytes is the lower of max_bytes and the stream's share of max_total_bytes, or 0.
func (v *view) maxBytes() int64 {
	if share := v.Pressure.Share; v.MaxTotalBytes > 0 && share > 0 && (v.MaxBytes == 0 || share < v.MaxBytes) {
		return share
	}
	return v.MaxBytes
}

// fits returns how many entries the count and byte limits leave room for. Where delete_acked is
// the only limit on entries, all that a group needs is backlog, or nothing would bound it.
func (v *view) fits() int64 {
	n := int64(Unlimited)
	if v.MaxLen > 0 {
		n = v.MaxLen
	}
	if v.maxBytes() > 0 {
		n = min(n, max(1, v.maxBytes()/v.entrySize()))
	}
	if v.DeleteAcked && v.MaxLen == 0 && v.MaxBytes == 0 && v.MaxAge == 0 && v.floor != nil {
		return 0
	}
	return n
}

// pastLimits counts the entries that are past a limit, and not among the newest min_len.
func (v *view) pastLimits() Count {
	over := Count{max(0, v.Len-v.fits()), max(0, v.Len-v.fits())}
	if v.expired != (ID{}) {
		aged := v.CountOlder(v.expired)
		over = Count{max(over.Least, aged.Least), max(over.Most, aged.Most)}
	}
	return over.atMost(Count{max(0, v.Len-v.MinLen), max(0, v.Len-v.MinLen)})
}

// before returns how many of the n oldest entries are older than id.
func (v *view) before(id ID, n Count) Count {
	if n.Most == 0 {
		return n
	}
	return n.atMost(v.CountOlder(id))
}

func (c Count) atMost(other Count) Count {
	return Count{min(c.Least, other.Least), min(c.Most, other.Most)}
}

func (v *view) undatable() bool {
	return v.undatedHead || v.Ahead && v.UsesAge() && !Skewed(v.Skew)
}

// undated counts the entries whose age cannot be told.
func (v *view) undated() (n int64) {
	if v.undatedHead {
		n = v.CountOlder(FirstDated).Least
	}
	if _, future := v.Horizon(); v.Ahead && v.undatable() {
		n += v.Len - v.CountOlder(future).Most
	}
	return n
}

// excess counts the entries that may go, and the backlog. Where it must estimate, the backlog errs low.
func (v *view) excess() (removable, backlog int64) {
	past := v.pastLimits()
	unpromised := v.before(v.promised, past)
	removable = min(unpromised.Least, v.before(v.floorID(), unpromised).Most)
	backlog = unpromised.Least - removable
	switch {
	case v.fits() == Unlimited:
		backlog += v.undated()
	case v.MinAge > 0 && past.Least > unpromised.Most:
		backlog += min(v.undated(), past.Least-unpromised.Most)
	}
	return removable, backlog
}
