package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"streamguard/internal/audit"
	"streamguard/internal/trim"
	"streamguard/rules"
)

type purgeCommand struct {
	operation
	IDs []entryID `arg:"" optional:"" name:"id" help:"The entries to remove. With neither these nor --before, all are."`
}

func (*purgeCommand) Help() string {
	return `Examples:

	streamguard purge orders:eu
	streamguard purge orders:eu --before 1700000000000-0 --yes`
}

type purgeResult struct {
	Applied bool  `json:"applied"`
	Removed int64 `json:"removed"`
	Pending int64 `json:"pending_cleared"`
}

// Validate implements kong's check of the arguments.
func (c *purgeCommand) Validate() error {
	if len(c.IDs) > 0 && c.Before != nil {
		return errors.New("give either IDs or --before")
	}
	return nil
}

func (c *purgeCommand) Run(ctx context.Context, flags *Flags) error {
	return flags.connected(ctx, func(a *app) error {
		target, rule, err := c.open(ctx, a)
		if err != nil {
			return err
		}
		result, event := purgeResult{Applied: c.Yes}, audit.Event{Action: audit.Purge}
		if len(c.IDs) > 0 {
			ids := make([]rules.ID, len(c.IDs))
			for i, id := range c.IDs {
				ids[i] = id.ID
			}
			slices.SortFunc(ids, rules.ID.Compare)
			result.Removed, result.Pending, err = target.PurgeIDs(ctx, slices.Compact(ids), c.Yes)
		} else {
			event.Trim.By = rules.ByID
			event.Trim.ID, err = c.purgeOldest(ctx, target, rule, &result)
		}
		event.Removed = result.Removed
		c.record(a, rule, event, err)
		if err != nil {
			return err
		}
		return report(c.JSON, result, c.advise(fmt.Sprintf("Stream %s: %d of %d entries %s, %d pending IDs %s.",
			rules.Quote(c.Key), result.Removed, target.Len, c.tense("removed"), result.Pending, c.tense("cleared"))))
	})
}

func (c *purgeCommand) purgeOldest(ctx context.Context, target *trim.Target, rule *rules.Rule, result *purgeResult) (before rules.ID, err error) {
	most := int64(rules.DefaultMaxTrim)
	if rule != nil {
		most = rule.MaxTrim
	}
	before = rules.End
	if c.Before != nil {
		before = c.Before.ID
	}
	before, err = target.Bound(ctx, before)
	if err == nil {
		result.Removed, err = target.Purge(ctx, before, most, c.Yes)
	}
	for i := 0; i < len(target.Groups) && err == nil; i++ {
		var n int64
		n, err = target.Clear(ctx, target.Groups[i].Name, before, c.Yes)
		result.Pending += n
	}
	return before, err
}
