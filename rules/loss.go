package rules

import (
	"slices"
	"time"
)

// This file finds what a script or a direct client has taken. Redis keeps no record of trims, so
// most of it shows only against the last sweep's sighting.

// A Sighting is how a stream stood at a sweep.
type Sighting struct {
	At                           time.Time
	First, Last, LastID, Deleted ID
	Len, Added, Moved            int64
	Groups                       []Group
	Rule                         *Rule
}

// Sighting returns the stream as it is known. It takes the facts that Losses asks for.
func (s *Stream) Sighting() *Sighting {
	return &Sighting{s.Now, s.First, s.Last, s.LastID, s.Deleted, s.Len, s.Added, s.Moved.Least, s.Groups, s.Rule}
}

func (b *Sighting) group(name string) *Group {
	if b != nil {
		if i := slices.IndexFunc(b.Groups, func(g Group) bool { return g.Name == name }); i >= 0 {
			return &b.Groups[i]
		}
	}
	return nil
}

// WrittenWithin reports whether the stream had no group, and had been written so lately that it cannot be idle yet. b may be nil.
func (b *Sighting) WrittenWithin(d time.Duration, now time.Time) bool {
	if b == nil || len(b.Groups) > 0 {
		return false
	}
	at, dated := b.LastID.Time()
	return dated && now.Sub(at).Abs() < d-maxSkew
}

// Without returns the sighting less a group that has since been moved or made anew. b may be nil.
func (b *Sighting) Without(group string) *Sighting {
	if b.group(group) == nil {
		return b
	}
	rest := *b
	rest.Groups = slices.DeleteFunc(slices.Clone(b.Groups), func(g Group) bool { return g.Name == group })
	return &rest
}

// A Loss is entries that are gone, and that a group or the promise needed.
type Loss struct {
	Group      string
	Promise    string // its key, in place of a group
	Entries    int64  // at least one; short of 7.0, a lower bound
	From, UpTo ID     // the oldest that is known to be among them, and a bound on the newest
	Allowed    bool   // by unacked = "drop"
}

// Why words a loss for the audit.
func (l *Loss) Why() string {
	switch {
	case l.Allowed:
		return `the limits removed entries that the group needed, as unacked = "drop" allows`
	case l.Promise == archivePromise:
		return "a script or a direct client removed entries before they were in the archive"
	case l.Promise != "":
		return "a script or a direct client removed entries that " + l.Promise + " promises"
	}
	return "a script or a direct client removed entries that the group needed"
}

// Losses returns what the stream shows to have been lost since before, which may be nil.
func (s *Stream) Losses(before *Sighting) (losses []Loss) {
	r := s.Rule
	if !s.Has(Ends | Floor | Clock | when(r.Archives(), Tallied)) {
		return nil
	}
	if before != nil && (s.Added < before.Added || s.LastID.Before(before.LastID) || s.Len > 0 && s.First.Before(before.First) && before.Len > 0) {
		before = nil // it is another stream, or an older copy
	}
	// Where clients may delete, only the newest deletion is known, and on 6.2 not even that.
	deletes := func(l Loss) bool {
		return (r.AllowXDel || r.AllowDelete) && (s.Added == 0 || !s.Deleted.Before(l.From))
	}
	add := func(l Loss) {
		if l.Entries > 0 && !deletes(l) && (r.HardMaxAge == 0 || !l.From.Before(IDAt(s.Now.Add(-r.HardMaxAge)))) {
			l.Allowed = r.DropUnacked && l.Promise == ""
			losses = append(losses, l)
		}
	}
	for i := range s.Groups {
		if g := &s.Groups[i]; !r.IgnoreGroups.Match([]byte(g.Name)) {
			add(s.lostBy(g, before))
		}
	}
	if before != nil {
		add(s.promiseBroken(before))
		add(s.unarchived(before))
	}
	return losses
}

// Head returns an ID that no entry is older than, and that all removed from the head are.
func (s *Stream) Head() ID { return MinID(s.First, s.LastID.Next()) }

// lostBy relies on the stream's ends having been read before its groups.
func (s *Stream) lostBy(g *Group, before *Sighting) Loss {
	head, was := s.Head(), before.group(g.Name)
	if was != nil && g.Delivered.Before(was.Delivered) {
		was = nil
	}
	if s.Added == 0 && !g.Delivered.Before(head) && g.Delivered.Before(s.Last) && (was == nil || was.Delivered == g.Delivered) { // for the next sweep
		g.Lag = s.Unread(g)
	}
	loss := Loss{Group: g.Name, From: End}
	if head == (ID{}) {
		return loss
	}
	loss.UpTo = head.Previous()

	g.GoneFrom = g.OldestPending
	if was != nil && was.OldestPending == g.OldestPending {
		g.GoneFrom = was.Needs
	}
	if g.OldestPending.Before(head) && g.GoneFrom.Before(head) && s.Has(Gone) && g.Gone > 0 {
		loss.From, loss.Entries = g.GoneFrom, g.Gone
	}
	if from, n := s.unreadLost(g, was, before); n > 0 {
		loss.From, loss.Entries = MinID(loss.From, from), loss.Entries+n
	}
	if loss.Entries == 0 && was != nil && s.Deleted != before.Deleted && g.Delivered.Before(s.Deleted) {
		loss.From, loss.UpTo, loss.Entries = s.Deleted, s.Deleted, 1
	}
	return loss
}

// unreadLost returns how many entries went from the head before a group read them, and one of them.
func (s *Stream) unreadLost(g, was *Group, before *Sighting) (from ID, n int64) {
	gone := func(id ID) bool { return g.Delivered.Before(id) && id.Before(s.Head()) }
	switch {
	case !gone(g.Delivered.Next()):
		return from, 0
	case before == nil && g.Read > 0:
		return g.Delivered.Next(), s.Added - s.Len - g.Read
	case was == nil:
		return from, 0
	}

	var unread int64 // as of before
	still := g.Delivered == was.Delivered
	switch {
	case was.Delivered.Before(before.First):
		unread = before.Len
	case was.Delivered.Before(before.Last):
		unread = min(max(1, was.Lag), before.Len)
	}
	n = unread - max(0, g.Read-was.Read) + s.Added - before.Added - s.Len
	if s.Added == 0 && !still { // 6.2 does not say how many it has read since
		n = 0
	} else if s.Added == 0 && s.Len > 0 {
		n = unread - s.CountOlder(before.Last.Next()).Most
	}
	for _, witness := range []ID{was.Needs, before.First, before.Last} {
		if gone(witness) && before.Len > 0 {
			return witness, max(1, n)
		}
	}
	if still && g.Delivered == before.LastID && s.Added > 0 {
		return g.Delivered.Next(), n
	}
	return from, 0
}

func (s *Stream) promiseBroken(before *Sighting) (loss Loss) {
	r, head := s.Rule, s.Head()
	removed := s.Added - before.Added + before.Len - s.Len // on 6.2, a lower bound
	if removed <= 0 {
		return loss
	}
	loss.From, loss.UpTo = MinID(before.First, before.LastID.Next()), head.Previous()
	if s.Len < r.MinLen {
		loss.Promise, loss.Entries = "min_len", min(removed, r.MinLen-s.Len)
		return loss
	}
	if r.MinAge == 0 || Skewed(s.Skew) {
		return loss
	}
	loss.Promise = "min_age"
	promised, young := IDAt(s.Now.Add(-r.MinAge)), s.Added-before.Added-s.Len
	switch {
	case before.Len > 0 && promised.Before(before.First) && before.First.Before(head):
		loss.Entries = removed
	case before.Len > 0 && promised.Before(before.Last) && before.Last.Before(head):
		loss.From, loss.Entries = before.Last, 1+max(0, young)
	case s.Now.Sub(before.At) < r.MinAge && promised.Before(before.LastID):
		loss.From, loss.Entries = before.LastID.Next(), young
	}
	return loss
}

const archivePromise = "archive"

// unarchived returns what has left the head of the stream, and not for the archive. Redis counts deletions among it.
func (s *Stream) unarchived(before *Sighting) (loss Loss) {
	from := MinID(before.First, before.LastID.Next())
	if !s.Rule.Archives() || !before.Rule.Archives() || before.Added == 0 || s.Moved.Most < before.Moved || !s.Deleted.Before(from) || !from.Before(s.Head()) {
		return loss
	}
	removed := s.Added - before.Added + before.Len - s.Len
	return Loss{Promise: archivePromise, Entries: removed - (s.Moved.Most - before.Moved), From: from, UpTo: s.Head().Previous()}
}
