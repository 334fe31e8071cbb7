package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"streamguard/internal/streams"
	"streamguard/rules"
)

type sweepCommand struct {
	Keys []string `arg:"" optional:"" name:"key" help:"Sweep only these streams, in every database that has them."`
	Yes  bool     `help:"Also make deferred cuts: those that remove over half of a stream and over 10,000 entries."`
	JSON bool     `help:"Report as JSON."`
}

func (*sweepCommand) Help() string {
	return `It does what streamguard plan shows.

Examples:

	streamguard sweep
	streamguard sweep --yes orders:eu`
}

type sweepResult struct {
	Streams  int              `json:"streams"`
	Removed  int64            `json:"removed"`
	Deferred int              `json:"deferred"`
	Failed   int              `json:"failed"`
	Reports  []streams.Report `json:"reports"` // only where something happened or stood in the way
}

func (c *sweepCommand) Run(ctx context.Context, flags *Flags) error {
	// The report has every warning.
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})))
	return flags.connected(ctx, func(a *app) error {
		missing := map[string]bool{}
		for _, key := range c.Keys {
			missing[rules.Escape(key)] = true
		}
		result := sweepResult{Reports: []streams.Report{}}
		sweeper := a.sweeper()
		sweeper.Keys, sweeper.Force = slices.Compact(slices.Sorted(slices.Values(c.Keys))), c.Yes
		progress := newProgress()
		err := sweeper.Pass(ctx, func(r streams.Report) {
			delete(missing, r.Key)
			result.add(r)
			progress.show(result.Streams)
		})
		progress.clear()
		for _, key := range sweeper.Keys {
			if missing[rules.Escape(key)] {
				err = errors.Join(err, fmt.Errorf("%s is not a stream that a rule governs", rules.Quote(key)))
			}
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

func (s *sweepResult) add(r streams.Report) {
	s.Streams++
	s.Removed += r.Removed
	if r.Deferred {
		s.Deferred++
	}
	if r.Failed {
		s.Failed++
	}
	if r.WouldRemove > 0 {
		r.Note = strings.TrimSpace(fmt.Sprintf("observed: %d would go. %s", r.WouldRemove, r.Note))
	}
	if r.Removed > 0 || r.Note != "" {
		s.Reports = append(s.Reports, r)
	}
}

func (s *sweepResult) print() error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if len(s.Reports) > 0 {
		fmt.Fprintln(table, "DB\tSTREAM\tRULE\tREMOVED\tLEFT\tNOTE")
	}
	for _, r := range s.Reports {
		fmt.Fprintf(table, "%d\t%s\t%s\t%d\t%d\t%s\n", r.DB, r.Key, rules.Escape(r.Rule), r.Removed, r.Length, r.Note)
	}
	fmt.Fprintf(table, "Streams swept: %d. Entries removed: %d. Cuts deferred: %d.\n", s.Streams, s.Removed, s.Deferred)
	return table.Flush()
}
