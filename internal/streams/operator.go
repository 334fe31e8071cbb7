package streams

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"streamguard/rules"
)

// This file is what an operator does on purpose, protected entries or not. Each step is
// short, and running a verb again finishes one that was interrupted.

//go:embed skip.lua
var skipSource string

var skipScript = redis.NewScript(idsSource + skipSource)

// A Target is a stream that an operator has named.
type Target struct{ *Lookup }

// Target looks up the stream at key, with all its groups.
func (r *Redis) Target(ctx context.Context, db int, key string) (*Target, error) {
	l := r.Survey(ctx, db, key)[0]
	if l.Err == nil && !l.Exists {
		return nil, fmt.Errorf("there is no stream %s in database %d; choose another with --db", rules.Quote(key), db)
	}
	return &Target{l}, l.Err
}

// Clear counts the IDs older than before that are pending in a group, and with apply
// acknowledges them.
func (t *Target) Clear(ctx context.Context, group string, before rules.ID, apply bool) (n int64, err error) {
	page := &redis.XPendingExtArgs{Stream: t.Key, Group: group, Start: "-", End: "(" + before.String(), Count: longestPage}
	for before != (rules.ID{}) {
		pending, err := t.client.XPendingExt(ctx, page).Result()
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
		n, page.Start = n+int64(len(ids)), "("+ids[len(ids)-1]
	}
	return n, nil
}

// Skip counts the entries older than before that g has not read, and with apply moves g past them.
func (t *Target) Skip(ctx context.Context, g *rules.Group, before rules.ID, apply bool) (int64, error) {
	older, last := t.Walk(before, rules.Unlimited)
	read, _ := t.Walk(g.Delivered.Next(), older)
	if t.Err != nil || older == read || !apply {
		return older - read, t.Err
	}
	return older - read, skipScript.Run(ctx, t.client, []string{t.Key}, g.Name, last.String()).Err()
}

// Bound returns before, or the ID after the stream's last if that is older, so that what
// is added from now on is left alone.
func (t *Target) Bound(ctx context.Context, before rules.ID) (rules.ID, error) {
	info, err := t.client.XInfoStream(ctx, t.Key).Result()
	if err != nil {
		return before, err
	}
	if next := t.id(info.LastGeneratedID).Next(); next.Before(before) {
		before = next
	}
	return before, t.Err
}

// Purge counts the entries older than before, and with apply removes them, at most most a call.
func (t *Target) Purge(ctx context.Context, before rules.ID, most int64, apply bool) (n int64, err error) {
	if !apply {
		n, _ = t.Walk(before, rules.Unlimited)
		return n, t.Err
	}
	for more := true; more && t.Err == nil; {
		c := &cut{Cut: rules.Cut{Before: before, Most: most, Loss: true}, of: t.Lookup}
		makeCuts(ctx, []*cut{c})
		n, more = n+c.removed, c.more
	}
	return n, t.Err
}

// PurgeIDs counts those of ids that are entries and that are pending, and with apply
// removes them from the stream and from every group.
func (t *Target) PurgeIDs(ctx context.Context, ids []rules.ID, apply bool) (entries, pending int64, err error) {
	for ids := range slices.Chunk(ids, batch) {
		pipe := t.client.Pipeline() // not MULTI, which Redis refuses when it is out of memory
		var found []*redis.XMessageSliceCmd
		var held []*redis.XPendingExtCmd
		for _, id := range ids {
			only := id.String()
			if found = append(found, pipe.XRange(ctx, t.Key, only, only)); apply {
				pipe.XDel(ctx, t.Key, only)
			}
			for _, g := range t.Groups {
				if held = append(held, t.askIfPending(ctx, pipe, g.Name, id)); apply {
					pipe.XAck(ctx, t.Key, g.Name, only)
				}
			}
		}
		_, failure := pipe.Exec(ctx)
		err = errors.Join(err, failure)
		for _, reply := range found {
			entries += int64(len(reply.Val()))
		}
		for _, reply := range held {
			pending += int64(len(reply.Val()))
		}
	}
	return entries, pending, err
}
