package guard

import (
	"slices"

	"streamguard/internal/audit"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// A Subject is one effect of a command, under its key's rule.
type Subject struct {
	*rules.Effect
	Rule *rules.Rule

	position int32 // in its transaction
	// As it was judged:
	exists bool
	length int64
	ends   *[2]rules.ID // of the entries that its key held, if a script has said
}

// removes reports whether the effect must be one step with its check.
func (s *Subject) removes() bool {
	return s.Harm&rules.Removes != 0 && s.Rule.Guards(s.Harm) && !s.Rule.Observe
}

// Audited reports whether the effect can come to an audit line. A key whose rule cannot refuse
// is not looked up, so of what may have befallen a stream there, only a plain DEL is recorded.
func (s *Subject) Audited(judged bool) bool {
	switch {
	case s.Harm&(rules.MovesGroup|rules.DropsGroup|rules.TakesEntries|rules.TakesDB) != 0:
		return true
	case s.Harm&(rules.TakesKey|rules.SetsExpiry) == 0:
		return false
	case s.Rule.Guards(s.Harm):
		return s.exists || !judged
	}
	return s.Command == "DEL" || s.Command == "UNLINK"
}

// Event returns what the audit records of the effect, given its command's reply. It is not ok if there is nothing to record.
func (s *Subject) Event(reply []byte) (e audit.Event, ok bool) {
	e = audit.Event{Action: audit.ClientRemove, DB: max(0, s.DB), Key: s.Key, Rule: s.Rule.Name, Command: s.Command}
	switch {
	case !s.Audited(true), s.didNothing(reply):
		return e, false
	case s.Harm&rules.TakesDB != 0:
		e.Rule = ""
	case s.Harm&(rules.MovesGroup|rules.DropsGroup) != 0:
		e.Action, e.Group = audit.Regroup, s.Group
	case s.Harm&rules.TakesEntries != 0:
		for _, n := range resp.Integers(reply) {
			if reply[0] == ':' || n == 1 { // XDELEX and XACKDEL give a code for each ID
				e.Removed += n
			}
		}
		if len(s.IDs) > 0 {
			e.From, e.Before = slices.MinFunc(s.IDs, rules.ID.Compare), slices.MaxFunc(s.IDs, rules.ID.Compare).Next()
		}
		return e, e.Removed > 0 || reply[0] == '+' // the count is not known
	case s.Harm&rules.TakesKey != 0:
		e.Removed, e.WholeKey = s.length, true
		if s.ends != nil {
			e.From, e.Before = s.ends[0], s.ends[1].Next()
		}
	default:
		e.Action = audit.Expire
	}
	return e, true
}

// Archived reports whether the effect takes keys that may have a history.
func (s *Subject) Archived(in *rules.InForce) bool {
	return s.Harm&rules.TakesKey != 0 && in.Archives && (s.Harm&rules.TakesDB != 0 || s.Rule.Archives())
}

// EndsHistory reports whether an effect that is Archived has taken its keys, given its command's
// reply; and whether those may have had a history though Redis has no mark of it.
func (s *Subject) EndsHistory(reply []byte) (ends, surely bool) {
	deletes := s.Command == "DEL" || s.Command == "UNLINK" // max_idle may have left only the history
	return !resp.Failed(reply) && (deletes || !s.didNothing(reply)), deletes || s.exists || !s.Rule.Guards(s.Harm)
}

func (s *Subject) didNothing(reply []byte) bool {
	return resp.Failed(reply) || resp.IsNil(reply) || resp.HasPrefix(reply, "+NOKEY") || resp.HasPrefix(reply, ":0") && s.Harm&rules.Stores == 0
}

// Measured takes the lengths that the checks of a Remove found, in the step that made it, and the
// oldest and newest ID of each stream that had any.
func (c *Case) Measured(checks []rules.Check, lengths []int64, ends []rules.ID) {
	at := 0
	for _, s := range c.Subjects {
		if at < len(checks) && checks[at].Effect == s.Effect {
			s.exists, s.length = s.exists || lengths[at] > 0, lengths[at]
			if lengths[at] > 0 && len(ends) >= 2 {
				s.ends, ends = (*[2]rules.ID)(ends), ends[2:]
			}
			at++
		}
	}
}

// A trial is a subject while it is judged.
type trial struct {
	*Subject
	stream *rules.Stream
	after  string        // a queued command whose outcome no look-up can tell
	source *rules.Stream // if set, after matters only if this holds a stream
}

func (c *Case) try(s *Subject) *trial {
	t := &trial{Subject: s, stream: &rules.Stream{Name: s.Name, Rule: s.Rule, IDs: s.IDs, Group: s.Group, Consumer: s.Consumer}}
	c.queued.allowFor(t)
	return t
}

func (t *trial) judge() *Refusal {
	var refusal rules.Refusal
	switch {
	case t.after != "" && (t.source == nil || t.source.Has(rules.Kind) && t.source.Exists || t.source.Err != nil):
		refusal = t.Rule.RefuseUncheckable(t.Harm, t.after)
	case t.stream.Err != nil:
		refusal = t.Rule.RefuseUnchecked(t.Harm, t.stream.Err)
	default:
		refusal = t.stream.Judge(t.Effect)
	}
	if !refusal.Refused() {
		return nil
	}
	return &Refusal{Refusal: refusal, Name: t.Name, Rule: t.Rule, Command: t.Command, Err: t.stream.Err}
}
