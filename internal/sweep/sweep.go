// Package sweep finds the governed streams in every database and holds them to their
// rules, so that quiet streams expire and those written around the proxy are bounded.
package sweep

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"streamguard/internal/reclaim"
	"streamguard/internal/streams"
	"streamguard/rules"
)

const (
	// lookingShare is how much of the time a background sweeper may spend looking. It is
	// measured as round trips, which take longer than Redis does.
	lookingShare = 0.02
	// firstLook is the looking that it may do before it slows down, enough for a small keyspace.
	firstLook = 100 * time.Millisecond
	// retryAfter is the longest wait after a pass that failed.
	retryAfter = time.Second
)

// A Sweeper makes passes over Redis.
type Sweeper struct {
	Redis     *streams.Redis
	Keeper    *streams.Keeper
	Reclaimer *reclaim.Reclaimer
	Rules     rules.Set
	Keys      []string // if set, only these are swept
	Force     bool     // make deferred cuts

	budget *rate.Limiter // in nanoseconds of looking; nil for full speed
}

// Run makes a pass at once and then one each interval, until ctx ends.
func (s *Sweeper) Run(ctx context.Context, interval time.Duration) {
	s.budget = rate.NewLimiter(rate.Limit(lookingShare*float64(time.Second)), int(firstLook))
	for failing := false; ctx.Err() == nil; {
		next := time.Now().Add(interval)
		err := s.Pass(ctx, func(streams.Report) {})
		if err != nil && ctx.Err() == nil {
			if next = time.Now().Add(min(interval, retryAfter)); !failing {
				slog.Error("sweeps are failing, so quiet streams are not trimmed", "error", err)
			}
		}
		if failing && err == nil {
			slog.Info("sweeps are working again")
		}
		failing = err != nil
		sleep(ctx, time.Until(next))
	}
}

// Pass sweeps once. Trouble with one stream goes into its report and does not end the pass.
func (s *Sweeper) Pass(ctx context.Context, report func(streams.Report)) error {
	if len(s.Rules) == 0 {
		return nil
	}
	pace := func(looking time.Duration) {
		if s.budget != nil {
			sleep(ctx, s.budget.ReserveN(time.Now(), int(min(looking, firstLook))).Delay())
		}
	}
	allMet := true
	page := func(db int, keys []string) bool {
		s.Reclaimer.Tidy(ctx, db, keys, s.Rules, pace) // first, since it can raise the floor
		for _, r := range s.Keeper.Sweep(ctx, db, keys, s.Rules, s.Force, pace) {
			allMet = allMet && r.Met
			report(r)
		}
		return true
	}
	if s.Keys != nil {
		dbs, err := s.Redis.Databases(ctx, s.Rules)
		for _, db := range dbs {
			page(db, s.Keys)
		}
		return errors.Join(err, ctx.Err())
	}

	end := s.Keeper.BeginPass()
	if err := errors.Join(s.Redis.EachStream(ctx, s.Rules, nil, pace, page), ctx.Err()); err != nil {
		s.Keeper.Distrust()
		return err
	}
	end(allMet)
	return nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
