package proxy

import (
	"streamguard/internal/audit"
	"streamguard/internal/command"
	"streamguard/internal/guard"
	"streamguard/internal/link"
	"streamguard/internal/resp"
)

func (s *session) multi(r *resp.Request) {
	if s.inTransaction() {
		s.forward(command.Private, r)
		return
	}
	durability{&s.connection}.beforeMulti()
	tx := &transaction{db: s.Identity.DB}
	s.Send(command.Private, r.Raw, link.Expect{Done: func(reply []byte) []byte {
		tx.refused, tx.confirmed = resp.Failed(reply), !resp.Failed(reply)
		s.BeginMulti()
		return reply
	}})
	s.setTransaction(tx)
}

// aborts reports whether Redis is known to have rejected one of tx's commands.
func (s *session) aborts(tx *transaction) bool { return tx.confirmed && s.Rejected() }

// exec ends the transaction whatever the reply: an EXEC that fails discards it.
func (s *session) exec(r *resp.Request) {
	tx := s.tx
	if tx == nil {
		s.forward(command.Private, r)
		return
	}
	if tx.doomed || len(r.Args) > 1 {
		s.setTransaction(nil)
		s.forward(command.Private, r)
		return
	}
	held, refusal := s.enforcer.commit(tx)
	s.setTransaction(nil)
	tx.Transaction = guard.Transaction{}
	if tx.wouldAbort != nil {
		tx.wouldAbort.Action = audit.Abort
		s.record(*tx.wouldAbort)
	}
	if refusal != nil || s.aborts(tx) {
		s.Send(command.Private, link.Fence, link.Expect{Muted: true})
	}

	ran := false
	done := func(reply []byte) []byte {
		ran = resp.HasPrefix(reply, "*") && !resp.IsNil(reply)
		held.release(ran)
		// If Redis has rejected a command, the client may have no right to know of the stream.
		if refusal != nil && resp.HasPrefix(reply, "-EXECABORT Transaction discarded because of previous") && !s.Rejected() {
			return resp.Error("EXECABORT Transaction discarded because of: " + s.enforcer.announce(refusal))
		}
		if ran && tx.uncounted {
			s.RanUncounted()
		}
		return reply
	}
	tx.uncounted = tx.uncounted || s.Monitors
	if tx.uncounted {
		s.SendUncounted(r.Raw, done)
	} else {
		s.Send(command.Private, r.Raw, link.Expect{Until: link.Exec, Done: done})
	}
	if tx.db != s.Identity.DB && s.Settle() && ran {
		s.useDB(tx.db)
	}
}

func (s *session) discard(r *resp.Request) {
	if !resp.Failed(s.Ask(command.Private, r.Raw, true)) {
		s.setTransaction(nil)
	}
}
