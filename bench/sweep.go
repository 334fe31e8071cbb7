package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	sweepKeys    = 1_000_000
	sweepStreams = 10_000
	watchFor     = 30 * time.Second
)

var sweepRule = rule("*", "max_len = 100")

// populateKeys makes keys ARGV[1] to ARGV[2]. Every hundredth is a stream of 300 entries with a group.
const populateKeys = `
for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do
  if i % 100 == 0 then
    for _ = 1, 300 do redis.call('XADD', 'k' .. i, '*', 'f', 'v') end
    redis.call('XGROUP', 'CREATE', 'k' .. i, 'g', '$')
  else
    redis.call('SET', 'k' .. i, 'v')
  end
end
return 0`

// populate has a script make n keys, and returns a config for them.
func (t *trial) populate(ctx context.Context, script string, n int) (config string, err error) {
	for from := 0; from < n && err == nil; from += 10_000 {
		err = t.client.Eval(ctx, script, nil, from, from+9_999).Err()
	}
	config = filepath.Join(t.dir, "sweep.toml")
	return config, errors.Join(err, os.WriteFile(config, fmt.Appendf(nil, streamguardConfig+sweepRule, "0", t.redis.Addr), 0o600))
}

// sweep measures what a pass over a large keyspace costs Redis's other clients.
func sweep(ctx context.Context, t *trial) ([]string, error) {
	config, err := t.populate(ctx, populateKeys, sweepKeys)
	if err = errors.Join(err,
		t.client.ConfigSet(ctx, "slowlog-log-slower-than", "200").Err(), t.client.ConfigSet(ctx, "slowlog-max-len", "100000").Err(),
		t.client.SlowLogReset(ctx).Err()); err != nil {
		return nil, err
	}

	sweeping, stop := context.WithCancel(ctx)
	pings := make(chan []time.Duration)
	go func() { pings <- ping(sweeping, t.client) }()
	start := time.Now()
	err = exec.CommandContext(ctx, t.Binary, "sweep", "--config", config).Run()
	took := time.Since(start)
	stop()
	waits := <-pings
	slow, slowErr := t.client.SlowLogGet(ctx, 100_000).Result()
	if err = errors.Join(err, slowErr); err != nil {
		return nil, err
	}
	if left := t.client.XLen(ctx, "k0").Val(); left != 100 {
		return nil, fmt.Errorf("the sweep left %d entries in a stream capped at 100", left)
	}
	var longest time.Duration
	for _, entry := range slow {
		longest = max(longest, entry.Duration)
	}
	slices.Sort(waits)
	note := fmt.Sprintf("streamguard sweep: %s; longest command %s; another client's PING: p99 %s, longest %s",
		took.Round(time.Millisecond), longest, waits[len(waits)*99/100], waits[len(waits)-1])

	idle, err := t.redisShare(ctx, watchFor/6)
	if err = errors.Join(err, streamguard(sweepRule)(ctx, t)); err != nil {
		return nil, err
	}
	busy, err := t.redisShare(ctx, watchFor)
	return []string{note, fmt.Sprintf("background sweeper: %.1f%% of a Redis core over its first %s", 100*(busy-idle), watchFor)}, err
}

func ping(ctx context.Context, c *redis.Client) (waits []time.Duration) {
	for len(waits) == 0 || ctx.Err() == nil {
		start := time.Now()
		c.Ping(ctx)
		waits = append(waits, time.Since(start).Round(time.Microsecond))
		time.Sleep(500 * time.Microsecond)
	}
	return waits
}

// redisShare returns the part of a core that Redis uses over the next d.
func (t *trial) redisShare(ctx context.Context, d time.Duration) (float64, error) {
	before, err := t.cpu()
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	after, errAfter := t.cpu()
	return (after.redis - before.redis) / d.Seconds(), errors.Join(err, errAfter)
}
