package main

import (
	"context"
	"fmt"
	"slices"

	"streamguard/internal/audit"
	"streamguard/rules"
)

type confirmCommand struct {
	Rule string `arg:"" help:"The rule's name, as in the config."`
	Yes  bool   `help:"Do it. Without this, only show what the rule would remove."`
	JSON bool   `help:"Report as JSON."`
}

func (*confirmCommand) Help() string {
	return `Every proxy with the same rules follows within a second.

Examples:

	streamguard confirm orders
	streamguard confirm orders --yes`
}

type confirmResult struct {
	Applied     bool       `json:"applied"`
	Held        bool       `json:"held"`
	Why         rules.Hold `json:"why"`
	Streams     int        `json:"streams"`
	Entries     int64      `json:"entries"`
	WouldRemove int64      `json:"would_remove"`
}

func (c *confirmCommand) Run(ctx context.Context, flags *Flags) error {
	return flags.previewed(ctx, c.Yes, func(a *app) error { return c.run(ctx, a) })
}

func (c *confirmCommand) run(ctx context.Context, a *app) error {
	at, err := a.ruleNamed(c.Rule)
	if err != nil {
		return err
	}
	if err := a.record.Judge(ctx); err != nil {
		return err
	}
	rule := a.record.Rules().Set[at]
	if !rule.Hold.Held() {
		return report(c.JSON, confirmResult{}, fmt.Sprintf("Rule %s is not held, so there is nothing to confirm.", rules.Quote(c.Rule)))
	}
	if err := a.record.Trouble(); err != nil && c.Yes {
		return fmt.Errorf("%w; without that, make the cuts, and then reload the proxies: streamguard sweep --yes", err)
	}
	judgements, err := a.record.Weigh(ctx)
	if err != nil {
		return err
	}
	j := &judgements[at]
	result := confirmResult{c.Yes, !c.Yes, rule.Hold, j.Streams, j.Total.Entries, j.Lost.Entries}
	text := fmt.Sprintf("Rule %s is held, because %s.\nAs the streams are now, and once no group lags, %s.\nNothing was changed. Add --yes to confirm it.",
		rules.Quote(c.Rule), rule.Hold, j.Summary())
	if c.Yes {
		err = a.confirm(ctx, func(r *rules.Rule) rules.Hold {
			if r.Name == c.Rule {
				return rules.Hold{}
			}
			return r.Hold
		})
		text = fmt.Sprintf("Rule %s is confirmed. Once no group lags, %s.", rules.Quote(c.Rule), j.Summary())
	}
	if err != nil {
		return err
	}
	return report(c.JSON, result, text)
}

// confirm leaves each rule the hold that remains returns for it, and audits those that change.
func (a *app) confirm(ctx context.Context, remains func(*rules.Rule) rules.Hold) error {
	changed := slices.DeleteFunc(a.record.Rules().Held(), func(r *rules.Rule) bool { return remains(r) == r.Hold })
	if len(changed) == 0 {
		return nil
	}
	err := a.audit.Writable()
	if err == nil {
		err = a.record.Confirm(ctx, remains)
	}
	for _, rule := range changed {
		a.recordOperator(audit.Event{Action: audit.Confirm, Rule: rule.Name}, err)
	}
	return err
}
