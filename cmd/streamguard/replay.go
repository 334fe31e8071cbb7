package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/audit"
	"streamguard/internal/reclaim"
	"streamguard/rules"
)

type deadReplay struct {
	letters
	Copy bool `help:"Where the original entry has left the stream, add a copy. Every group will see it."`
}

func (*deadReplay) Help() string {
	return `Examples:

	streamguard dead replay jobs:mail
	streamguard dead replay jobs:mail 1700000000000-0 --copy`
}

type replayResult struct {
	Restored int64 `json:"restored"`
	Copied   int64 `json:"copied"`
	Gone     int64 `json:"original_gone"`
	Kept     int64 `json:"letters_kept"` // of the restored

	copies map[[sha256.Size]byte]bool
}

func (c *deadReplay) Run(ctx context.Context, flags *Flags) error {
	return flags.connected(ctx, func(a *app) error {
		if err := a.audit.Writable(); err != nil {
			return err
		}
		result, rule := replayResult{copies: map[[sha256.Size]byte]bool{}}, a.record.Rules().Matcher.For(int(c.DB), []byte(c.Key))
		var failure error
		for l, err := range c.chosen(ctx, a) {
			if err == nil {
				err = c.replay(ctx, a.redis.For(int(c.DB), c.Key), &l, rule, &result)
			}
			if failure == nil { // the others are mostly the same, and their letters stay
				failure = err
			}
		}
		a.recordOn(c.name(), audit.Event{Action: audit.Replay, Entries: result.Restored + result.Copied}, failure)
		if result.Gone > 0 {
			failure = errors.Join(failure, fmt.Errorf("%d dead letters were kept, because their originals are no longer in the stream; "+
				"add --copy to append copies, which every group will see", result.Gone))
		}
		text := fmt.Sprintf("Given back to their group: %d. Added as copies: %d.", result.Restored, result.Copied)
		if result.Restored > 0 && (rule == nil || rule.Reclaim == nil || rule.Observe) {
			text += "\nNo rule reclaims for this stream, so they stay pending until a consumer claims them."
		}
		if result.Kept > 0 {
			text += fmt.Sprintf("\nThe rule does not protect their group, so a trim may take them first. Their %d letters are kept; XDEL them from %s once they are done.",
				result.Kept, rules.Quote(reclaim.DeadKey(c.Key)))
		}
		return errors.Join(failure, report(c.JSON, result, text))
	})
}

func (c *deadReplay) replay(ctx context.Context, client *redis.Client, l *reclaim.Letter, rule *rules.Rule, result *replayResult) error {
	keep := rule != nil && !rule.Observe && !rule.Protects(l.Group)
	outcome, err := l.Restore(ctx, client, keep)
	switch entry := sha256.Sum256(fmt.Appendf(nil, "%s %q", l.OriginalID, l.Fields)); {
	case outcome == reclaim.Done:
		if result.Restored++; keep {
			result.Kept++
		}
	case outcome != reclaim.Gone:
	case !c.Copy:
		result.Gone++
	case result.copies[entry]: // another group failed it too, and that copy reaches both
		err = l.Discard(ctx, client)
	default:
		if outcome, err = l.Copy(ctx, client); outcome == reclaim.Done {
			result.Copied, result.copies[entry] = result.Copied+1, true
		}
	}
	if err != nil {
		return fmt.Errorf("dead letter %s of group %s was kept: %w", l.ID, rules.Quote(l.Group), err)
	}
	return nil
}
