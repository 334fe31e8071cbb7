package proxy

import (
	"context"
	"sync/atomic"

	"streamguard/internal/audit"
	"streamguard/internal/resp"
	"streamguard/internal/streams"
	"streamguard/rules"
)

// A transaction is an open MULTI. It is taken as open as soon as MULTI is sent, which
// spares a round trip; what depends on that being true asks inTransaction.
type transaction struct {
	refused   atomic.Bool // MULTI failed, so the commands since have run one by one
	confirmed bool
	doomed    bool // the proxy has refused one of its commands

	db int // where the next queued command will run
	foresight
	wouldAbort *audit.Event // the first refusal that was only observed
	uncounted  bool         // EXEC's reply may not be as long as it says

	tickets   []streams.Ticket // of the queued writes
	inspected bool             // something waits for a part of EXEC's reply
	outcomes  outcomes
}

const queuedReply = "+QUEUED\r\n"

// hold takes t over: a queued write is answered before it has run. Past mostForeseen
// streams it does so only where a backlog can grow, and the sweeper trims the rest.
func (tx *transaction) hold(t *streams.Ticket) {
	if n := len(tx.tickets); n == 0 || !tx.tickets[n-1].Join(t) {
		if tx.overflowed && !t.Pinned() {
			return
		}
		tx.tickets = append(tx.tickets, *t)
	}
	*t = streams.Ticket{}
}

// release hands back the tickets, once their writes have run or never will.
func (tx *transaction) release(keeper *streams.Keeper) {
	for i := range tx.tickets {
		keeper.Answered(&tx.tickets[i], rules.Trim{})
	}
	tx.tickets = nil
}

// finish is called once, when the transaction has run or never will.
func (tx *transaction) finish(keeper *streams.Keeper) {
	tx.release(keeper)
	tx.outcomes.abandon()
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

func (s *session) endTransaction() {
	if s.tx != nil {
		s.tx.finish(s.server.Keeper)
		s.tx = nil
	}
}

// whenRun has f called with the reply to the command that e is for, which in MULTI is part
// of EXEC's. It gets nothing if that reply will never be known.
func (s *session) whenRun(e *expectation, f func(reply []byte)) {
	tx := s.tx
	if tx != nil {
		tx.inspected = true
	}
	var whole []byte
	e.edit = func(reply []byte) []byte {
		whole = reply
		return reply
	}
	e.answered = func([]byte) {
		if tx != nil && string(whole) == queuedReply {
			tx.outcomes.await(s.queued-1, f)
		} else {
			f(whole)
		}
	}
}

func (s *session) multi(r *resp.Request) {
	if s.inTransaction() {
		s.forward(private, r)
		return
	}
	tx := &transaction{db: s.db}
	s.send(private, r.Raw, expectation{answered: func(head []byte) {
		if tx.refused.Store(failed(head)); !failed(head) {
			s.queued = 0
		}
	}})
	s.tx = tx
}

// exec ends the transaction whatever the reply: an EXEC that fails discards it.
func (s *session) exec(r *resp.Request) {
	tx := s.tx
	if tx == nil {
		s.forward(private, r)
		return
	}
	if s.tx = nil; tx.wouldAbort != nil {
		event := *tx.wouldAbort
		event.Action = audit.Abort
		s.server.Audit.Record(event)
	}
	var ran atomic.Bool
	e := expectation{answered: func(head []byte) {
		ran.Store(hasPrefix(head, "*") && !hasPrefix(head, "*-1"))
		tx.finish(s.server.Keeper)
	}}
	if tx.inspected {
		e.tap = func(piece []byte) {
			tx.release(s.server.Keeper) // all of it has run by now
			tx.outcomes.take(piece)
		}
	}
	if tx.uncounted || s.own.monitored.Load() {
		s.sendLoose(r.Raw, e.answered)
	} else {
		s.send(private, r.Raw, e)
	}
	if tx.db != s.db && s.settle() && ran.Load() {
		s.useDB(tx.db)
	}
}

func (s *session) discard(r *resp.Request) {
	if !failed(s.ask(r.Raw, true)) {
		s.endTransaction()
	}
}

// queueSelect follows a SELECT inside MULTI. If it fails when it runs, the rest of the
// transaction goes on in the old database, so which rules apply depends on knowing now.
func (s *session) queueSelect(r *resp.Request) {
	if db, ok := rules.ParseDB(r.Args[len(r.Args)-1]); ok && len(r.Args) == 2 {
		exists, err := s.server.Redis.HasDB(context.Background(), db)
		if err != nil {
			s.refuse(fenceCommand, "ERR streamguard cannot check SELECT inside MULTI: "+err.Error(), nil)
			return
		}
		if exists {
			s.tx.db, s.tx.blind = db, "SELECT"
		}
	}
	s.forward(private, r)
}
