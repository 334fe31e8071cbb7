package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/audit"
	"streamguard/internal/reclaim"
	"streamguard/rules"
)

type deadCommand struct {
	List   deadList   `cmd:"" help:"Show a stream's dead letters."`
	Replay deadReplay `cmd:"" help:"Give dead letters back to the groups that failed them."`
}

// letters chooses some of a stream's dead letters.
type letters struct {
	place
	IDs   []entryID `arg:"" optional:"" name:"id" help:"Only these, by the letter's ID or the original entry's."`
	Group *string   `help:"Only this group's."`
}

// chosen yields them, and then an error for each ID that matched none.
func (c *letters) chosen(ctx context.Context, a *app) iter.Seq2[reclaim.Letter, error] {
	return func(yield func(reclaim.Letter, error) bool) {
		matched := map[string]bool{}
		for _, id := range c.IDs {
			matched[id.String()] = false
		}
		for l, err := range reclaim.Letters(ctx, a.redis.For(int(c.DB), c.Key), c.Key) {
			_, byLetter := matched[l.ID]
			_, byEntry := matched[l.OriginalID]
			if err == nil && (len(c.IDs) > 0 && !byLetter && !byEntry || c.Group != nil && *c.Group != l.Group) {
				continue
			}
			if byLetter {
				matched[l.ID] = true
			}
			if byEntry {
				matched[l.OriginalID] = true
			}
			if !yield(l, err) {
				return
			}
		}
		for _, id := range c.IDs {
			if !matched[id.String()] && !yield(reclaim.Letter{}, fmt.Errorf("%s has no dead letter %s", rules.Quote(c.Key), id)) {
				return
			}
		}
	}
}

type deadList struct{ letters }

func (*deadList) Help() string {
	return `Example:

	streamguard dead list jobs:mail --group senders`
}

type listedLetter struct {
	ID         string   `json:"id"`
	Key        string   `json:"key"`
	Group      string   `json:"group"`
	OriginalID string   `json:"original_id"`
	Deliveries int64    `json:"deliveries"`
	Fields     []string `json:"fields"`
}

func (c *deadList) Run(ctx context.Context, flags *Flags) error {
	return flags.connected(ctx, func(a *app) (failure error) {
		table, listed := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0), []listedLetter{}
		fmt.Fprintln(table, "LETTER\tGROUP\tORIGINAL\tDELIVERIES\tFIELDS")
		n := 0
		for l, err := range c.chosen(ctx, a) {
			if err != nil {
				failure = errors.Join(failure, err)
				continue
			}
			if n++; c.JSON {
				for i, word := range l.Fields {
					l.Fields[i] = rules.EscapeWhole(word)
				}
				listed = append(listed, listedLetter{l.ID, rules.EscapeWhole(l.Key), rules.EscapeWhole(l.Group), l.OriginalID, l.Deliveries, l.Fields})
			} else {
				fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%s\n", l.ID, rules.Escape(l.Group), rules.Escape(l.OriginalID), l.Deliveries, summary(l.Fields))
			}
		}
		switch {
		case c.JSON:
			return errors.Join(failure, json.NewEncoder(os.Stdout).Encode(listed))
		case n == 0 && failure == nil:
			fmt.Printf("Stream %s has no dead letters in database %d.\n", rules.Quote(c.Key), c.DB)
			return nil
		}
		return errors.Join(failure, table.Flush())
	})
}

// summary shows the start of an entry on one line.
func summary(fields []string) string {
	var pairs []string
	for pair := range slices.Chunk(fields, 2) {
		pairs = append(pairs, strings.Join(pair, "="))
	}
	return rules.Escape(strings.Join(pairs, " "))
}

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
		result, rule := replayResult{copies: map[[sha256.Size]byte]bool{}}, a.keeper.Rules().For(int(c.DB), []byte(c.Key))
		var failure error
		for l, err := range c.chosen(ctx, a) {
			if err == nil {
				err = c.replay(ctx, a.redis.For(int(c.DB), c.Key), &l, rule, &result)
			}
			if failure == nil { // the others are mostly the same, and their letters stay
				failure = err
			}
		}
		c.audit(a, rule, audit.Event{Action: audit.Replay, Entries: result.Restored + result.Copied}, failure)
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
