package rules

import (
	"slices"
	"time"
)

// A Harm is what a command may do to a stream.
type Harm uint16

// The harms.
const (
	TakesKey     Harm = 1 << iota // removes or overwrites the key
	Stores                        // with TakesKey: it leaves a value there, or none, whatever it replies
	TakesDB                       // with TakesKey: it takes the whole database
	SetsExpiry                    // removes it later
	BringsStream                  // may put a stream there, with its groups
	BringsExpiry                  // puts a stream there that will expire
	MovesGroup                    // changes what a group needs
	DropsGroup                    // removes a group
	DropsPending                  // forgets a consumer's pending entries
	TakesEntries                  // removes the entries that it names
	TrimsEntries                  // removes the oldest entries
	Acknowledges                  // frees the entries that it names from a group
	Delivers                      // hands entries to a consumer

	// Removes is the harms that take effect at once, and so must be one step with their check.
	Removes = TakesKey | TakesEntries | DropsPending
)

func (h Harm) reason() Reason {
	switch {
	case h&TakesDB != 0:
		return ReasonFlush
	case h&TrimsEntries != 0:
		return ReasonTrim
	case h&Removes == 0:
		return ReasonExpire
	}
	return ReasonDelete
}

// Guards reports whether the rule can refuse a command for the harm.
func (r *Rule) Guards(harm Harm) bool {
	if r.AllowExpire {
		harm &^= SetsExpiry | BringsExpiry
	}
	if r.AllowXDel {
		harm &^= TakesEntries
	}
	if r.DropUnacked {
		harm &^= DropsPending
	}
	return harm&(Removes|SetsExpiry|BringsExpiry) != 0 && !r.AllowDelete && !r.protectsNothing()
}

// An Effect is what one command would do to one key.
type Effect struct {
	Name
	Command string
	Harm    Harm
	Spares  bool // it passes over the entries that any group needs: ACKED

	IDs             []ID
	Group, Consumer string
	Expiry          Expiry
	Source          *Name // where a stream that it brings comes from, if that is a key
}

// An Expiry is the time that EXPIRE and its like set, in milliseconds.
type Expiry struct {
	Ms       int64
	Absolute bool
	IfSet    bool // it does nothing to a key with no TTL
}

// Judge returns the refusal of an effect that the stream's rule guards, if there is one.
func (s *Stream) Judge(e *Effect) Refusal {
	switch r := s.Rule; {
	case e.Harm&BringsExpiry != 0 && r.Guards(BringsExpiry):
		return r.refuse(ReasonExpire, "%s with a TTL would later take stream %s, whatever its groups still need; restore it with no TTL, and %s", e.Command, Quote(s.Key), insteadOfExpiry)
	case e.Harm&SetsExpiry != 0:
		return s.judgeExpiry(e)
	case e.Harm&TakesEntries != 0:
		return s.judgeDeletion(e)
	case e.Harm&DropsPending != 0:
		if r.Protects(e.Group) && s.Has(Consumer) && s.ConsumerHolds != End {
			return r.refuse(ReasonDelete, "consumer %s of group %s has pending entries, from %s on, that would never be redelivered; XACK them, or XAUTOCLAIM them for another consumer, first",
				Quote(e.Consumer), Quote(e.Group), s.ConsumerHolds)
		}
	case s.Has(Kind) && (s.Exists || s.Growing):
		if keeper := s.keeperOfAny(); keeper != "" {
			return r.refuse(e.Harm.reason(), "%s would take stream %s, with entries that %s; wait until they are no longer needed, or remove them on purpose with: %s",
				e.Command, Quote(s.Key), keeper, Operate("purge", s.DB, s.Key))
		}
	}
	return Refusal{}
}

const insteadOfExpiry = `leave retention to max_age and max_idle, or set allow = ["expire"]`

func (s *Stream) judgeExpiry(e *Effect) Refusal {
	if !s.Has(Kind|TTL|when(e.Expiry.Absolute, Clock)) || !s.Exists && !s.Growing {
		return Refusal{}
	}
	ttl := e.Expiry.Ms
	if e.Expiry.Absolute {
		ttl += 2 - s.Now.UnixMilli() // the clock and the TTL are each rounded
	}
	if s.TTL > 0 && ttl >= int64(s.TTL/time.Millisecond) || s.TTL == 0 && e.Expiry.IfSet {
		return Refusal{} // refusing to put an expiry off would only let it come sooner
	}
	switch v, _ := s.view(when(!s.Rule.DropUnacked, Groups)); {
	case v.floor != nil:
		return v.refuse(ReasonExpire, "%s would later take stream %s, whatever group %s still needs; %s", e.Command, Quote(s.Key), Quote(v.floor.Name), insteadOfExpiry)
	case v.Promises():
		return v.refuse(ReasonExpire, "%s would later take stream %s, and the entries that min_len or min_age promises; %s", e.Command, Quote(s.Key), insteadOfExpiry)
	case v.Archive != nil:
		return v.refuse(ReasonExpire, "%s would later take stream %s, and entries that are not yet in the archive; %s", e.Command, Quote(s.Key), insteadOfExpiry)
	}
	return Refusal{}
}

func unfinishedBy(g *Group) string {
	return "group " + Quote(g.Name) + " has yet to read or acknowledge"
}

// keeperOfAny says what protects some entry of the stream, or returns "".
func (s *Stream) keeperOfAny() string {
	v, ok := s.view(s.Rule.protection() | when(!s.Rule.DropUnacked, Floor) | when(s.Rule.MinAge > 0, Newest))
	switch {
	case !ok || v.Len == 0 && !v.Growing:
	case v.floor != nil && (v.Growing || v.floor.Needs != End):
		return unfinishedBy(v.floor)
	case v.MinLen > 0:
		return "min_len promises"
	case v.MinAge > 0 && (v.Growing || !v.Last.Before(v.promised)):
		return "min_age promises"
	}
	return ""
}

func (s *Stream) judgeDeletion(e *Effect) Refusal {
	s.CountUpTo = Unlimited
	v, ok := s.view(s.Rule.protection() | Named)
	if !ok {
		return Refusal{}
	}
	// Newest first: if min_len does not cover one entry, it covers no older one.
	beyondMinLen := v.MinLen == 0
	for _, id := range slices.Backward(slices.SortedFunc(slices.Values(e.IDs), ID.Compare)) {
		if !s.Present[id] && !s.Growing {
			continue
		}
		keeper := v.groupNeeding(id, e)
		switch {
		case keeper != "":
		case v.MinAge > 0 && !id.Before(v.promised):
			keeper = "min_age promises"
		case !beyondMinLen && v.Len-v.CountOlder(id.Next()).Most < v.MinLen:
			keeper = "min_len promises"
		default:
			beyondMinLen = true
			continue
		}
		return v.refuse(ReasonDelete, "%s would remove entry %s, which %s; wait until it is no longer needed, or remove it on purpose with: %s",
			e.Command, id, keeper, Operate("purge", s.DB, s.Key, id.String()))
	}
	return Refusal{}
}

func (v *view) groupNeeding(id ID, e *Effect) string {
	for i := range v.Groups {
		g := &v.Groups[i]
		acked := e.Harm&Acknowledges != 0 && g.Name == e.Group
		if !e.Spares && v.Protects(g.Name) && (g.Delivered.Before(id) || g.Holds[id] && !acked) {
			return unfinishedBy(g)
		}
	}
	return ""
}

// A Check is what must still be true in the step that makes a removal: that it takes nothing protected.
type Check struct {
	*Effect
	Protects bool
	Ignored  []string
	MinLen   int64
	Promised ID // min_age covers this ID and later ones
}

// Check returns the check for an effect. It takes no facts, but the fewer there are, the stricter it is.
func (s *Stream) Check(e *Effect) Check {
	v, _ := s.view(0)
	protects := !v.DropUnacked && !e.Spares && (e.Harm&DropsPending == 0 || v.Protects(e.Group))
	return Check{Effect: e, Protects: protects, Ignored: v.ignored(), MinLen: v.MinLen, Promised: v.promised}
}

// ChecksAlone reports whether a Check that has no facts is as lenient as the rule.
func (r *Rule) ChecksAlone() bool { return r.exemptions() == 0 }
