package rules

// A Forecast is what holding a stream to its rule would come to.
type Forecast struct {
	Remove  int64 // whole nodes may leave up to 99 of them; under max_bytes, an estimate
	Lose    int64 // of those, how many a group still needs
	Backlog int64
	Group   string // the one that the backlog stays for
	Full    bool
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
	f.Backlog, f.Full = backlog, v.room(backlog).Full
	if backlog > 0 && v.floor != nil {
		f.Group = v.floor.Name
	}
	switch {
	case backlog > limit && v.drops():
		f.Lose = backlog - limit
		f.Remove, f.Backlog = removable+f.Lose, limit
	case v.MaxBytes > 0 && v.Bytes > v.MaxBytes:
		f.Remove = v.before(v.floorID(), v.before(v.promised, v.pastLimitsByHead())).Least
	case removable > v.over() || v.expired != ID{}: // a cut by count takes nothing smaller than a node
		f.Remove = removable
	}
	return f
}

// pastLimitsByHead is pastLimits, allowing for a byte limit that takes far more entries than
// their mean size says, because the oldest are small.
func (v *view) pastLimitsByHead() Count {
	past := v.pastLimits()
	if over := v.Bytes - v.MaxBytes; v.MaxBytes > 0 && over > 0 && v.Has(HeadSize) && 2*v.HeadSize < v.entrySize() {
		n := max(0, min(over/max(1, v.HeadSize), v.Len-max(1, v.MinLen)))
		past = Count{max(past.Least, n), max(past.Most, n)}
	}
	return past
}

// Overdue counts the entries that are past the rule's limits and outside its promise: what a
// group must give up for the stream to have no backlog.
func (s *Stream) Overdue() int64 {
	v, ok := s.view(s.Rule.limits())
	if !ok {
		return 0
	}
	return v.before(v.promised, v.pastLimits()).Least
}
