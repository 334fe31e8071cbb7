package streams

import (
	"maps"
	"slices"
	"time"

	"streamguard/internal/clock"
	"streamguard/rules"
)

const (
	// A lease shorter than shortLease is renewed only for a producer that writes one entry
	// at a time. For any other, the look-ups would cost more than guarded trims.
	shortLease = 100
	// A lease older than leaseTime is renewed before it is used, so that a group made around
	// this proxy is soon seen. Past mostRenewals a second, that is left to the sweeper.
	leaseTime    = time.Second
	mostRenewals = 1000
	// restFor is how long a stream goes without a lease after its writes outran one.
	restFor = 500 * time.Millisecond
)

// A lease tracks the XADDs that carry a trim because a look-up found no groups. Such a
// trim is safe only if it runs within the lease's term, counted in writes since the
// look-up, and before any group change through the proxy.
type lease struct {
	flying  int64         // leased writes not yet answered
	term    int64         // the shortest of their terms
	landed  chan struct{} // closed when flying comes to 0
	overdue bool          // they took too long to wait for

	renewing  bool // a write is waiting for the next lease
	restUntil clock.Instant

	holds   int // group changes not yet answered
	changes int // counts them, so that a look-up that overlapped one is not trusted
}

func (l *lease) open(now clock.Instant) bool {
	return l.holds == 0 && !l.overdue && now >= l.restUntil
}

func (l *lease) rest(now clock.Instant) { l.restUntil = now.Add(restFor) }

func (l *lease) grant(term int64) {
	if l.flying++; l.flying == 1 || term < l.term {
		l.term = term
	}
}

func (l *lease) land(writes int64) {
	if l.flying -= writes; l.flying > 0 {
		return
	}
	if l.overdue = false; l.landed != nil {
		close(l.landed)
		l.landed = nil
	}
}

// overtakes reports whether the nth write since p's look-up could, on another connection,
// get ahead of a leased one and push it past its term.
func (l *lease) overtakes(p *rules.Permit, nth int64) bool {
	return l.flying > 0 && !l.overdue && (!p.Unprotected || nth > l.term)
}

// worthRenewing reports whether a write should wait for a new lease rather than go bare.
func (l *lease) worthRenewing(term int64, alone, pipelined bool) bool {
	return alone && !l.renewing && (!pipelined || term >= shortLease)
}

// A ration counts the renewals of one second.
type ration struct {
	until clock.Instant
	taken int
}

// take reports whether fewer than most have been taken, and if so takes one.
func (r *ration) take(now clock.Instant, most int) bool {
	if now >= r.until {
		*r = ration{until: now.Add(time.Second)}
	}
	if r.taken >= most {
		return false
	}
	r.taken++
	return true
}

func (k *Keeper) awaitLanding(s *stream, pause func()) {
	l := &s.lease
	if l.flying == 0 || l.overdue {
		return
	}
	if l.landed == nil {
		l.landed = make(chan struct{})
	}
	if !k.await(s, l.landed, pause) {
		l.overdue = l.flying > 0
	}
}

// Hold must precede a command that may lower a stream's floor, and release must follow
// its reply. In between no lease is held or granted, and afterwards writes look again.
// replaces says that it may put another stream at the key. pause is called before any wait.
func (k *Keeper) Hold(db int, key []byte, replaces bool, pause func()) (release func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := k.stream(db, key)
	s.lease.holds++
	k.awaitLanding(s, pause)
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		s.lease.holds--
		if s.revoke(); replaces {
			s.history = rules.History{} // so that its first cut can be deferred
			k.ask(&k.soon, s)
		}
	}
}

// HoldAll is Hold for a command that may bring groups to any key.
func (k *Keeper) HoldAll(pause func()) (release func()) {
	k.Distrust()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.holds++
	for _, s := range slices.Collect(maps.Values(k.streams)) {
		k.awaitLanding(s, pause)
	}
	return func() {
		k.Distrust()
		k.mu.Lock()
		defer k.mu.Unlock()
		k.holds--
	}
}

// revoke makes the next write wait for a look-up that begins after now.
func (s *stream) revoke() {
	s.lease.changes++
	s.permit.Unprotected, s.looked = false, 0
}
