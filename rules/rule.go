// Package rules is the retention policy: which streams are governed, what an XADD
// becomes, which XTRIMs are safe and what may be removed. It does no I/O and reads no
// clock; what is known of a stream comes in as a [Stream].
package rules

import (
	"math"
	"slices"
	"time"
)

const (
	// AnyDB makes a rule apply in every database.
	AnyDB = -1
	// Unlimited stands for a bound that is never reached. It leaves room to add to it.
	Unlimited = math.MaxInt64 / 4
	// DefaultMaxTrim is max_trim where the config gives none.
	DefaultMaxTrim = 100_000
)

// A Rule is the policy for the streams that it matches. A zero limit or promise is absent.
type Rule struct {
	Name  string
	Match Globs
	DB    int
	// Observe makes the rule report its verdicts in place of acting on them.
	Observe bool

	MaxLen   int64
	MaxAge   time.Duration
	MaxBytes int64
	Exact    bool
	MaxTrim  int64

	MinLen int64
	MinAge time.Duration

	DropUnacked  bool
	MaxBacklog   Amount // zero: the default
	DropWhenFull bool
	IgnoreGroups Globs

	AllowTrim, AllowDelete, AllowExpire bool

	Reclaim *Reclaim // nil: off
}

// An Amount measures entries both ways.
type Amount struct{ Entries, Bytes int64 }

// Plus returns a + b.
func (a Amount) Plus(b Amount) Amount { return Amount{a.Entries + b.Entries, a.Bytes + b.Bytes} }

// Minus returns a - b.
func (a Amount) Minus(b Amount) Amount { return Amount{a.Entries - b.Entries, a.Bytes - b.Bytes} }

// UsesAge reports whether the rule's verdicts depend on how old entries are.
func (r *Rule) UsesAge() bool { return r.MaxAge > 0 || r.MinAge > 0 }

// Protects reports whether the rule keeps entries for the named group.
func (r *Rule) Protects(group string) bool {
	return !r.DropUnacked && !r.IgnoreGroups.Match([]byte(group))
}

// Promises reports whether the rule makes a replay promise.
func (r *Rule) Promises() bool { return r.MinLen > 0 || r.MinAge > 0 }

func (r *Rule) inDB(db int) bool { return r.DB == AnyDB || r.DB == db }

// SameKeys reports whether two rules match the same keys, by the same patterns.
func (r *Rule) SameKeys(other *Rule) bool {
	return r.DB == other.DB && r.Match.equal(other.Match)
}

// KeepsNoMore reports whether r's limits let no fewer entries go than other's: whatever was
// wrong with those, r has not corrected it.
func (r *Rule) KeepsNoMore(other *Rule) bool {
	within := func(limit, was int64) bool { return was == 0 || 0 < limit && limit <= was }
	return within(r.MaxLen, other.MaxLen) && within(int64(r.MaxAge), int64(other.MaxAge)) && within(r.MaxBytes, other.MaxBytes) &&
		r.MinLen <= other.MinLen && r.MinAge <= other.MinAge && r.Observe == other.Observe &&
		r.MaxBacklog == other.MaxBacklog && r.DropWhenFull == other.DropWhenFull
}

// KeepsTheSame reports whether two rules retain the same entries.
func (r *Rule) KeepsTheSame(other *Rule) bool {
	return r.KeepsNoMore(other) && other.KeepsNoMore(r) && r.DropUnacked == other.DropUnacked && r.IgnoreGroups.equal(other.IgnoreGroups)
}

// A Set is the rules of one config, in order.
type Set []*Rule

// InDB reports whether any rule applies in db.
func (s Set) InDB(db int) bool {
	return slices.ContainsFunc(s, func(r *Rule) bool { return r.inDB(db) })
}

// Strictest returns the rule that does most to guard any of dbs, or nil if none applies
// there. No databases means all of them.
func (s Set) Strictest(dbs []int) (strictest *Rule) {
	rank := func(r *Rule) (n int) {
		if r.Guards(TakesDB) {
			if n++; !r.Observe {
				n++
			}
		}
		return n
	}
	for _, r := range s {
		if (dbs == nil || slices.ContainsFunc(dbs, r.inDB)) && (strictest == nil || rank(r) > rank(strictest)) {
			strictest = r
		}
	}
	return strictest
}

// Enforces reports whether any rule does more than observe.
func (s Set) Enforces() bool {
	return slices.ContainsFunc(s, func(r *Rule) bool { return !r.Observe })
}

// Shadowing returns a rule of s that plainly takes every key that pattern matches in db, or nil.
func (s Set) Shadowing(db int, pattern Glob) *Rule {
	for _, r := range s {
		if r.inDB(db) && slices.ContainsFunc(r.Match, func(g Glob) bool { return g.covers(pattern) }) {
			return r
		}
	}
	return nil
}
