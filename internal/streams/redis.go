// Package streams is all that is known about or done to a live stream: look-ups, what
// is remembered of them, and the guarded trim. It uses the proxy's own login, and never
// carries a client's command.
package streams

import (
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/upstream"
)

// Redis is the proxy's own access to the upstream.
type Redis struct {
	*upstream.Upstream
	Mode Mode // set before any use

	gatherings gatherings
}

// HasDB is upstream.Node.HasDB, for any node.
func (r *Redis) HasDB(ctx context.Context, db int) (bool, error) {
	if r.Mode == Offline {
		return true, nil
	}
	return r.Entry().HasDB(ctx, db)
}

// Absent reports whether err says that there is no such stream or group.
func Absent(err error) bool {
	return errors.Is(err, redis.Nil) || err != nil && strings.HasPrefix(err.Error(), "WRONGTYPE") ||
		redis.HasErrorPrefix(err, "no such key") || redis.HasErrorPrefix(err, "NOGROUP")
}
