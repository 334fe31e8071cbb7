package upstream

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// This file asks a node what it would say to a client.

// lockedFor is how long it is taken as known that the default user has a password.
const lockedFor = 10 * time.Second

// TurnsAway reports whether Redis's protected mode would deny a client that came straight
// from the address. open says that Redis let the client in without a password, and hidden
// that it sees the proxy as local, and so could not apply the mode itself.
func (n *Node) TurnsAway(ctx context.Context, client netip.Addr, open, hidden bool) bool {
	if !open && !n.disabledWithoutPassword(ctx) {
		return false
	}
	pipe := n.DB(0).Pipeline()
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
func (n *Node) disabledWithoutPassword(ctx context.Context) bool {
	n.mu.Lock()
	locked := time.Now().Before(n.lockedUntil)
	n.mu.Unlock()
	if locked {
		return false
	}
	for _, user := range n.DB(0).ACLList(ctx).Val() {
		if strings.HasPrefix(user, "user default ") && strings.Contains(user, " nopass ") {
			return true
		}
	}
	n.mu.Lock()
	n.lockedUntil = time.Now().Add(lockedFor)
	n.mu.Unlock()
	return false
}

// Denies returns the error that user's ACL has for a command in db, or "". Before Redis 7, or if
// the proxy's own user may not ask, the answer is not known.
func (n *Node) Denies(ctx context.Context, db int, user string, command [][]byte) (denial string, known bool) {
	args := make([]any, len(command))
	for i, word := range command {
		args[i] = word
	}
	answer, err := n.DB(db).ACLDryRun(ctx, user, args...).Result()
	if err != nil || answer == "OK" {
		return "", err == nil
	}
	return "NOPERM " + answer, true
}

// Durable reports whether WAIT or WAITAOF may have anything to count: a replica, or an append-only file.
func (n *Node) Durable(ctx context.Context) bool {
	n.mu.Lock()
	volatile := time.Now().Before(n.volatileUntil)
	n.mu.Unlock()
	if volatile {
		return false
	}
	pipe := n.DB(0).Pipeline()
	replication, persistence := pipe.Info(ctx, "replication"), pipe.Info(ctx, "persistence")
	_, _ = pipe.Exec(ctx) // in doubt, it may
	if !strings.Contains(replication.Val(), "connected_slaves:0") || !strings.Contains(persistence.Val(), "aof_enabled:0") {
		return true
	}
	n.mu.Lock()
	n.volatileUntil = time.Now().Add(50 * time.Millisecond)
	n.mu.Unlock()
	return false
}

var offsets = regexp.MustCompile(`state=online,offset=(\d+)|master_repl_offset:(\d+)`)

// Replication returns the node's offset, and the one that each of its replicas has acknowledged.
func (n *Node) Replication(ctx context.Context) (own int64, replicas []int64, err error) {
	info, err := n.DB(0).Info(ctx, "replication").Result()
	for _, match := range offsets.FindAllStringSubmatch(info, -1) {
		if offset, _ := strconv.ParseInt(match[1]+match[2], 10, 64); match[1] == "" {
			own = offset
		} else {
			replicas = append(replicas, offset)
		}
	}
	return own, replicas, err
}
