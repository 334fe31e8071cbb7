package proxy

import (
	"context"
	"log/slog"
	"slices"

	"streamguard/internal/admit"
	"streamguard/internal/audit"
	"streamguard/internal/command"
	"streamguard/internal/guard"
	"streamguard/internal/link"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// This file is what an archive asks of commands other than reads.

// archived returns those of a case's effects that take keys which may have a history.
func (e *enforcer) archived(c *guard.Case) []*guard.Subject {
	in := e.server.Record.Rules()
	if !in.Archives {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.Subjects), func(s *guard.Subject) bool { return !s.Archived(in) })
}

// drain has the archive take what is past the limits, of the streams that a case would remove.
func (e *enforcer) drain(c *guard.Case) (refusal *guard.Refusal) {
	subjects := e.archived(c)
	if len(subjects) == 0 || !e.Settle() {
		return nil
	}
	node := e.Node()
	e.Offload(func() {
		for _, s := range subjects {
			if rule, err := e.server.Trimmer.BeforeRemoval(context.Background(), s.Effect, node); err != nil {
				refusal = &guard.Refusal{Refusal: rule.RefuseUnarchived(s.Harm, s.Command, err), Name: s.Name, Rule: rule, Command: s.Command}
				return
			}
		}
	})
	e.readClock()
	return refusal
}

// endHistories holds a reply back until the keys that its command has taken have no history for clients.
func (e *enforcer) endHistories(reply []byte, subjects []*guard.Subject) {
	node, line := e.Node(), slices.Clone(reply[:min(len(reply), 16)])
	e.Delay(func() []byte {
		for _, s := range subjects {
			if ends, surely := s.EndsHistory(line); ends {
				if err := e.server.Trimmer.AfterRemoval(context.Background(), s.Effect, node, surely); err != nil {
					slog.Error("a client removed a key, and the archive has yet to be told", "db", s.DB, "key", rules.Escape(s.Key), "error", err)
				}
			}
		}
		return nil
	})
}

// place serves a command that puts a group at an ID of a stream with an archive, and reports
// whether this is one. Until the group is there, a trim may come between, so it is checked twice.
func (e *enforcer) place(c *guard.Case, spec *command.Spec, r *resp.Request) bool {
	id, ok := command.Placement(spec, r.Args)
	if !ok || !c.Rule.Archives() {
		return false
	}
	s, rule := c.Subjects[0], c.Rule
	check := func() *guard.Refusal {
		p := part{Range: command.Range{From: id.Next(), To: rules.End, Explicit: true}, name: s.Name, rule: rule}
		refusal := &guard.Refusal{Refusal: rule.RefuseSkipping(s.Name, id), Name: s.Name, Rule: rule, Command: s.Command}
		if archived, err := p.open(context.Background(), e.server.Trimmer.Archives); err != nil {
			refusal.Refusal = rule.RefuseUnplaced(id, err)
		} else if !archived {
			return nil
		}
		return refusal
	}
	var refusal *guard.Refusal
	if e.Settle() {
		e.Offload(func() { refusal = check() })
	}
	if refusal != nil {
		e.refuse(refusal, spec, r)
		return true
	}
	var held *claims
	if e.tx == nil {
		held, _, _ = e.claim(c, admit.Claim{}, false, false)
	}
	by, quiet := e.event(), e.Quiet
	e.Send(spec.Route, r.Raw, link.Expect{Whole: true, Done: func(reply []byte) []byte {
		held.release(true)
		if resp.Failed(e.audit(reply, s)) || quiet || !rule.Protects(s.Group) {
			return reply
		}
		e.Delay(func() []byte {
			if refusal := check(); refusal != nil {
				refusal.Text += " (the group has been put there all the same, since they went just as that was done)"
				return e.server.refuseLate(by, refusal)
			}
			return reply
		})
		return nil
	}})
	return true
}

// refuseLate audits a refusal that takes the place of a reply, and returns it. It may be called off the loop.
func (s *Server) refuseLate(by audit.Event, refusal *guard.Refusal) []byte {
	event := refusal.Event()
	event.Client, event.User = by.Client, by.User
	s.Audit.Record(event)
	return resp.Error(refusal.Text)
}
