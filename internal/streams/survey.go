package streams

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/rules"
)

// This file is look-ups for people to read. No verdict depends on them.

// everything is a rule that protects every group, and asks for a stream's size.
var everything = &rules.Rule{MaxBytes: 1}

// Survey looks streams up with all their facts, whatever their rules need.
func (r *Redis) Survey(ctx context.Context, db int, keys ...string) []*Lookup {
	all := make([]*Lookup, len(keys))
	for i, key := range keys {
		all[i] = NewLookup(key, everything)
		all[i].surveyed = true
	}
	r.look(ctx, db, all, anyPages)
	return all
}

// A GroupStatus is how far behind a group is.
type GroupStatus struct {
	Name            string
	Pending, Unread int64
	OldestPending   time.Duration // by the time in its ID; 0 if there is none, or it is no timestamp
}

// countedBytes bounds what is read to count a group's unread entries.
const countedBytes = 8 << 20

// Progress returns how far behind each group of a surveyed stream is. Redis's lag is
// missing on 6.2 and after deletions. Then the entries are counted, and where both the read
// and the unread ones are too many for that, Unread is too low.
func (l *Lookup) Progress() []GroupStatus {
	all := make([]GroupStatus, len(l.Groups))
	most := min(10_000, max(1, countedBytes*l.Len/max(1, l.Bytes)))
	for i, g := range l.Groups {
		status := GroupStatus{Name: g.Name, Pending: g.Held, Unread: min(l.Len, l.groups.Val()[i].Lag)}
		if status.Unread <= 0 {
			status.Unread = l.CountFrom(g.Delivered.Next(), most)
			if status.Unread == most {
				if read, _ := l.Walk(g.Delivered.Next(), most); read < most {
					status.Unread = l.Len - read
				}
			}
		}
		if at, ok := g.Needs.Time(); ok && g.Held > 0 {
			status.OldestPending = max(0, l.Now.Sub(at))
		}
		all[i] = status
	}
	return all
}

// Eviction returns Redis's maxmemory-policy, or "" if it cannot evict.
func (r *Redis) Eviction(ctx context.Context) (string, error) {
	info := r.DB(0).InfoMap(ctx, "memory")
	if policy := info.Item("Memory", "maxmemory_policy"); policy != "noeviction" {
		return policy, info.Err()
	}
	return "", nil
}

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
