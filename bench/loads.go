package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	key       = "stream"
	maxLen    = "10000"
	cacheKeys = 10_000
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
		{"XADD with and without metrics, 50 clients 16 deep", 50, 16, 2_000_000, []side{
			{name: "admin off", proxy: streamguard("max_len = "+maxLen, "--admin="), command: xadd()},
			{name: "admin on", proxy: capped, command: xadd()},
		}},
		{"XADD with a consumer that reads and acknowledges, 50 clients", 50, 1, 200_000, []side{
			{name: "HAProxy", proxy: haproxy, command: xadd("MAXLEN", "~", maxLen), prepare: addGroup, beside: consume},
			{name: "streamguard", proxy: capped, command: xadd(), prepare: addGroup, beside: consume},
		}},
	}
	for _, command := range [][]string{{"SET", "key:__rand_int__", strings.Repeat("x", 64)}, {"DEL", "key:__rand_int__"}, {"EXPIRE", "key:__rand_int__", "1000"}} {
		args := append([]string{"-r", fmt.Sprint(cacheKeys)}, command...)
		all = append(all, load{command[0] + " on 10,000 string keys under match = \"*\", 50 clients 16 deep", 50, 16, 1_500_000, []side{
			{name: "direct", command: args, prepare: fillCache},
			{name: "twemproxy", proxy: twemproxy, command: args, prepare: fillCache},
			{name: "streamguard", proxy: capped, command: args, prepare: fillCache},
		}})
	}
	const roomy = "max_len = 1_000_000\n"
	reclaiming := func(minIdle time.Duration) proxy {
		return streamguard(fmt.Sprintf("%s[rule.reclaim]\nmin_idle = '%dms'", roomy, minIdle.Milliseconds()))
	}
	loop := readAndAck("COUNT", "1", "BLOCK", "0")
	all = append(all, load{"XACK then XDEL of one entry, 50 clients", 50, 1, 50_000, []side{
		{name: "HAProxy", proxy: haproxy, drive: consumers(ackThenDelete), prepare: stranded(50_000)},
		{name: "streamguard", proxy: streamguard(roomy), drive: consumers(ackThenDelete), prepare: stranded(50_000)},
	}}, load{"read and acknowledge one entry with nothing stuck, 50 clients", 50, 1, 50_000, []side{
		{name: "no reclaim", proxy: streamguard(roomy), drive: loop, prepare: queue(50_000)},
		{name: "reclaim", proxy: reclaiming(time.Minute), drive: loop, prepare: queue(50_000)},
	}}, load{"recover 100,000 stranded entries, 100 at a time, 1 client", 1, 1, 100_000, []side{
		{name: "XAUTOCLAIM, HAProxy", proxy: haproxy, drive: consumers(autoClaim), prepare: stranded(100_000)},
		{name: "streamguard", proxy: reclaiming(minIdle), drive: readAndAck("COUNT", "100", "BLOCK", "1000"), prepare: stranded(100_000)},
	}})
	if r.hasAcked {
		all = append(all, load{"XADD behind a stalled group with 20,000 unread, 50 clients 16 deep", 50, 16, 800_000, []side{
			{name: "direct, ACKED", command: xadd("MAXLEN", "~", maxLen, "ACKED"), commands: 2_400, prepare: queue(20_000)},
			{name: "streamguard", proxy: capped, command: xadd(), prepare: queue(20_000)},
		}})
	}
	return all
}

// fillCache makes the keys that redis-benchmark will name.
func fillCache(ctx context.Context, c *redis.Client) error {
	pipe := c.Pipeline()
	for i := range cacheKeys {
		pipe.Set(ctx, fmt.Sprintf("key:%012d", i), "v", 0)
	}
	_, err := pipe.Exec(ctx)
	return err
}

func addGroup(ctx context.Context, c *redis.Client) error {
	return c.XGroupCreateMkStream(ctx, key, "g", "0").Err()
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
