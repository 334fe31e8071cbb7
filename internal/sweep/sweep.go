// Package sweep finds the governed streams in every database and holds them to their
// rules, so that quiet streams expire and those written around the proxy are bounded.
package sweep

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"streamguard/internal/clock"
	"streamguard/internal/reclaim"
	"streamguard/internal/streams"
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
	Keys      []string // if set, only these are swept
	Force     bool     // make deferred cuts

	budget *rate.Limiter // in nanoseconds of looking; nil for full speed
}

// Run makes a pass at once and then one each interval, until ctx ends. ended is given the
// summary of each, or its error.
func (s *Sweeper) Run(ctx context.Context, interval time.Duration, ended func(*Summary, error)) {
	s.budget = rate.NewLimiter(rate.Limit(lookingShare*float64(time.Second)), int(firstLook))
	for failing := false; ; {
		start, summary := time.Now(), &Summary{ByRule: map[string]*Totals{}}
		next := start.Add(interval)
		err := s.Pass(ctx, summary.add)
		if s.detail(ctx, summary); ctx.Err() != nil {
			return
		}
		summary.Ended, summary.Took = time.Now(), time.Since(start)
		if ended(summary, err); err != nil {
			if next = time.Now().Add(min(interval, retryAfter)); !failing {
				slog.Error("sweeps are failing, so quiet streams are not trimmed", "error", err)
			}
		}
		if failing && err == nil {
			slog.Info("sweeps are working again")
		}
		failing = err != nil
		clock.Sleep(ctx, time.Until(next))
	}
}

// Pass sweeps once. Trouble with one stream goes into its report and does not end the pass.
func (s *Sweeper) Pass(ctx context.Context, report func(streams.Report)) error {
	set := s.Keeper.Rules()
	if len(set.Set) == 0 {
		return nil
	}
	pace := func(looking time.Duration) { s.pace(ctx, looking) }
	allMet := true
	page := func(db int, keys []string) bool {
		s.Reclaimer.Tidy(ctx, db, keys, set, pace) // first, since it can raise the floor
		for _, r := range s.Keeper.Sweep(ctx, db, keys, s.Force, pace) {
			allMet = allMet && r.Met
			report(r)
		}
		return true
	}
	if s.Keys != nil {
		dbs, err := s.Redis.Databases(ctx, set.Set, nil)
		swept := map[int]bool{} // in a Cluster, each node has the database
		for _, d := range dbs {
			if !swept[d.DB] {
				swept[d.DB] = page(d.DB, s.Keys)
			}
		}
		return errors.Join(err, ctx.Err())
	}

	before, steadyBefore := s.Redis.Placement(ctx)
	end := s.Keeper.BeginPass()
	dbs, err := s.Redis.Databases(ctx, set.Set, nil)
	if err = errors.Join(err, streams.EachStream(ctx, dbs, pace, page), ctx.Err()); err != nil {
		s.Keeper.Distrust()
		return err
	}
	// A stream that moved between nodes may have been missed.
	if after, steady := s.Redis.Placement(ctx); steady && steadyBefore && after == before {
		end(allMet)
	}
	return nil
}

// pace waits for as long as it takes to earn the time spent looking.
func (s *Sweeper) pace(ctx context.Context, looking time.Duration) {
	if s.budget != nil {
		clock.Sleep(ctx, s.budget.ReserveN(time.Now(), int(min(looking, firstLook))).Delay())
	}
}
