package rules

import (
	"fmt"
	"time"
)

// A Permit is what one look-up allows the XADDs that follow it.
type Permit struct {
	Unprotected bool  // no entry can be protected, so an XADD may carry a trim
	Len         int64 // the length found
	Kept        int64 // the length at which a deferred cut holds the stream, or 0

	Room  Amount // what can be added before the backlog might reach max_backlog
	Slack Amount // how far past Room concurrent writes may run before they wait
	Floor *Group // the group that needs the oldest ID, if there is one
	Full  bool
}

// InDoubt is the permit when nothing is known: writes pass, untrimmed.
var InDoubt = Permit{Room: Amount{Unlimited, Unlimited}}

// Recounting returns the permit that follows p while a long backlog is being counted:
// writes go untrimmed, and no faster than the count gets on.
func (p *Permit) Recounting() Permit {
	next := Permit{Slack: Amount{leastSlack, Unlimited}, Full: p.Full}
	if p.Full {
		next.Floor = p.Floor
	}
	return next
}

// An Injection is the trim that an XADD could carry. This is the hot path, so it is filled
// in place: copying clauses costs more than deciding them.
type Injection struct {
	Trim Trim
	// Term is for how many writes since the look-up Trim is safe: a trim to N entries cannot
	// reach what a new group needs until N more have been added. Past it, use Strip.
	Term int64
}

// Inject decides an XADD that came with the clause own, and is write number nth since p's look-up.
func (r *Rule) Inject(own *Trim, p *Permit, nth int64, in *Injection) {
	t := &in.Trim
	switch in.Term = 0; {
	case !p.Unprotected, r.Observe:
		return
	case r.holds(own):
		*t = *own
	case r.MaxLen > 0:
		*t = Trim{By: ByLen, Approx: !r.Exact, Len: max(r.MaxLen, p.Kept), Refs: own.Refs}
	default:
		return
	}
	if t.Refs == Acked || t.Refs == DelRef && t.By == ByID {
		// ACKED would rescan a backlog on every write, and both replicate wrongly with
		// "MINID ~". A server that knows neither rejects KEEPREF in the same words.
		t.Refs = KeepRef
	}
	if t.Approx && (t.HasLimit || r.MaxTrim < defaultLimit) {
		if t.HasLimit = true; t.Limit == 0 || t.Limit > r.MaxTrim {
			t.Limit = r.MaxTrim
		}
	}
	switch {
	case !t.Approx && t.By == ByLen && p.Len-t.Len >= r.MaxTrim, !t.Approx && t.By == ByID && p.Len+nth > r.MaxTrim:
		// An exact trim takes no LIMIT, and this one might remove more than max_trim.
	case r.DropUnacked:
		in.Term = Unlimited
	case t.By == ByID:
		in.Term = 1
	default:
		in.Term = min(t.Len, Unlimited-1)
	}
}

// Strip makes t the clause that trims nothing, and that a server rejects if it would reject own.
func (t *Trim) Strip(own *Trim) { *t = Trim{Refs: own.Refs} }

// Vet strips an XADD's own clause if no client can mean its threshold.
func (t *Trim) Vet(now time.Time) {
	if t.By == ByID && impossible(t.ID, now) != "" {
		t.Strip(t)
	}
}

// Replaces reports whether the rule sets an XADD's own clause aside.
func (r *Rule) Replaces(own *Trim) bool { return own.By != NoTrim && !r.holds(own) }

// Unmet reports whether an XADD's own clause holds, though the XADD went without it.
func (r *Rule) Unmet(own, sent *Trim) bool { return r.holds(own) && sent.By == NoTrim && !r.Observe }

// holds reports whether an XADD's own clause counts beside the rule's limits.
func (r *Rule) holds(own *Trim) bool {
	return r.AllowTrim && (own.By == ByID || own.By == ByLen && (r.MaxLen == 0 || own.Len < r.MaxLen))
}

// Settled reports whether a stream is sure to be within its limits after the nth write
// since p's look-up, which carried the clause sent.
func (r *Rule) Settled(sent *Trim, p *Permit, nth int64) bool {
	if r.Observe || r.MaxAge > 0 || r.MaxBytes > 0 {
		return r.Observe
	}
	return p.Len+nth <= r.MaxLen || sent.By == ByLen && !sent.HasLimit && p.Len <= sent.Len+nodeEntries
}

// Beyond reports whether since, the writes since the look-up, use up the room and the slack.
func (p *Permit) Beyond(since Amount) bool {
	most := p.Room.Plus(p.Slack)
	return since.Entries > most.Entries || since.Bytes > most.Bytes && since.Entries > leastSlack
}

// Due reports whether since, the writes since the look-up, are as many as one proxy may
// overshoot by. Other proxies may have filled the room that it found.
func (p *Permit) Due(since Amount) bool {
	turn := Permit{Room: p.Slack, Slack: p.Slack}
	return p.Floor != nil && p.Room.Entries < Unlimited && turn.Beyond(since)
}

// Fills reports whether since, the writes since the look-up, might fill the stream.
func (p *Permit) Fills(since Amount) bool {
	return since.Entries > p.Room.Entries || since.Bytes > p.Room.Bytes
}

// RefuseFull words the refusal of an XADD to a stream that floor has filled.
func (r *Rule) RefuseFull(db int, key string, floor *Group) string {
	return fmt.Sprintf("STREAMFULL rule %s: the backlog is at max_backlog, and group %s still needs entries from %s on; "+
		"let it catch up, or free the stream with: %s",
		Quote(r.Name), Quote(floor.Name), floor.Needs, operate("release", db, key, floor.Name))
}
