package admit

import (
	"time"

	"streamguard/internal/clock"
	"streamguard/rules"
)

const (
	// fullFor is how long a stream is taken to be full without another look.
	fullFor = 200 * time.Millisecond
	// A pause ends by itself, since its client may stop reading. So its command must be sent
	// within half of LongestPause or, if it pauses all streams, of LongestFlush.
	LongestPause, LongestFlush = 5 * time.Second, 30 * time.Second
)

// A Claim is what a client is about to do to a stream.
type Claim struct {
	rules.Use      // Admit is given the key apart, so that a write need not copy it
	Flushing  bool // the claim's client is the one that has paused all streams
	// Since, if set, is when a look-up found no stream there. The claim is then granted only if no other can have made one.
	Since clock.Instant

	// Admit sets these.
	Stream  *Stream
	Refusal rules.Refusal // a rule that only observes admits the writes all the same
	Looks   int           // that it has been told to wait for
	slowed  bool
}

// A gate is a stream's pauses, and the changes in flight.
type gate struct {
	pausingChanges, pausingWrites, changing int
	paused                                  clock.Instant
	opened                                  chan struct{} // closed when the last pause ends
	answered                                chan struct{} // closed when anything in flight is answered
}

// Admit grants or refuses a claim, or returns what to wait for before asking again. One that is
// granted must be handed to Release; for a plain write, Stream.Answered does as well.
func (t *Table) Admit(key []byte, c *Claim, now clock.Instant) (wait <-chan struct{}) {
	sh := t.lock(key)
	defer sh.Unlock()
	if flushing := t.flushing.Load(); flushing != nil && !c.Flushing {
		return *flushing
	}
	s := sh.stream(c.DB, key, c.Rule)
	if c.Since != 0 && (s.fed || sh.forgot >= c.Since) {
		return nil
	}
	if g := s.gate; g != nil && g.holdsBack(c, now) {
		return signal(&g.opened)
	}
	if c.Writes.Entries > 0 {
		if s.outruns() && !c.slowed && !c.Flushing {
			c.slowed = true
			return s.archiving
		}
		switch s.admission(c, now) {
		case rules.LookFirst:
			c.Looks++
			return s.await()
		case rules.RefuseAsFull:
			c.Refusal = c.Rule.RefuseFull(s.Name, &s.room)
			if !c.Rule.Observe {
				return nil
			}
		case rules.Admit:
		}
	}
	c.Stream, s.admitted, s.fed = s, s.admitted.Plus(c.Writes), s.fed || c.Changes || c.Writes.Entries > 0
	if c.Changes || c.PausesChanges {
		s.users++
		if s.gate == nil {
			s.gate = &gate{}
		}
		s.gate.count(c, 1)
		s.gate.paused = now
	}
	return nil
}

// Full is Admit for a write that will be claimed later, with its transaction. It only says whether the stream is known to be full.
func (t *Table) Full(key []byte, c *Claim, now clock.Instant) (wait <-chan struct{}) {
	sh := t.lock(key)
	defer sh.Unlock()
	switch s := sh.streams[rules.Name{DB: c.DB, Key: string(key)}]; {
	case s == nil || !s.room.Full || s.rule != c.Rule:
	case c.Looks == 0 && now.Sub(s.visited) > fullFor:
		c.Looks++
		return s.await()
	default:
		c.Refusal = c.Rule.RefuseFull(s.Name, &s.room)
	}
	return nil
}

// outruns reports whether writes are to wait for the archive.
func (s *Stream) outruns() bool {
	if s.archiving != nil {
		select {
		case <-s.archiving:
			s.archiving = nil
		default:
		}
	}
	return s.archiving != nil
}

func (s *Stream) admission(c *Claim, now clock.Instant) rules.Admission {
	unsure := s.visited == 0 && s.room.Refuses && (s.backlog || s.shard.table.swept.Load() != s.shard.table.inForce())
	// A visit that writes overtook may have set a later length against the groups' earlier places.
	doubtful := s.room.Full && (now.Sub(s.visited) > fullFor || s.answered != s.counted)
	if c.Looks == 0 && (unsure || doubtful || s.overdrawn()) {
		return rules.LookFirst
	}
	return s.room.Admission(s.admitted.Minus(s.counted), c.Writes, s.admitted == s.answered, c.Looks)
}

// holdsBack also keeps a new pause behind those who wait, or pauses that overlap could last for ever.
func (g *gate) holdsBack(c *Claim, now clock.Instant) bool {
	return now.Sub(g.paused) < LongestPause &&
		(g.pausingWrites > 0 && c.Writes.Entries > 0 || g.pausingChanges > 0 && (c.Changes || c.PausesChanges && g.opened != nil))
}

func (g *gate) count(c *Claim, n int) {
	if c.Changes {
		g.changing += n
	}
	if c.PausesChanges {
		g.pausingChanges += n
	}
	if c.PausesWrites {
		g.pausingWrites += n
	}
}

func signal(c *chan struct{}) chan struct{} {
	if *c == nil {
		*c = make(chan struct{})
	}
	return *c
}

func fire(c *chan struct{}) {
	if *c != nil {
		close(*c)
		*c = nil
	}
}

// InFlight returns what to wait for while what the claim pauses was let through before it, or nil.
func (c *Claim) InFlight() <-chan struct{} {
	s := c.Stream
	s.shard.Lock()
	defer s.shard.Unlock()
	return s.inFlight(c)
}

func (s *Stream) inFlight(c *Claim) <-chan struct{} {
	if c.PausesWrites && s.admitted.Minus(s.answered) != c.Writes ||
		c.PausesChanges && s.gate != nil && (s.gate.changing > 1 || s.gate.changing == 1 && !c.Changes) {
		if s.gate == nil {
			s.gate = &gate{}
		}
		return signal(&s.gate.answered)
	}
	return nil
}

// Release ends a claim, once its commands have run or never will. Only if Redis accepted
// them has the client shown that it may ask for its own trim.
func (c *Claim) Release(accepted bool) {
	s := c.Stream
	s.shard.Lock()
	defer s.shard.Unlock()
	if c.Changes || c.PausesChanges {
		s.users--
		s.gate.count(c, -1)
		if s.gate.pausingChanges == 0 {
			fire(&s.gate.opened)
		}
	}
	s.answer(c.Writes)
	if c.Since != 0 && !s.fed && s.visited == 0 {
		s.shard.forget(s)
	}
	if c.Own != nil && accepted {
		merged := *c.Own // a visit may be reading the old one
		if s.own != nil {
			merged.Add(s.own.ByLen)
			merged.Add(s.own.ByID)
		}
		s.own = &merged
		s.enqueue(rules.Soon)
	}
}

// Answered ends the claims of plain writes.
func (s *Stream) Answered(writes, bytes int64) {
	s.shard.Lock()
	s.answer(rules.Amount{Entries: writes, Bytes: bytes})
	s.shard.Unlock()
}

func (s *Stream) answer(writes rules.Amount) {
	s.answered = s.answered.Plus(writes)
	if s.gate != nil {
		fire(&s.gate.answered)
	}
	if s.own != nil {
		s.own.Grow(writes.Entries)
	}
	if writes.Entries > 0 && !s.queued[rules.Soon] {
		s.enqueue(s.rule.Urgency(&s.room, s.answered.Minus(s.counted)))
		s.shard.table.grew(writes.Bytes)
	}
	s.owe(writes.Bytes)
}

// PauseAll holds back every claim but the caller's, for a flush, until resume is called. If
// another client has done so, it returns what to wait for instead.
func (t *Table) PauseAll() (resume func(), wait <-chan struct{}) {
	over := make(chan struct{})
	for !t.flushing.CompareAndSwap(nil, &over) {
		if other := t.flushing.Load(); other != nil {
			return nil, *other
		}
	}
	resume = func() {
		if t.flushing.CompareAndSwap(&over, nil) {
			close(over)
		}
	}
	time.AfterFunc(LongestFlush, resume)
	return resume, nil
}

// InFlight is Claim.InFlight, for PauseAll.
func (t *Table) InFlight() (wait <-chan struct{}) {
	all := &Claim{Use: rules.Use{PausesChanges: true, PausesWrites: true}}
	for i := 0; i < shards && wait == nil; i++ {
		t.shards[i].Lock()
		for _, s := range t.shards[i].streams {
			if wait == nil {
				wait = s.inFlight(all)
			}
		}
		t.shards[i].Unlock()
	}
	return wait
}
