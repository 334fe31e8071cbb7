package upstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"streamguard/internal/clock"
	"streamguard/internal/resp"
)

// KeepAliveEvery is under Redis's shortest idle timeout.
const KeepAliveEvery = 500 * time.Millisecond

// KeepAlive is an empty request. Redis does not answer it, but counts it as activity.
var KeepAlive = []byte("\r\n")

// Watch keeps the layout true until ctx ends. It calls distrust whenever a primary goes, comes
// back or gives up keys: what serves them next may be an older snapshot, with groups that no
// look-up has seen.
func (u *Upstream) Watch(ctx context.Context, distrust func()) {
	u.distrust.Store(&distrust)
	var running sync.WaitGroup
	defer running.Wait()
	for _, s := range u.sentinels {
		running.Go(func() { u.follow(ctx, s) })
	}
	running.Go(func() {
		for u.seeds != nil && clock.Sleep(ctx, KeepAliveEvery) {
			if l := u.Layout(); l.Cluster {
				u.refreshCluster(ctx)
			} else {
				_, _ = u.Locate(ctx) // Ping reports why not
			}
		}
	})

	holding := map[*Node]context.CancelFunc{}
	for ctx.Err() == nil {
		l := u.Layout()
		for n, stop := range holding {
			if !slices.Contains(l.Primaries, n) {
				stop()
				delete(holding, n)
			}
		}
		for _, n := range l.Primaries {
			if holding[n] == nil {
				ctx, stop := context.WithCancel(ctx)
				holding[n] = stop
				running.Go(func() { n.watch(ctx) })
			}
		}
		select {
		case <-ctx.Done():
		case <-l.Replaced:
		}
	}
}

// watch holds a connection open, to notice at once when the node goes.
func (n *Node) watch(ctx context.Context) {
	const retry = 100 * time.Millisecond
	defer n.stalled.Store(false)
	for first := true; first || clock.Sleep(ctx, retry); first = false {
		conn, err := n.connect(ctx, "", "")
		if n.stalled.Store(timedOut(err)); err != nil {
			continue
		}
		if u := n.upstream; !first {
			if u.doubt(); n.isSeed() {
				_ = u.identify(ctx) // it may have come back as a Cluster
			}
		}
		n.hold(ctx, conn)
		n.upstream.doubt()
	}
}

func timedOut(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)
}

var ping = resp.Command("PING")

// hold returns when conn breaks or ctx ends.
func (n *Node) hold(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var login []byte // some services drop a connection that never logs in
	if n.login.Password != "" {
		login = resp.Command("AUTH", cmp.Or(n.login.User, "default"), n.login.Password)
	}
	_, err := conn.Write(login)
	n.held.Store(&conn)
	defer n.held.CompareAndSwap(&conn, nil)
	// After a long silence it tries another connection: this one may lead nowhere.
	for reply, silent := make([]byte, 256), time.Duration(0); err == nil && silent < 5*Timeout; {
		_ = conn.SetReadDeadline(time.Now().Add(KeepAliveEvery))
		_, err = conn.Read(reply)
		switch {
		case !timedOut(err):
			n.stalled.Store(false)
			silent = 0
		case bytes.HasPrefix(reply, []byte("-WRONGPASS")):
			clear(reply)
			_, err = conn.Write(login)
		default:
			if _, err = conn.Write(KeepAlive); n.stalled.Load() {
				silent += KeepAliveEvery
			}
		}
	}
}

// stall has commands fail at once until the node answers again. Only a held connection can tell when it does.
func (n *Node) stall() {
	if conn := n.held.Load(); conn != nil && n.stalled.CompareAndSwap(false, true) {
		if _, err := (*conn).Write(ping); err != nil {
			n.stalled.Store(false)
		}
	}
}

// Up reports whether a primary is connected and answering, without asking it.
func (n *Node) Up() bool { return n.held.Load() != nil && !n.stalled.Load() }

// Connected reports whether every primary is up.
func (u *Upstream) Connected() bool {
	return !slices.ContainsFunc(u.Layout().Primaries, func(n *Node) bool { return !n.Up() })
}
