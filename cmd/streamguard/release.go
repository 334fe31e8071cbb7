package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"streamguard/internal/audit"
	"streamguard/internal/plan"
	"streamguard/internal/trim"
	"streamguard/rules"
)

type releaseCommand struct {
	place
	consent
	Before *moment `help:"Give up the entries older than this ID, date (UTC unless it says) or duration." placeholder:"WHEN"`
	Group  string  `arg:"" help:"The group that is to give entries up."`
}

func (*releaseCommand) Help() string {
	return `Examples:

	streamguard release orders:eu billing
	streamguard release orders:eu billing --before 7d --yes`
}

type releaseResult struct {
	Applied      bool     `json:"applied"`
	Before       string   `json:"before"`
	Skipped      int64    `json:"skipped"`
	Acknowledged int64    `json:"acknowledged"`
	Removed      int64    `json:"removed"`
	AlsoHeldBy   []string `json:"also_held_by"`
}

func (c *releaseCommand) Run(ctx context.Context, flags *Flags) error {
	return flags.connected(ctx, func(a *app) error {
		if err := c.prepare(ctx, a); err != nil {
			return err
		}
		rule := a.record.For(int(c.DB), []byte(c.Key))
		target, err := a.trimmer.Target(ctx, c.name(), rule)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(target.Groups, func(g rules.Group) bool { return g.Name == c.Group })
		var before rules.ID
		switch {
		case !target.Exists:
			return noSuchStream(c.name())
		case i < 0:
			return fmt.Errorf("stream %s has no group %s", rules.Quote(c.Key), rules.Quote(c.Group))
		case c.Before != nil:
			before, err = c.Before.ID, c.Before.fits(c.Key, target.First)
		case rule == nil:
			return fmt.Errorf("no rule governs %s, so it has no backlog; say how far to go with --before", rules.Quote(c.Key))
		default:
			if target.Pressure, err = plan.NewSurveyor(ctx, a.redis, a.record.Rules(), a.config.TotalBacklog).Pressure(ctx, c.name(), rule); err == nil {
				before, err = target.PastBacklog(ctx)
			}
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
		if c.Yes {
			a.recordOn(c.name(), audit.Event{
				Action: audit.Release, Group: c.Group, Trim: rules.Trim{By: rules.ByID, ID: before}, Entries: result.Skipped + result.Acknowledged, Before: before,
			}, err)
		}
		if err != nil {
			return err
		}
		text := fmt.Sprintf("Group %s, before %s: %d unread entries %s, %d pending entries %s.",
			rules.Quote(c.Group), before, result.Skipped, c.tense("skipped"), result.Acknowledged, c.tense("acknowledged"))
		if c.Yes {
			a.sweeper().Streams(ctx, int(c.DB), []string{c.Key}, a.record.For, func(r *trim.Report) {
				result.Removed, text = r.Removed, strings.TrimSpace(text+fmt.Sprintf("\nThe limits have since removed %d entries, and %d are left. %s", r.Removed, r.Length, r.Note))
			})
		}
		for _, name := range result.AlsoHeldBy {
			text += fmt.Sprintf("\nGroup %s needs some of them too, so they stay until it catches up or is released.", name)
		}
		return report(c.JSON, result, c.advise(text))
	})
}
