package rules

// Redis packs up to so much into a node, and "~" removes whole nodes only.
const (
	nodeEntries = 100
	nodeBytes   = 4096
)

// A Cut removes a stream's oldest entries, as far as all its bounds allow.
type Cut struct {
	Before ID    // remove only older entries; End sets no bound
	Keep   int64 // leave at least this many
	Most   int64 // remove no more than this
	Over   int64 // how many entries may stay for the sake of removing whole nodes only
	// Aged, if set, lets an entry that bears no time go only if a dated one is older than this.
	Aged ID
	// Bytes, if set, stops the cut once the entries take no more. Overhead and EntrySize are as looked up.
	Bytes, Overhead, EntrySize int64
	// Acked makes the cut stop at the floor under any rule, and remove nothing if there is no group.
	Acked bool
	// Loss lets the cut pass the floor. Group then loses by it, for a reason.
	Loss       bool
	Group, Why string
}

// Trim returns the nearest XTRIM clause, for the audit.
func (c Cut) Trim() Trim {
	t := Trim{By: ByLen, Len: c.Keep, Approx: c.Over > 0, HasLimit: true, Limit: c.Most}
	switch {
	case c.Bytes > 0 || c.Acked:
		t.By = NoTrim
	case c.Before != End && c.Over == 0 && (!c.Loss || c.Keep == 0):
		t.By, t.ID = ByID, c.Before
	}
	return t
}

// A GuardedTrim is cuts to make in one atomic step, in which the floor is read too.
type GuardedTrim struct {
	Name
	Cuts     []Cut
	Most     int64    // for all of them together
	Protects bool     // there is a floor
	Ignored  []string // the groups that do not count toward it
	DelRef   bool     // removed entries leave pending lists too
}

func (v *view) guardedTrim(cuts []Cut) GuardedTrim {
	return GuardedTrim{Name: v.Stream.Name, Cuts: cuts, Most: v.MaxTrim, Protects: !v.DropUnacked, Ignored: v.ignored()}
}

// cut returns c within the replay promise and max_trim.
func (v *view) cut(c Cut) Cut {
	c.Before, c.Keep, c.Most = MinID(c.Before, v.promised), max(c.Keep, v.MinLen), min(c.Most, v.MaxTrim)
	if v.MinAge > 0 && (c.Aged == ID{} || v.promised.Before(c.Aged)) {
		c.Aged = v.promised
	}
	return c
}

// A ClientTrim is the tightest of the clients' own clauses that hold, and that Redis was not sent.
type ClientTrim struct{ ByLen, ByID Trim }

// Add notes a clause.
func (c *ClientTrim) Add(t Trim) {
	switch {
	case t.By == ByLen && (c.ByLen.By == NoTrim || t.Len < c.ByLen.Len):
		c.ByLen, c.ByLen.Len = t, min(t.Len, Unlimited)
	case t.By == ByID && c.ByID.ID.Before(t.ID):
		c.ByID = t
	}
}

// Grow notes that n more entries have been added, which no client asked to remove.
func (c *ClientTrim) Grow(n int64) { c.ByLen.Len += n }

// Plan returns the trim that holds the stream to its rule, and to the clients' own clauses.
// Under an archive, see Archiving.
func (s *Stream) Plan(own ClientTrim) GuardedTrim {
	v, ok := s.view(s.Rule.limits() | s.Rule.exemptions())
	if !ok || v.Observe || v.Archive != nil {
		return GuardedTrim{}
	}
	return v.guardedTrim(v.wantedCuts(own))
}

func (v *view) wantedCuts(own ClientTrim) (cuts []Cut) {
	var wanted []Cut
	if !v.Unconfirmed {
		wanted = v.limitCuts()
	}
	for _, t := range []Trim{own.ByLen, own.ByID} {
		if t.By != NoTrim {
			t.HasLimit, t.Limit = true, v.MaxTrim
			wanted = append(wanted, v.clientCuts(t)...)
		}
	}
	for _, c := range wanted {
		if c.Keep == own.ByLen.Len && own.ByLen.By == ByLen {
			c.Most = min(c.Most, v.Len-c.Keep) // later writes are not the client's to trim for
		}
		if v.Len > c.Keep && v.First.Before(c.Before) {
			cuts = append(cuts, c)
		}
	}
	return cuts
}

func (v *view) limitCuts() (cuts []Cut) {
	if v.MaxAge > 0 {
		cuts = append(cuts, v.cut(Cut{Before: v.expired, Aged: v.expired, Most: Unlimited}))
	}
	if v.MaxLen > 0 {
		cuts = append(cuts, v.cut(Cut{Before: End, Keep: v.MaxLen, Most: Unlimited, Over: v.over()}))
	}
	if v.maxBytes() > 0 && v.Bytes > v.maxBytes() {
		cuts = append(cuts, v.cut(Cut{Before: End, Keep: 1, Most: Unlimited, Over: nodeEntries - 1, Bytes: v.maxBytes(), Overhead: v.Overhead, EntrySize: v.entrySize()}))
	}
	if v.DeleteAcked && v.hasReaders() {
		cuts = append(cuts, v.cut(Cut{Before: End, Most: Unlimited, Acked: true}))
	}
	return cuts
}

// erasure returns the cut of hard_max_age, if one is due. It heeds no group, promise or archive.
func (v *view) erasure() (cuts []Cut) {
	deadline := v.Erased(v.Now)
	if v.expired == (ID{}) || !v.FirstDated.Before(deadline) {
		return nil
	}
	c := Cut{Before: deadline, Aged: deadline, Most: v.MaxTrim, Loss: true}
	if v.floorID().Before(deadline) {
		c.Group, c.Why = v.floor.Name, "the entries were past hard_max_age"
	}
	return []Cut{c}
}

// over is how many entries may stay past max_len.
func (r *Rule) over() int64 {
	if r.Exact {
		return 0
	}
	return nodeEntries - 1
}

// clientCuts returns as much of a client's trim as the rule lets happen.
func (v *view) clientCuts(t Trim) (cuts []Cut) {
	asked := Cut{Before: End, Keep: min(t.Len, Unlimited), Most: t.most()}
	if t.By == ByID {
		asked.Before = t.ID
	}
	if t.Approx {
		asked.Over = Unlimited
	}
	if v.permits(t) {
		return []Cut{v.cut(asked)}
	}
	if aged := asked; v.expired != (ID{}) {
		aged.Before, aged.Aged = MinID(asked.Before, v.expired), v.expired
		cuts = append(cuts, v.cut(aged))
	}
	if fits := v.fits(); fits < Unlimited {
		asked.Keep = max(asked.Keep, fits)
		cuts = append(cuts, v.cut(asked))
	}
	return cuts
}
