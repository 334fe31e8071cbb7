package streams

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/redis/go-redis/v9"

	"streamguard/rules"
)

//go:embed cut.lua
var cutSource string

//go:embed ids.lua
var idsSource string

var cutScript = redis.NewScript(idsSource + cutSource)

// Redis runs a pipeline in one go, so these bound how long other clients wait behind one.
const (
	stepEntries = 10_000
	stepCuts    = 16
)

// A cut is a rules.Cut being made in a stream that was just looked up.
type cut struct {
	rules.Cut
	of *Lookup

	removed int64
	more    bool // a further call would remove more
}

// makeCuts takes one step of each cut, in order.
func makeCuts(ctx context.Context, cuts []*cut) {
	for len(cuts) > 0 {
		n, entries := 0, int64(0)
		for ; n < min(len(cuts), stepCuts) && entries < stepEntries && cuts[n].of.client == cuts[0].of.client; n++ {
			c := cuts[n]
			c.Most = min(c.Most, stepEntries)
			entries += min(c.Most, c.of.Len-c.Keep)
		}
		step(ctx, cuts[0].of.client, cuts[:n])
		cuts = cuts[n:]
	}
}

func step(ctx context.Context, client *redis.Client, cuts []*cut) {
	pipe := client.Pipeline()
	replies := make([]*redis.Cmd, len(cuts))
	for i, c := range cuts {
		replies[i] = cutScript.EvalSha(ctx, pipe, []string{c.of.Key}, c.arguments()...)
	}
	_, _ = pipe.Exec(ctx) // each command holds its own error
	for i, c := range cuts {
		if redis.HasErrorPrefix(replies[i].Err(), "NOSCRIPT") {
			replies[i] = cutScript.Run(ctx, client, []string{c.of.Key}, c.arguments()...)
		}
		switch result, err := replies[i].Int64Slice(); {
		case err != nil:
			c.of.fail(fmt.Errorf("the trim failed: %w", err))
		case len(result) == 2:
			c.removed, c.more = result[0], result[0] > 0 && result[1] == 1
		}
	}
}

func (c *cut) arguments() []any {
	before, rule := "", c.of.Rule
	if c.Before != rules.End {
		before = c.Before.String()
	}
	args := []any{before, c.Keep, c.Most, c.Over, c.Bytes, memorySamples, !rule.DropUnacked && !c.Loss}
	// Groups are named to be ignored, not to be protected, so that a new one is safe.
	for _, g := range c.of.Groups {
		if !rule.Protects(g.Name) {
			args = append(args, g.Name)
		}
	}
	return args
}
