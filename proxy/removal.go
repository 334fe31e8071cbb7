package proxy

import (
	"errors"
	"log/slog"

	"streamguard/internal/admit"
	"streamguard/internal/command"
	"streamguard/internal/guard"
	"streamguard/internal/inspect"
	"streamguard/internal/link"
	"streamguard/internal/resp"
	"streamguard/internal/trim"
	"streamguard/rules"
)

// mostTries is how often a removal is judged again when its check fails.
const mostTries = 4

// enforce serves a case outside MULTI.
func (e *enforcer) enforce(c *guard.Case, spec *command.Spec, r *resp.Request) {
	open := func() *guard.Case { return e.open(spec, r) }
	if refusal := e.drain(c); refusal != nil {
		e.refuse(refusal, spec, r)
		return
	}
	v := guard.Verdict{Action: guard.Remove, Checks: c.Attempt()}
	if v.Checks == nil {
		v = e.judge(c)
	}
	for tries := 1; ; tries++ {
		var held *claims
		switch {
		case v.Action == guard.Refuse:
		case c.PausesAll(): // no check covers a stream that is made during the scan
			if objection, _ := e.authorise(spec, r); objection != nil {
				e.Reply(objection)
				return
			}
			c, v, held = e.judgePaused(open)
		case v.Action == guard.Forward:
			var untouched bool
			if held, _, untouched = e.claim(c, admit.Claim{Since: c.Since}, true, false); !untouched {
				v.Action = guard.Remove
			}
		}
		if v.Action != guard.Remove {
			e.conclude(c, v, held, spec, r)
			return
		}
		if held == nil {
			held, _, _ = e.claim(c, admit.Claim{}, false, false)
		}
		err := e.remove(c, v, spec, r)
		held.release(true)
		switch {
		case err == nil:
			return
		case !errors.Is(err, trim.ErrProtected):
			// Short of one step, no write of this proxy comes between the look-up and the command.
			c, v, held = e.judgePaused(open)
			e.conclude(c, v, held, spec, r)
			return
		case tries == mostTries:
			v = c.Unchecked(err)
			continue
		}
		if c = open(); c == nil { // its rule has gone
			e.forward(spec.Route, r)
			return
		}
		v = e.judge(c)
	}
}

// conclude refuses a command, or forwards it and then lets go of held.
func (e *enforcer) conclude(c *guard.Case, v guard.Verdict, held *claims, spec *command.Spec, r *resp.Request) {
	if v.Action == guard.Refuse {
		held.release(false)
		e.refuse(v.Refusal, spec, r)
		return
	}
	e.observe(v.Refusal)
	expect := link.Expect{Done: e.auditor(c, true)}
	expect.Whole = expect.Done != nil
	if audit := expect.Done; held != nil {
		expect.Done = func(reply []byte) []byte {
			held.release(true)
			if audit != nil {
				audit(reply)
			}
			return reply
		}
	}
	e.Send(spec.Route, r.Raw, expect)
}

var errNotAuthorised = errors.New("Redis cannot be asked whether the client may run this command")

// remove has Redis authorise a client's command, and runs it with the proxy's login in one step
// with its checks. The client has been answered unless there is an error.
func (e *enforcer) remove(c *guard.Case, v guard.Verdict, spec *command.Spec, r *resp.Request) error {
	objection, known := e.authorise(spec, r)
	switch {
	case e.Ended():
		return nil
	case objection != nil:
		e.Reply(objection)
		return nil
	case !known:
		return e.unchecked(spec, errNotAuthorised)
	case v.Checks == nil:
		return trim.ErrTooLong
	}
	var reply []byte
	var lengths []int64
	var ends []rules.ID
	var err error
	client := e.Node().DB(e.Identity.DB)
	e.Offload(func() { reply, lengths, ends, err = e.server.Trimmer.Remove(client, v.Checks, r.Args) })
	switch {
	case errors.Is(err, trim.ErrProtected) || errors.Is(err, trim.ErrTooLong):
		return err
	case inspect.Denied(err):
		return e.unchecked(spec, err)
	case err != nil:
		reply = errorReply(err)
	case resp.IsNil(reply) && e.Identity.RESP3:
		reply = []byte("_\r\n")
	case lengths != nil:
		c.Measured(v.Checks, lengths, ends)
	}
	e.observe(v.Refusal)
	if audit := e.auditor(c, true); audit != nil {
		audit(reply)
	}
	e.wroteAside = true
	e.Reply(reply)
	return nil
}

func (e *enforcer) unchecked(spec *command.Spec, why error) error {
	e.server.unchecked.Do(func() {
		slog.Warn("a removal was looked up and then forwarded, so a write by another path could have come between; "+
			"for one step, streamguard's own user needs +@write, and either it needs +acl|dryrun or the client +multi", "command", spec.Name, "why", why)
	})
	return why
}
