package streams

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// lockedFor is how long it is taken as known that the default user has a password.
const lockedFor = 10 * time.Second

// TurnsAway reports whether Redis's protected mode would deny a client that came straight
// from the address. open says that Redis let the client in without a password, and hidden
// that it sees the proxy as local, and so could not apply the mode itself.
func (r *Redis) TurnsAway(ctx context.Context, client netip.Addr, open, hidden bool) bool {
	if !open && !r.disabledWithoutPassword(ctx) {
		return false
	}
	pipe := r.DB(0).Pipeline()
	mode, bind, info := pipe.ConfigGet(ctx, "protected-mode"), pipe.ConfigGet(ctx, "bind"), pipe.InfoMap(ctx, "server")
	var major, minor int
	if _, err := pipe.Exec(ctx); err != nil {
		return hidden && !client.IsLoopback()
	} else if _, err := fmt.Sscanf(info.Item("Server", "redis_version"), "%d.%d", &major, &minor); err != nil {
		return hidden && !client.IsLoopback()
	}
	switch {
	case mode.Val()["protected-mode"] != "yes":
		return false
	case major < 7 && bind.Val()["bind"] != "":
		return false
	}
	// Before 7.2, the rest of 127.0.0.0/8 was remote.
	return !client.IsLoopback() || major < 7 || major == 7 && minor < 2
}

// disabledWithoutPassword reports whether the default user is "off nopass", which asks
// clients to log in but still counts as unprotected.
func (r *Redis) disabledWithoutPassword(ctx context.Context) bool {
	r.mu.Lock()
	locked := time.Now().Before(r.lockedUntil)
	r.mu.Unlock()
	if locked {
		return false
	}
	for _, user := range r.DB(0).ACLList(ctx).Val() {
		if strings.HasPrefix(user, "user default ") && strings.Contains(user, " nopass ") {
			return true
		}
	}
	r.mu.Lock()
	r.lockedUntil = time.Now().Add(lockedFor)
	r.mu.Unlock()
	return false
}
