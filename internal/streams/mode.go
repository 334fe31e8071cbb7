package streams

import (
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/rules"
)

// A Mode is how a verb that only reads uses Redis.
type Mode uint8

// The modes.
const (
	// Full is for everything that acts.
	Full Mode = iota
	// ReadOnly changes nothing, and does without the commands that a read-only user may lack.
	ReadOnly
	// Offline takes every stream to be empty, and never connects.
	Offline
)

// now reads Redis's clock from a reply to TIME.
func (r *Redis) now(clock *redis.TimeCmd) (time.Time, error) {
	if r.Mode == ReadOnly && redis.IsPermissionError(clock.Err()) {
		return time.Now(), nil
	}
	return clock.Result()
}

func (l *Lookup) pretendEmpty() {
	l.Now = time.Now()
	l.Walk = func(rules.ID, int64) (int64, rules.ID) { return 0, rules.ID{} }
	l.CountFrom = func(rules.ID, int64) int64 { return 0 }
	l.From = func(rules.ID) (rules.ID, bool) { return rules.ID{}, false }
	l.PendingFrom = func(string, string, rules.ID) (rules.ID, bool) { return rules.ID{}, false }
}
