package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"streamguard/internal/admin"
	"streamguard/internal/config"
	"streamguard/internal/inspect"
	"streamguard/internal/monitor"
	"streamguard/internal/sweep"
	"streamguard/internal/upstream"
	"streamguard/proxy"
)

type runCommand struct {
	Watch bool `help:"Also reload when the content of the config, an included file, a certificate or password_file changes." env:"STREAMGUARD_WATCH"`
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
	flags       *Flags
	monitor     *monitor.Monitor
	server      *proxy.Server
	serving     atomic.Bool
	watched     watched
	stopKeeping func()
}

func (c *runCommand) Run(ctx context.Context, flags *Flags) error {
	// Half of the cores serve clients, since waking another thread costs more than a command does.
	// Look-ups need one more.
	threads := max(1, runtime.GOMAXPROCS(0)/2)
	if runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
	}
	tuneCollector()
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)
	p := &process{flags: flags}
	p.watched.add(config.Literal(flags.path())) // before loading, so that no change is missed
	return flags.with(func(a *app) error {
		p.watched.add(a.config.Files()...)
		forClients, err := a.config.TLSForClients()
		if err != nil {
			return err
		}
		p.app, p.monitor = a, monitor.New(monitor.Parts{Redis: a.redis, Record: a.record, Trimmer: a.trimmer, Audit: a.audit})
		a.audit.Listener = p.monitor.Event
		parts := proxy.Parts{Redis: a.redis, Record: a.record, Trimmer: a.trimmer, Reclaimer: a.reclaimer, Audit: a.audit, Monitor: p.monitor}
		if p.server, err = proxy.NewServer(a.config, parts, threads); err != nil {
			return err
		}
		p.server.SetTLS(forClients)
		if c.Watch {
			go p.watched.watch(ctx, reloads)
		}
		p.loaded()
		return p.run(ctx, reloads)
	})
}

func (p *process) run(ctx context.Context, reloads <-chan os.Signal) error {
	if err := p.redis.Ping(ctx); errors.Is(err, upstream.ErrSettings) {
		return err
	} else if err != nil {
		slog.Warn("clients get errors until Redis is up", "error", err)
	} else if err := p.redis.CheckVersion(ctx); errors.Is(err, inspect.ErrTooOld) && p.config.Rules.Enforces() {
		return err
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
		site := admin.NewServer(&admin.Site{Version: version(), Upstream: p.config.Upstream.String(), Monitor: p.monitor, Flags: p.flags.repeated(), Ready: p.ready})
		go func() { _ = site.Serve(visitors) }() // it returns only when closed
		defer site.Close()
		go p.monitor.Sample(ctx)
	}

	// The trimmer outlasts ctx, since commands in flight may still wait for it.
	trimming, stopTrimming := context.WithCancel(context.Background())
	defer stopTrimming()
	var background sync.WaitGroup
	background.Go(func() { p.trimmer.Run(trimming) })
	background.Go(func() { p.redis.Watch(trimming, func() { p.trimmer.Table.SetSwept(nil) }) })
	background.Go(func() { returnMemory(trimming) })
	p.startKeeping()
	p.serving.Store(true)

	served := make(chan error, 1)
	go func() { served <- p.server.Serve(clients) }()
	slog.Info("streamguard is running", started...)
	for ctx.Err() == nil {
		select {
		case <-reloads:
			p.reload()
		case <-ctx.Done():
		}
	}

	signal.Reset(os.Interrupt, syscall.SIGTERM) // a second one stops at once
	p.monitor.Report(monitor.Draining, errDraining)
	slog.Info("draining", "drain_delay", p.config.DrainDelay, "drain_timeout", p.config.DrainTimeout)
	time.Sleep(p.config.DrainDelay)
	// The audit and the log are flushed last, and may stall.
	time.AfterFunc(max(p.config.DrainTimeout*49/50, time.Second/4), func() { os.Exit(0) })
	_ = clients.Close()
	err = <-served
	background.Go(p.stopKeeping)
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		p.server.Drain(p.config.DrainTimeout * 9 / 10)
		stopTrimming()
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
	for _, o := range p.monitor.State().Overlaps {
		slog.Warn(o.String())
	}
}

// firstPass is how long a start or a reload waits for the rules to be judged and applied. On a small Redis, that is enough.
const firstPass = time.Second

// startKeeping judges the rules, and then sweeps and follows the record until stopKeeping.
func (p *process) startKeeping() {
	ctx, cancel := context.WithCancel(context.Background())
	waiting, stopWaiting := context.WithTimeout(ctx, firstPass)
	defer stopWaiting()
	sweeper, interval := p.sweeper(), p.config.SweepInterval
	var keeping sync.WaitGroup
	keeping.Go(func() { p.checkPermissions(ctx) })
	keeping.Go(func() {
		p.record.Follow(ctx, sync.OnceFunc(func() {
			keeping.Go(func() { sweeper.KeepArchives(ctx, interval, p.monitor.Tidied) })
			keeping.Go(func() {
				sweeper.Run(ctx, interval, func(summary *sweep.Summary, err error) {
					p.monitor.Swept(summary, err)
					stopWaiting()
				})
			})
		}))
	})
	p.stopKeeping = func() {
		cancel()
		keeping.Wait()
	}
	<-waiting.Done()
}
