// Package inspect reads Redis with the proxy's own login: it finds streams and looks them up.
// It changes nothing, and remembers nothing.
package inspect

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/upstream"
)

// Redis is the proxy's own access to the upstream.
type Redis struct {
	*upstream.Upstream
	Mode Mode // set before any use

	lookups Pipelines
}

// A Mode is how a verb uses Redis.
type Mode uint8

// The modes.
const (
	// Full is for everything that acts.
	Full Mode = iota
	// ReadOnly changes nothing, and does without the commands that a read-only user may lack.
	ReadOnly
	// Offline takes every stream to be empty, and never connects.
	Offline
)

// HasDB is upstream.Node.HasDB, for any node.
func (r *Redis) HasDB(ctx context.Context, db int) (bool, error) {
	if r.Mode == Offline {
		return true, nil
	}
	return r.Entry().HasDB(ctx, db)
}

// Absent reports whether err says that there is no such stream or group.
func Absent(err error) bool {
	return errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "WRONGTYPE") ||
		err != nil && strings.Contains(err.Error(), "no such key") || redis.HasErrorPrefix(err, "NOGROUP")
}

// Denied reports whether err says that the proxy's user may not run a command, or that the
// server hides it, in a script or outside.
func Denied(err error) bool {
	for _, sign := range []string{"NOPERM", "user executing the script", "ACL failure", "nknown command", "command called from", "not allowed from script"} {
		if err != nil && strings.Contains(err.Error(), sign) {
			return true
		}
	}
	return false
}

// A ReplyError is an error that was found in a raw reply.
type ReplyError string

func (e ReplyError) Error() string { return string(e) }

// RedisError implements redis.Error.
func (ReplyError) RedisError() {}

// Raw returns a raw command's reply, or its error.
func Raw(cmd *redis.RawCmd) ([]byte, error) {
	reply, err := cmd.Bytes()
	if err == nil && reply[0] == '-' {
		return nil, ReplyError(reply[1 : len(reply)-2])
	}
	return reply, err
}

// ErrTooOld means that the server's trims cannot be relied on.
var ErrTooOld = errors.New("streamguard enforces no rule there: before 6.2.5, Redis can trim past a LIMIT, and so remove protected entries; " +
	`upgrade Redis, or set mode = "observe"`)

// CheckVersion returns ErrTooOld, with the version, or else why it could not ask.
func (r *Redis) CheckVersion(ctx context.Context) error {
	layout, err := r.Locate(ctx)
	for _, node := range layout.Primaries {
		if err != nil {
			break
		}
		info := node.DB(0).InfoMap(ctx, "server")
		version := info.Item("Server", "redis_version")
		var major, minor, patch int
		if _, unread := fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch); unread == nil && major*1e6+minor*1e3+patch < 6_002_005 {
			return fmt.Errorf("%s runs Redis %s, and %w", node, version, ErrTooOld)
		}
		if !Denied(info.Err()) {
			err = info.Err()
		}
	}
	return err
}

// Pipelines lets goroutines that have commands for one server and database share a round trip,
// as clients do on a lane.
type Pipelines struct {
	byClient sync.Map // of *pipeline
}

type pipeline struct {
	sending sync.Mutex
	mu      sync.Mutex
	next    *round
}

type round struct {
	cmds []redis.Cmder
	done chan struct{}
}

// Share has send run cmds, together with all that others hand in until it is their turn.
func (ps *Pipelines) Share(client *redis.Client, cmds []redis.Cmder, send func([]redis.Cmder)) {
	found, ok := ps.byClient.Load(client)
	if !ok {
		found, _ = ps.byClient.LoadOrStore(client, &pipeline{})
	}
	p := found.(*pipeline)
	p.mu.Lock()
	first := p.next == nil
	if first {
		p.next = &round{done: make(chan struct{})}
	}
	r := p.next
	r.cmds = append(r.cmds, cmds...)
	p.mu.Unlock()
	if !first {
		<-r.done
		return
	}

	defer close(r.done)
	runtime.Gosched()
	p.sending.Lock()
	defer p.sending.Unlock()
	p.mu.Lock()
	p.next = nil
	p.mu.Unlock()
	send(r.cmds)
}
