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
	sweepRule    = "max_len = 100"
	watchFor     = 30 * time.Second
)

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

// populate empties Redis, has a script make n keys, and returns a config for them.
func (r *rig) populate(ctx context.Context, script string, n int) (config string, err error) {
	err = r.client.FlushAll(ctx).Err()
	for from := 0; from < n && err == nil; from += 10_000 {
		err = r.client.Eval(ctx, script, nil, from, from+9_999).Err()
	}
	config = filepath.Join(r.dir, "sweep.toml")
	return config, errors.Join(err, os.WriteFile(config, fmt.Appendf(nil, streamguardConfig+sweepRule, "0", r.redis.Addr), 0o600))
}

// sweep measures what a pass over a large keyspace costs Redis's other clients.
func (r *rig) sweep(ctx context.Context) error {
	config, err := r.populate(ctx, populateKeys, sweepKeys)
	if err = errors.Join(err,
		r.client.ConfigSet(ctx, "slowlog-log-slower-than", "200").Err(), r.client.ConfigSet(ctx, "slowlog-max-len", "100000").Err(),
		r.client.SlowLogReset(ctx).Err()); err != nil {
		return err
	}
	fmt.Printf("\nsweep of %d keys, %d of them streams over their cap\n", sweepKeys, sweepStreams)

	sweeping, stop := context.WithCancel(ctx)
	pings := make(chan []time.Duration)
	go func() { pings <- ping(sweeping, r.client) }()
	start := time.Now()
	err = exec.CommandContext(ctx, r.binary, "sweep", "--config", config).Run()
	took := time.Since(start)
	stop()
	waits := <-pings
	slow, slowErr := r.client.SlowLogGet(ctx, 100_000).Result()
	if err = errors.Join(err, slowErr); err != nil {
		return err
	}
	if left := r.client.XLen(ctx, "k0").Val(); left != 100 {
		return fmt.Errorf("the sweep left %d entries in a stream capped at 100", left)
	}
	var longest time.Duration
	for _, entry := range slow {
		longest = max(longest, entry.Duration)
	}
	slices.Sort(waits)
	fmt.Printf("  streamguard sweep: %s; longest command %s; another client's PING: p99 %s, longest %s\n",
		took.Round(time.Millisecond), longest, waits[len(waits)*99/100], waits[len(waits)-1])

	idle, err := r.redisShare(watchFor / 6)
	if err != nil {
		return err
	}
	front, err := streamguard(sweepRule)(r)
	if err != nil {
		return err
	}
	defer front.Kill()
	busy, err := r.redisShare(watchFor)
	fmt.Printf("  background sweeper: %.1f%% of a Redis core over its first %s\n", 100*(busy-idle), watchFor)
	return err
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
func (r *rig) redisShare(d time.Duration) (float64, error) {
	before, err := cpuSeconds(r.redis)
	time.Sleep(d)
	after, errAfter := cpuSeconds(r.redis)
	return (after - before) / d.Seconds(), errors.Join(err, errAfter)
}
