package rules

// A Forecast is what holding a stream to its rule would come to.
type Forecast struct {
	Remove  int64 // whole nodes may leave up to 99 of them; under max_bytes, an estimate
	Lose    int64 // of those, how many a group still needs
	Backlog int64
	Group   string // the one that the backlog stays for
	Full    bool
	Limit   Limit  // that makes it full
	Weight  Weight // of what would be left
	Doubt   string
}

// Forecast counts what a sweep would do.
func (s *Stream) Forecast() Forecast {
	v, ok := s.view(s.Rule.limits() | s.Rule.protection())
	if ok && v.mostBacklog() > 0 {
		v, ok = s.view(Size | when(!v.DropUnacked, Floor))
	}
	if !ok {
		return Forecast{}
	}
	f := Forecast{Doubt: v.trouble()}
	removable, backlog := v.excess()
	_, limit := v.backlogLimit()
	f.Backlog = backlog
	if backlog > 0 && v.floor != nil {
		f.Group = v.floor.Name
	}
	switch {
	case backlog > limit && v.drops():
		f.Lose = backlog - limit
		f.Remove, f.Backlog = removable+f.Lose, limit
	case v.maxBytes() > 0 && v.Bytes > v.maxBytes():
		f.Remove = v.before(v.floorID(), v.before(v.promised, v.pastLimitsByHead())).Least
	case removable > v.over() || v.expired != ID{} || v.Archive != nil: // a cut by count takes nothing smaller than a node
		f.Remove = removable
	}
	if v.DeleteAcked && v.hasReaders() {
		f.Remove = max(f.Remove, v.before(v.acknowledged(), v.unpromised()).Least)
	}
	for _, c := range v.erasure() {
		erased := v.CountOlder(c.Before).Least
		if c.Group != "" && erased > f.Remove {
			f.Lose, f.Group, f.Backlog = f.Lose+erased-f.Remove, c.Group, max(0, f.Backlog-erased+f.Remove)
		}
		f.Remove = max(f.Remove, erased)
	}
	if f.Backlog > 0 && v.nearlyFull(f.Backlog, v.weight(v.Len-f.Remove, f.Backlog)) {
		freed, _ := v.behindStuck()
		freed = max(0, min(freed-f.Remove, f.Backlog))
		f.Remove, f.Backlog = f.Remove+freed, f.Backlog-freed
	}
	f.Weight = v.weight(v.Len-f.Remove, f.Backlog)
	room := v.room(f.Backlog, f.Weight)
	f.Full, f.Limit = room.Full, room.Limit
	return f
}

// unpromised counts the entries that are outside the replay promise.
func (v *view) unpromised() Count {
	n := max(0, v.Len-v.MinLen)
	return v.before(v.promised, Count{n, n})
}

// pastLimitsByHead is pastLimits, allowing for a byte limit that takes far more entries than
// their mean size says, because the oldest are small.
func (v *view) pastLimitsByHead() Count {
	past := v.pastLimits()
	if over := v.Bytes - v.maxBytes(); v.maxBytes() > 0 && over > 0 && v.Has(HeadSize) && 2*v.HeadSize < v.entrySize() {
		n := max(0, min(over/max(1, v.HeadSize), v.Len-max(1, v.MinLen)))
		past = Count{max(past.Least, n), max(past.Most, n)}
	}
	return past
}

// Overdue counts the entries that are past the rule's limits and outside its promise: what a
// group must give up for the stream to have no backlog. A budget allows none on top of its share,
// so a stream that is at that must give up half.
func (s *Stream) Overdue() int64 {
	v, ok := s.view(s.Rule.limits())
	if !ok {
		return 0
	}
	if share := s.Pressure.Share; share > 0 && 8*s.Bytes > 7*share {
		defer func() { s.Pressure.Share = share }()
		s.Pressure.Share /= 2
	}
	return v.before(v.promised, v.pastLimits()).Least
}

// AtWorst returns the bytes that a stream of such entries may come to: within its limits, which
// is Unlimited if those bound no size, and in a backlog on top.
func (s *Stream) AtWorst() (limited, backlog int64) {
	v, ok := s.view(Length | Size | Groups)
	if !ok {
		return 0, 0
	}
	size := v.entrySize()
	bytes := func(entries int64) int64 { return min(entries, Unlimited/size) * size }
	if limited = Unlimited; v.fits() < Unlimited/size && v.MinAge == 0 {
		limited = bytes(max(v.fits(), v.MinLen))
	}
	if _, limit := v.backlogLimit(); v.floor != nil {
		backlog = bytes(limit)
	}
	return limited, backlog
}
