package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"streamguard/internal/launch"
)

const budgetLimits = "max_total_bytes = '4GiB'\nmax_idle = '1h'"

func budgetLoads() []load {
	writer := side{command: xadd(anyKey, smallValue), prepare: writeToEach, warm: settled}
	return []load{
		{id: "budget", title: "XADD to 100,000 streams under one budget with max_idle, 50 clients 16 deep", clients: 50, depth: 16, commands: 800_000, keys: manyStreams,
			sides: []side{writer.through("plain rule", capped), writer.through("budget", streamguard(rule("*", budgetLimits)))}},
		{id: "budget-idle", title: "100,000 and 1,000,000 quiet streams under one budget with max_idle", job: watchBudget},
	}
}

// settled lets a proxy finish the work of its start, and meet every stream.
func settled(ctx context.Context, t *trial) error {
	var admin []string
	swept := await(ctx, func() bool {
		admin = adminAddress.FindStringSubmatch(t.front.Log())
		time.Sleep(200 * time.Millisecond)
		return admin != nil && strings.Contains(get(&launch.Process{Addr: admin[1]}, "/rules"), "swept")
	})
	return errors.Join(swept, writeToEach(ctx, t), await(ctx, func() bool {
		busy, err := t.redisShare(ctx, 500*time.Millisecond)
		return busy < 0.1 || err != nil
	}))
}

var adminAddress = regexp.MustCompile(`admin=(\S+)`)

// watchBudget measures a proxy that has only to keep watch.
func watchBudget(ctx context.Context, t *trial) (notes []string, err error) {
	for _, streams := range []int{manyStreams, 10 * manyStreams} {
		config, err := t.populate(ctx, populateStreams, streams, rule("*", budgetLimits))
		idle, errIdle := t.redisShare(ctx, watchFor/6)
		start := time.Now()
		admin, errAdmin := t.sweptBy(ctx, config)
		if err = errors.Join(err, errIdle, errAdmin); err != nil {
			return nil, err
		}
		first := time.Since(start)
		busy, err := t.redisShare(ctx, watchFor)
		held, errHeld := resident(admin.OS())
		var waits []time.Duration
		for _, path := range []string{"/", "/streams?q=:77", "/metrics"} {
			start := time.Now()
			get(admin, path)
			waits = append(waits, time.Since(start).Round(time.Millisecond))
		}
		admin.Kill()
		if err = errors.Join(err, errHeld, t.client.FlushAll(ctx).Err()); err != nil {
			return nil, err
		}
		notes = append(notes, fmt.Sprintf("%s streams: judged and swept in %.1f s; then %.1f%% of a Redis core, and %s; the page, a search and the metrics take %v",
			humanize.Comma(int64(streams)), first.Seconds(), 100*(busy-idle), humanize.IBytes(held), waits))
	}
	return notes, nil
}

// sweptBy starts a proxy, and returns it by its admin address once it has swept.
func (t *trial) sweptBy(ctx context.Context, config string) (*launch.Process, error) {
	admin, err := launch.Start(func(port string) *exec.Cmd {
		return exec.Command(t.Binary, "run", "--config", config, "--admin", "127.0.0.1:"+port)
	})
	if err != nil {
		return nil, err
	}
	return t.own(admin), await(ctx, func() bool {
		time.Sleep(200 * time.Millisecond)
		return strings.Contains(get(admin, "/rules"), "swept")
	})
}

func get(admin *launch.Process, path string) string {
	response, err := http.Get("http://" + admin.Addr + path)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}
