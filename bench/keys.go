package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	streamKey = "stream"
	anyKey    = "key:__rand_int__" // redis-benchmark's way to name a numbered key
	group     = "g"
	minIdle   = 500 * time.Millisecond
)

var smallValue = strings.Repeat("x", 64)

func (t *trial) stream() string { return t.prefix + streamKey }

func (t *trial) numberedKey(i int) string { return fmt.Sprintf("%skey:%012d", t.prefix, i) }

func (t *trial) numberedKeys() (keys []string) {
	for i := range t.load.keys {
		keys = append(keys, t.numberedKey(i))
	}
	return keys
}

// command returns a copy of the side's command, on the trial's keys.
func (t *trial) command() []string {
	command := slices.Clone(t.side.command)
	command[1] = t.prefix + command[1]
	return command
}

// fill sends the commands numbered 0 to n-1.
func fill(ctx context.Context, c redis.Cmdable, n int, command func(i int) []string) (err error) {
	pipe := c.Pipeline()
	for i := 0; i < n && err == nil; i++ {
		if pipe.Do(ctx, arguments(command(i))...); pipe.Len() == 1000 || i == n-1 {
			_, err = pipe.Exec(ctx)
		}
	}
	return err
}

func fillCache(ctx context.Context, t *trial) error {
	return fill(ctx, t.direct, t.load.keys, func(i int) []string { return []string{"SET", t.numberedKey(i), "v"} })
}

// writeToEach adds an entry to every numbered stream, by way of the proxy if it is up.
func writeToEach(ctx context.Context, t *trial) error {
	c := connect(t.target)
	defer c.Close()
	return fill(ctx, c, t.load.keys, func(i int) []string { return xadd(t.numberedKey(i), smallValue) })
}

func fillToCap(ctx context.Context, t *trial) error {
	return fill(ctx, t.direct, maxLen, func(int) []string { return xadd(t.stream(), smallValue) })
}

func addGroup(ctx context.Context, t *trial) error {
	return t.direct.XGroupCreateMkStream(ctx, t.stream(), group, "0").Err()
}

// addUnread makes a group with the entries 1 to n to read.
func (t *trial) addUnread(ctx context.Context, n int) error {
	if err := addGroup(ctx, t); err != nil {
		return err
	}
	return fill(ctx, t.direct, n, func(i int) []string { return []string{"XADD", t.stream(), strconv.Itoa(i + 1), "f", "v"} })
}

// queued is a group with an entry for each of the trial's commands.
func queued(ctx context.Context, t *trial) error { return t.addUnread(ctx, t.commands) }

// stranded is queued, with all of them pending for minIdle.
func stranded(ctx context.Context, t *trial) error {
	defer time.Sleep(minIdle + 10*time.Millisecond)
	return errors.Join(queued(ctx, t), t.direct.Do(ctx, "XREADGROUP", "GROUP", group, "crashed", "STREAMS", t.stream(), ">").Err())
}

// stalled is a group far behind the cap, on a Redis that can trim around it.
func stalled(ctx context.Context, t *trial) error {
	if t.direct.Do(ctx, "XTRIM", t.stream(), "MAXLEN", 0, "ACKED").Err() != nil {
		return skip("this Redis has no ACKED")
	}
	return t.addUnread(ctx, 2*maxLen)
}
