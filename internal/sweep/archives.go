package sweep

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"streamguard/internal/archive"
	"streamguard/internal/clock"
	"streamguard/rules"
)

// Usage is what the archives hold, by the name of the rule.
type Usage map[string]rules.Amount

// TidyArchives removes what is past keep and hard_max_age, in one database or all, and merges
// small files. Those of a key that no rule archives there any more are left alone.
func (s *Sweeper) TidyArchives(ctx context.Context, only int) (usage Usage, err error) {
	in, usage := s.Record.Rules(), Usage{}
	var archiving rules.Set
	for _, rule := range in.Set {
		if rule.Archives() {
			archiving = append(archiving, rule)
		}
	}
	if archiving == nil {
		return usage, nil
	}
	now, err := s.Redis.Entry().DB(0).Time(ctx).Result()
	if err != nil {
		return nil, err
	}
	skew := time.Since(now)
	for _, rule := range archiving {
		_, failure := s.Trimmer.Archives.For(rule).Identify(ctx, false)
		err = cmp.Or(err, failure)
	}
	for _, first := range archive.Of(archiving) {
		ruleFor, dbs := s.Trimmer.ArchivedIn(first.Archive.To), map[int]bool{}
		unlisted := s.Trimmer.Archives.For(first).EachFolder(ctx, func(name rules.Name, named bool, d *archive.Folder) error {
			rule := ruleFor(name)
			if !named || rule == nil || only != rules.AnyDB && only != name.DB {
				return nil
			}
			usage[rule.Name], dbs[name.DB] = usage[rule.Name].Plus(d.Files.Amount()), true
			err = cmp.Or(err, s.Trimmer.Archives.For(rule).Reconcile(ctx, name, rule, d))
			if !rule.Unconfirmed && !rules.Skewed(skew) {
				err = cmp.Or(err, s.Trimmer.TidyArchive(ctx, name, rule, d, time.Now().Add(-skew)))
			}
			return ctx.Err()
		})
		err = cmp.Or(err, unlisted, s.Trimmer.Archives.For(first).FinishFlushes(ctx, ruleFor, slices.Collect(maps.Keys(dbs))))
	}
	return usage, err
}

// A round of tidying lists every file, so it comes after tidyEvery sweep intervals, and rests for tidyRest times as long as it took.
const tidyEvery, tidyRest = 6, 10

// KeepArchives tidies the archives until ctx ends. ended is given the outcome of each round.
func (s *Sweeper) KeepArchives(ctx context.Context, interval time.Duration, ended func(Usage, error)) {
	for failing := false; ctx.Err() == nil; {
		turn, cancel := s.Record.While(ctx)
		start := time.Now()
		if usage, err := s.TidyArchives(turn, rules.AnyDB); turn.Err() == nil {
			if ended(usage, err); err != nil && !failing {
				slog.Error("an archive cannot be tidied", "error", err)
			}
			failing = err != nil
		}
		rest := tidyEvery * interval
		if failing {
			rest = min(rest, tidyEvery*retryAfter)
		}
		clock.Sleep(turn, max(rest, tidyRest*time.Since(start)))
		cancel()
	}
}
