package proxy

import (
	"context"
	"math"
	"sync/atomic"

	"streamguard/internal/resp"
	"streamguard/internal/streams"
	"streamguard/rules"
)

// A transaction is an open MULTI. It is taken as open as soon as MULTI is sent, which
// spares a round trip; what depends on that being true asks inTransaction.
type transaction struct {
	refused   atomic.Bool // MULTI failed, so the commands since have run one by one
	confirmed bool

	db        int    // where the next queued command will run
	blind     string // a queued command whose effect a look-up cannot see
	uncounted bool   // EXEC's reply may not be as long as it says

	tickets []streams.Ticket // of the queued writes
	// afterwards is called when the transaction ends, with whether its commands ran.
	afterwards []func(ran bool)
}

// hold takes t over: a queued write is answered before it has run.
func (tx *transaction) hold(t *streams.Ticket) {
	if n := len(tx.tickets); n == 0 || !tx.tickets[n-1].Join(t) {
		tx.tickets = append(tx.tickets, *t)
	}
	*t = streams.Ticket{}
}

func (tx *transaction) finish(keeper *streams.Keeper, ran bool) {
	for i := range tx.tickets {
		keeper.Answered(&tx.tickets[i], rules.Trim{})
	}
	for _, f := range tx.afterwards {
		f(ran)
	}
}

// database returns where the next command will run.
func (s *session) database() int {
	if s.tx != nil {
		return s.tx.db
	}
	return s.db
}

// inTransaction reports whether Redis will queue the next command.
func (s *session) inTransaction() bool {
	if s.tx != nil && !s.tx.confirmed && s.settle() && s.tx != nil {
		s.tx.confirmed = true
	}
	return s.tx != nil
}

func (s *session) endTransaction(ran bool) {
	if s.tx != nil {
		s.tx.finish(s.server.keeper, ran)
		s.tx = nil
	}
}

// whenRun arranges for f to be called once the command that e is for has run, with
// whether it succeeded, or once it is clear that it never will.
func (s *session) whenRun(e *expectation, f func(ok bool)) {
	if s.tx == nil {
		e.answered = func(head []byte) { f(!failed(head)) }
		return
	}
	var accepted atomic.Bool // matters if MULTI turns out to have failed
	e.answered = func(head []byte) { accepted.Store(!failed(head)) }
	s.tx.afterwards = append(s.tx.afterwards, func(ran bool) { f(ran && accepted.Load()) })
}

func (s *session) multi(r *resp.Request) {
	if s.inTransaction() {
		s.forward(private, r)
		return
	}
	tx := &transaction{db: s.db}
	s.send(private, r.Raw, expectation{answered: func(head []byte) { tx.refused.Store(failed(head)) }})
	s.tx = tx
}

// exec ends the transaction whatever the reply: an EXEC that fails discards it.
func (s *session) exec(r *resp.Request) {
	tx := s.tx
	if tx == nil {
		s.forward(private, r)
		return
	}
	loose := tx.uncounted || s.own.monitored.Load()
	s.tx = nil
	var ran atomic.Bool
	answered := func(head []byte) {
		ran.Store(hasPrefix(head, "*") && !hasPrefix(head, "*-1"))
		tx.finish(s.server.keeper, ran.Load() || tx.refused.Load())
	}
	if loose {
		s.sendLoose(r.Raw, answered)
	} else {
		s.send(private, r.Raw, expectation{answered: answered})
	}
	if tx.db != s.db && s.settle() && ran.Load() {
		s.useDB(tx.db)
	}
}

func (s *session) discard(r *resp.Request) {
	if !failed(s.ask(r.Raw, true)) {
		s.endTransaction(false)
	}
}

// queueSelect follows a SELECT inside MULTI. If it fails when it runs, the rest of the
// transaction goes on in the old database, so which rules apply depends on knowing now.
func (s *session) queueSelect(r *resp.Request) {
	if db, ok := rules.ParseInt(r.Args[len(r.Args)-1]); ok && len(r.Args) == 2 && 0 <= db && db <= math.MaxInt32 {
		exists, err := s.server.redis.HasDB(context.Background(), int(db))
		if err != nil {
			s.refuse(fenceCommand, "ERR streamguard cannot check SELECT inside MULTI: "+err.Error(), nil)
			return
		}
		if exists {
			s.tx.db, s.tx.blind = int(db), "SELECT"
		}
	}
	s.forward(private, r)
}
