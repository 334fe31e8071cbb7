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
	"streamguard/internal/upstream"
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
// The limits that streams share are known only at its end, and some streams are then reported again.
func (s *Sweeper) Pass(ctx context.Context, only int, report func(*trim.Report)) error {
	set := s.Record.Rules().Set
	if len(set) == 0 {
		return nil
	}
	s.Trimmer.ReadMemory(ctx)
	dbs, err := s.Redis.Databases(ctx, set, nil)
	err = errors.Join(err, inspect.EachStream(ctx, inspect.Only(dbs, only), nil, func(db int, keys []string) bool {
		s.Streams(ctx, db, keys, s.Record.For, report)
		s.Reclaimer.Expire(ctx, db, keys, s.Record.Rules(), unpaced)
		return ctx.Err() == nil
	}))
	s.Trimmer.Ledger.Settle(func(db int, keys ...string) {
		byNode := map[*upstream.Node][]string{}
		for _, key := range keys {
			byNode[s.Redis.Owner(key)] = append(byNode[s.Redis.Owner(key)], key)
		}
		for _, keys := range byNode {
			s.Streams(ctx, db, keys, s.Record.For, func(r *trim.Report) {
				r.Again = true
				report(r)
			})
		}
	})
	_, untidy := s.TidyArchives(ctx, only)
	return errors.Join(err, untidy, ctx.Err())
}

func unpaced(time.Duration) {}

// Streams sweeps some keys of one node, by the rules that ruleFor gives them.
func (s *Sweeper) Streams(ctx context.Context, db int, keys []string, ruleFor func(int, []byte) *rules.Rule, report func(*trim.Report)) {
	for _, r := range s.sweep(ctx, db, keys, ruleFor, unpaced) {
		report(r)
	}
}

func (s *Sweeper) sweep(ctx context.Context, db int, keys []string, ruleFor func(int, []byte) *rules.Rule, pace func(time.Duration)) []*trim.Report {
	s.Reclaimer.Tidy(ctx, db, keys, s.Record.Rules(), pace) // first, since it can raise the floor
	return s.Trimmer.Sweep(ctx, db, keys, ruleFor, pace)
}
