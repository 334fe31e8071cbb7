package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"
)

const (
	sweepKeys      = 1_000_000
	sweepStreams   = 10_000
	watchFor       = 30 * time.Second
	expiredStreams = 200_000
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
func (t *trial) populate(ctx context.Context, script string, n int, rule string) (config string, err error) {
	for from := 0; from < n && err == nil; from += 10_000 {
		err = t.client.Eval(ctx, script, nil, from, from+9_999).Err()
	}
	config = filepath.Join(t.dir, "sweep.toml")
	return config, errors.Join(err, os.WriteFile(config, fmt.Appendf(nil, streamguardConfig+rule, "0", t.redis.Addr), 0o600))
}

// sweep measures what a pass over a large keyspace costs Redis's other clients.
func sweep(ctx context.Context, t *trial) ([]string, error) {
	config, err := t.populate(ctx, populateKeys, sweepKeys, sweepRule)
	if err = errors.Join(err,
		t.client.ConfigSet(ctx, "slowlog-log-slower-than", "200").Err(), t.client.ConfigSet(ctx, "slowlog-max-len", "100000").Err(),
		t.client.SlowLogReset(ctx).Err()); err != nil {
		return nil, err
	}

	sweeping, stop := context.WithCancel(ctx)
	pings := make(chan []time.Duration)
	go func() { pings <- ping(sweeping, t.client) }()
	start := time.Now()
	err = exec.CommandContext(ctx, t.Binary, "sweep", "--yes", "--config", config).Run()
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
	first, errFirst := t.untilTrimmed(ctx, streamguard(sweepRule))
	if err = errors.Join(err, errFirst); err != nil {
		return nil, err
	}
	var stalest time.Duration
	watched := make(chan error)
	go func() {
		var err error
		for end := time.Now().Add(watchFor); time.Now().Before(end) && err == nil; {
			var took time.Duration
			took, err = t.untilTrimmed(ctx, nil)
			stalest = max(stalest, took)
		}
		watched <- err
	}()
	busy, err := t.redisShare(ctx, watchFor)
	err = errors.Join(err, <-watched)
	return []string{note, fmt.Sprintf("background sweeper: first pass %s; then %.1f%% of a Redis core, and a known stream waits up to %s",
		first, 100*(busy-idle), stalest)}, err
}

// untilTrimmed takes some streams over their cap around the proxy, starts one if told to, and waits for it to trim them.
func (t *trial) untilTrimmed(ctx context.Context, proxy step) (time.Duration, error) {
	const streams, entries = 10, 300
	key := func(i int) string { return fmt.Sprint("k", i%streams*sweepKeys/streams) }
	err := fill(ctx, t.client, streams*entries, func(i int) []string { return xadd(key(i), "v") })
	for i := range streams {
		err = errors.Join(err, t.client.XGroupSetID(ctx, key(i), "g", "$").Err())
	}
	start := time.Now()
	if err == nil && proxy != nil {
		err = proxy(ctx, t)
	}
	for i := 0; i < streams && err == nil; i++ {
		err = await(ctx, func() bool { return t.client.XLen(ctx, key(i)).Val() < entries })
	}
	return time.Since(start).Round(100 * time.Millisecond), err
}

func await(ctx context.Context, done func() bool) error {
	for start := time.Now(); !done(); time.Sleep(50 * time.Millisecond) {
		if ctx.Err() != nil || time.Since(start) > 5*time.Minute {
			return os.ErrDeadlineExceeded
		}
	}
	return nil
}

// populateExpired makes streams whose entries are from 2020.
const populateExpired = `
for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do
  for n = 1, 5 do redis.call('XADD', 'k' .. i, '1600000000000-' .. n, 'f', 'v') end
end
return 0`

// clearExpired times a proxy, from its start, under a rule that was confirmed before the streams came.
func clearExpired(ctx context.Context, t *trial) ([]string, error) {
	ours, redisAt := streamguard(rule("*", "max_age = '1h'")), t.target.Addr
	if err := errors.Join(ours(ctx, t), await(ctx, func() bool { return t.client.DBSize(ctx).Val() > 0 })); err != nil {
		return nil, err
	}
	t.front.Kill()
	t.target.Addr = redisAt
	_, err := t.populate(ctx, populateExpired, expiredStreams, sweepRule)
	if err != nil {
		return nil, err
	}
	start, next := time.Now(), 0
	err = errors.Join(ours(ctx, t), await(ctx, func() bool {
		for next < expiredStreams && t.client.XLen(ctx, fmt.Sprint("k", next)).Val() == 0 {
			next += 100
		}
		return next >= expiredStreams
	}))
	return []string{fmt.Sprintf("%.0f streams a second", expiredStreams/time.Since(start).Seconds())}, err
}

// loadRules times a start, up to the first XADD's reply.
func loadRules(ctx context.Context, t *trial) (notes []string, err error) {
	redisAt := t.target.Addr
	for n := 1000; n <= 100_000 && err == nil; n *= 10 {
		var rules strings.Builder
		for i := range n {
			fmt.Fprintf(&rules, "%sname = 'tenant %d'\n", rule(fmt.Sprintf("tenant:%d:*", i), plainLimit), i)
		}
		start := time.Now()
		if err = streamguard(rules.String())(ctx, t); err == nil {
			c := t.dial(ctx, 0)
			c.do(xadd("tenant:0:orders", "v")...)
			notes = append(notes, fmt.Sprintf("%s rules: %.2f s", humanize.Comma(int64(n)), time.Since(start).Seconds()))
			t.front.Kill()
			t.target.Addr, err = redisAt, errors.Join(c.err, t.client.FlushAll(ctx).Err())
		}
	}
	return notes, err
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
