// Package rules is the retention policy: which streams are governed, what an XADD becomes,
// what may be removed and when a stream is full. It does no I/O and reads no clock; what is
// known of a stream comes in as a [Stream].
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
	Name, Owner    string
	Match, Exclude Globs
	DB             int
	// Observe makes the rule report its verdicts in place of acting on them.
	Observe bool

	MaxLen   int64
	MaxAge   time.Duration // no longer than HardMaxAge
	MaxBytes int64
	Exact    bool
	MaxTrim  int64

	MaxTotalBytes                 int64
	DeleteAcked                   bool
	HardMaxAge, MaxIdle, GroupTTL time.Duration

	MinLen int64
	MinAge time.Duration

	DropUnacked  bool
	MaxBacklog   Amount // zero: the default
	DropWhenFull bool
	IgnoreGroups Globs

	AllowTrim, AllowXDel, AllowDelete, AllowExpire bool
	ClampTrim                                      bool

	Reclaim *Reclaim // nil: off
	Archive *Archive // nil: none

	// The rest is not configured, but follows from the record: see InForce.

	Hold Hold `json:"-"`
	// Unconfirmed means that no limits were ever confirmed for the key, so these only bound a client's own trims.
	Unconfirmed bool `json:"-"`
	unbounded   bool // the default max_backlog is not in force yet
	waived      bool // nor is the default max_total_backlog
	newest      bool // no other policy has a say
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

func (r *Rule) protectsNothing() bool { return r.DropUnacked && !r.Promises() && r.Archive == nil }

// InDB reports whether the rule applies in db, which may be AnyDB.
func (r *Rule) InDB(db int) bool { return r.DB == AnyDB || r.DB == db || db == AnyDB }

func (r *Rule) governs(db int, key []byte) bool {
	return r.InDB(db) && r.Match.Match(key) && !r.Exclude.Match(key)
}

// A Set is the rules of one config, in order: a policy.
type Set []*Rule

// InDB reports whether any rule applies in db.
func (s Set) InDB(db int) bool {
	return slices.ContainsFunc(s, func(r *Rule) bool { return r.InDB(db) })
}

// Enforces reports whether any rule does more than observe.
func (s Set) Enforces() bool {
	return slices.ContainsFunc(s, func(r *Rule) bool { return !r.Observe })
}

// Held returns the rules that are held.
func (s Set) Held() (held Set) {
	for _, r := range s {
		if r.Hold.Held() {
			held = append(held, r)
		}
	}
	return held
}

// Observing returns the same rules in observe mode.
func (s Set) Observing() (all Set) {
	for _, r := range s {
		observing := *r
		observing.Observe = true
		all = append(all, &observing)
	}
	return all
}
