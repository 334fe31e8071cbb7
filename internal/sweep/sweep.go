// Package sweep finds the governed streams in every database and holds them to their
// rules, so that quiet streams expire and those written around the proxy are bounded.
package sweep

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"streamguard/internal/streams"
	"streamguard/rules"
)

const (
	// scanCount keeps one SCAN to about half a millisecond of Redis's time.
	scanCount = 500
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
	Redis  *streams.Redis
	Keeper *streams.Keeper
	Rules  rules.Set
	Keys   []string // if set, only these are swept
	Force  bool     // make deferred cuts

	budget *rate.Limiter // in nanoseconds of looking; nil for full speed
}

// Run makes a pass at once and then one each interval, until ctx ends.
func (s *Sweeper) Run(ctx context.Context, interval time.Duration) {
	s.budget = rate.NewLimiter(rate.Limit(lookingShare*float64(time.Second)), int(firstLook))
	for failing := false; ctx.Err() == nil; {
		next, allMet := time.Now().Add(interval), true
		err := s.Pass(ctx, func(r streams.Report) { allMet = allMet && r.Met })
		switch {
		case ctx.Err() != nil:
		case err != nil:
			s.Keeper.Distrust()
			if next = time.Now().Add(min(interval, retryAfter)); !failing {
				slog.Error("sweeps are failing, so quiet streams are not trimmed", "error", err)
			}
		case allMet:
			s.Keeper.AllMet()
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
	dbs, err := s.Redis.Databases(ctx)
	if err != nil {
		return fmt.Errorf("cannot list Redis's databases: %w", err)
	}
	for _, db := range dbs {
		if !s.Rules.InDB(db) {
			continue
		}
		if err := s.passDB(ctx, db, report); err != nil {
			return fmt.Errorf("cannot find the streams in database %d: %w", db, err)
		}
	}
	return ctx.Err()
}

func (s *Sweeper) passDB(ctx context.Context, db int, report func(streams.Report)) error {
	pace := func(looking time.Duration) {
		if s.budget != nil {
			sleep(ctx, s.budget.ReserveN(time.Now(), int(min(looking, firstLook))).Delay())
		}
	}
	for cursor := uint64(0); ; {
		start := time.Now()
		keys, next, err := s.find(ctx, db, cursor)
		if err != nil {
			return err
		}
		pace(time.Since(start))
		for _, r := range s.Keeper.Sweep(ctx, db, keys, s.Rules, s.Force, pace) {
			report(r)
		}
		if cursor = next; cursor == 0 {
			return nil
		}
	}
}

// find returns a page of the keys that hold streams.
func (s *Sweeper) find(ctx context.Context, db int, cursor uint64) (keys []string, next uint64, err error) {
	client := s.Redis.DB(db)
	if s.Keys == nil {
		return client.ScanType(ctx, cursor, "", scanCount, "stream").Result()
	}
	for _, key := range s.Keys {
		kind, err := client.Type(ctx, key).Result()
		if err != nil {
			return nil, 0, err
		}
		if kind == "stream" {
			keys = append(keys, key)
		}
	}
	return keys, 0, nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
