package rules

import (
	"strings"
	"time"
)

const (
	// DeadPrefix starts the keys of dead-letter streams, which no rule governs.
	DeadPrefix = "streamguard:dead:"
	// SurgeLimit is the most dead letters that a group gets in SurgeWindow. When all entries
	// fail, the fault is not theirs.
	SurgeLimit  = 100
	SurgeWindow = time.Minute
)

// IsDeadLetters reports whether key is that of a dead-letter stream.
func IsDeadLetters(key string) bool { return strings.HasPrefix(key, DeadPrefix) }

// Reclaim is the policy for entries that stay pending.
type Reclaim struct {
	MinIdle        time.Duration
	MaxDeliveries  int64
	MaxDeadLetters int64
	ConsumerTTL    time.Duration // zero: consumers are never removed
}

// Reclaims reports whether the rule has a reclaim policy for the named group.
func (r *Rule) Reclaims(group []byte) bool { return r.Reclaim != nil && !r.IgnoreGroups.Match(group) }

// Wait returns how long until an entry that has been pending for idle is stuck, or 0 if it
// is. Redis gives a negative time for one that its consumer handed back with XNACK.
func (r *Reclaim) Wait(idle time.Duration) time.Duration {
	if idle < 0 {
		return 0
	}
	return max(0, r.MinIdle-idle)
}

// Exhausted reports whether a stuck entry is due to become a dead letter.
func (r *Reclaim) Exhausted(deliveries int64) bool { return deliveries >= r.MaxDeliveries }

// Alone reports whether a stuck entry is on its last deliveries, and so must be handed over by
// itself: if it fails again, the fault is its own.
func (r *Reclaim) Alone(deliveries int64) bool {
	return deliveries >= r.MaxDeliveries-max(1, (r.MaxDeliveries-1)/2)
}

// Abandoned reports whether a consumer may be removed.
func (r *Reclaim) Abandoned(idle time.Duration, pending int64) bool {
	return r.ConsumerTTL > 0 && idle >= r.ConsumerTTL && pending == 0
}
