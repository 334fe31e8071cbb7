package trim

import (
	"context"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/inspect"
	"streamguard/rules"
)

// This file is what an operator does on purpose, protected entries or not. Each step is
// short, and running a verb again finishes one that was interrupted.

const page = 1000

// A Target is a stream that an operator has named.
type Target struct {
	*rules.Stream
	redis  *inspect.Redis
	client *redis.Client
}

// Target looks up a stream, with all its groups. rule may be nil, and the stream need not exist.
func (t *Trimmer) Target(ctx context.Context, name rules.Name, rule *rules.Rule) (*Target, error) {
	s := &rules.Stream{Name: name, Rule: rule}
	t.Redis.Survey(ctx, s)
	return t.target(s), s.Err
}

func (t *Trimmer) target(s *rules.Stream) *Target {
	return &Target{s, t.Redis, t.Redis.For(s.DB, s.Key)}
}

func (t *Target) count(ctx context.Context, count func() int64) (n int64) {
	t.redis.Resolve(ctx, []*rules.Stream{t.Stream}, func(int) { n = count() })
	return n
}

func (t *Target) older(ctx context.Context, than rules.ID) int64 {
	return t.count(ctx, func() int64 { return t.CountOlder(than).Least })
}

// PastBacklog returns the ID that follows what a group must give up for the stream to have no backlog.
func (t *Target) PastBacklog(ctx context.Context) (next rules.ID, err error) {
	for left := t.count(ctx, t.Overdue); left > 0 && t.Err == nil; {
		entries, err := t.client.XRangeN(ctx, t.Key, next.String(), "+", min(left, page, 1+(1<<20)*t.Len/max(1, t.Bytes))).Result()
		if err != nil || len(entries) == 0 {
			return next, err
		}
		last, _ := rules.ParseID([]byte(entries[len(entries)-1].ID))
		next, left = last.Next(), left-int64(len(entries))
	}
	return next, t.Err
}

// Clear counts the IDs older than before that are pending in a group, and with apply
// acknowledges them.
func (t *Target) Clear(ctx context.Context, group string, before rules.ID, apply bool) (n int64, err error) {
	next := &redis.XPendingExtArgs{Stream: t.Key, Group: group, Start: "-", End: "(" + before.String(), Count: page}
	for before != (rules.ID{}) {
		pending, err := t.client.XPendingExt(ctx, next).Result()
		if err != nil || len(pending) == 0 {
			return n, err
		}
		ids := make([]string, len(pending))
		for i, entry := range pending {
			ids[i] = entry.ID
		}
		if apply {
			if err := t.client.XAck(ctx, t.Key, group, ids...).Err(); err != nil {
				return n, err
			}
		}
		n, next.Start = n+int64(len(ids)), "("+ids[len(ids)-1]
	}
	return n, nil
}

// Skip counts the entries older than before that g has not read, and with apply moves g past them.
func (t *Target) Skip(ctx context.Context, g *rules.Group, before rules.ID, apply bool) (int64, error) {
	unread := t.older(ctx, before) - t.older(ctx, g.Delivered.Next())
	if t.Err != nil || unread <= 0 || !apply {
		return max(0, unread), t.Err
	}
	last, err := t.client.XRevRangeN(ctx, t.Key, before.Previous().String(), "-", 1).Result()
	if err != nil || len(last) == 0 {
		return 0, err
	}
	return unread, skipScript.Run(ctx, t.client, []string{t.Key}, g.Name, last[0].ID).Err()
}
