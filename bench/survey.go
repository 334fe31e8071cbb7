package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	"github.com/dustin/go-humanize"
)

const manyStreams = 100_000

// populateStreams makes the streams ARGV[1] to ARGV[2]. Every tenth has a group that is behind.
const populateStreams = `
for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do
  for _ = 1, 5 do redis.call('XADD', 'orders:' .. i, '*', 'f', 'v') end
  if i % 10 == 0 then redis.call('XGROUP', 'CREATE', 'orders:' .. i, 'g', '0') end
end
return 0`

// survey compares plan and sweep over many streams with sending their look-ups one at a time.
func survey(ctx context.Context, t *trial) (notes []string, err error) {
	config, err := t.populate(ctx, populateStreams, manyStreams, sweepRule)
	if err != nil {
		return nil, err
	}
	for _, verb := range []string{"plan", "sweep"} {
		var seconds []float64
		var memory uint64
		for range t.Rounds {
			start := time.Now()
			peak, err := peakMemory(exec.CommandContext(ctx, t.Binary, verb, "--config", config))
			if err != nil {
				return nil, err
			}
			seconds, memory = append(seconds, time.Since(start).Seconds()), max(memory, peak)
		}
		start := time.Now() // the loop is so much slower that once is enough
		if err := t.oneAtATime(ctx, verb == "plan"); err != nil {
			return nil, err
		}
		took := median(seconds)
		notes = append(notes, fmt.Sprintf("%s: %.2f s, %.2f of the loop's time, in %s", verb, took, took/time.Since(start).Seconds(), humanize.IBytes(memory)))
	}
	sizes, err := t.pageSizes(ctx, config)
	if err != nil {
		return nil, err
	}
	return append(notes, sizes), nil
}

// oneAtATime sends the look-ups that every stream gets, and with all those that plan adds.
func (t *trial) oneAtATime(ctx context.Context, all bool) (err error) {
	keys := t.client.ScanType(ctx, 0, "", 500, "stream").Iterator()
	c := t.client
	for key := range keys.Vals(ctx) {
		if err = errors.Join(err, c.Type(ctx, key).Err(), c.XLen(ctx, key).Err(), c.XInfoGroups(ctx, key).Err()); all {
			err = errors.Join(err, c.XRangeN(ctx, key, "-", "+", 1).Err(), c.MemoryUsage(ctx, key).Err(), c.PTTL(ctx, key).Err())
		}
	}
	return errors.Join(err, keys.Err())
}

// peakMemory runs cmd, and returns the most that it was seen to hold.
func peakMemory(cmd *exec.Cmd) (peak uint64, err error) {
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			return peak, err
		case <-time.After(10 * time.Millisecond):
			if held, err := resident(cmd.Process); err == nil {
				peak = max(peak, held)
			}
		}
	}
}

// pageSizes waits for a proxy's first sweep, and measures its pages.
func (t *trial) pageSizes(ctx context.Context, config string) (string, error) {
	start := time.Now()
	admin, err := t.sweptBy(ctx, config)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("background sweep: %s; then / is %s and /metrics %s", time.Since(start).Round(100*time.Millisecond),
		humanize.Bytes(uint64(len(get(admin, "/")))), humanize.Bytes(uint64(len(get(admin, "/metrics"))))), nil
}
