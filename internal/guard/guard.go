// Package guard turns a command and facts into a verdict. It does no I/O: where it lacks facts,
// the verdict says which. The proxy, `explain` and observe mode all read the same verdicts.
package guard

import (
	"errors"
	"slices"
	"strings"

	"streamguard/internal/audit"
	"streamguard/internal/command"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// An Action is what is to be done with a command.
type Action uint8

// The actions.
const (
	Forward     Action = iota // send it as it came
	Rewrite                   // send Send in its place
	Refuse                    // answer with Refusal
	LookUp                    // look up Streams, and ask again
	ListStreams               // find the streams in DB, hand them to Found, and ask again
	Remove                    // run it in one step with Checks
	Trim                      // make the guarded trim Trim in its place
)

// A Verdict is an action, with what it takes to carry it out.
type Verdict struct {
	Action  Action
	Send    []byte
	Streams []*rules.Stream
	DB      int
	Checks  []rules.Check // beside Forward too, where the keys held no stream
	Trim    rules.GuardedTrim
	// Refusal is also set beside another action, if its rule only observes.
	Refusal *Refusal
}

// A Refusal is a rule's, with what it is about.
type Refusal struct {
	rules.Refusal
	rules.Name
	Rule    *rules.Rule
	Command string
	Trim    rules.Trim
	Err     error // the look-up's, if that is the cause
}

// Full returns the refusal of a use's writes, or nil if there is none.
func Full(u *rules.Use, refusal rules.Refusal) *Refusal {
	if !refusal.Refused() {
		return nil
	}
	return &Refusal{Refusal: refusal, Name: u.Name, Rule: u.Rule, Command: "XADD"}
}

// Unavailable reports whether the cause is that Redis takes no commands for now. Clients know
// what to do about that, so they get its own error.
func (r *Refusal) Unavailable() bool {
	return r.Err != nil && slices.Contains([]string{"BUSY", "LOADING", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN"}, strings.SplitN(r.cause(), " ", 2)[0])
}

func (r *Refusal) cause() string {
	err := r.Err
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}

// Message returns the error for the client.
func (r *Refusal) Message() string {
	if r.Unavailable() {
		return r.cause()
	}
	return r.Text
}

// Event returns what the audit records of the refusal.
func (r *Refusal) Event() audit.Event {
	return audit.Event{
		Action: audit.Refuse, DB: max(0, r.DB), Key: r.Key, Rule: r.Rule.Name, Command: r.Command, Trim: r.Trim,
		Observed: r.Rule.Observe, Reason: r.Reason, Error: r.Text,
	}
}

// refuse returns the verdict for a refusal: under a rule that only observes, the command passes.
func refuse(r *Refusal) Verdict {
	if r.Rule.Observe {
		return Verdict{Refusal: r}
	}
	return Verdict{Action: Refuse, Refusal: r}
}

// nonsense is no option, number or ID to any server.
var nonsense = []byte("?")

// malformed leaves it to Redis to word the error, and makes sure that there is one.
func malformed(args [][]byte, rule *rules.Rule, flaw command.Flaw) Verdict {
	if rule.Observe || flaw.Unknown == 0 {
		return Verdict{}
	}
	args = slices.Clone(args)
	args[flaw.Unknown] = nonsense
	return Verdict{Action: Rewrite, Send: resp.Command(args...)}
}

// StandIn returns a command that changes nothing, and that Redis rejects if it would reject
// args for who sends it or where. Only commands on a stream's entries have one. That of an XADD
// fails either way, but with a plain ERR.
func StandIn(spec *command.Spec, args [][]byte) []byte {
	name, key := string(args[0]), string(args[min(1, len(args)-1)])
	switch spec.Name {
	case "XADD":
		return resp.Command(name, key, "?", "?", "?")
	case "XDEL":
		return resp.Command(name, key, "0-0")
	case "XDELEX":
		return resp.Command(name, key, "IDS", "1", "0-0")
	case "XACKDEL":
		return resp.Command(name, key, string(args[2]), "IDS", "1", "0-0")
	case "XTRIM":
		var o command.Options
		o.ParseTrim(args)
		if o.Trim.Refs != 0 { // an older server must reject it
			return resp.Command(name, key, o.Trim.Refs.String(), "MAXLEN", "~", "9000000000000000000")
		}
		return resp.Command(name, key, "MAXLEN", "~", "9000000000000000000")
	}
	return nil
}
