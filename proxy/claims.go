package proxy

import (
	"errors"
	"slices"

	"streamguard/internal/admit"
	"streamguard/internal/clock"
	"streamguard/internal/guard"
	"streamguard/rules"
)

// claims is what one command or transaction holds in the table of streams. nil holds nothing.
type claims struct {
	streams []admit.Claim
	writes  []writes // the claims that are nothing more, of which a transaction may have millions
	resume  func()   // for what else it holds back
}

type writes struct {
	stream *admit.Stream
	rules.Amount
}

func (h *claims) release(accepted bool) {
	if h == nil {
		return
	}
	for i := range h.streams {
		h.streams[i].Release(accepted)
	}
	for _, w := range h.writes {
		w.stream.Answered(w.Entries, w.Bytes)
	}
	if h.resume != nil {
		h.resume()
	}
}

// claim admits a case's writes and changes, on the pattern of like. It is not ok if a stream is
// full, which is the refusal, or has been fed since like.Since.
func (e *enforcer) claim(c *guard.Case, like admit.Claim, pauses, cautious bool) (held *claims, full *guard.Refusal, ok bool) {
	uses := c.Uses(pauses, cautious)
	if len(uses) == 0 {
		return nil, nil, true
	}
	if e.MayBlock() { // others may wait for this one, so nothing must hold it up
		e.Settle()
		e.readClock()
	}
	table := e.server.Trimmer.Table
	held = &claims{}
	for _, use := range uses {
		claim := like
		claim.Use = use
		if !use.PausesChanges {
			claim.Since = 0
		}
		for wait := table.Admit([]byte(use.Key), &claim, e.now); wait != nil; wait = table.Admit([]byte(use.Key), &claim, e.now) {
			e.Settle()
			e.await(wait)
		}
		full = guard.Full(&claim.Use, claim.Refusal)
		if claim.Stream == nil {
			held.release(false)
			return nil, full, false
		}
		e.observe(full)
		if !use.Changes && !use.PausesChanges && use.Own == nil {
			held.writes = append(slices.Grow(held.writes, len(uses)-len(held.writes)), writes{claim.Stream, use.Writes})
			continue
		}
		held.streams, e.ownTrim = append(held.streams, claim), e.ownTrim || use.Own != nil
	}
	return held, nil, true
}

// landed waits for the commands in flight, and reports false if one stays unanswered.
func (e *enforcer) landed(inFlight func() <-chan struct{}) bool {
	wait := inFlight()
	for wait != nil && e.await(wait) {
		wait = inFlight()
	}
	return wait == nil
}

var errNotQuiet = errors.New("Redis is slow to answer, so another client's write might come in between")

// pause claims a case's streams, holds this proxy's other clients back from what it removes, and
// lets their commands in flight land. That holds until the time returned.
func (e *enforcer) pause(c *guard.Case, cautious bool) (held *claims, until clock.Instant, full *guard.Refusal) {
	if c.Guarded() {
		e.Settle()
		e.AwaitReader()
		e.readClock()
	}
	if c.PausesAll() {
		return e.pauseAll(c)
	}
	until = e.now.Add(admit.LongestPause / 2)
	held, full, _ = e.claim(c, admit.Claim{}, true, cautious)
	if held != nil && slices.ContainsFunc(held.streams, func(claim admit.Claim) bool { return claim.PausesChanges && !e.landed(claim.InFlight) }) {
		until = 0
	}
	return held, until, full
}

func (e *enforcer) pauseAll(c *guard.Case) (held *claims, until clock.Instant, full *guard.Refusal) {
	table := e.server.Trimmer.Table
	resume, other := table.PauseAll()
	for other != nil {
		e.await(other)
		resume, other = table.PauseAll()
	}
	until = e.now.Add(admit.LongestFlush / 2)
	if !e.landed(table.InFlight) {
		until = 0
	}
	held, full, _ = e.claim(c, admit.Claim{Flushing: true}, false, false)
	if held == nil {
		held = &claims{}
	}
	held.resume = resume
	return held, until, full
}

// judgePaused judges a case while nothing of this proxy can change what it removes. The
// claims must be released once it has run, or been refused.
func (e *enforcer) judgePaused(open func() *guard.Case) (*guard.Case, guard.Verdict, *claims) {
	cautious := false
	for tries := 1; ; tries++ {
		c := open()
		if c == nil {
			return nil, guard.Verdict{}, nil
		}
		held, until, full := e.pause(c, cautious)
		if full != nil {
			return c, guard.Verdict{Action: guard.Refuse, Refusal: full}, held
		}
		switch v := e.judge(c); {
		case v.Action == guard.Refuse, e.now <= until && (cautious || !c.NamesFutureEntries()):
			return c, v, held
		case tries == mostTries:
			return c, c.Unchecked(errNotQuiet), held
		}
		cautious = cautious || c.NamesFutureEntries()
		held.release(false)
	}
}

// commit judges a transaction, just before its EXEC. One that Redis will abort holds nobody up.
func (e *enforcer) commit(tx *transaction) (*claims, *guard.Refusal) {
	open := func() *guard.Case { return tx.Case(e.server.Record.Rules()) }
	c := open()
	if c.Guarded() && e.Settle() && e.Rejected() {
		return nil, nil
	}
	if refusal := e.drain(c); refusal != nil {
		return nil, refusal
	}
	if c.PausesAll() { // most are refused, which takes no pause
		if v := e.judge(c); v.Action == guard.Refuse {
			return nil, v.Refusal
		}
	}
	_, v, held := e.judgePaused(open)
	if v.Action == guard.Refuse {
		held.release(false)
		return nil, v.Refusal
	}
	e.observe(v.Refusal)
	return held, nil
}
