package rules

import (
	"cmp"
	"fmt"
	"time"
)

// A Stream is what a look-up found. A missing key is an empty stream.
type Stream struct {
	DB      int
	Key     string
	Exists  bool
	Expires bool // it has a TTL; known if it can have protected entries
	Growing bool // entries will be added before the verdict takes effect
	Len     int64
	Bytes   int64 // known if the rule has max_bytes or the stream has groups
	First   ID    // no entry is older; if the rule uses age, see Horizon
	Groups  []Group

	Now  time.Time     // by Redis's clock
	Skew time.Duration // how far the proxy's clock is from it

	// What is too costly to find out in advance, a verdict asks for. Whoever supplies
	// these must discard the verdict if one of them failed.

	// Walk counts the entries older than before, up to most of them, and returns the
	// ID of the last one counted. Redis has no such command, so it reads them.
	Walk func(before ID, most int64) (n int64, last ID)
	// HeadSize returns about how large each of the oldest entries is.
	HeadSize func() int64
	// CountFrom counts the entries that are no older than id, up to most of them.
	CountFrom func(id ID, most int64) int64
	// From returns the oldest entry that is no older than id.
	From func(id ID) (entry ID, found bool)
	// PendingFrom is From for what is pending in a group: with one consumer, or for "" any.
	PendingFrom func(group, consumer string, id ID) (pending ID, found bool)
}

// A Group is a consumer group, with the oldest ID that it has yet to read or acknowledge.
type Group struct {
	Name  string
	Needs ID

	Held      int64       // how many entries are pending
	Delivered ID          // it has read up to here
	Pending   map[ID]bool // of the IDs that the look-up was given
}

const (
	// maxSkew is how far the two clocks may disagree before neither is trusted.
	maxSkew = 2 * time.Minute
	// firstTimestamp, in September 2001, parts Unix milliseconds from counters and seconds.
	firstTimestamp = 1e12
)

// Horizon tells a look-up what to find out for a rule that uses age. If an entry is older
// than past, or any is newer than future, Stream.First must be the oldest entry. Otherwise
// it is past, and no entry need be fetched, which matters where they are large.
func (r *Rule) Horizon(now time.Time) (past, future ID) {
	if past = (ID{Ms: firstTimestamp}); r.MaxAge > 0 && past.Before(idAt(now.Add(-r.MaxAge))) {
		past = idAt(now.Add(-r.MaxAge))
	}
	return past, idAt(now.AddDate(1, 0, 0))
}

// A view is a stream as one rule sees it.
type view struct {
	*Rule
	*Stream

	pinned   bool  // the stream has a group that the rule protects
	floor    Group // the one that needs the oldest ID; Needs is End if there is none
	expired  ID    // older entries are past max_age
	promised ID    // min_age covers this ID and later ones
	doubt    string
	headFits int64 // see byHead
}

func (r *Rule) view(s *Stream) view {
	v := view{Rule: r, Stream: s, floor: Group{Needs: End}, promised: End}
	for _, g := range s.Groups {
		if r.Protects(g.Name) && (!v.pinned || g.Needs.Before(v.floor.Needs)) {
			v.pinned, v.floor = true, g
		}
	}
	switch _, future := r.Horizon(s.Now); {
	case !r.UsesAge():
	case v.skewed():
		v.doubt = fmt.Sprintf("the clocks of Redis and streamguard differ by %s, so the age of entries is unknown", s.Skew.Abs().Round(time.Second))
	case s.Len > 0 && (s.First.Ms < firstTimestamp || future.Before(s.First)):
		v.doubt = "the stream's IDs are not timestamps, so the age of entries is unknown"
	}
	if r.MaxAge > 0 && v.doubt == "" {
		v.expired = idAt(s.Now.Add(-r.MaxAge))
	}
	if r.MinAge > 0 {
		if v.promised = idAt(s.Now.Add(-r.MinAge)); v.doubt != "" {
			v.promised = ID{}
		}
	}
	return v
}

func (v *view) skewed() bool { return v.UsesAge() && v.Skew.Abs() > maxSkew }

// pin returns the group at the floor, with the entry that it needs, for a message.
func (v *view) pin() *Group {
	g := v.floor
	if entry, found := v.From(g.Needs); found && g.Delivered.Before(g.Needs) {
		g.Needs = entry
	}
	return &g
}

// entrySize is the mean size of an entry, and at least 1.
func (v *view) entrySize() int64 { return max(1, v.Bytes/max(1, v.Len)) }

// fits returns how many entries the count and byte limits leave room for.
func (v *view) fits() int64 {
	n := int64(Unlimited)
	if v.MaxLen > 0 {
		n = v.MaxLen
	}
	if v.MaxBytes > 0 {
		n = min(n, cmp.Or(v.headFits, max(1, v.MaxBytes/v.entrySize())))
	}
	return n
}

// byHead returns v as it is best judged before a large cut. A byte limit goes by the mean
// size of an entry, but takes far more entries than that says if the oldest are small.
func (v *view) byHead() *view {
	judged := *v
	if over := v.Bytes - v.MaxBytes; v.MaxBytes > 0 && over > 0 && v.Len > 0 {
		if size := v.HeadSize(); 2*size < v.entrySize() {
			judged.headFits = max(1, v.Len-over/size)
		}
	}
	return &judged
}

// count returns how many entries are older than before, up to most, walking only if it must.
func (v *view) count(before ID, most int64) int64 {
	most = min(most, v.Len)
	switch {
	case most <= 0 || !v.First.Before(before):
		return 0
	case before == End:
		return most
	}
	n, _ := v.Walk(before, most)
	return n
}

// pastLimits counts the entries that are past a limit, outside the promise and not among
// the newest keep.
func (v *view) pastLimits(keep int64) int64 {
	n := max(v.Len-v.fits(), v.count(v.expired, v.Len))
	return v.count(v.promised, min(n, v.Len-keep))
}

// excess splits those into the ones that may go, and the backlog that stays for a group.
func (v *view) excess(keep int64) (removable, backlog int64) {
	n := v.pastLimits(keep)
	removable = v.count(v.floor.Needs, n)
	return removable, n - removable
}
