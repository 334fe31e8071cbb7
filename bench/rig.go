package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/launch"
)

// patience is the longest wait for a reply.
const patience = time.Minute

// A rig is the one Redis that sides share, unless they bring their own.
type rig struct {
	*options
	version string
	address redis.Options
	client  *redis.Client
	servers step // gives a trial room on this Redis, and clears it afterwards

	// Only on a borrowed rig:
	theirProxy step
	warning    string

	// Only on a rig of our own:
	dir       string
	redis     *launch.Process
	fileLimit int
}

func ownRig(ctx context.Context, o *options) (r *rig, err error) {
	if _, err = exec.LookPath(o.Binary); err != nil {
		return nil, fmt.Errorf("%w; run make build, or set --binary", err)
	}
	r = &rig{options: o}
	if r.fileLimit, err = shareFileLimit(); err != nil {
		return nil, err
	}
	if r.dir, err = os.MkdirTemp("", "streamguard-bench"); err != nil {
		return nil, err
	}
	// A burst of connections that overflowed the backlog would stall for a second.
	if r.redis, err = launch.Redis(r.dir, "--maxclients", fmt.Sprint(2*idleClients), "--tcp-backlog", "4096"); err != nil {
		return nil, errors.Join(err, os.RemoveAll(r.dir))
	}
	r.address = redis.Options{Network: "tcp", Addr: r.redis.Addr}
	r.client = connect(r.address)
	r.servers = func(ctx context.Context, t *trial) error {
		t.backends = []*launch.Process{r.redis}
		return r.client.FlushAll(ctx).Err()
	}
	r.identify(ctx)
	return r, nil
}

func (r *rig) borrowed() bool { return r.redis == nil }

func (r *rig) identify(ctx context.Context) {
	r.version = "Redis " + cmp.Or(r.client.InfoMap(ctx, "server").Item("Server", "redis_version"), "of unknown version")
}

func (r *rig) close() {
	_ = r.client.Close()
	if !r.borrowed() {
		r.redis.Kill()
		_ = os.RemoveAll(r.dir)
	}
}

// connect returns a client for the work around a load.
func connect(o redis.Options) *redis.Client {
	o.ReadTimeout, o.DialerRetries = patience, 1
	return redis.NewClient(&o)
}

// shareFileLimit returns the limit on open files. Go raises it for itself, and only passes
// that on to other programs once it has been set explicitly.
func shareFileLimit() (int, error) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 0, err
	}
	return int(min(limit.Cur, 1<<30)), syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}
