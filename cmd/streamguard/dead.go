package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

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
