package main

import (
	"context"
	"fmt"
	"slices"

	"streamguard/internal/audit"
	"streamguard/rules"
)

type releaseCommand struct {
	operation
	Group string `arg:"" help:"The group that is to give entries up."`
}

func (*releaseCommand) Help() string {
	return `Examples:

	streamguard release orders:eu billing
	streamguard release orders:eu billing --yes`
}

type releaseResult struct {
	Applied      bool     `json:"applied"`
	Before       string   `json:"before"`
	Skipped      int64    `json:"skipped"`
	Acknowledged int64    `json:"acknowledged"`
	AlsoHeldBy   []string `json:"also_held_by"`
}

func (c *releaseCommand) Run(ctx context.Context, flags *Flags) error {
	return flags.connected(ctx, func(a *app) error {
		target, rule, err := c.open(ctx, a)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(target.Groups, func(g rules.Group) bool { return g.Name == c.Group })
		var before rules.ID
		switch {
		case i < 0:
			return fmt.Errorf("stream %s has no group %s", rules.Quote(c.Key), rules.Quote(c.Group))
		case c.Before != nil:
			before = c.Before.ID
		case rule == nil:
			return fmt.Errorf("no rule governs %s, so it has no backlog; say how far to go with --before", rules.Quote(c.Key))
		default:
			before, err = target.PastBacklog(ctx)
		}
		if err != nil {
			return err
		}

		result := releaseResult{Applied: c.Yes, Before: before.String(), AlsoHeldBy: []string{}}
		for _, g := range target.Groups {
			if g.Name != c.Group && rule != nil && rule.Protects(g.Name) && g.Needs.Before(before) {
				result.AlsoHeldBy = append(result.AlsoHeldBy, rules.Escape(g.Name))
			}
		}
		// The position first: then no consumer can take one of these after the pending list is cleared.
		result.Skipped, err = target.Skip(ctx, &target.Groups[i], before, c.Yes)
		if err == nil {
			result.Acknowledged, err = target.Clear(ctx, c.Group, before, c.Yes)
		}
		c.record(a, rule, audit.Event{
			Action: audit.Release, Group: c.Group, Trim: rules.Trim{By: rules.ByID, ID: before}, Entries: result.Skipped + result.Acknowledged,
		}, err)
		if err != nil {
			return err
		}
		text := fmt.Sprintf("Group %s, before %s: %d unread entries %s, %d pending entries %s.",
			rules.Quote(c.Group), before, result.Skipped, c.tense("skipped"), result.Acknowledged, c.tense("acknowledged"))
		for _, name := range result.AlsoHeldBy {
			text += fmt.Sprintf("\nGroup %s needs some of them too, so they stay until it catches up or is released.", name)
		}
		return report(c.JSON, result, c.advise(text))
	})
}
