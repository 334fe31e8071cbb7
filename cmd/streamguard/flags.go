package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/internal/monitor"
	"streamguard/internal/reclaim"
	"streamguard/internal/streams"
	"streamguard/internal/sweep"
	"streamguard/internal/upstream"
	"streamguard/proxy"
)

// Flags are those that every verb takes. A nil one leaves the file's setting alone.
type Flags struct {
	Config    string  `help:"The config file (default config.toml)." env:"STREAMGUARD_CONFIG" placeholder:"FILE"`
	Listen    *string `help:"Where clients connect, in place of the file's listen." env:"STREAMGUARD_LISTEN" placeholder:"ADDRESS"`
	Upstream  *string `help:"Redis, in place of the file's upstream. Its password can come from $$STREAMGUARD_PASSWORD." env:"STREAMGUARD_UPSTREAM" placeholder:"URL"`
	Advertise *string `help:"The host by which a Cluster's clients reach this proxy, in place of the file's advertise." env:"STREAMGUARD_ADVERTISE" placeholder:"HOST"`
	Admin     *string `help:"Where the status page and metrics are, in place of the file's admin." env:"STREAMGUARD_ADMIN" placeholder:"ADDRESS"`
}

var login = regexp.MustCompile(`://[^:/]*:(.*)@`)

// arguments returns the command line, and wipes any URL's password from the process list.
// The strings of os.Args are the memory that the list is read from.
func arguments() (args []string) {
	for _, arg := range os.Args[1:] {
		args = append(args, strings.Clone(arg))
		if at := login.FindStringSubmatchIndex(arg); at != nil {
			copy(unsafe.Slice(unsafe.StringData(arg), len(arg))[at[2]:at[3]], strings.Repeat("*", len(arg)))
		}
	}
	return args
}

func (f *Flags) path() string { return cmp.Or(f.Config, "config.toml") }

// load reads the config and applies the flags.
func (f *Flags) load() (*config.Config, error) {
	c, err := config.Load(f.path())
	if err != nil {
		return nil, err
	}
	return c, f.apply(c)
}

func (f *Flags) apply(c *config.Config) (err error) {
	for key, text := range map[string]*string{"listen": f.Listen, "upstream": f.Upstream, "admin": f.Admin, "advertise": f.Advertise} {
		if text != nil {
			err = errors.Join(err, c.Override(key, *text))
		}
	}
	c.Sentinel.Password = cmp.Or(os.Getenv("STREAMGUARD_SENTINEL_PASSWORD"), c.Sentinel.Password)
	return errors.Join(err, c.FindPassword(os.Getenv("STREAMGUARD_PASSWORD")))
}

// An app is what every verb that talks to Redis needs.
type app struct {
	config    *config.Config
	redis     *streams.Redis
	audit     *audit.Log
	keeper    *streams.Keeper
	reclaimer *reclaim.Reclaimer
}

func withApp(c *config.Config, log *audit.Log, do func(*app) error) error {
	defer log.Close()
	u, err := upstream.New(c)
	if err != nil {
		return err
	}
	defer u.Close()
	a := &app{config: c, redis: &streams.Redis{Upstream: u}, audit: log}
	a.keeper, a.reclaimer = streams.NewKeeper(a.redis, a.audit, c.Rules), reclaim.New(a.redis, a.audit)
	return do(a)
}

func (a *app) sweeper() *sweep.Sweeper {
	return &sweep.Sweeper{Redis: a.redis, Keeper: a.keeper, Reclaimer: a.reclaimer}
}

func (a *app) parts(m *monitor.Monitor) proxy.Parts {
	return proxy.Parts{Redis: a.redis, Keeper: a.keeper, Reclaimer: a.reclaimer, Audit: a.audit, Monitor: m}
}

// with loads the config and calls do.
func (f *Flags) with(do func(*app) error) error {
	c, err := f.load()
	if err != nil {
		return err
	}
	return withApp(c, audit.Open(c.AuditLog), do)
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

// reading is with, for a verb that changes nothing and so needs no config and no audit.
// If Redis is unreachable, do is told why, and look-ups find every stream empty.
func (f *Flags) reading(ctx context.Context, do func(a *app, unreachable error) error) error {
	c, err := f.load()
	if errors.Is(err, fs.ErrNotExist) && c == nil && f.Config == "" {
		c = config.Default()
		err = f.apply(c)
	}
	if err != nil {
		return err
	}
	return withApp(c, audit.Open(os.DevNull), func(a *app) error {
		a.redis.Mode = streams.ReadOnly
		switch err := a.redis.Ping(ctx); {
		case err == nil || redis.IsPermissionError(err) && a.redis.Layout().Known:
			return do(a, nil)
		case errors.Is(err, upstream.ErrLogin):
			return err
		default:
			a.redis.Mode = streams.Offline
			return do(a, err)
		}
	})
}
