package proxy

import (
	"bytes"
	"context"

	"github.com/tidwall/redcon"

	"streamguard/internal/audit"
	"streamguard/internal/resp"
	"streamguard/rules"
)

const noAuth = "NOAUTH Authentication required."

// refuse answers the present command with an error. substitute holds its place upstream:
// it must change nothing, and fail with a plain ERR or be queued. If Redis has another
// objection, such as the client's ACL, the client hears that and learns nothing of the rules.
func (s *session) refuse(substitute []byte, message string, event *audit.Event) {
	s.send(shared, substitute, expectation{edit: func(reply []byte) []byte {
		if failed(reply) && !hasPrefix(reply, "-ERR") {
			return reply
		}
		if event != nil {
			event.Action, event.Error = audit.Refuse, message
			s.server.audit.Record(*event)
		}
		return redcon.AppendError(nil, message)
	}})
	if s.tx != nil {
		s.send(private, fenceCommand, expectation{muted: true}) // makes EXEC abort
	}
}

// event starts the audit of r, whose first argument is a key that rule governs.
func (s *session) event(r *resp.Request, rule *rules.Rule, trim rules.Trim) *audit.Event {
	user := "default"
	if s.loggedIn {
		user = s.user
	}
	return &audit.Event{
		DB: s.database(), Key: string(r.Args[1]), Rule: rule.Name, Command: string(bytes.ToUpper(r.Args[0])),
		Trim: trim, Client: s.client.RemoteAddr().String(), User: user,
	}
}

func (s *session) xtrim(r *resp.Request) {
	rule := s.ruleFor(r, 1)
	if rule == nil {
		s.forward(shared, r)
		return
	}
	o := &s.options
	if o.ParseTrim(r.Args); o.Malformed {
		s.forwardMalformed(r, o)
		return
	}
	harmless := resp.Command(r.Args[0], r.Args[1], nonsense, nonsense)
	if !s.accepted {
		s.refuse(harmless, noAuth, nil)
		return
	}
	verdict := rule.JudgeTrim(o.Trim, nil)
	if verdict.LookUp {
		if !s.settle() {
			return
		}
		verdict = s.lookUpTrim(r, rule, o.Trim)
	}
	event := s.event(r, rule, o.Trim)
	if verdict.Refusal != "" {
		s.refuse(harmless, verdict.Refusal, event)
		return
	}
	e := s.audited(event)
	s.steer(shared, len(r.Raw))
	s.expect(&e)
	s.putHead(r, o, &verdict.Trim)
}

func (s *session) lookUpTrim(r *resp.Request, rule *rules.Rule, trim rules.Trim) rules.Verdict {
	if s.tx != nil && s.tx.blind != "" {
		return rules.Verdict{Refusal: rule.Refuse("a removal cannot be checked after %s in the same transaction; send it separately", s.tx.blind)}
	}
	verdict, err := s.server.redis.JudgeTrim(context.Background(), s.database(), string(r.Args[1]), rule, trim, nil)
	if err != nil {
		return rules.Verdict{Refusal: rule.Refuse("the stream could not be looked up (%v), so nothing may be removed; try again", err)}
	}
	return verdict
}

// audited returns the expectation that audits a client's removal once it has run.
func (s *session) audited(event *audit.Event) (e expectation) {
	event.Action = audit.ClientRemove
	s.whenRun(&e, func(reply []byte) {
		if removed := integers(reply); len(removed) == 1 {
			event.Removed = removed[0]
			s.server.audit.Record(*event)
		}
	})
	return e
}

// regroup sends a command that may move a group's position.
func (s *session) regroup(r *resp.Request) {
	key := 1
	moves := rules.Is(r.Args[0], "XSETID") || hasWord(r.Args[1:], "FORCE") || hasWord(r.Args[1:], "LASTID")
	if rules.Is(r.Args[0], "XGROUP") {
		key, moves = 2, subcommandIs(r, "CREATE", "SETID", "DESTROY")
	}
	rule := s.ruleFor(r, key)
	if rule == nil || !moves || !s.accepted {
		s.forward(shared, r)
		return
	}
	release := s.server.keeper.Hold(s.database(), r.Args[key], rule, s.flush)
	var e expectation
	s.whenRun(&e, func([]byte) { release() })
	if s.tx != nil {
		s.tx.blind = "a group change"
	}
	s.send(shared, r.Raw, e)
}
