package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"streamguard/internal/admin"
	"streamguard/internal/config"
	"streamguard/internal/monitor"
	"streamguard/internal/streams"
	"streamguard/proxy"
)

type runCommand struct {
	Watch bool `help:"Also reload when the config file's content changes." env:"STREAMGUARD_WATCH"`
}

func (*runCommand) Help() string {
	return `SIGHUP reloads the config. SIGTERM and SIGINT drain; a second one stops at once.

Examples:

	streamguard run --config /etc/streamguard/config.toml --watch
	STREAMGUARD_PASSWORD=… streamguard run --upstream redis://streamguard@redis.internal:6379`
}

// A process is a running proxy. Only the goroutine of run changes it.
type process struct {
	*app
	flags        *Flags
	monitor      *monitor.Monitor
	draining     atomic.Bool
	stopSweeping func()
}

func (c *runCommand) Run(ctx context.Context, flags *Flags) error {
	// Waking a second thread costs more than a command does, and Redis often runs next door.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(1, runtime.GOMAXPROCS(0)/2))
	}
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)
	if content, _ := os.ReadFile(flags.path()); c.Watch { // before loading, so that no change is missed
		go watch(ctx, flags.path(), content, reloads)
	}
	return flags.with(func(a *app) error {
		p := &process{app: a, flags: flags, monitor: monitor.New(a.keeper.Connected)}
		a.audit.Listener = p.monitor.Event
		p.loaded()
		return p.run(ctx, reloads)
	})
}

func (p *process) run(ctx context.Context, reloads <-chan os.Signal) error {
	if err := p.redis.Ping(ctx); errors.Is(err, streams.ErrLogin) {
		return err
	} else if err != nil {
		slog.Warn("clients get errors until Redis is up", "error", err)
	}
	clients, err := listen("listen", p.config.Listen)
	if err != nil {
		return err
	}
	defer clients.Close()
	if loops(p.config.Upstream.Address, clients.Addr()) {
		return fmt.Errorf("listen and upstream are both %s; point upstream at Redis", p.config.Upstream)
	}
	started := []any{"version", version(), "listen", clients.Addr(), "upstream", p.config.Upstream, "rules", len(p.config.Rules)}

	if p.config.Admin != (config.Address{}) {
		visitors, err := listen("admin", p.config.Admin)
		if err != nil {
			return err
		}
		started = append(started, "admin", visitors.Addr())
		site := admin.NewServer(&admin.Site{Version: version(), Upstream: p.config.Upstream.String(), Monitor: p.monitor, Ready: p.ready, Trouble: p.trouble})
		go func() { _ = site.Serve(visitors) }() // it returns only when closed
		defer site.Close()
	}

	// The keeper outlasts ctx, since commands in flight may still wait for it.
	keeping, stopKeeping := context.WithCancel(context.Background())
	defer stopKeeping()
	var background sync.WaitGroup
	background.Go(func() { p.keeper.Run(keeping) })
	p.startSweeping()

	server, served := proxy.NewServer(p.config, p.parts(p.monitor)), make(chan error, 1)
	go func() { served <- server.Serve(clients) }()
	slog.Info("streamguard is running", started...)
	for ctx.Err() == nil {
		select {
		case <-reloads:
			p.reload()
		case <-ctx.Done():
		}
	}

	signal.Reset(os.Interrupt, syscall.SIGTERM)
	p.draining.Store(true)
	slog.Info("draining", "drain_delay", p.config.DrainDelay, "drain_timeout", p.config.DrainTimeout)
	time.Sleep(p.config.DrainDelay)
	_ = clients.Close()
	err = <-served
	background.Go(p.stopSweeping)
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		server.Drain(p.config.DrainTimeout * 9 / 10)
		stopKeeping()
		background.Wait()
	}()
	select {
	case <-drained:
	case <-time.After(p.config.DrainTimeout * 19 / 20): // Redis is not answering a look-up; the rest is for the audit
	}
	return err
}

// loaded reports the rules that have come into force.
func (p *process) loaded() {
	if p.monitor.Loaded(p.config.Rules); len(p.config.Rules) == 0 {
		slog.Warn("the config has no [[rule]], so no stream is governed")
	}
}

func (p *process) startSweeping() {
	ctx, cancel := context.WithCancel(context.Background())
	sweeper, interval := p.sweeper(), p.config.SweepInterval
	var sweeping sync.WaitGroup
	sweeping.Go(func() { sweeper.Run(ctx, interval, p.monitor.Swept) })
	p.stopSweeping = func() {
		cancel()
		sweeping.Wait()
	}
}

var errDraining = errors.New("streamguard is shutting down")

func (p *process) ready(ctx context.Context) error {
	if p.draining.Load() {
		return errDraining
	}
	return p.redis.Ping(ctx)
}

// trouble is what the status page says is wrong with the process itself.
func (p *process) trouble() (problems []string) {
	if p.draining.Load() {
		problems = append(problems, errDraining.Error()+".")
	}
	if !p.keeper.Connected() {
		problems = append(problems, "Redis cannot be reached.")
	}
	if p.audit.Failing() {
		problems = append(problems, "audit_log cannot be written, so sweeps remove nothing.")
	}
	return problems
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
