package rules

// An Around removes the entries that are past the limits and that no group needs, from between
// those that one does. It leaves holes, so it is only for a stream that would otherwise refuse writes.
type Around struct {
	Name
	Cuts    []Cut // only Before and Keep count
	Ignored []string
	Most    int64 // entries to look at in one step
}

const (
	// A step of an Around takes Redis a few milliseconds.
	aroundEntries = 500
	aroundBytes   = 1 << 20
)

// nearlyFull reports whether writes would soon be refused for a backlog.
func (v *view) nearlyFull(backlog int64, w Weight) bool {
	_, limit := v.backlogLimit()
	return !v.drops() && !v.unbounded && 4*backlog >= 3*limit || v.Pressure.Backlogs.Fills(w.Backlog*4/3) || v.Pressure.Kept.Fills(w.Kept*4/3)
}

// behindStuck returns about how many entries stay only because an older one is pending, and
// whether they are worth looking for.
func (v *view) behindStuck() (n int64, worthwhile bool) {
	if v.floor == nil || v.floor.Delivered.Before(v.floor.Needs) || v.Archive != nil || v.Unconfirmed || v.doubt != "" {
		return 0, false
	}
	read, pending := End, int64(0)
	for _, g := range v.Groups {
		if v.Protects(g.Name) {
			read, pending = MinID(read, g.Delivered.Next()), pending+g.Pending
		}
	}
	past := v.before(read, v.before(v.promised, v.pastLimits())).Most
	// Some of what is pending may be inside the limits, so a short stretch is always tried.
	return max(0, past-pending), past > pending || past > 1 && past <= 2*aroundEntries
}

func (v *view) around() *Around {
	if _, worthwhile := v.behindStuck(); !worthwhile || v.Observe {
		return nil
	}
	return &Around{Name: v.Stream.Name, Cuts: v.byRank(v.limitCuts()), Ignored: v.ignored(),
		Most: max(1, min(aroundEntries, aroundBytes/v.entrySize(), v.MaxTrim))}
}

// byRank rewrites cuts so that an entry's ID and its place in the stream decide it.
func (v *view) byRank(cuts []Cut) (plain []Cut) {
	for _, c := range cuts {
		if c.Bytes > 0 {
			c.Keep, c.Bytes = max(c.Keep, c.Bytes/c.EntrySize), 0
		}
		if !c.Acked || v.hasReaders() {
			plain = append(plain, c)
		}
	}
	return plain
}
