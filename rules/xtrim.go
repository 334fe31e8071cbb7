package rules

import (
	"fmt"
	"time"
)

const (
	// defaultLimit is the most that Redis removes for a "~" without LIMIT.
	defaultLimit = 10_000
	// futureGrace lets a client whose clock is a little fast trim up to its "now".
	futureGrace = time.Second
)

// A Verdict on a client's XTRIM is one of three things.
type Verdict struct {
	LookUp  bool   // ask again with the stream
	Refusal string // the error for the client
	Trim    Trim   // the clause to send
}

// Refuse words a refusal: the rule, what stood in the way, and what would be accepted.
func (r *Rule) Refuse(format string, args ...any) string {
	return "RETENTION rule " + Quote(r.Name) + ": " + fmt.Sprintf(format, args...)
}

// JudgeTrim decides a client's XTRIM. s is nil until the stream has been looked up.
func (r *Rule) JudgeTrim(t Trim, s *Stream) Verdict {
	switch {
	case t.HasLimit && t.Limit == 0:
		return Verdict{Refusal: r.Refuse("LIMIT 0 means no limit; use a LIMIT of at most max_trim, %d", r.MaxTrim)}
	case t.Limit > r.MaxTrim:
		return Verdict{Refusal: r.Refuse("LIMIT %d is above max_trim; use a LIMIT of at most %d", t.Limit, r.MaxTrim)}
	case t.By == ByLen && t.Len < r.MaxLen && !r.AllowTrim:
		return Verdict{Refusal: r.Refuse("MAXLEN %d is under max_len; use MAXLEN %d or more", t.Len, r.MaxLen)}
	case s == nil:
		return Verdict{LookUp: true}
	}
	if t.By == ByID {
		if why := impossible(t.ID, s.Now); why != "" {
			return Verdict{Refusal: r.Refuse("MINID %s %s; use a past time in Unix milliseconds (now is %d)", t.ID, why, s.Now.UnixMilli())}
		}
		if r.MaxAge > 0 && !r.AllowTrim {
			cutoff := s.Now.Add(-r.MaxAge)
			if grace := min(r.MaxAge/100, time.Minute); idAt(cutoff.Add(grace)).Before(t.ID) {
				return Verdict{Refusal: r.Refuse("MINID %s is newer than max_age; use MINID %s or older", t.ID, idAt(cutoff))}
			}
			t.ID = older(t.ID, idAt(cutoff))
		}
	}
	v := r.view(s)
	return v.judgeEffect(t)
}

// impossible says why no client can mean id as a MINID, or returns "".
func impossible(id ID, now time.Time) string {
	switch {
	case idAt(now.Add(futureGrace)).Before(id):
		return "is in the future"
	case 1e9 <= id.Ms && id.Ms < 1e10:
		return "looks like Unix seconds"
	}
	return ""
}

func (v *view) judgeEffect(t Trim) Verdict {
	before, most := End, min(v.Len, v.MaxTrim+1)
	if t.By == ByID {
		before = t.ID
	} else {
		most = min(most, v.Len-t.Len)
	}
	if t.Approx {
		if !t.HasLimit {
			t.Limit = defaultLimit
		}
		most = min(most, t.Limit)
		t.Limit, t.HasLimit = min(t.Limit, v.MaxTrim), true
	}
	if t.Refs == Acked {
		// The client asks to spare what groups need, so that is no reason to refuse.
		before = older(before, v.floor.Needs)
	}

	if v.harmless(t) {
		if most > v.MaxTrim && v.count(before, most) > v.MaxTrim {
			return Verdict{Refusal: v.tooMany()}
		}
		return Verdict{Trim: t}
	}

	// Sent as the MINID just past its last entry, it removes the same whatever is appended.
	t.By, t.ID, t.Len = ByID, ID{}, 0
	if n, last := v.Walk(before, most); n > 0 {
		if refusal := v.obstacle(n, last); refusal != "" {
			return Verdict{Refusal: refusal}
		}
		t.ID = last.Next()
	}
	if t.Refs == Acked || t.Refs == DelRef {
		// These are exact anyway, and with "MINID ~" Redis 8.8 replicates them wrongly.
		t.Approx, t.HasLimit, t.Limit = false, false, 0
	}
	return Verdict{Trim: t}
}

// harmless reports whether t cannot reach a retained entry, whatever the stream holds.
func (v *view) harmless(t Trim) bool {
	if v.pinned || v.Promises() || t.Refs == Acked || t.Refs == DelRef && t.By == ByID {
		return false
	}
	if t.By == ByLen {
		return v.AllowTrim || v.MaxLen > 0
	}
	return v.AllowTrim || !v.expired.Before(t.ID)
}

// obstacle words the refusal to remove the n oldest entries, which end at last, or returns "".
func (v *view) obstacle(n int64, last ID) string {
	inside := !v.AllowTrim && v.Len-n < v.fits() && !last.Before(v.expired)
	switch {
	case v.pinned && !last.Before(v.floor.Needs):
		return v.Refuse("XTRIM would remove entries that %s; trim no further than MINID %s", unfinishedBy(&v.floor), v.pin().Needs)
	case v.Len-n < v.MinLen:
		return v.Refuse("XTRIM would leave %d entries, fewer than min_len promises; leave at least %d", v.Len-n, v.MinLen)
	case v.doubt != "" && (inside || v.MinAge > 0):
		return v.Refuse("%s; XTRIM may remove only what is certain to be past a limit", v.doubt)
	case v.MinAge > 0 && !last.Before(v.promised):
		return v.Refuse("XTRIM would remove entries that min_age promises; trim no further than MINID %s", v.promised)
	case inside && v.fits() < Unlimited:
		return v.Refuse("XTRIM would remove entries that are inside the limits; leave at least %d", v.fits())
	case inside:
		return v.Refuse("XTRIM would remove entries newer than max_age; trim no further than MINID %s", v.expired)
	case n > v.MaxTrim:
		return v.tooMany()
	}
	return ""
}

func (v *view) tooMany() string {
	return v.Refuse("XTRIM would remove more than max_trim, %d entries, at once; trim in steps, with ~ and LIMIT %[1]d", v.MaxTrim)
}
