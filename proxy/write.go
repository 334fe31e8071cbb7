package proxy

import (
	"github.com/tidwall/redcon"

	"streamguard/internal/admit"
	"streamguard/internal/audit"
	"streamguard/internal/command"
	"streamguard/internal/guard"
	"streamguard/internal/inspect"
	"streamguard/internal/link"
	"streamguard/internal/resp"
	"streamguard/internal/trim"
	"streamguard/rules"
)

// xadd serves an XADD. Unless its stream may be near max_backlog, it waits for nothing.
func (e *enforcer) xadd(spec *command.Spec, r *resp.Request) {
	if len(r.Args) < spec.Least {
		e.forward(spec.Route, r)
		return
	}
	if e.write == nil {
		e.write = new(guard.Write)
	}
	w, key := e.write, r.Args[1]
	var claim admit.Claim
	for !e.Ended() {
		in := e.server.Record.Rules()
		rule := e.ruleFor(key)
		if rule == nil {
			e.queueUngoverned(spec, r)
			e.forward(spec.Route, r)
			return
		}
		w.Decide(r, rule, e.wall)
		if w.Malformed {
			e.pass(w.Reject(r, rule), spec, r)
			return
		}
		if e.stranger(rule, spec, r) {
			return
		}
		if e.MayBlock() { // it is admitted for now, not for whenever that ends
			e.Settle()
			e.readClock()
		}
		e.Pick(spec.Route, len(r.Raw)) // first, so that nothing delays a write once it is admitted
		if in != e.server.Record.Rules() {
			continue
		}
		claim.DB, claim.Rule, claim.Writes = e.database(), rule, rules.Amount{Entries: 1, Bytes: int64(len(r.From(w.IDAt)))}
		wait := e.admit(key, &claim)
		if wait == nil {
			e.sendWrite(&claim, spec, r)
			return
		}
		if claim.Looks > 1 { // the client's own writes in flight may be what fills the room
			e.Settle()
		}
		if !e.await(wait) && e.tx != nil {
			e.sendWrite(&claim, spec, r) // EXEC looks again
			return
		}
	}
}

func (e *enforcer) admit(key []byte, claim *admit.Claim) (wait <-chan struct{}) {
	switch table := e.server.Trimmer.Table; {
	case claim.Rule.InjectionSuffices() && !e.write.Honoured:
	case e.tx != nil:
		wait = table.Full(key, claim, e.now)
	default:
		wait = table.Admit(key, claim, e.now)
	}
	return wait
}

func (e *enforcer) sendWrite(claim *admit.Claim, spec *command.Spec, r *resp.Request) {
	w, key, rule := e.write, r.Args[1], claim.Rule
	if claim.Refusal.Refused() {
		claim.Key = string(key)
		refusal := guard.Full(&claim.Use, claim.Refusal)
		if !rule.Observe {
			e.refuse(refusal, spec, r)
			return
		}
		e.observe(refusal)
	}
	if rule.MaxIdle > 0 && !rule.Observe && !resp.Is(r.Args[w.IDAt], "*") {
		e.server.Trimmer.Used(rules.Name{DB: claim.DB, Key: string(key)}, rule)
	}
	expect, honoured := link.Expect{Bytes: claim.Writes.Bytes}, w.Honoured && !rule.Observe
	switch {
	case e.tx != nil:
		e.tx.Write(claim.DB, key, claim.Writes.Bytes)
		if honoured {
			e.tx.LeavesTrim(claim.DB, key, w.Trim)
		}
		if rule.Observe && w.Trim.By != rules.NoTrim || !rule.Observe && w.Clause.By != rules.NoTrim {
			e.tx.Trims(claim.DB, key, rule)
		}
	case honoured:
		own := *claim
		own.Own, e.ownTrim = &rules.ClientTrim{}, true
		own.Own.Add(w.Trim)
		expect.Done = func(reply []byte) []byte {
			own.Release(resp.HasPrefix(reply, "$") && !resp.IsNil(reply))
			return reply
		}
	case claim.Stream != nil:
		expect.Counter = claim.Stream
	}
	e.rewritten = !rule.Observe && w.Rewritten()
	if e.rewritten {
		e.Put(&expect, func(b []byte) []byte { return w.AppendHead(b, r) }, r.From(w.IDAt))
		return
	}
	if rule.Observe {
		e.observeRewrite(r, rule)
	}
	e.Put(&expect, nil, r.Raw)
}

// queueUngoverned notes an XADD or an XTRIM in a transaction, since a rule may govern its key by EXEC.
func (e *enforcer) queueUngoverned(spec *command.Spec, r *resp.Request) {
	if e.tx == nil {
		return
	}
	var o command.Options
	if spec.Kind == command.XAdd {
		o.ParseAdd(r.Args)
		e.tx.Write(e.tx.db, r.Args[1], int64(len(r.Raw)))
	}
	if spec.Kind == command.XTrim || o.Trim.By != rules.NoTrim {
		e.tx.Trims(e.tx.db, r.Args[1], nil)
	}
}

// awaitTrim precedes a command that shows a stream's length, so that a client sees the cap straight after its writes.
func (e *enforcer) awaitTrim(spec *command.Spec, r *resp.Request) {
	at := 1
	if spec.Name == "XINFO" {
		at = 2
	}
	if len(r.Args) <= at || at == 2 && !subcommandIs(r, "STREAM") || e.tx != nil || !e.Accepted() {
		return
	}
	table, db, key := e.server.Trimmer.Table, e.Identity.DB, r.Args[at]
	if !e.Idle() && (e.ownTrim || table.Due(db, key, false) != nil) {
		e.Settle()
	}
	e.ownTrim = false
	e.readClock()
	for end, wait := e.now.Add(longestWait), table.Due(db, key, false); wait != nil && e.now < end && e.await(wait); {
		wait = table.Due(db, key, true)
	}
}

func (e *enforcer) xtrim(spec *command.Spec, r *resp.Request) {
	if len(r.Args) < spec.Least {
		e.forward(spec.Route, r)
		return
	}
	if e.MayBlock() { // it is judged by the rules when it runs
		e.Settle()
	}
	rule := e.ruleFor(r.Args[1])
	if rule == nil {
		e.queueUngoverned(spec, r)
		e.forward(spec.Route, r)
		return
	}
	t := guard.OpenTrim(r, e.database(), rule)
	if t.Malformed {
		e.pass(t.Verdict(), spec, r)
		return
	}
	if e.stranger(rule, spec, r) {
		return
	}
	event := audit.Event{Action: audit.ClientRemove, DB: t.Stream.DB, Key: t.Stream.Key, Rule: rule.Name, Command: "XTRIM", Trim: t.Trim}
	record := func(reply []byte) []byte {
		if !resp.Failed(reply) {
			e.record(trim.Removal{Removed: append(resp.Integers(reply), 0)[0]}.Into(event))
		}
		return reply
	}
	v := e.judge(t)
	switch {
	case v.Action == guard.Refuse:
		e.refuse(v.Refusal, spec, r)
		return
	case v.Action == guard.Forward:
		e.observe(v.Refusal)
		v.Send = r.Raw
	case v.Action == guard.Trim && e.tx == nil:
		e.trim(t, &v.Trim, spec, r, event)
		return
	case v.Action == guard.Trim:
		// Queued, it must be harmless whenever it runs. So it goes as the guarded trim itself, if the
		// client may run that, and otherwise removes nothing and leaves the work until after EXEC.
		script, needs := trim.Queued(&v.Trim)
		if t.Trim.Approx || t.Trim.Refs != 0 || rule.Archive != nil || !e.mayRun(needs) {
			e.tx.LeavesTrim(t.Stream.DB, r.Args[1], t.Trim)
			e.Send(spec.Route, guard.StandIn(spec, r.Args), link.Expect{})
			return
		}
		v.Send = script
	}
	if e.tx != nil {
		e.tx.Trims(t.Stream.DB, r.Args[1], rule)
	}
	e.Send(spec.Route, v.Send, link.Expect{Done: record})
}

func (e *enforcer) mayRun(requests [][]byte) bool {
	objection, known := e.dryRun(requests...)
	return known && objection == nil
}

// trim has Redis authorise a client's XTRIM, and makes the guarded trim in its place.
func (e *enforcer) trim(t *guard.ClientTrim, guarded *rules.GuardedTrim, spec *command.Spec, r *resp.Request, event audit.Event) {
	if objection, _ := e.authorise(spec, r); objection != nil || e.Ended() {
		e.Reply(objection)
		return
	}
	var removal trim.Removal
	var err error
	e.Offload(func() { removal, err = e.server.Trimmer.ClientTrim(guarded, t.Stream.Rule) })
	e.wroteAside = true
	switch {
	case inspect.Denied(err):
		t.Stream.Err = err
		e.refuse(t.Verdict().Refusal, spec, r)
	case err != nil:
		e.Reply(errorReply(err))
	default:
		event.Archived = t.Stream.Rule.Archive != nil && removal.Removed > 0
		e.record(removal.Into(event))
		e.Reply(redcon.AppendInt(nil, removal.Removed))
	}
}
