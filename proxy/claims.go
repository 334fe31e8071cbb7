package proxy

import (
	"streamguard/internal/admit"
	"streamguard/internal/guard"
)

// claims is what one command or transaction holds in the table of streams. nil holds nothing.
type claims struct {
	streams []admit.Claim
	resume  func() // if it has paused all streams
}

func (h *claims) release(accepted bool) {
	if h == nil {
		return
	}
	for i := range h.streams {
		h.streams[i].Release(accepted)
	}
	if h.resume != nil {
		h.resume()
	}
}

// claim admits a case's writes and changes. With pauses, it also holds back those of this proxy's
// other clients from what the case removes, and lets those in flight land.
func (e *enforcer) claim(c *guard.Case, pauses, cautious bool) (*claims, *guard.Refusal) {
	if c == nil {
		return nil, nil
	}
	uses, all := c.Uses(pauses, cautious)
	if len(uses) == 0 && !all {
		return nil, nil
	}
	if e.MayBlock() || pauses && c.Guarded() { // others may wait for this one, so nothing must hold it up
		e.Settle()
		e.AwaitReader()
	}
	table, held := e.server.Trimmer.Table, &claims{streams: make([]admit.Claim, 0, len(uses))}
	for all && held.resume == nil {
		var other <-chan struct{}
		if held.resume, other = table.PauseAll(); other != nil {
			e.await(other)
		}
	}
	if all {
		e.awaitLanding(table.InFlight)
	}
	for _, use := range uses {
		claim := admit.Claim{Use: use, Flushing: all}
		for wait := table.Admit([]byte(use.Key), &claim, e.now); wait != nil; wait = table.Admit([]byte(use.Key), &claim, e.now) {
			e.Settle()
			e.await(wait)
		}
		refusal := guard.Full(&claim.Use, claim.Refusal)
		if claim.Stream == nil {
			held.release(false)
			return nil, refusal
		}
		e.observe(refusal)
		held.streams, e.ownTrim = append(held.streams, claim), e.ownTrim || use.Own != nil
		if use.PausesChanges {
			e.awaitLanding(claim.InFlight)
		}
	}
	return held, nil
}

// awaitLanding gives up on a command that stays unanswered: Redis has long run it, and its client is not reading.
func (e *enforcer) awaitLanding(inFlight func() <-chan struct{}) {
	for wait := inFlight(); wait != nil && e.await(wait); {
		wait = inFlight()
	}
}

// judgePaused judges a case while nothing of this proxy can change what it removes. The
// claims must be released once it has run.
func (e *enforcer) judgePaused(open func() *guard.Case) (*guard.Case, guard.Verdict, *claims) {
	for cautious := false; ; cautious = true {
		c := open()
		if c == nil {
			return nil, guard.Verdict{}, nil
		}
		held, full := e.claim(c, true, cautious)
		if full != nil {
			return c, guard.Verdict{Action: guard.Refuse, Refusal: full}, nil
		}
		v := e.judge(c)
		if cautious || v.Action == guard.Refuse || !c.NamesFutureEntries() {
			return c, v, held
		}
		held.release(false)
	}
}

// commit judges a transaction, just before its EXEC.
func (e *enforcer) commit(tx *transaction) (*claims, *guard.Refusal) {
	_, v, held := e.judgePaused(func() *guard.Case { return tx.Case(e.server.Record.Rules()) })
	if v.Action == guard.Refuse {
		held.release(false)
		return nil, v.Refusal
	}
	e.observe(v.Refusal)
	return held, nil
}
