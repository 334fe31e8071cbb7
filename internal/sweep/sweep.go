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
	"streamguard/internal/inspect"
	"streamguard/internal/reclaim"
	"streamguard/internal/record"
	"streamguard/internal/trim"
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
	Redis     *inspect.Redis
	Record    *record.Record
	Trimmer   *trim.Trimmer
	Reclaimer *reclaim.Reclaimer

	budget *rate.Limiter // in nanoseconds of looking; nil for full speed
}

// Run makes a pass at once, then one each interval and whenever the rules change, until ctx
// ends. ended is given the summary of each, or its error.
func (s *Sweeper) Run(ctx context.Context, interval time.Duration, ended func(*Summary, error)) {
	s.budget = rate.NewLimiter(rate.Limit(lookingShare*float64(time.Second)), int(firstLook))
	for failing := false; ctx.Err() == nil; {
		turn, cancel := s.Record.While(ctx)
		start, summary := time.Now(), &Summary{ByRule: map[string]*Totals{}}
		next := start.Add(interval)
		err := s.Pass(turn, rules.AnyDB, summary.add)
		s.detail(turn, summary)
		if turn.Err() == nil {
			summary.Ended, summary.Took = time.Now(), time.Since(start)
			ended(summary, err)
			if err != nil && !failing {
				slog.Error("sweeps are failing, so quiet streams are not trimmed", "error", err)
			} else if err == nil && failing {
				slog.Info("sweeps are working again")
			}
			failing = err != nil
		}
		if err != nil {
			next = time.Now().Add(min(interval, retryAfter))
		}
		clock.Sleep(turn, time.Until(next))
		cancel()
	}
}

// Pass sweeps one database or all. Trouble with one stream goes into its report and does not end the pass.
func (s *Sweeper) Pass(ctx context.Context, only int, report func(*trim.Report)) error {
	in := s.Record.Rules()
	if len(in.Set) == 0 {
		return nil
	}
	pace := func(looking time.Duration) { s.pace(ctx, looking) }
	dbs, err := s.Redis.Databases(ctx, in.Set, nil)
	err = errors.Join(err, inspect.EachStream(ctx, inspect.Only(dbs, only), pace, func(db int, keys []string) bool {
		s.Streams(ctx, db, keys, s.Record.For, report)
		return ctx.Err() == nil
	}), ctx.Err())
	if err == nil && only == rules.AnyDB {
		s.Trimmer.Table.SetSwept(in)
	}
	return err
}

// Streams sweeps some keys, by the rules that ruleFor gives them.
func (s *Sweeper) Streams(ctx context.Context, db int, keys []string, ruleFor func(int, []byte) *rules.Rule, report func(*trim.Report)) {
	pace := func(looking time.Duration) { s.pace(ctx, looking) }
	s.Reclaimer.Tidy(ctx, db, keys, s.Record.Rules(), pace) // first, since it can raise the floor
	for _, r := range s.Trimmer.Sweep(ctx, db, keys, ruleFor, pace) {
		report(r)
	}
}

// pace waits for as long as it takes to earn the time spent looking.
func (s *Sweeper) pace(ctx context.Context, looking time.Duration) {
	if s.budget != nil {
		clock.Sleep(ctx, s.budget.ReserveN(time.Now(), int(min(looking, firstLook))).Delay())
	}
}
