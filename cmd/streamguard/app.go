package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/internal/inspect"
	"streamguard/internal/reclaim"
	"streamguard/internal/record"
	"streamguard/internal/sweep"
	"streamguard/internal/trim"
	"streamguard/internal/upstream"
	"streamguard/rules"
)

// An app is what every verb that talks to Redis needs.
type app struct {
	config    *config.Config
	redis     *inspect.Redis
	audit     *audit.Log
	record    *record.Record
	trimmer   *trim.Trimmer
	reclaimer *reclaim.Reclaimer
}

func withApp(c *config.Config, log *audit.Log, do func(*app) error) error {
	defer log.Close()
	u, err := upstream.New(c)
	if err != nil {
		return err
	}
	defer u.Close()
	a := &app{config: c, redis: &inspect.Redis{Upstream: u}, audit: log}
	a.record = record.New(a.redis, a.audit, c)
	a.trimmer, a.reclaimer = trim.New(a.redis, a.audit, a.record.Rules), reclaim.New(a.redis, a.audit)
	a.trimmer.Ledger.SetLimit(c.TotalBacklog)
	return do(a)
}

func (a *app) sweeper() *sweep.Sweeper {
	return &sweep.Sweeper{Redis: a.redis, Record: a.record, Trimmer: a.trimmer, Reclaimer: a.reclaimer}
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
		a.audit.BePatient()
		a.audit.User = operator()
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
	if errors.Is(err, fs.ErrNotExist) && c == nil && f.given() == "" {
		c = config.Default()
		err = f.apply(c)
	}
	if err != nil {
		return err
	}
	return withApp(c, audit.Open(os.DevNull), func(a *app) error {
		a.redis.Mode = inspect.ReadOnly
		switch err := a.redis.Ping(ctx); {
		case err == nil || redis.IsPermissionError(err) && a.redis.Layout().Known:
			return do(a, nil)
		case errors.Is(err, upstream.ErrSettings):
			return err
		default:
			a.redis.Mode = inspect.Offline
			return do(a, err)
		}
	})
}

// previewed is connected for a verb that has been told to act, and otherwise reading.
func (f *Flags) previewed(ctx context.Context, acts bool, do func(*app) error) error {
	if acts {
		return f.connected(ctx, do)
	}
	return f.reading(ctx, func(a *app, unreachable error) error {
		if unreachable != nil {
			return unreachable
		}
		return do(a)
	})
}

// operator names the user that runs a verb. In a container that may be only a number.
func operator() string {
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return strconv.Itoa(os.Getuid())
}

// ruleNamed returns the place of a rule in the config.
func (a *app) ruleNamed(name string) (int, error) {
	at := slices.IndexFunc(a.config.Rules, func(r *rules.Rule) bool { return r.Name == name })
	if at < 0 {
		return 0, fmt.Errorf("the config has no rule %s; streamguard check lists them", rules.Quote(name))
	}
	return at, nil
}
