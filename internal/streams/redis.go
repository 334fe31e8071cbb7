// Package streams is all that is known about or done to a live stream: look-ups, what
// is remembered of them, and the guarded trim. It uses the proxy's own login, and never
// carries a client's command.
package streams

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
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
	Mode Mode // set before any use

	upstream   config.Upstream
	gatherings gatherings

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
	return &Redis{upstream: upstream, clients: map[int]*redis.Client{}, gatherings: gatherings{open: map[int]*gathering{}}}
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
		Protocol:          2, DisableIdentity: true,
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
var ErrLogin = errors.New("Redis rejects streamguard's own login")

// Ping returns an error unless Redis is serving the proxy.
func (r *Redis) Ping(ctx context.Context) error {
	err := r.DB(0).Ping(ctx).Err()
	switch {
	case err == nil:
		return nil
	case redis.IsAuthError(err) || redis.HasErrorPrefix(err, "AUTH"):
		return fmt.Errorf(`%w (%w); set upstream = "redis://USER:PASSWORD@%s" in the config, or give the password in STREAMGUARD_PASSWORD or password_file`,
			ErrLogin, err, r.upstream.Addr)
	case redis.IsPermissionError(err):
		return fmt.Errorf("%w (%w); give the user in upstream the permissions in docs/operating.md", ErrLogin, err)
	}
	return fmt.Errorf("cannot reach Redis at %s: %w", r.upstream, err)
}

// HasDB reports whether SELECT db succeeds. Ask before looking in a database that a client
// has only named, so that no client is kept for one that does not exist.
func (r *Redis) HasDB(ctx context.Context, db int) (bool, error) {
	if r.Mode == Offline {
		return true, nil
	}
	r.mu.Lock()
	c := r.clients[db]
	r.mu.Unlock()
	if c == nil {
		c = r.newClient(db)
		defer c.Close()
	}
	err := c.ScanType(ctx, 0, "", 1, "stream").Err() // a read-only user may lack PING
	if redis.HasErrorPrefix(err, "DB index") || redis.HasErrorPrefix(err, "SELECT is not allowed") {
		return false, nil
	}
	if err == nil {
		r.DB(db)
	}
	return err == nil, err
}

// Denies returns the error that user's ACL has for a command, or "". Before Redis 7, or if
// the proxy's own user may not ask, the answer is not known.
func (r *Redis) Denies(ctx context.Context, user string, command [][]byte) (denial string, known bool) {
	args := make([]any, len(command))
	for i, word := range command {
		args[i] = word
	}
	answer, err := r.DB(0).ACLDryRun(ctx, user, args...).Result()
	if err != nil || answer == "OK" {
		return "", err == nil
	}
	return "NOPERM " + answer, true
}

// Absent reports whether err says that there is no such stream or group.
func Absent(err error) bool {
	return errors.Is(err, redis.Nil) || err != nil && strings.HasPrefix(err.Error(), "WRONGTYPE") ||
		redis.HasErrorPrefix(err, "no such key") || redis.HasErrorPrefix(err, "NOGROUP")
}
