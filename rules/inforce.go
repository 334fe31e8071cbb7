package rules

import (
	"cmp"
	"slices"
	"sync"
)

// A Record is the policies that have been judged, newest first. Their rules carry their holds.
type Record []*Matcher

// A Past is what the record has confirmed for one key.
type Past struct {
	Rule    *Rule // whose limits are the newest that were confirmed, or nil
	Bounded bool  // a max_backlog has been in force
}

// For returns a key's past. A rule that observes or is held leaves the key to older policies.
func (r Record) For(db int, key []byte) (past Past) {
	for _, policy := range r {
		rule := policy.For(db, key)
		if rule == nil || rule.Observe {
			continue
		}
		past.Bounded = past.Bounded || rule.Hold.Backlog == ""
		if past.Rule == nil && rule.Hold.Limits == "" {
			past.Rule = rule
		}
		if past.Rule != nil && past.Bounded {
			break
		}
	}
	return past
}

// InForce is a config's rules, as far as the record lets them apply.
type InForce struct {
	*Matcher // the config's, with their holds
	Record   Record
	Archives bool // some key may have an archive
	// bounds makes the default max_backlog apply from the start, where no record can tell a first start from a restart.
	bounds bool
	merged sync.Map // of *Rule, by rulePast
}

type rulePast struct {
	rule *Rule
	past Past
}

// NewInForce puts own in force. judged is the same policy in the record, or nil. lasting says that the record outlives the process.
func NewInForce(own Set, judged *Matcher, record Record, lasting bool) *InForce {
	set := make(Set, len(own))
	for i := range own {
		set[i] = new(*own[i])
		if judged != nil && i < len(judged.Set) {
			set[i].Hold = judged.Set[i].Hold
			set[i].newest = judged == record[0] && !set[i].Hold.Held()
		}
	}
	archives := own.archives() || slices.ContainsFunc(record, func(policy *Matcher) bool { return policy.archives() })
	return &InForce{Matcher: set.Matcher(), Record: record, Archives: archives, bounds: !lasting}
}

// For returns the rule that applies to a key, or nil. It removes nothing that either the
// config's rule or the confirmed limits would keep.
func (f *InForce) For(db int, key []byte) *Rule {
	rule := f.Matcher.For(db, key)
	if rule == nil || rule.newest || rule.Observe {
		return rule
	}
	which := rulePast{rule, f.Record.For(db, key)}
	merged, ok := f.merged.Load(which)
	if !ok {
		merged, _ = f.merged.LoadOrStore(which, rule.within(which.past, f.bounds))
	}
	return merged.(*Rule)
}

func (r *Rule) within(past Past, bounds bool) *Rule {
	m, was := *r, past.Rule
	m.waived = !past.Bounded && !bounds
	m.unbounded = m.waived && r.MaxBacklog == Amount{}
	m.Unconfirmed = was == nil
	if was == nil || !r.TighterThan(was) {
		return &m
	}
	m.MaxLen, m.MaxAge, m.MaxBytes = looser(r.MaxLen, was.MaxLen), looser(r.MaxAge, was.MaxAge), looser(r.MaxBytes, was.MaxBytes)
	m.MaxTotalBytes, m.DeleteAcked = looser(r.MaxTotalBytes, was.MaxTotalBytes), r.DeleteAcked && was.DeleteAcked
	m.HardMaxAge, m.MaxIdle, m.GroupTTL = looser(r.HardMaxAge, was.HardMaxAge), looser(r.MaxIdle, was.MaxIdle), looser(r.GroupTTL, was.GroupTTL)
	if r.ArchivesLessThan(was) {
		m.Archive = &Archive{To: cmp.Or(r.Archive, was.Archive).To, Keep: was.Archive.Keep}
	}
	if m.HardMaxAge > 0 {
		m.HardMaxAge = max(m.HardMaxAge, was.MinAge)
	}
	m.MinLen, m.MinAge = max(r.MinLen, was.MinLen), max(r.MinAge, was.MinAge)
	switch {
	case r.DropUnacked:
		m.DropUnacked, m.IgnoreGroups, m.DropWhenFull, m.MaxBacklog = was.DropUnacked, was.IgnoreGroups, was.DropWhenFull, was.MaxBacklog
	case !was.DropUnacked:
		m.IgnoreGroups = r.IgnoreGroups.sharedWith(was.IgnoreGroups)
		if r.dropsSooner(was) {
			m.DropWhenFull, m.MaxBacklog = was.DropWhenFull, was.MaxBacklog
		}
	}
	return &m
}

// looser returns the confirmed limit, or the new one if that is higher. Only confirmed kinds of limit apply.
func looser[T ~int64](next, confirmed T) T {
	if confirmed == 0 {
		return 0
	}
	return max(next, confirmed)
}

func lower[T ~int64](next, confirmed T) bool { return next != 0 && looser(next, confirmed) != next }

// ArchivesLessThan reports whether other has an archive, and r none or one that keeps less.
func (r *Rule) ArchivesLessThan(other *Rule) bool {
	return other.Archive != nil && (r.Archive == nil || r.Archive.Keep < other.Archive.Keep)
}

// TighterThan reports whether r can remove an entry that other, which may be nil, keeps.
func (r *Rule) TighterThan(other *Rule) bool {
	if other == nil {
		return true
	}
	limits := lower(r.MaxLen, other.MaxLen) || lower(r.MaxAge, other.MaxAge) || lower(r.MaxBytes, other.MaxBytes) ||
		lower(r.MaxTotalBytes, other.MaxTotalBytes) || lower(r.HardMaxAge, other.HardMaxAge) || lower(r.MaxIdle, other.MaxIdle) ||
		lower(r.GroupTTL, other.GroupTTL) || r.DeleteAcked && !other.DeleteAcked || r.ArchivesLessThan(other)
	groups := r.DropUnacked || len(r.IgnoreGroups.sharedWith(other.IgnoreGroups)) < len(r.IgnoreGroups) || r.dropsSooner(other)
	return limits || r.MinLen < other.MinLen || r.MinAge < other.MinAge || groups && !other.DropUnacked
}

// KeepsMoreThan reports whether a trim that other let a client make may be unsafe under r.
func (r *Rule) KeepsMoreThan(other *Rule) bool {
	return other == nil || other.Observe || other.TighterThan(r) || other.AllowTrim && !r.AllowTrim || r.Unconfirmed && !other.Unconfirmed
}

func (r *Rule) dropsSooner(other *Rule) bool {
	own, theirs := r.BacklogBound(), other.BacklogBound()
	return r.DropWhenFull && (!other.DropWhenFull || own.Entries < theirs.Entries || own.Bytes < theirs.Bytes)
}
