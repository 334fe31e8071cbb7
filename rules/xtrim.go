package rules

import "time"

const (
	// defaultLimit is the most that Redis removes for a "~" without LIMIT, with nodes of the usual size.
	defaultLimit = 10_000
	// futureGrace lets a client whose clock is a little fast trim up to its "now".
	futureGrace = time.Second
)

// most returns how many entries t removes at most.
func (t Trim) most() int64 {
	switch {
	case t.Approx && !t.HasLimit:
		return defaultLimit
	case t.Limit > 0:
		return min(t.Limit, Unlimited)
	}
	return Unlimited
}

// permits reports whether t contradicts no limit, whatever the stream holds.
func (r *Rule) permits(t Trim) bool {
	return r.AllowTrim || t.By == ByLen && r.MaxLen > 0 && t.Len >= r.MaxLen
}

// PassesTrim reports whether a client's XTRIM is harmless whenever it runs, and if so gives it
// the LIMIT that it must be sent with.
func (r *Rule) PassesTrim(t *Trim) bool {
	harmless := r.protectsNothing() && r.permits(*t) && t.By == ByLen && t.most() <= r.MaxTrim
	if harmless {
		t.HasLimit, t.Limit = true, t.most()
	}
	return harmless
}

// JudgeTrim decides a client's XTRIM. One that contradicts the rule's limits is refused, or
// clamped. Any other becomes a guarded trim, which goes as far as is safe.
func (s *Stream) JudgeTrim(t Trim) (GuardedTrim, Refusal) {
	r := s.Rule
	if refusal := r.judgeClause(t); refusal.Refused() && !r.ClampTrim {
		return GuardedTrim{}, refusal
	}
	facts := r.exemptions() | when(t.By == ByID, Clock) | when(!r.permits(t), r.limits())
	s.CountUpTo = r.MaxTrim + 1
	v, ok := s.view(facts)
	if !ok {
		return GuardedTrim{}, Refusal{}
	}
	if why := t.impossible(s.Now); why != "" {
		return GuardedTrim{}, r.refuse(ReasonTrim, "MINID %s %s; use a past time in Unix milliseconds (now is %d)", t.ID, why, s.Now.UnixMilli())
	}
	if !r.ClampTrim {
		if refusal := v.judgeEffect(&t); refusal.Refused() {
			return GuardedTrim{}, refusal
		}
	}
	trim := v.guardedTrim(v.clientCuts(t))
	trim.Most = min(trim.Most, t.most())
	trim.DelRef = t.Refs == DelRef && (r.DropUnacked || len(r.IgnoreGroups) > 0)
	if t.Refs == Acked {
		trim.Protects, trim.Ignored = true, nil
	}
	return trim, Refusal{}
}

func (r *Rule) judgeClause(t Trim) Refusal {
	switch {
	case t.HasLimit && t.Limit == 0:
		return r.refuse(ReasonTrim, "LIMIT 0 means no limit; use a LIMIT of at most max_trim, %d", r.MaxTrim)
	case t.Limit > r.MaxTrim:
		return r.refuse(ReasonTrim, "LIMIT %d is above max_trim; use a LIMIT of at most %d", t.Limit, r.MaxTrim)
	case t.By == ByLen && t.Len < r.MaxLen && !r.AllowTrim:
		return r.refuse(ReasonTrim, "MAXLEN %d is under max_len; use MAXLEN %d or more", t.Len, r.MaxLen)
	}
	return Refusal{}
}

// impossible says why no client can mean t's threshold, or returns "".
func (t *Trim) impossible(now time.Time) string {
	switch {
	case t.By != ByID:
	case IDAt(now.Add(futureGrace)).Before(t.ID):
		return "is in the future"
	case 1e9 <= t.ID.Ms && t.ID.Ms < 1e10:
		return "looks like Unix seconds"
	}
	return ""
}

// judgeEffect refuses t for what it would remove. A "~" is judged as if it removed all that it may.
func (v *view) judgeEffect(t *Trim) Refusal {
	if t.By == ByID && v.MaxAge > 0 && !v.AllowTrim {
		cutoff := v.Now.Add(-v.MaxAge)
		if skew := min(v.MaxAge/100, time.Minute); IDAt(cutoff.Add(skew)).Before(t.ID) {
			return v.refuse(ReasonTrim, "MINID %s is newer than max_age; use MINID %s or older", t.ID, IDAt(cutoff))
		}
		t.ID = MinID(t.ID, IDAt(cutoff))
	}
	harmless := v.permits(*t) || t.By == ByID && !v.expired.Before(t.ID)
	if harmless && t.most() <= v.MaxTrim || !v.Has(Length) {
		return Refusal{}
	}
	asked := max(0, min(v.Len-t.Len, t.most()))
	if harmless && asked <= v.MaxTrim {
		return Refusal{}
	}
	all, ok := v.view(v.protection())
	if !ok {
		return Refusal{}
	}
	n := Count{asked, asked}
	if t.By == ByID {
		n = v.before(t.ID, n)
	}
	if t.Refs == Acked {
		n = v.before(all.floorID(), n)
	}
	inside := !harmless && n.Least > 0 && v.Len-n.Least < v.fits() && n.Least > v.before(v.expired, n).Most
	switch {
	case inside && v.doubt != "":
		return v.refuse(ReasonTrim, "%s; XTRIM may remove only what is certain to be past a limit", v.doubt)
	case inside && v.fits() < Unlimited:
		return v.refuse(ReasonTrim, "XTRIM would remove entries that are inside the limits; leave at least %d", v.fits())
	case inside:
		return v.refuse(ReasonTrim, "XTRIM would remove entries newer than max_age; trim no further than MINID %s", IDAt(v.Now.Add(-v.MaxAge)))
	case min(n.Least, v.Len-v.MinLen) > v.MaxTrim && v.before(MinID(all.floorID(), all.promised), n).Least > v.MaxTrim:
		return v.refuse(ReasonTrim, "XTRIM would remove more than max_trim, %d entries, at once; trim in steps, with ~ and LIMIT %[1]d", v.MaxTrim)
	}
	return Refusal{}
}
