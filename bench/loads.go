package main

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/redistest"
)

const (
	key    = "stream"
	maxLen = "10000"
)

var capped = streamguard("max_len = " + maxLen)

func xadd(clause ...string) []string {
	return slices.Concat([]string{"XADD", key}, clause, []string{"*", "f", strings.Repeat("x", 64)})
}

func (r *rig) loads() []load {
	// The peers' clients send the trim that streamguard adds.
	plain := []side{
		{name: "direct", command: xadd("MAXLEN", "~", maxLen)},
		{name: "HAProxy", proxy: haproxy, command: xadd("MAXLEN", "~", maxLen)},
		{name: "streamguard", proxy: capped, command: xadd()},
	}
	grouped := []side{
		{name: "no group", proxy: capped, command: xadd()},
		{name: "a group", proxy: capped, command: xadd(), prepare: addGroup, beside: skipToEnd},
	}
	all := []load{
		{"XADD, 50 clients", 50, 1, 200_000, plain},
		{"XADD, 50 clients 16 deep", 50, 16, 2_000_000, plain},
		{"XADD, 1 client", 1, 1, 30_000, plain},
		{"XADD with a group that keeps up, 50 clients", 50, 1, 200_000, grouped},
		{"XADD with a group that keeps up, 50 clients 16 deep", 50, 16, 2_000_000, grouped},
		{"XADD with a consumer that reads and acknowledges, 50 clients", 50, 1, 200_000, []side{
			{name: "HAProxy", proxy: haproxy, command: xadd("MAXLEN", "~", maxLen), prepare: addGroup, beside: consume},
			{name: "streamguard", proxy: capped, command: xadd(), prepare: addGroup, beside: consume},
		}},
	}
	if r.hasAcked {
		all = append(all, load{"XADD behind a stalled group with 20,000 unread, 50 clients 16 deep", 50, 16, 800_000, []side{
			{name: "direct, ACKED", command: xadd("MAXLEN", "~", maxLen, "ACKED"), commands: 2_400, prepare: stallGroup},
			{name: "streamguard", proxy: capped, command: xadd(), prepare: stallGroup},
		}})
	}
	return all
}

func addGroup(ctx context.Context, c *redis.Client) error {
	return c.XGroupCreateMkStream(ctx, key, "g", "0").Err()
}

func stallGroup(ctx context.Context, c *redis.Client) error {
	return errors.Join(addGroup(ctx, c), redistest.Fill(c, key, 20_000, nil))
}

// skipToEnd keeps a group up at no cost, so that the load shows what the proxy adds
// and not what a consumer takes from the same cores.
func skipToEnd(ctx context.Context, c *redis.Client) error {
	time.Sleep(5 * time.Millisecond)
	return c.XGroupSetID(ctx, key, "g", "$").Err()
}

func consume(ctx context.Context, c *redis.Client) error {
	time.Sleep(2 * time.Millisecond)
	read, err := c.XReadGroup(ctx, &redis.XReadGroupArgs{Group: "g", Consumer: "c", Streams: []string{key, ">"}, Count: 2000, Block: -1}).Result()
	if errors.Is(err, redis.Nil) {
		return nil
	} else if err != nil {
		return err
	}
	var ids []string
	for _, entry := range read[0].Messages {
		ids = append(ids, entry.ID)
	}
	return c.XAck(ctx, key, "g", ids...).Err()
}
