package admit

import (
	"streamguard/internal/clock"
	"streamguard/rules"
)

// A Visit is one look at a stream, with its trim. Visits may overlap, since every trim is atomic.
type Visit struct {
	*Stream
	Awaited bool         // a client is waiting for it
	Written rules.Amount // since the last one

	began    clock.Instant
	answered rules.Amount
	owed     int64
	waiters  chan struct{}
	own      *rules.ClientTrim
}

// Begin starts a visit to a stream that was taken from the queue for u. It must be followed by End.
func (s *Stream) Begin(u rules.Urgency) *Visit {
	s.shard.Lock()
	defer s.shard.Unlock()
	s.queued[u] = false
	return s.begin()
}

// Begin starts a sweep's visit.
func (t *Table) Begin(name rules.Name, rule *rules.Rule) *Visit {
	key := []byte(name.Key)
	sh := t.lock(key)
	defer sh.Unlock()
	return sh.stream(name.DB, key, rule).begin()
}

func (s *Stream) begin() *Visit {
	v := &Visit{Stream: s, Awaited: s.nextVisit != nil, Written: s.answered.Minus(s.counted), began: clock.Now(), answered: s.answered, owed: s.owed, waiters: s.nextVisit}
	s.nextVisit = nil
	s.users++
	return v
}

// ClientTrim returns the clients' own clauses, allowing for the writes in flight.
func (v *Visit) ClientTrim() (own rules.ClientTrim) {
	s := v.Stream
	s.shard.Lock()
	defer s.shard.Unlock()
	v.own = s.own
	if s.own != nil {
		own = *s.own
		own.Grow(s.admitted.Entries - s.answered.Entries)
	}
	return own
}

// An Outcome is what a visit found.
type Outcome struct {
	Rule       *rules.Rule // nil if the stream has lost its own
	Status     rules.Status
	Problem    string
	Unfinished bool            // another visit would remove more
	Swept      bool            // by a sweep, which makes that visit itself
	More       bool            // it has room, but there is more to remove
	Archiving  <-chan struct{} // for writes to wait for, or nil
}

// End lets the waiting clients go on, and reports whether the problem is a new one.
func (v *Visit) End(o *Outcome) (news bool) {
	s := v.Stream
	s.shard.Lock()
	defer s.shard.Unlock()
	defer fire(&v.waiters)
	s.users--
	s.shard.table.owed.Add(-min(s.owed, v.owed))
	s.owed -= min(s.owed, v.owed)
	news, s.problem = o.Problem != "" && o.Problem != s.problem, o.Problem
	if o.Rule == nil || v.began < s.visited {
		return news
	}
	written := s.admitted != s.counted
	s.rule, s.room, s.visited, s.counted = o.Rule, o.Status.Room, v.began, v.answered
	s.trimming, s.backlog = o.Unfinished, o.Status.Backlog > 0 || o.Status.Full
	s.archiving = o.Archiving
	if !o.Unfinished && s.own == v.own {
		s.own = nil
	}
	switch since := s.answered.Minus(s.counted); {
	case o.Unfinished && !o.Swept:
		s.enqueue(rules.Now)
	case o.More && !o.Swept:
		s.enqueue(rules.Soon)
	case since.Entries > 0:
		s.enqueue(s.rule.Urgency(&s.room, since))
	case o.Swept && !written && !s.backlog && !o.Unfinished && s.problem == "":
		s.shard.forget(s)
	}
	return news
}
