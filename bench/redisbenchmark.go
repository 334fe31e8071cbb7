package main

import (
	"bytes"
	"context"
	"encoding/csv"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strconv"

	"streamguard/internal/launch"
)

// redisBenchmark fails if any reply is an error, so a refusal never counts as speed.
func redisBenchmark(ctx context.Context, t *trial) (s sample, err error) {
	program, err := launch.Find("redis-benchmark", "valkey-benchmark")
	if err != nil {
		return s, err
	}
	_, port, _ := net.SplitHostPort(t.target.Addr)
	args := []string{"--csv", "-p", port, "-c", strconv.Itoa(t.load.clients), "-P", strconv.Itoa(t.load.depth), "-n", strconv.Itoa(t.commands)}
	if t.load.keys > 0 {
		args = append(args, "-r", strconv.Itoa(t.load.keys))
	}
	cmd := exec.CommandContext(ctx, program, slices.Concat(args, t.side.flags, t.command())...)
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		return s, fmt.Errorf("%w: %s", err, &complaints)
	}
	// In cluster mode, a description of the nodes comes first.
	rows, err := csv.NewReader(bytes.NewReader(out[max(0, bytes.Index(out, []byte(`"test"`))):])).ReadAll()
	if err != nil || len(rows) != 2 {
		return s, fmt.Errorf("cannot read redis-benchmark's output: %s", out)
	}
	for i, column := range rows[0] {
		if field := map[string]*float64{"rps": &s.Rate, "p50_latency_ms": &s.P50, "p99_latency_ms": &s.P99}[column]; field != nil {
			if *field, err = strconv.ParseFloat(rows[1][i], 64); err != nil {
				break
			}
		}
	}
	return s, err
}
