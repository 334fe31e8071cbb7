package streams

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"time"

	"streamguard/internal/resp"
)

// KeepAliveEvery is under Redis's shortest idle timeout.
const KeepAliveEvery = 500 * time.Millisecond

// KeepAlive is an empty request. Redis does not answer it, but counts it as activity.
var KeepAlive = []byte("\r\n")

// watch holds a connection open to notice at once when Redis goes. What comes back may be
// an older snapshot or another server, with groups that no look-up has seen.
func (k *Keeper) watch(ctx context.Context) {
	upstream, dialer := k.redis.upstream, net.Dialer{Timeout: Timeout}
	for first := true; ctx.Err() == nil; first = false {
		if conn, err := dialer.DialContext(ctx, upstream.Network, upstream.Addr); err == nil {
			if !first {
				k.Distrust()
			}
			if upstream.Password != "" { // some services drop a connection that never logs in
				_, _ = conn.Write(resp.Command("AUTH", cmp.Or(upstream.Username, "default"), upstream.Password))
			}
			k.connected.Store(true)
			hold(ctx, conn)
			k.connected.Store(false)
		}
		k.Distrust()
		select {
		case <-ctx.Done():
		case <-time.After(KeepAliveEvery):
		}
	}
}

// Connected reports whether Redis is reachable, without asking it.
func (k *Keeper) Connected() bool { return k.connected.Load() }

// hold returns when conn breaks or ctx ends.
func hold(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var err error
	for ignored := make([]byte, 256); err == nil; {
		_ = conn.SetReadDeadline(time.Now().Add(KeepAliveEvery))
		if _, err = conn.Read(ignored); errors.Is(err, os.ErrDeadlineExceeded) {
			_, err = conn.Write(KeepAlive)
		}
	}
}
