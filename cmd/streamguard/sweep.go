package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"streamguard/internal/inspect"
	"streamguard/internal/trim"
	"streamguard/rules"
)

type sweepCommand struct {
	Keys []string  `arg:"" optional:"" name:"key" help:"Sweep only these streams."`
	DB   *database `help:"Sweep only this database." placeholder:"N"`
	Yes  bool      `help:"Confirm the limits of the rules that are held. With a key, cut that stream and confirm nothing."`
	JSON bool      `help:"Report as JSON."`
}

func (*sweepCommand) Help() string {
	return `It does what streamguard plan shows.

Examples:

	streamguard sweep
	streamguard sweep --yes orders:eu`
}

// Validate implements kong's check of the arguments.
func (c *sweepCommand) Validate() error {
	if c.Yes && c.DB != nil && len(c.Keys) == 0 {
		return errors.New("--yes confirms rules for every database; with --db, name the streams to cut")
	}
	return nil
}

type sweepResult struct {
	Streams  int            `json:"streams"`
	Removed  int64          `json:"removed"`
	Deferred int            `json:"deferred"`
	Failed   int            `json:"failed"`
	Held     []string       `json:"held"`
	Reports  []*trim.Report `json:"reports"` // only where something happened or stood in the way

	byName map[rules.Name]*trim.Report
}

func (c *sweepCommand) Run(ctx context.Context, flags *Flags) error {
	// The report has every warning.
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})))
	return flags.connected(ctx, func(a *app) error {
		result, progress, db := sweepResult{Reports: []*trim.Report{}, Held: []string{}, byName: map[rules.Name]*trim.Report{}}, newProgress("streams", unknown), rules.AnyDB
		if c.DB != nil {
			db = int(*c.DB)
		}
		if err := c.judge(ctx, a); err != nil {
			return err
		}
		add := func(r *trim.Report) {
			result.add(r)
			progress.add(1)
		}
		var err error
		if len(c.Keys) == 0 {
			err = a.sweeper().Pass(ctx, db, add)
		} else {
			err = c.sweepKeys(ctx, a, db, add)
		}
		progress.clear()
		result.conclude()
		for _, rule := range a.record.Rules().Held() {
			result.Held = append(result.Held, rule.HoldNotice())
		}
		if result.Failed > 0 {
			err = errors.Join(err, fmt.Errorf("%d of %d streams could not be swept", result.Failed, result.Streams))
		}
		if c.JSON {
			return errors.Join(err, json.NewEncoder(os.Stdout).Encode(result))
		}
		return errors.Join(err, result.print())
	})
}

func (c *sweepCommand) judge(ctx context.Context, a *app) error {
	if c.Yes && len(c.Keys) > 0 {
		return a.record.CheckVersion(ctx)
	}
	if err := a.record.Judge(ctx); err != nil || !c.Yes {
		return err
	}
	return a.confirm(ctx, func(r *rules.Rule) rules.Hold { return rules.Hold{Backlog: r.Hold.Backlog} })
}

// sweepKeys finds the keys first, so that --yes cuts nothing if one of them could mean several streams.
func (c *sweepCommand) sweepKeys(ctx context.Context, a *app, only int, add func(*trim.Report)) error {
	ruleFor := a.record.For
	if c.Yes {
		ruleFor = a.record.Rules().Matcher.For
	}
	dbs, err := a.redis.Databases(ctx, a.config.Rules, nil)
	dbs, byDB := inspect.Only(dbs, only), map[int][]string{}
	for _, key := range slices.Compact(slices.Sorted(slices.Values(c.Keys))) {
		var found []int
		for _, d := range dbs { // in a Cluster, each node has the database
			s := &rules.Stream{Name: rules.Name{DB: d.DB, Key: key}, Wanted: rules.Kind}
			a.redis.Look(ctx, s)
			if (s.Exists || s.Err != nil) && ruleFor(d.DB, []byte(key)) != nil && !slices.Contains(found, d.DB) {
				found, byDB[d.DB] = append(found, d.DB), append(byDB[d.DB], key)
			}
		}
		if len(found) == 0 {
			err = errors.Join(err, fmt.Errorf("%s is not a stream that a rule governs", rules.Quote(key)))
		} else if len(found) > 1 && c.Yes {
			return fmt.Errorf("%s is a stream in the databases %v; choose one with --db", rules.Quote(key), found)
		}
	}
	a.trimmer.ReadMemory(ctx)
	for _, db := range slices.Sorted(maps.Keys(byDB)) {
		a.sweeper().Streams(ctx, db, byDB[db], ruleFor, add)
	}
	return errors.Join(err, ctx.Err())
}

func (s *sweepResult) add(r *trim.Report) {
	if s.Removed += r.Removed; !r.Again {
		s.Streams++
	}
	if earlier := s.byName[r.Name]; earlier != nil {
		r.Removed, r.GroupsDestroyed = r.Removed+earlier.Removed, r.GroupsDestroyed+earlier.GroupsDestroyed
		*earlier = *r
	} else if r.Removed > 0 || r.WouldRemove > 0 || r.Note != "" || r.Deferred || r.Retired || r.GroupsDestroyed > 0 {
		s.Reports, s.byName[r.Name] = append(s.Reports, r), r
	}
}

// conclude follows the last report.
func (s *sweepResult) conclude() {
	for _, r := range s.Reports {
		note := func(applies bool, format string, args ...any) {
			if applies {
				r.Note = strings.TrimSpace(fmt.Sprintf(format, args...) + " " + r.Note)
			}
		}
		note(r.Deferred, "its rule is held.")
		note(r.WouldRemove > 0, "observed: %d would go.", r.WouldRemove)
		note(r.GroupsDestroyed > 0, "groups destroyed at group_ttl: %d.", r.GroupsDestroyed)
		note(r.Retired, "removed at max_idle.")
		if r.Deferred {
			s.Deferred++
		}
		if r.Failed {
			s.Failed++
		}
	}
}

func (s *sweepResult) print() error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if len(s.Reports) > 0 {
		fmt.Fprintln(table, "DB\tSTREAM\tRULE\tREMOVED\tLEFT\tNOTE")
	}
	const mostHeld = 10 // the totals count the rest
	held := 0
	for _, r := range s.Reports {
		if r.Deferred && r.Removed == 0 && !r.Failed {
			if held++; held > mostHeld {
				continue
			}
		}
		fmt.Fprintf(table, "%d\t%s\t%s\t%d\t%d\t%s\n", r.DB, r.Key, rules.Escape(r.Rule), r.Removed, r.Length, r.Note)
	}
	fmt.Fprintf(table, "Streams swept: %d. Entries removed: %d. Streams whose rule is held: %d.\n", s.Streams, s.Removed, s.Deferred)
	for _, notice := range s.Held {
		fmt.Fprintln(table, "The", notice)
	}
	return table.Flush()
}
