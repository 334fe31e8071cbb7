package streams

import (
	"context"
	"time"

	"streamguard/rules"
)

// This file is look-ups for people to read. No verdict depends on them.

// everything is the rule of a survey: it protects every group, and gets every fact asked for.
var everything = &rules.Rule{MaxBytes: 1}

// Survey looks streams up with all their facts, whatever their rules need.
func (r *Redis) Survey(ctx context.Context, db int, keys ...string) []*Lookup {
	all := make([]*Lookup, len(keys))
	for i, key := range keys {
		all[i] = NewLookup(key, everything)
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
	info := r.Entry().DB(0).InfoMap(ctx, "memory")
	if policy := info.Item("Memory", "maxmemory_policy"); policy != "noeviction" {
		return policy, info.Err()
	}
	return "", nil
}
