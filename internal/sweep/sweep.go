// Package sweep finds the governed streams in every database and holds them to their
// rules, so that quiet streams expire and those written around the proxy are bounded.
package sweep

import (
	"context"
	"errors"
	"time"

	"streamguard/internal/inspect"
	"streamguard/internal/reclaim"
	"streamguard/internal/record"
	"streamguard/internal/trim"
	"streamguard/rules"
)

// A Sweeper makes passes over Redis.
type Sweeper struct {
	Redis     *inspect.Redis
	Record    *record.Record
	Trimmer   *trim.Trimmer
	Reclaimer *reclaim.Reclaimer
}

// Pass sweeps one database or all, at full speed. Trouble with one stream goes into its report and does not end the pass.
func (s *Sweeper) Pass(ctx context.Context, only int, report func(*trim.Report)) error {
	set := s.Record.Rules().Set
	if len(set) == 0 {
		return nil
	}
	dbs, err := s.Redis.Databases(ctx, set, nil)
	return errors.Join(err, inspect.EachStream(ctx, inspect.Only(dbs, only), nil, func(db int, keys []string) bool {
		s.Streams(ctx, db, keys, s.Record.For, report)
		return ctx.Err() == nil
	}), ctx.Err())
}

// Streams sweeps some keys of one node, by the rules that ruleFor gives them.
func (s *Sweeper) Streams(ctx context.Context, db int, keys []string, ruleFor func(int, []byte) *rules.Rule, report func(*trim.Report)) {
	for _, r := range s.sweep(ctx, db, keys, ruleFor, func(time.Duration) {}) {
		report(r)
	}
}

func (s *Sweeper) sweep(ctx context.Context, db int, keys []string, ruleFor func(int, []byte) *rules.Rule, pace func(time.Duration)) []*trim.Report {
	s.Reclaimer.Tidy(ctx, db, keys, s.Record.Rules(), pace) // first, since it can raise the floor
	return s.Trimmer.Sweep(ctx, db, keys, ruleFor, pace)
}
