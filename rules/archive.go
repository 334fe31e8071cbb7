package rules

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// An Archive is where a rule's limits put what they remove.
type Archive struct {
	To   string        // a folder's whole path, or s3://bucket/prefix
	Keep time.Duration // from when an entry is archived
}

// Forever is the Keep of an archive that removes nothing.
const Forever = time.Duration(math.MaxInt64)

// Archives reports whether the rule's streams have a history that clients can read.
func (r *Rule) Archives() bool { return r != nil && r.Archive != nil && !r.Observe }

// ArchiveLasts returns how long a rule that has an archive lets a file stay there.
func (r *Rule) ArchiveLasts() time.Duration {
	return min(r.Archive.Keep, cmp.Or(r.HardMaxAge, Forever))
}

func (s Set) archives() bool { return slices.ContainsFunc(s, (*Rule).Archives) }

// mostWaiting is how much may wait for an archive that works, before writes slow down for it.
const mostWaiting = 6 << 20

// An Archiving is a trim whose entries go to the archive first.
type Archiving struct {
	Cuts    []Cut // only Before, Keep, Most and Loss count
	Floor   ID
	Ignored []string
	Len     int64
}

// Archiving returns what the limits, the clients' own clauses and when_full = "drop" would now remove.
func (s *Stream) Archiving(own ClientTrim) Archiving {
	v, ok := s.view(s.Rule.limits() | s.Rule.protection() | when(!s.Rule.DropUnacked, Floor))
	if !ok || v.Observe {
		return Archiving{}
	}
	cuts := v.wantedCuts(own)
	if v.DropWhenFull {
		cuts = append(cuts, s.Status().overflow.Cuts...)
	}
	return v.archiving(cuts)
}

// ArchivingFor returns up to most entries of a trim that was decided for a client.
func (s *Stream) ArchivingFor(t *GuardedTrim, most int64) Archiving {
	v, ok := s.view(s.Rule.protection() | when(t.Protects, Floor))
	if !ok {
		return Archiving{}
	}
	a := v.archiving(t.Cuts)
	for i := range a.Cuts {
		a.Cuts[i].Most = min(a.Cuts[i].Most, most)
	}
	return a
}

// ArchivingAll returns the trim that empties a stream that is past max_idle, up to an ID.
func (s *Stream) ArchivingAll(last ID) Archiving {
	return s.ArchivingFor(&GuardedTrim{Cuts: []Cut{{Before: last.Next(), Most: s.Rule.MaxTrim}}, Protects: !s.Rule.DropUnacked}, Unlimited)
}

func (v *view) archiving(cuts []Cut) Archiving {
	a := Archiving{Cuts: v.byRank(cuts), Floor: v.floorID(), Ignored: v.ignored(), Len: v.Len}
	for i, c := range a.Cuts {
		if c.Loss { // it follows a cut of what no group needs
			a.Cuts[i].Most = v.MaxTrim
		}
		if c.Acked {
			a.Cuts[i].Before = MinID(c.Before, v.acknowledged())
		}
	}
	return a
}

// acknowledged returns the oldest ID that some group has yet to acknowledge, protected or not.
func (v *view) acknowledged() ID {
	id := End
	for _, g := range v.Groups {
		if !v.IgnoreGroups.Match([]byte(g.Name)) {
			id = MinID(id, g.Needs)
		}
	}
	return id
}

// Most returns how many of the oldest entries may go, and an ID that they are all older than.
func (a *Archiving) Most() (n int64, before ID) {
	for _, c := range a.Cuts {
		if !c.Loss {
			c.Before = MinID(c.Before, a.Floor)
		}
		if a.Len > c.Keep {
			n, before = max(n, min(c.Most, a.Len-c.Keep)), MaxID(before, c.Before)
		}
	}
	return n, before
}

// Takes returns the cut that removes an entry that has so many before it, or nil.
func (a *Archiving) Takes(older int64, id ID) *Cut {
	for i, c := range a.Cuts {
		if older < c.Most && a.Len-older > c.Keep && id.Before(c.Before) && (c.Loss || id.Before(a.Floor)) {
			return &a.Cuts[i]
		}
	}
	return nil
}

// Erased returns the ID below which hard_max_age leaves nothing, in Redis or anywhere else.
func (r *Rule) Erased(now time.Time) ID {
	if r.HardMaxAge == 0 || r.Observe || r.Unconfirmed {
		return ID{}
	}
	return IDAt(now.Add(-r.HardMaxAge))
}

// KeepsRestored reports whether the rule's limits would leave so many old entries in a stream.
func (s *Stream) KeepsRestored(entries int64) bool {
	r := s.Rule
	v, _ := s.view(Groups)
	small := r.MaxAge == 0 && r.MaxBytes == 0 && r.MaxTotalBytes == 0 && r.MaxIdle == 0 && (r.MaxLen == 0 || entries <= r.MaxLen)
	return r.Observe || small || v.floor != nil && r.HardMaxAge == 0 && !r.DropWhenFull
}
