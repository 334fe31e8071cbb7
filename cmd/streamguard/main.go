// Command streamguard is a Redis proxy that gives every producer of a stream one retention policy.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/internal/reclaim"
	"streamguard/internal/streams"
	"streamguard/internal/sweep"
)

type cli struct {
	Flags

	Run     runCommand     `cmd:"" help:"Proxy clients to Redis, and sweep in the background."`
	Sweep   sweepCommand   `cmd:"" help:"Hold every governed stream to its rule, once, with no proxy."`
	Release releaseCommand `cmd:"" help:"Free a pinned stream: a group skips and acknowledges its backlog, and lives on."`
	Purge   purgeCommand   `cmd:"" help:"Remove entries on purpose, protected or not, with their pending IDs."`
	Dead    deadCommand    `cmd:"" help:"Show or replay dead letters."`
}

// Flags are those that every verb takes. A nil one leaves the file's setting alone.
type Flags struct {
	Config   string  `help:"The config file." default:"config.toml" env:"STREAMGUARD_CONFIG" placeholder:"FILE"`
	Listen   *string `help:"Where clients connect, in place of the file's listen." env:"STREAMGUARD_LISTEN" placeholder:"ADDRESS"`
	Upstream *string `help:"Redis, in place of the file's upstream." env:"STREAMGUARD_UPSTREAM" placeholder:"URL"`
	Admin    *string `help:"Where health checks connect, in place of the file's admin." env:"STREAMGUARD_ADMIN" placeholder:"ADDRESS"`
}

func main() {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
	var args cli
	parser := kong.Must(&args, kong.Name("streamguard"),
		kong.Description("A Redis proxy that gives every producer of a stream one retention policy."))
	verb, err := parser.Parse(os.Args[1:])
	if err != nil {
		fmt.Fprintf(os.Stderr, "streamguard: %v\nSee streamguard --help.\n", err)
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	verb.BindTo(ctx, (*context.Context)(nil))
	err = verb.Run(&args.Flags)
	stop()
	if err != nil {
		if _, ok := errors.AsType[config.Mistakes](err); !ok {
			fmt.Fprint(os.Stderr, "streamguard: ")
		}
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// An app is what every verb that talks to Redis needs.
type app struct {
	config    *config.Config
	redis     *streams.Redis
	audit     *audit.Log
	keeper    *streams.Keeper
	reclaimer *reclaim.Reclaimer
}

func (a *app) sweeper() *sweep.Sweeper {
	return &sweep.Sweeper{Redis: a.redis, Keeper: a.keeper, Reclaimer: a.reclaimer, Rules: a.config.Rules}
}

// connected is with, for a verb that has nothing to do unless Redis is up.
func (f *Flags) connected(ctx context.Context, do func(*app) error) error {
	return f.with(func(a *app) error {
		if err := a.redis.Ping(ctx); err != nil {
			return err
		}
		return do(a)
	})
}

// with loads the config, applies the flags, and calls do.
func (f *Flags) with(do func(*app) error) error {
	c, err := config.Load(f.Config)
	if err != nil {
		return err
	}
	for key, text := range map[string]*string{"listen": f.Listen, "upstream": f.Upstream, "admin": f.Admin} {
		if text != nil {
			err = errors.Join(err, c.Override(key, *text))
		}
	}
	if err != nil {
		return err
	}
	a := &app{config: c, redis: streams.Connect(c.Upstream), audit: audit.Open(c.AuditLog)}
	a.keeper, a.reclaimer = streams.NewKeeper(a.redis, a.audit), reclaim.New(a.redis, a.audit)
	defer a.redis.Close()
	defer a.audit.Close()
	return do(a)
}
