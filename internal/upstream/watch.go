package upstream

import (
	"bytes"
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

// Watch keeps the layout true until ctx ends. It calls onChange whenever keys may have changed
// hands, or a primary has gone or come back: what serves them next may be an older snapshot.
func (u *Upstream) Watch(ctx context.Context, onChange func()) {
	u.onChange.Store(&onChange)
	var running sync.WaitGroup
	defer running.Wait()
	for _, s := range u.sentinels {
		running.Go(func() { u.follow(ctx, s) })
	}
	running.Go(func() {
		for clock.Sleep(ctx, KeepAliveEvery) {
			switch {
			case u.Layout().Cluster:
				u.refreshCluster(ctx)
			case u.sentinels != nil:
				_ = u.choosePrimary(ctx) // it may have become a replica
			default:
				_, _ = u.Locate(ctx) // Ping reports why not
			}
		}
	})

	watching := map[*Node]context.CancelFunc{}
	for ctx.Err() == nil {
		l := u.Layout()
		for n, stop := range watching {
			if !slices.Contains(l.Primaries, n) {
				stop()
				delete(watching, n)
			}
		}
		for _, n := range l.Primaries {
			if watching[n] == nil {
				ctx, stop := context.WithCancel(ctx)
				watching[n] = stop
				running.Go(func() { n.watch(ctx) })
				if n.seed && !l.Cluster {
					running.Go(func() { n.watchAddress(ctx) })
				}
			}
		}
		select {
		case <-ctx.Done():
		case <-l.Replaced:
		}
	}
}

// watch keeps a connection open, to notice at once when the node goes.
func (n *Node) watch(ctx context.Context) {
	const retry = 100 * time.Millisecond
	defer n.stalled.Store(false)
	for first := true; first || clock.Sleep(ctx, retry); first = false {
		conn, _, err := n.connect(ctx)
		n.stalled.Store(timedOut(err))
		if err != nil {
			continue
		}
		if !first {
			n.upstream.changed()
			if n.seed {
				_ = n.upstream.identify(ctx) // it may have come back as a Cluster
			}
		}
		err = n.keepOpen(ctx, conn)
		if broken(err) {
			n.hungUp.Store(true)
		}
		n.upstream.changed()
	}
}

func timedOut(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)
}

var ping = resp.Command("PING")

// keepOpen returns when conn breaks or ctx ends.
func (n *Node) keepOpen(ctx context.Context, conn net.Conn) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	tried := n.login.get()
	_, err := conn.Write(bytes.Join(n.login.commands(), nil)) // some services drop a connection that never logs in
	n.watched.Store(&conn)
	defer n.watched.CompareAndSwap(&conn, nil)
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
			n.login.reject(tried)
			tried = n.login.get()
			_, err = conn.Write(bytes.Join(n.login.commands(), nil))
		default:
			_, err = conn.Write(KeepAlive)
			if n.stalled.Load() {
				silent += KeepAliveEvery
			}
		}
	}
	return err
}

// stall has commands fail at once until the node answers again. Only a watched connection can tell when it does.
func (n *Node) stall() {
	conn := n.watched.Load()
	if conn == nil {
		return
	}
	already := n.stalled.Swap(true)
	if already {
		return
	}
	if _, err := (*conn).Write(ping); err != nil {
		n.stalled.Store(false)
	}
}

// Up reports whether a primary is connected and answering, without asking it.
func (n *Node) Up() bool { return n.watched.Load() != nil && !n.stalled.Load() && n.Life.Err() == nil }

// Connected reports whether every primary is up.
func (u *Upstream) Connected() bool {
	return !slices.ContainsFunc(u.Layout().Primaries, func(n *Node) bool { return !n.Up() })
}
