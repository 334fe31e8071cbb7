package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"os/exec"
	"strconv"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"streamguard/internal/redistest"
)

// A load is one row of the comparison.
type load struct {
	name           string
	clients, depth int
	commands       int
	sides          []side
}

// A side is one way to serve a load.
type side struct {
	name     string
	proxy    proxy    // nil: straight to Redis
	command  []string // for redis-benchmark
	commands int      // if not the load's
	drive    driver   // if not redis-benchmark

	prepare func(context.Context, *redis.Client) error // before the proxy starts
	beside  func(context.Context, *redis.Client) error // repeated during the run, straight to Redis
}

// A driver is the clients of a load.
type driver func(ctx context.Context, target *redistest.Process, l *load, s *side, commands int) (sample, error)

type sample struct{ rate, p50, p99, clientCPU, proxyCPU, redisCPU float64 }

// measure runs one side once, on an empty Redis and a fresh proxy.
func (r *rig) measure(ctx context.Context, l *load, s *side) (result sample, err error) {
	if err = r.client.FlushAll(ctx).Err(); err == nil && s.prepare != nil {
		err = s.prepare(ctx, r.client)
	}
	var front *redistest.Process
	target := r.redis
	if err == nil && s.proxy != nil {
		front, err = s.proxy(r)
		target = front
	}
	if err != nil {
		return result, err
	}
	if front != nil {
		defer front.Kill()
	}
	commands, drive := cmp.Or(s.commands, l.commands), s.drive
	if drive == nil {
		drive = redisBenchmark
	}

	var beside errgroup.Group
	running, stop := context.WithCancel(ctx)
	beside.Go(func() (err error) {
		for s.beside != nil && err == nil && running.Err() == nil {
			err = s.beside(ctx, r.client)
		}
		return err
	})
	redisBefore, err1 := cpuSeconds(r.redis)
	proxyBefore, err2 := cpuSeconds(front)
	result, err = drive(ctx, target, l, s, commands)
	redisAfter, err3 := cpuSeconds(r.redis)
	proxyAfter, err4 := cpuSeconds(front)
	stop()
	result.redisCPU = (redisAfter - redisBefore) * 1e6 / float64(commands)
	result.proxyCPU = (proxyAfter - proxyBefore) * 1e6 / float64(commands)
	return result, errors.Join(err, err1, err2, err3, err4, beside.Wait())
}

// redisBenchmark fails if any reply is an error, so a refusal never counts as speed.
func redisBenchmark(ctx context.Context, target *redistest.Process, l *load, s *side, commands int) (result sample, err error) {
	program, err := redistest.Find("redis-benchmark", "valkey-benchmark")
	if err != nil {
		return result, err
	}
	cmd := exec.CommandContext(ctx, program, append([]string{
		"--csv", "-p", target.Port(), "-c", strconv.Itoa(l.clients), "-P", strconv.Itoa(l.depth), "-n", strconv.Itoa(commands),
	}, s.command...)...)
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		return result, fmt.Errorf("%w: %s", err, &complaints)
	}
	result.clientCPU = (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds() * 1e6 / float64(commands)
	rows, err := csv.NewReader(bytes.NewReader(out)).ReadAll()
	if err != nil || len(rows) != 2 {
		return result, fmt.Errorf("cannot read redis-benchmark's output: %s", out)
	}
	for i, column := range rows[0] {
		if field := map[string]*float64{"rps": &result.rate, "p50_latency_ms": &result.p50, "p99_latency_ms": &result.p99}[column]; field != nil {
			if *field, err = strconv.ParseFloat(rows[1][i], 64); err != nil {
				break
			}
		}
	}
	return result, err
}
