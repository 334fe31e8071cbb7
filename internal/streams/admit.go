package streams

import (
	"streamguard/internal/clock"
	"streamguard/rules"
)

const (
	// trimEvery is how many bare writes bring their trim forward.
	trimEvery = 5_000
	// A permit that lets a write through is checked after staleAfter, if staleWrites used it.
	staleAfter  = leaseTime / 2
	staleWrites = 8
	// mostLooks is how many look-ups one write waits for.
	mostLooks = 3
)

// A Write is an XADD to a governed stream.
type Write struct {
	DB    int
	Key   []byte
	Rule  *rules.Rule
	Own   *rules.Trim // the client's clause
	Bytes int64
	Time  clock.Instant
	// Delayed means that it may run long after it is sent: in MULTI, or behind a blocking command.
	Delayed bool
	// Queued means that earlier writes of this client cannot run before this one is sent.
	Queued bool
	// Pause is called before any wait, and must send the writes that the client holds.
	Pause func(Wait)

	rules.Injection // filled in by Admit, with the clause to send
}

// A Wait is why a write is about to wait.
type Wait uint8

// The reasons.
const (
	ForLookUp      Wait = iota
	ForFirstLookUp      // the client's next writes may need theirs too
	ForRoom             // the look-up is of use only once the client's earlier writes have run
)

// A Ticket stands for admitted writes to one stream. It must be handed to Answered once
// they have run or failed.
type Ticket struct {
	stream   *stream
	amount   rules.Amount
	leased   bool
	trimNext bool
	pinned   bool
}

// Valid reports whether t stands for any write.
func (t *Ticket) Valid() bool { return t.stream != nil }

// Pinned reports whether the stream has a group that entries are kept for.
func (t *Ticket) Pinned() bool { return t.pinned }

// Join adds other to t if they are alike, and reports whether they were.
func (t *Ticket) Join(other *Ticket) bool {
	if t.stream != other.stream || t.leased != other.leased {
		return false
	}
	t.amount, t.trimNext = t.amount.Plus(other.amount), t.trimNext || other.trimNext
	return true
}

// Admit fills in a write's clause and its ticket t, or returns the group that has filled the
// stream. It may wait for look-ups, and in w.Pause for the client's earlier commands.
func (k *Keeper) Admit(w *Write, t *Ticket) (full *rules.Group) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := k.stream(w.DB, w.Key)
	*t = Ticket{stream: s, amount: rules.Amount{Entries: 1, Bytes: w.Bytes}}
	if full = k.awaitRoom(s, w, t.amount); full != nil {
		*t = Ticket{}
		return full
	}
	k.chooseTrim(s, w)
	k.admit(s, w, t)
	return nil
}

// awaitRoom keeps the backlog within max_backlog, looking again when a permit's room is used up.
func (k *Keeper) awaitRoom(s *stream, w *Write, one rules.Amount) (full *rules.Group) {
	refuses := !w.Rule.DropWhenFull
	for looks := 0; ; looks++ {
		p, since := &s.permit, s.admitted.Plus(one).Minus(s.filled)
		why := ForLookUp
		switch {
		case looks == 0 && s.looked == 0:
			why = ForFirstLookUp
		case looks == 0 && p.Full && w.Time.Sub(s.looked) > trimDelay:
		case p.Full:
			return p.Floor
		case looks == 0 && refuses && s.admitted == s.answered && p.Fills(since):
			// A lone producer can be stopped exactly at the limit.
		case looks == 0 && !w.Delayed && !p.Beyond(since) && p.Due(since):
		case !p.Beyond(since):
			return nil
		case looks < mostLooks:
			why = ForRoom
		case w.Queued && refuses:
			return p.Floor // no look-up will see a transaction's writes before they all run
		default:
			return nil
		}
		if !k.awaitLook(s, w, why) {
			return nil
		}
	}
}

// chooseTrim sets w.Injection, waiting where the lease calls for it.
func (k *Keeper) chooseTrim(s *stream, w *Write) {
	for renewed, landed := false, false; ; {
		nth := s.admitted.Entries + 1 - s.base.Entries
		w.Rule.Inject(w.Own, &s.permit, nth, &w.Injection)
		// After a reload, the permit may be another rule's.
		if w.Rule != s.rule || w.Term < rules.Unlimited && (w.Delayed || k.holds > 0 || !s.lease.open(w.Time)) {
			w.Term = 0
		}
		switch {
		case s.lease.overtakes(&s.permit, nth):
			k.awaitLanding(s, func() { w.Pause(ForLookUp) })
			landed = true
		case !renewed && 0 < w.Term && w.Term < rules.Unlimited && w.Time.Sub(s.looked) > leaseTime && k.renewals.take(w.Time, mostRenewals):
			k.awaitLook(s, w, ForLookUp)
			renewed = true
		case !renewed && 0 < w.Term && w.Term < nth && s.lease.worthRenewing(w.Term, s.admitted == s.answered, landed):
			s.lease.renewing = true
			k.awaitLook(s, w, ForLookUp)
			s.lease.renewing, renewed = false, true
		default:
			return
		}
	}
}

func (k *Keeper) admit(s *stream, w *Write, t *Ticket) {
	s.admitted = s.admitted.Plus(t.amount)
	since := s.admitted.Minus(s.filled)
	nth, term := s.admitted.Entries-s.base.Entries, w.Term
	switch {
	case nth > term:
		if w.Trim.Strip(w.Own); term > 0 {
			s.lease.rest(w.Time)
		}
	case term < rules.Unlimited:
		t.leased = true
		s.lease.grant(term)
	}
	if t.pinned = s.permit.Floor != nil; w.Trim.By != rules.ByLen || w.Trim.HasLimit {
		s.lastBare = s.admitted.Entries
	}
	t.trimNext = !w.Rule.Settled(&w.Trim, &s.permit, nth)
	if nth >= staleWrites && !s.inSoon && w.Time.Sub(s.looked) > staleAfter && !s.visiting && k.renewals.take(w.Time, mostRenewals/2) {
		k.ask(&k.soon, s)
	}

	// Ask for the next look-up while writes can still go on without it.
	if !s.visiting && (t.leased && term >= shortLease && 2*nth > term ||
		t.trimNext && w.Trim.By == rules.NoTrim && nth%trimEvery == 0 ||
		s.permit.Beyond(since.Plus(since)) || !w.Delayed && s.permit.Due(since.Plus(since))) {
		k.ask(&k.now, s)
	}
}

// awaitLook waits for a look-up that begins after now.
func (k *Keeper) awaitLook(s *stream, w *Write, why Wait) bool {
	if why == ForRoom {
		k.unlocked(s, func() { w.Pause(ForRoom) })
		why = ForLookUp
	}
	if s.next == nil {
		s.next = make(chan struct{})
	}
	k.ask(&k.now, s)
	if k.await(s, s.next, func() { w.Pause(why) }) {
		return true
	}
	s.permit, s.looked = rules.InDoubt, clock.Now()
	return false
}

// Expect starts the look-up that a coming write will wait for, if it is the stream's first.
func (k *Keeper) Expect(db int, key []byte) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if s := k.stream(db, key); s.looked == 0 && !s.visiting {
		k.ask(&k.now, s)
	}
}

// Answered takes back a ticket. wish is the client's own clause, if it holds, was not sent
// and Redis accepted the write: only then has the client shown that it may ask for it.
func (k *Keeper) Answered(t *Ticket, wish rules.Trim) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := t.stream
	s.answered = s.answered.Plus(t.amount)
	if t.leased {
		s.lease.land(t.amount.Entries)
	}
	s.wish = s.wish.After(t.amount.Entries)
	if wish.By != rules.NoTrim {
		s.wish = s.wish.With(wish)
		s.wishes++
	}
	if t.trimNext || wish.By != rules.NoTrim {
		k.ask(&k.soon, s)
	}
}
