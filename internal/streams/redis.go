// Package streams is all that is known about or done to a live stream: look-ups, what
// is remembered of them, and the guarded trim. It uses the proxy's own login, and never
// carries a client's command.
package streams

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"streamguard/internal/config"
)

// Timeout bounds each exchange that the proxy has with Redis on its own account.
const Timeout = 2 * time.Second

// Redis is the proxy's own access to the upstream.
type Redis struct {
	upstream config.Upstream

	mu          sync.Mutex
	clients     map[int]*redis.Client
	lockedUntil time.Time // see TurnsAway
}

func init() { redis.SetLogger(debugLog{}) }

// debugLog quiets go-redis, whose errors all reach a caller that reports them.
type debugLog struct{}

func (debugLog) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, fmt.Sprintf(format, args...))
}

// Connect returns access to upstream. Connections open when they are needed.
func Connect(upstream config.Upstream) *Redis {
	return &Redis{upstream: upstream, clients: map[int]*redis.Client{}}
}

// DB returns the client for one database.
func (r *Redis) DB(db int) *redis.Client {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.clients[db] == nil {
		r.clients[db] = r.newClient(db)
	}
	return r.clients[db]
}

func (r *Redis) newClient(db int) *redis.Client {
	return redis.NewClient(&redis.Options{
		Network: r.upstream.Network, Addr: r.upstream.Addr, DB: db,
		Username: r.upstream.Username, Password: r.upstream.Password,
		AuthEmptyPassword: r.upstream.Username != "",
		ClientName:        "streamguard", Protocol: 2, DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		// A retried trim would lose its count, and every caller comes back by itself.
		MaxRetries: -1, DialerRetries: 1, DialerRetryTimeout: time.Millisecond,
		DialTimeout: Timeout, ReadTimeout: Timeout, PoolSize: 16,
	})
}

// Close ends all connections.
func (r *Redis) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clients {
		_ = c.Close() // nothing is waiting to be written
	}
}

// ErrLogin means that Redis is up but rejects the proxy's own credentials.
var ErrLogin = errors.New("Redis rejects streamguard's own login") //nolint:staticcheck // a name

// Ping returns an error unless Redis is serving the proxy.
func (r *Redis) Ping(ctx context.Context) error {
	err := r.DB(0).Ping(ctx).Err()
	switch {
	case err == nil:
		return nil
	case redis.IsAuthError(err) || redis.HasErrorPrefix(err, "AUTH"):
		return fmt.Errorf(`%w (%w); set upstream = "redis://USER:PASSWORD@%s" in the config, or STREAMGUARD_UPSTREAM to that URL`,
			ErrLogin, err, r.upstream.Addr)
	case redis.IsPermissionError(err):
		return fmt.Errorf("%w (%w); give the user in upstream the permissions in docs/operating.md", ErrLogin, err)
	}
	return fmt.Errorf("cannot reach Redis at %s: %w", r.upstream, err)
}

// HasDB reports whether SELECT db succeeds.
func (r *Redis) HasDB(ctx context.Context, db int) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.clients[db] != nil {
		return true, nil
	}
	c := r.newClient(db)
	r.mu.Unlock()
	err := c.Ping(ctx).Err()
	r.mu.Lock()
	if err == nil && r.clients[db] == nil {
		r.clients[db] = c
	} else {
		_ = c.Close()
	}
	if redis.HasErrorPrefix(err, "DB index") || redis.HasErrorPrefix(err, "SELECT is not allowed") {
		return false, nil
	}
	return err == nil, err
}

var keyspaceLine = regexp.MustCompile(`(?m)^db(\d+):`)

// Databases returns the databases that hold keys.
func (r *Redis) Databases(ctx context.Context) ([]int, error) {
	info, err := r.DB(0).Info(ctx, "keyspace").Result()
	var dbs []int
	for _, match := range keyspaceLine.FindAllStringSubmatch(info, -1) {
		if db, err := strconv.Atoi(match[1]); err == nil {
			dbs = append(dbs, db)
		}
	}
	return dbs, err
}

// absent reports whether err says that there is no stream at a key.
func absent(err error) bool {
	return errors.Is(err, redis.Nil) || err != nil && strings.HasPrefix(err.Error(), "WRONGTYPE") || redis.HasErrorPrefix(err, "no such key")
}
