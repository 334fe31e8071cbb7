package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"

	"streamguard/internal/plan"
)

type planCommand struct {
	JSON bool `help:"Report as JSON."`
}

func (*planCommand) Help() string {
	return `It needs only a read-only Redis user, and no config file.

Examples:

	streamguard plan --upstream redis.internal:6379
	streamguard plan --config new.toml --json | jq '.governed[] | select(.full)'`
}

func (c *planCommand) Run(ctx context.Context, flags *Flags) error {
	return flags.reading(ctx, func(a *app, unreachable error) error {
		if unreachable != nil {
			return unreachable
		}
		progress := newProgress()
		p, err := plan.Make(ctx, a.redis, a.record, progress.show)
		progress.clear()
		if err != nil {
			return err
		}
		if slices.ContainsFunc(slices.Concat(p.Governed, p.Uncovered), func(s *plan.Stream) bool { return s.Failed }) {
			err = errors.New("some streams could not be read, so the plan is not complete")
		}
		if c.JSON {
			return errors.Join(err, json.NewEncoder(os.Stdout).Encode(p))
		}
		return errors.Join(err, p.Print(os.Stdout))
	})
}
