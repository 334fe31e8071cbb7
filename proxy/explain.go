package proxy

import (
	"bytes"

	"streamguard/internal/resp"
	"streamguard/rules"
)

// An Explanation is what the proxy would do with a command now.
type Explanation struct {
	Rule    *rules.Rule // the last that was consulted, or nil
	Refusal string      // also if the rule only observes
	Sent    []string    // what Redis would get, unless the command is refused
}

// Explain puts a command through a session that sends nothing, so that the answer is
// that of a proxy that has just started. The server's access to Redis must be read-only.
func (s *Server) Explain(db int, words []string) Explanation {
	e := Explanation{Sent: words}
	dry := newSession(s, nil, s.Redis.Entry())
	dry.explanation, dry.db = &e, db
	dry.readClock()
	dry.accept(true)
	dry.pinned.Store(true)
	if request := first(resp.Command(words...)); request != nil && dry.last.named(request.Args[0]).risk.Least > 0 {
		dry.dispatch(request)
		if e.Rule, e.Sent = dry.rule, nil; e.Refusal == "" || e.Rule.Observe {
			for _, word := range first(dry.batch).Args {
				e.Sent = append(e.Sent, string(word))
			}
		}
	}
	return e
}

// first returns the first of some encoded commands.
func first(commands []byte) (r *resp.Request) {
	in := resp.Requests{Trusted: true}
	for source := bytes.NewReader(commands); r == nil && in.Fill(source) == nil; {
		r, _ = in.Next()
	}
	return r
}

// IsCommand reports whether the proxy knows a command by that name.
func IsCommand(name string) bool {
	c := new(lastCommand).named([]byte(name))
	return c.run != nil || c.route != unknown
}
