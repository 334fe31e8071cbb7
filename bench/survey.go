package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/shirou/gopsutil/v4/process"

	"streamguard/internal/redistest"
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
func (r *rig) survey(ctx context.Context, rounds int) error {
	config, err := r.populate(ctx, populateStreams, manyStreams)
	if err != nil {
		return err
	}
	fmt.Printf("\nplan and sweep over %d streams\n", manyStreams)
	for _, verb := range []string{"plan", "sweep"} {
		var ratios, seconds []float64
		var memory uint64
		for range rounds {
			start := time.Now()
			peak, err := peakMemory(exec.CommandContext(ctx, r.binary, verb, "--config", config))
			took := time.Since(start)
			if err = errors.Join(err, r.oneAtATime(ctx, verb == "plan")); err != nil {
				return err
			}
			ratios, seconds, memory = append(ratios, took.Seconds()/(time.Since(start)-took).Seconds()), append(seconds, took.Seconds()), max(memory, peak)
		}
		fmt.Printf("  %s: %.2f s, %.2f of the loop's time, in %s\n", verb, median(seconds), median(ratios), humanize.IBytes(memory))
	}
	return r.pageSizes(ctx, config)
}

// oneAtATime sends the look-ups that every stream gets, and with all those that plan adds.
func (r *rig) oneAtATime(ctx context.Context, all bool) (err error) {
	keys := r.client.ScanType(ctx, 0, "", 500, "stream").Iterator()
	c := r.client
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
			if info, err := (&process.Process{Pid: int32(cmd.Process.Pid)}).MemoryInfo(); err == nil {
				peak = max(peak, info.RSS)
			}
		}
	}
}

// pageSizes waits for a proxy's first sweep, and measures its pages.
func (r *rig) pageSizes(ctx context.Context, config string) error {
	admin, err := redistest.Launch(func(port string) *exec.Cmd {
		return exec.Command(r.binary, "run", "--config", config, "--admin", "127.0.0.1:"+port)
	})
	if err != nil {
		return err
	}
	defer admin.Kill()
	get := func(path string) string {
		response, err := http.Get("http://" + admin.Addr + path)
		if err != nil {
			return ""
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return string(body)
	}
	start := time.Now()
	for ; !strings.Contains(get("/"), "Showing"); time.Sleep(200 * time.Millisecond) {
		if ctx.Err() != nil || time.Since(start) > 5*time.Minute {
			return os.ErrDeadlineExceeded
		}
	}
	fmt.Printf("  background sweep: %s; then / is %s and /metrics %s\n", time.Since(start).Round(time.Second),
		humanize.Bytes(uint64(len(get("/")))), humanize.Bytes(uint64(len(get("/metrics")))))
	return nil
}
