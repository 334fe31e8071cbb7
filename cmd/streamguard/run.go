package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime"
	"sync"

	"streamguard/internal/admin"
	"streamguard/internal/config"
	"streamguard/internal/streams"
	"streamguard/proxy"
)

type runCommand struct{}

func (runCommand) Run(ctx context.Context, flags *Flags) error {
	// Waking a second thread costs more than a command does, and Redis often runs next door.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(1, runtime.GOMAXPROCS(0)/2))
	}
	return flags.with(func(a *app) error { return a.run(ctx) })
}

func (a *app) run(ctx context.Context) error {
	if err := a.redis.Ping(ctx); errors.Is(err, streams.ErrLogin) {
		return err
	} else if err != nil {
		slog.Warn("clients get errors until Redis is up", "error", err)
	}
	clients, err := listen("listen", a.config.Listen)
	if err != nil {
		return err
	}
	defer clients.Close()
	if loops(a.config.Upstream.Address, clients.Addr()) {
		return fmt.Errorf("listen and upstream are both %s; point upstream at Redis", a.config.Upstream)
	}
	started := []any{"listen", clients.Addr(), "upstream", a.config.Upstream, "rules", len(a.config.Rules)}

	var background sync.WaitGroup
	defer background.Wait()
	if a.config.Admin != (config.Address{}) {
		probes, err := listen("admin", a.config.Admin)
		if err != nil {
			return err
		}
		started = append(started, "admin", probes.Addr())
		server := admin.NewServer(a.redis.Ping)
		background.Go(func() { _ = server.Serve(probes) }) // it returns only when closed
		defer server.Close()
	}

	// The keeper outlasts ctx, since commands in flight may still wait for it.
	keeping, stopKeeping := context.WithCancel(context.Background())
	defer stopKeeping()
	background.Go(func() { a.keeper.Run(keeping) })
	background.Go(func() { a.sweeper().Run(keeping, a.config.SweepInterval) })

	if slog.Info("streamguard is running", started...); len(a.config.Rules) == 0 {
		slog.Warn("the config has no [[rule]], so no stream is governed")
	}
	context.AfterFunc(ctx, func() { _ = clients.Close() })
	return proxy.NewServer(a.config, a.redis, a.keeper, a.reclaimer, a.audit).Serve(clients)
}

// listen opens the address that the named setting gives.
func listen(setting string, at config.Address) (net.Listener, error) {
	if at.Network == "unix" {
		removeStaleSocket(at.Addr)
	}
	ln, err := net.Listen(at.Network, at.Addr)
	if err != nil {
		return nil, fmt.Errorf("%w; change %s in the config, or pass --%[2]s", err, setting)
	}
	return ln, nil
}

// removeStaleSocket clears what a proxy that was killed has left behind.
func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != os.ModeSocket {
		return
	}
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
	} else {
		_ = os.Remove(path) // Listen reports it if this fails
	}
}

// loops reports whether connecting to upstream would plainly reach the proxy itself.
func loops(upstream config.Address, listening net.Addr) bool {
	to, err := net.ResolveTCPAddr(upstream.Network, upstream.Addr)
	at, ok := listening.(*net.TCPAddr)
	if err != nil || !ok {
		return upstream.Addr == listening.String()
	}
	return to.Port == at.Port && (to.IP.Equal(at.IP) || to.IP.IsLoopback() && at.IP.IsUnspecified())
}
