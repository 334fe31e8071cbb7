package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"

	"streamguard/internal/plan"
	"streamguard/rules"
)

type planCommand struct {
	Rule          string      `help:"Only this rule's streams." placeholder:"NAME"`
	Match         *rules.Glob `help:"Only the streams whose keys match." placeholder:"GLOB"`
	All           bool        `help:"List every stream and every finding."`
	FailOnRemoval bool        `help:"Exit with 1 if a rule that enforces, held or not, would remove entries, streams or groups."`
	JSON          bool        `help:"Report as JSON."`
}

func (*planCommand) Help() string {
	return `It needs only a read-only Redis user, and no config file.

Examples:

	streamguard plan --upstream redis.internal:6379
	streamguard plan --rule orders --all
	streamguard plan --config new.toml --fail-on-removal
	streamguard plan --config new.toml --json | jq '.governed[] | select(.full)'`
}

func (c *planCommand) Run(ctx context.Context, flags *Flags) error {
	return flags.previewed(ctx, false, func(a *app) error {
		scope := plan.Scope{Rule: c.Rule}
		if _, err := a.ruleNamed(c.Rule); c.Rule != "" && err != nil {
			return err
		}
		if c.Match != nil {
			scope.Match = rules.Globs{*c.Match}
		}
		progress := newProgress("streams", unknown)
		p, err := plan.Make(ctx, a.redis, a.record, a.config.TotalBacklog, scope, progress.add)
		progress.clear()
		if err != nil {
			return err
		}
		if slices.ContainsFunc(slices.Concat(p.Governed, p.Uncovered), func(s *plan.Stream) bool { return s.Failed }) {
			err = errors.New("some streams could not be read, so the plan is not complete")
		}
		if c.FailOnRemoval && p.Removes() {
			err = errors.Join(err, errors.New("these rules would remove something, and --fail-on-removal was given"))
		}
		if c.JSON {
			return errors.Join(err, json.NewEncoder(os.Stdout).Encode(p))
		}
		return errors.Join(err, p.Print(os.Stdout, c.All))
	})
}
