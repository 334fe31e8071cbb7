package inspect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"streamguard/rules"
)

// This file is look-ups for people to read. No verdict depends on them.

// Survey looks streams up with all their facts, exactly. Those that have no rule get one that protects every group.
func (r *Redis) Survey(ctx context.Context, streams ...*rules.Stream) {
	for _, s := range streams {
		if s.Rule == nil {
			s.Rule = &rules.Rule{}
		}
		s.CountUpTo, s.AllGroups = rules.Unlimited, true
		s.Has(rules.Kind | rules.Clock | rules.TTL | rules.Groups | rules.Size | rules.Oldest)
	}
	r.Look(ctx, streams...)
}

// A GroupStatus is how far behind a group is.
type GroupStatus struct {
	Name                       string
	Pending, Unread, Consumers int64
	OldestPending              time.Duration // by the time in its ID; 0 if there is none, or it is no timestamp
}

// Progress returns a stream's length, and how far behind each of its groups is: first, and then the
// furthest behind. Where Redis gives no lag (on 6.2, and after deletions), unread entries are counted, or in a long stream estimated.
func (r *Redis) Progress(ctx context.Context, name rules.Name, first string) (s *rules.Stream, all []GroupStatus) {
	s = &rules.Stream{Name: name, Rule: &rules.Rule{}}
	r.Resolve(ctx, []*rules.Stream{s}, func(int) {
		s.Has(rules.Length | rules.Clock | rules.Groups)
		all = make([]GroupStatus, len(s.Groups))
		for i, g := range s.Groups {
			all[i] = GroupStatus{Name: g.Name, Pending: g.Pending, Consumers: g.Consumers, Unread: min(s.Len, g.Lag)}
			if g.Lag <= 0 {
				all[i].Unread = s.Unread(&g)
			}
			if at, ok := g.Needs.Time(); ok && g.Pending > 0 {
				all[i].OldestPending = max(0, s.Now.Sub(at))
			}
		}
	})
	behind := func(g GroupStatus) int64 {
		if g.Name == first {
			return rules.Unlimited
		}
		return g.Pending + g.Unread
	}
	slices.SortStableFunc(all, func(a, b GroupStatus) int { return cmp.Compare(behind(b), behind(a)) })
	return s, all
}

// Eviction returns Redis's maxmemory-policy, or "" if it cannot evict.
func (r *Redis) Eviction(ctx context.Context) (string, error) {
	info := r.Entry().DB(0).InfoMap(ctx, "memory")
	if policy := info.Item("Memory", "maxmemory_policy"); policy != "noeviction" {
		return policy, info.Err()
	}
	return "", nil
}
