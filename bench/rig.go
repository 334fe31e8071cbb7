package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/redis/go-redis/v9"
	"github.com/shirou/gopsutil/v4/process"

	"streamguard/internal/redistest"
)

// A rig is the one Redis that all sides share.
type rig struct {
	dir, binary, version string
	redis                *redistest.Process
	client               *redis.Client
	hasAcked             bool
}

func newRig(ctx context.Context, binary string) (*rig, error) {
	dir, err := os.MkdirTemp("", "streamguard-bench")
	if err != nil {
		return nil, err
	}
	r := &rig{dir: dir, binary: binary}
	if r.redis, err = redistest.LaunchRedis(dir); err != nil {
		_ = os.RemoveAll(dir)
		return nil, err
	}
	r.client = redis.NewClient(&redis.Options{Addr: r.redis.Addr, ReadTimeout: -1})
	r.version = "Redis " + r.client.InfoMap(ctx, "server").Item("Server", "redis_version")
	r.hasAcked = r.client.Do(ctx, "XTRIM", "none", "MAXLEN", 0, "ACKED").Err() == nil
	return r, nil
}

func (r *rig) close() {
	_ = r.client.Close()
	r.redis.Kill()
	_ = os.RemoveAll(r.dir)
}

// A proxy starts a program in front of the rig's Redis.
type proxy func(r *rig) (*redistest.Process, error)

// launch runs a program on a config, which is given the port to listen on and Redis's address.
func (r *rig) launch(config string, program string, args ...string) (*redistest.Process, error) {
	path := filepath.Join(r.dir, "proxy.conf")
	return redistest.Launch(func(port string) *exec.Cmd {
		_ = os.WriteFile(path, fmt.Appendf(nil, config, port, r.redis.Addr), 0o600) // the program reports a missing file
		return exec.Command(program, append(args, path)...)
	})
}

func haproxy(r *rig) (*redistest.Process, error) {
	return r.launch(`
defaults
  mode tcp
  timeout connect 1s
  timeout client 1h
  timeout server 1h
listen redis
  bind 127.0.0.1:%s
  server redis %s
`, "haproxy", "-db", "-f")
}

func twemproxy(r *rig) (*redistest.Process, error) {
	statsPort, err := redistest.FreePort()
	if err != nil {
		return nil, err
	}
	return r.launch(`
redis:
  listen: 127.0.0.1:%s
  redis: true
  servers:
    - %s:1
`, "nutcracker", "-a", "127.0.0.1", "-s", statsPort, "-c")
}

func streamguard(rule string, flags ...string) proxy {
	return func(r *rig) (*redistest.Process, error) {
		return r.launch(streamguardConfig+rule, r.binary, slices.Concat([]string{"run"}, flags, []string{"--config"})...)
	}
}

const streamguardConfig = `
listen = "127.0.0.1:%s"
upstream = "%s"
admin = "127.0.0.1:0"
audit_log = "audit.jsonl"
[[rule]]
match = "*"
`

// cpuSeconds returns the CPU time that p has used, and 0 for no process.
func cpuSeconds(p *redistest.Process) (float64, error) {
	if p == nil {
		return 0, nil
	}
	times, err := (&process.Process{Pid: int32(p.OS().Pid)}).Times()
	if err != nil {
		return 0, err
	}
	return times.User + times.System, nil
}
