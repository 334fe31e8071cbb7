package proxy

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/audit"
	"streamguard/internal/clock"
	"streamguard/internal/command"
	"streamguard/internal/guard"
	"streamguard/internal/inspect"
	"streamguard/internal/link"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// An enforcer gets the guards their facts, and carries their verdicts out.
type enforcer struct {
	*connection
	write       *guard.Write  // reused
	ownTrim     bool          // a command in flight brings a trim of the client's own
	rewriteSeen clock.Instant // see observeRewrite
	others      int           // commands but XADD, since the client was last idle
	noDryRun    bool          // the client may not use MULTI

	// The cases of the commands that follow in a pipeline, with their facts:
	early      *guard.Case // the present command's
	ahead      []*guard.Case
	aheadRules *rules.InForce
	aheadUntil clock.Instant
}

// aheadFor is how long facts that were looked up ahead may be used.
const aheadFor = 20 * time.Millisecond

// advance moves on to the next command.
func (e *enforcer) advance(next *command.Spec) {
	if e.Idle() {
		e.others = 0
	}
	if next.Kind != command.XAdd {
		e.others++
	}
	e.early = nil
	if len(e.ahead) > 0 {
		e.early, e.ahead = e.ahead[0], e.ahead[1:]
	}
}

// guard serves any command that is not an XADD or an XTRIM.
func (e *enforcer) guard(spec *command.Spec, r *resp.Request) {
	if len(spec.Risks) == 0 {
		e.forward(spec.RouteOf(r.Args), r)
		return
	}
	c := e.early
	if c == nil || clock.Now() > e.aheadUntil || e.aheadRules != e.server.Record.Rules() || c.Verdict().Action == guard.Refuse {
		c, e.early = e.open(spec, r), nil
	}
	if c == nil {
		e.forward(spec.RouteOf(r.Args), r)
		return
	}
	e.rule = c.Rule
	switch {
	case c.Settled != nil:
		e.pass(*c.Settled, spec, r)
	case e.stranger(c.Rule, spec, r), e.place(c, spec, r):
	case e.tx != nil && (!c.Guarded() || e.inTransaction()):
		e.Send(spec.Route, r.Raw, link.Expect{Whole: true, Done: e.auditor(c, false)})
	case e.tx == nil && e.others == 1 && !e.Idle() && e.In.Buffered() == 0 && c.Refreshes():
		e.refresh(c, spec, r)
	default:
		e.enforce(c, spec, r)
	}
}

// refresh serves an expiry that ends a pipeline of XADDs, as a chat sends for each token. Its
// look-up need not wait for them, and all the replies go in one piece.
func (e *enforcer) refresh(c *guard.Case, spec *command.Spec, r *resp.Request) {
	in, uncork := e.server.Record.Rules(), e.Socket().Cork()
	v := e.lookUp(c)
	if v.Refusal == nil && in == e.server.Record.Rules() {
		e.conclude(c, v, &claims{resume: uncork}, spec, r)
		return
	}
	uncork()
	e.others++
	e.guard(spec, r)
}

func (e *enforcer) open(spec *command.Spec, r *resp.Request) *guard.Case {
	if e.tx != nil {
		return e.tx.Queue(e.server.Record.Rules(), spec, r.Args, e.tx.db, e.wall)
	}
	return guard.Open(e.server.Record.Rules(), spec, r.Args, e.Identity.DB, e.wall)
}

// pass carries out a verdict that is Forward or Rewrite.
func (e *enforcer) pass(v guard.Verdict, spec *command.Spec, r *resp.Request) {
	if v.Action == guard.Rewrite {
		e.Send(spec.Route, v.Send, link.Expect{})
	} else {
		e.forward(spec.Route, r)
	}
}

// stranger deals with a client that has not logged in, and reports whether this is one.
func (e *enforcer) stranger(rule *rules.Rule, spec *command.Spec, r *resp.Request) bool {
	switch {
	case e.mayCommand():
		return false
	case rule.Observe:
		e.forward(spec.Route, r)
	default:
		e.reject(link.Fence, "NOAUTH Authentication required.", nil)
	}
	return true
}

// auditor returns what records a command's effects from its reply, or nil if none will be recorded.
func (e *enforcer) auditor(c *guard.Case, judged bool) func([]byte) []byte {
	if c == nil {
		return nil
	}
	if archived := e.archived(c); len(archived) > 0 {
		return func(reply []byte) []byte {
			e.endHistories(reply, archived)
			return e.audit(reply, c.Subjects...)
		}
	}
	if !slices.ContainsFunc(c.Subjects, func(s *guard.Subject) bool { return s.Audited(judged) }) {
		return nil
	}
	subjects := c.Subjects
	if only := subjects[0]; len(subjects) == 1 { // a long transaction holds one for each command
		return func(reply []byte) []byte { return e.audit(reply, only) }
	}
	return func(reply []byte) []byte { return e.audit(reply, subjects...) }
}

func (e *enforcer) audit(reply []byte, subjects ...*guard.Subject) []byte {
	for i, s := range subjects {
		if event, ok := s.Event(reply); ok && (i == 0 || s.Harm&rules.TakesDB == 0) {
			e.record(event)
		}
	}
	return reply
}

// judge looks streams up as the commands so far have left them.
func (e *enforcer) judge(c inspect.Case) guard.Verdict {
	if v := c.Verdict(); v.Action != guard.LookUp && v.Action != guard.ListStreams {
		return v
	}
	e.Settle()
	cases := []inspect.Case{c}
	first, _ := c.(*guard.Case)
	if first != nil {
		first.Since = clock.Now()
	}
	if first != nil && e.tx == nil && len(e.ahead) == 0 && e.In.Buffered() > 0 {
		e.aheadRules = e.server.Record.Rules()
		e.ahead = guard.Ahead(e.aheadRules, first, e.In.Ahead(), e.Identity.DB, e.wall)
		for _, next := range e.ahead {
			if next != nil {
				next.Since, cases = first.Since, append(cases, next)
			}
		}
	}
	v := e.lookUp(cases...)
	if len(cases) > 1 {
		e.aheadUntil = e.now.Add(aheadFor)
	}
	return v
}

func (e *enforcer) lookUp(cases ...inspect.Case) (v guard.Verdict) {
	e.Offload(func() { v = e.server.Redis.Judge(context.Background(), e.Node(), cases...) })
	e.readClock()
	return v
}

// errorReply words the failure of what the proxy ran for a client.
func errorReply(err error) []byte {
	if fromRedis, ok := errors.AsType[redis.Error](err); ok {
		return resp.Error(fromRedis.Error())
	}
	return []byte(link.Lost)
}

// authorise returns Redis's objection to a command from this client, without running it. The
// client is settled afterwards.
func (e *enforcer) authorise(spec *command.Spec, r *resp.Request) (objection []byte, known bool) {
	if standIn := guard.StandIn(spec, r.Args); standIn != nil {
		if reply := e.Ask(command.Lane, standIn, false); resp.Failed(reply) {
			return reply, true
		}
		return nil, true
	}
	if objection, known = e.dryRun(r.Raw); !known && !e.loginUnknown && !e.Subscribed() && !e.Monitors {
		var denial string
		user, db := e.user(), e.Identity.DB
		e.Offload(func() { denial, known = e.Node().Denies(context.Background(), db, user, r.Args) })
		if denial != "" {
			objection = resp.Error(denial)
		}
	}
	return objection, known
}

func (e *enforcer) dryRun(requests ...[]byte) (objection []byte, known bool) {
	if !e.Settle() || e.noDryRun || e.loginUnknown || e.Subscribed() || e.Monitors || !e.Accepted() {
		return nil, false
	}
	objection, known = e.DryRun(requests...)
	e.noDryRun = !known
	if e.Asking && resp.HasPrefix(objection, "-MOVED") { // ASKING cannot go with it
		objection = nil
	}
	return objection, known
}

// refuse answers a command with a rule's refusal, unless Redis has an objection of its own.
func (e *enforcer) refuse(refusal *guard.Refusal, spec *command.Spec, r *resp.Request) {
	if _, fromRedis := errors.AsType[redis.Error](refusal.Err); refusal.Err != nil && !fromRedis && e.tx == nil {
		// A script may be running that has yet to make Redis BUSY.
		if reply := e.Ask(command.Own, pingCommand, false); resp.HasPrefix(reply, "-BUSY") {
			e.Reply(reply)
			return
		}
	}
	standIn, shown := guard.StandIn(spec, r.Args), refusal.Message()
	if standIn == nil {
		objection, known := e.authorise(spec, r)
		if objection != nil {
			e.Reply(objection)
			return
		}
		standIn = link.Fence
		if !known && (e.user() != "default" || e.loginUnknown) && !refusal.Unavailable() {
			shown = refusal.Rule.Tersely(refusal.Refusal, refusal.Command).Text
		}
	}
	e.reject(standIn, shown, func() { e.announce(refusal) })
}

// announce audits a refusal that a client is given, and returns its message.
func (e *enforcer) announce(refusal *guard.Refusal) string {
	if !refusal.Unavailable() {
		e.record(refusal.Event())
	}
	return refusal.Message()
}

// observe audits the refusal, if any, of a rule that only observes.
func (e *enforcer) observe(refusal *guard.Refusal) {
	if refusal == nil {
		return
	}
	event := refusal.Event()
	e.record(event)
	if e.tx != nil && e.tx.wouldAbort == nil {
		e.tx.wouldAbort = &event
	}
}

// observeRewrite audits, at most once a second, that the client's own clause would be set aside.
func (e *enforcer) observeRewrite(r *resp.Request, rule *rules.Rule) {
	if w := e.write; w.Trim.By != rules.NoTrim && !w.Honoured && e.now.Sub(e.rewriteSeen) > time.Second {
		e.rewriteSeen = e.now
		e.record(audit.Event{Action: audit.Rewrite, DB: e.database(), Key: string(r.Args[1]), Rule: rule.Name, Command: "XADD", Trim: w.Trim, Observed: true})
	}
}
