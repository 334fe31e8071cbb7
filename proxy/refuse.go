package proxy

import (
	"context"
	"strings"

	"github.com/tidwall/redcon"

	"streamguard/internal/audit"
	"streamguard/internal/resp"
	"streamguard/rules"
)

const noAuth = "NOAUTH Authentication required."

// A finding is what a guard has to say of one stream.
type finding struct {
	rule    *rules.Rule
	db      int
	key     string
	trim    rules.Trim
	refusal string // empty if the command may go ahead
}

func (s *session) finding(rule *rules.Rule, key []byte) *finding {
	return &finding{rule: rule, db: s.database(), key: string(key)}
}

func commandName(r *resp.Request) string {
	name := strings.ToUpper(string(r.Args[0]))
	if name == "XGROUP" {
		subcommand, _, _ := strings.Cut(string(r.Args[1]), "\x00")
		name += " " + strings.ToUpper(subcommand)
	}
	return name
}

func (s *session) event(action audit.Action, r *resp.Request, f *finding) audit.Event {
	return audit.Event{
		Action: action, DB: f.db, Key: f.key, Rule: f.rule.Name, Command: commandName(r), Trim: f.trim,
		Client: s.address(), User: s.userName(), Error: f.refusal,
	}
}

func (s *session) address() string {
	if s.explanation != nil {
		return ""
	}
	return s.client.RemoteAddr().String()
}

func (s *session) userName() string {
	if s.loggedIn {
		return s.user
	}
	return "default"
}

// refuses answers r with f's refusal, and reports whether it did. This is the one place
// where observe mode parts from enforcement: there the refusal is only audited.
func (s *session) refuses(r *resp.Request, f *finding) bool {
	if f.refusal == "" {
		return false
	}
	if s.explanation != nil {
		s.rule, s.explanation.Refusal = f.rule, f.refusal
		return !f.rule.Observe
	}
	event := s.event(audit.Refuse, r, f)
	if event.Observed = f.rule.Observe; event.Observed {
		s.server.Audit.Record(event)
		if s.tx != nil && s.tx.wouldAbort == nil {
			s.tx.wouldAbort = &event
		}
		return false
	}
	if s.last.command.risk.Parsed&(rules.TakesEntries|rules.TrimsEntries) != 0 {
		s.refuse(harmless(r), f.refusal, &event)
		return true
	}
	// No form of DEL and its like is harmless, so Redis is asked whether it would run this one.
	switch denial, known := s.node.Denies(context.Background(), s.userName(), r.Args); {
	case denial != "":
		s.refuse(fenceCommand, denial, nil)
	case known || s.userName() == "default":
		s.refuse(fenceCommand, f.refusal, &event)
	default:
		s.refuse(fenceCommand, f.rule.RefuseTersely(event.Command), &event)
	}
	return true
}

// nonsense is no option, number or ID to any server.
var nonsense = []byte("?")

// harmless returns a command that needs the same permissions as the stream command r, and
// fails before it does anything.
func harmless(r *resp.Request) []byte {
	return resp.Command(r.Args[0], r.Args[1], nonsense, nonsense, nonsense, nonsense)
}

// refuse answers the present command with an error. substitute holds its place upstream,
// and must change nothing. If Redis has an objection of its own, such as the client's ACL,
// the client hears that and learns nothing of the rules.
func (s *session) refuse(substitute []byte, message string, event *audit.Event) {
	s.send(shared, substitute, expectation{edit: func(reply []byte) []byte {
		if failed(reply) && !hasPrefix(reply, "-ERR") && !hasPrefix(reply, "-NOGROUP") {
			return reply
		}
		if event != nil {
			s.server.Audit.Record(*event)
		}
		return redcon.AppendError(nil, message)
	}})
	if s.tx != nil {
		s.send(private, fenceCommand, expectation{muted: true}) // makes EXEC abort
		s.tx.doomed = true
		s.tx.release(s.server.Keeper)
	}
}

// unguarded deals with a command on a governed key that is not for a guard to judge, because
// it is malformed or its client is not logged in, and reports whether r was one.
func (s *session) unguarded(r *resp.Request, rule *rules.Rule, flaw rules.Flaw) bool {
	switch {
	case !flaw.Malformed && s.accepted:
		return false
	case rule.Observe || flaw.Malformed && flaw.Unknown == 0:
		s.forward(s.last.command.route, r)
	case flaw.Malformed: // Redis words the error, and this makes sure that there is one
		args := append([][]byte{}, r.Args...)
		args[flaw.Unknown] = nonsense
		s.send(s.last.command.route, resp.Command(args...), expectation{})
	default:
		s.refuse(fenceCommand, noAuth, nil)
	}
	return true
}
