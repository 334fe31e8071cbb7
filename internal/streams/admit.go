package streams

import (
	"time"

	"streamguard/rules"
)

const (
	// trimEvery is how many bare writes bring their trim forward.
	trimEvery = 5_000
	// A permit that lets a write through is checked after staleAfter, if staleWrites used it.
	staleAfter  = time.Second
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
	Time  time.Time
	// Delayed means that it may run long after it is sent: in MULTI, or behind a blocking command.
	Delayed bool
	// Queued means that earlier writes of this client cannot run before this one is sent.
	Queued bool
	// Pause is called before any wait, with first set if this is a stream's first look-up.
	Pause func(first bool)

	rules.Injection // filled in by Admit, with the clause to send
}

// A Ticket stands for admitted writes to one stream. It must be handed to Answered once
// they have run or failed.
type Ticket struct {
	stream   *stream
	amount   rules.Amount
	leased   bool
	trimNext bool
}

// Valid reports whether t stands for any write.
func (t *Ticket) Valid() bool { return t.stream != nil }

// Join adds other to t if they are alike, and reports whether they were.
func (t *Ticket) Join(other *Ticket) bool {
	if t.stream != other.stream || t.leased != other.leased {
		return false
	}
	t.amount, t.trimNext = t.amount.Plus(other.amount), t.trimNext || other.trimNext
	return true
}

// Admit fills in a write's clause and its ticket t, or returns the group that has filled the
// stream. It waits, for a few seconds at most, where that takes a look-up.
func (k *Keeper) Admit(w *Write, t *Ticket) (full *rules.Group) {
	k.mu.Lock()
	defer k.mu.Unlock()
	s := k.stream(w.DB, w.Key, w.Rule)
	one := rules.Amount{Entries: 1, Bytes: w.Bytes}
	for looks, landed := 0, false; ; {
		p, since := &s.permit, s.admitted.Plus(one).Minus(s.base)
		if w.Rule.Inject(w.Own, p, since.Entries, &w.Injection); w.Term < rules.Unlimited && (w.Delayed || !s.lease.open(w.Time)) {
			w.Term = 0
		}
		alone := s.admitted == s.answered

		switch {
		case looks == 0 && (s.looked.IsZero() || p.Full && w.Time.Sub(s.looked) > trimDelay):
		case p.Full:
			return p.Floor
		case looks == 0 && alone && p.Fills(since) && !w.Rule.DropWhenFull, looks < mostLooks && p.Beyond(since):
		case w.Queued && p.Beyond(since) && p.Floor != nil && !w.Rule.DropWhenFull:
			return p.Floor
		case s.lease.overtakes(p, since.Entries):
			k.awaitLanding(s, func() { w.Pause(false) })
			landed = true
			continue
		case looks == 0 && 0 < w.Term && w.Term < since.Entries && s.lease.worthRenewing(w.Term, alone, landed):
			s.lease.renewing = true
			k.awaitLook(s, w)
			s.lease.renewing = false
			looks++
			continue
		default:
			k.admit(s, w, t, since)
			return nil
		}
		if looks++; !k.awaitLook(s, w) {
			looks = mostLooks
		}
	}
}

func (k *Keeper) admit(s *stream, w *Write, t *Ticket, since rules.Amount) {
	*t = Ticket{stream: s, amount: rules.Amount{Entries: 1, Bytes: w.Bytes}}
	s.admitted = s.admitted.Plus(t.amount)
	nth, term := since.Entries, w.Term
	switch {
	case nth > term:
		if w.Trim.Strip(w.Own); term > 0 {
			s.lease.rest(w.Time)
		}
	case term < rules.Unlimited:
		t.leased = true
		s.lease.grant(term)
	}
	t.trimNext = !w.Rule.Settled(&w.Trim, &s.permit, nth) || nth >= staleWrites && w.Time.Sub(s.looked) > staleAfter

	// Ask for the next look-up while writes can still go on without it.
	if !s.visiting && (t.leased && term >= shortLease && 2*nth > term ||
		t.trimNext && w.Trim.By == rules.NoTrim && nth%trimEvery == 0 ||
		s.permit.Beyond(since.Plus(since))) {
		k.ask(&k.now, s)
	}
}

// awaitLook waits for a look-up that begins after now.
func (k *Keeper) awaitLook(s *stream, w *Write) bool {
	if s.next == nil {
		s.next = make(chan struct{})
	}
	k.ask(&k.now, s)
	first := s.looked.IsZero()
	if k.await(s, s.next, func() { w.Pause(first) }) {
		return true
	}
	s.permit, s.looked = rules.InDoubt, time.Now()
	return false
}

// Expect starts the look-up that a coming write will wait for, if it is the stream's first.
func (k *Keeper) Expect(db int, key []byte, rule *rules.Rule) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if s := k.stream(db, key, rule); s.looked.IsZero() && !s.visiting {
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
