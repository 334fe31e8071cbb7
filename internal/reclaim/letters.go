package reclaim

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/tidwall/redcon"
)

//go:embed replay.lua
var replaySource string

var replayScript = redis.NewScript(packedSource + replaySource)

// A Letter is an entry that a group failed too often, as bury.lua stored it.
type Letter struct {
	ID                     string
	Key, Group, OriginalID string
	Deliveries             int64
	Fields                 []string // names and values in turn
}

// Letters returns the dead letters that the stream at key has now, oldest first.
func Letters(ctx context.Context, client *redis.Client, key string) iter.Seq2[Letter, error] {
	return func(yield func(Letter, error) bool) {
		dead := DeadKey(key)
		// Stop at today's end: a replayed entry may fail again meanwhile.
		newest, err := client.XRevRangeN(ctx, dead, "+", "-", 1).Result()
		for start := "-"; err == nil && len(newest) > 0; {
			var reply []byte // raw, since go-redis puts fields in a map, losing their order and repeats
			if reply, err = client.DoRaw(ctx, "XRANGE", dead, start, newest[0].ID, "COUNT", scriptItems).Bytes(); err != nil {
				break
			}
			_, page := redcon.ReadNextRESP(reply)
			if page.Type == redcon.Error {
				err = errors.New(page.String())
			}
			if page.Count == 0 {
				break
			}
			for entry := range page.ForEach {
				letter, err := readLetter(entry)
				if letter.Key, start = key, "("+letter.ID; !yield(letter, err) {
					return
				}
			}
		}
		if err != nil {
			yield(Letter{}, err)
		}
	}
}

func words(array redcon.RESP) (all []string) {
	for word := range array.ForEach {
		all = append(all, word.String())
	}
	return all
}

func readLetter(entry redcon.RESP) (l Letter, err error) {
	var stored []string
	for part := range entry.ForEach {
		if part.Type == redcon.Array {
			stored = words(part)
		} else {
			l.ID = part.String()
		}
	}
	const header = 10
	if len(stored) < header+2 || stored[0] != "streamguard:key" {
		return l, fmt.Errorf("entry %s of the dead-letter stream is not a dead letter", l.ID)
	}
	l.Group, l.OriginalID, l.Fields = stored[3], stored[5], stored[header:]
	if stored[9] == "packed" {
		_, packed := redcon.ReadNextRESP([]byte(stored[header+1]))
		l.Fields = words(packed)
	}
	l.Deliveries, err = strconv.ParseInt(stored[7], 10, 64)
	return l, err
}

// An Outcome is what came of giving a letter back.
type Outcome string

// The outcomes.
const (
	Done  Outcome = "done"
	Taken Outcome = "taken" // another replay has dealt with it
	Gone  Outcome = "gone"  // the original is no longer in the stream, and nothing was changed
)

func (l *Letter) replay(ctx context.Context, client *redis.Client, how string) (Outcome, error) {
	outcome, err := replayScript.Run(ctx, client, []string{l.Key, DeadKey(l.Key)}, l.ID, how).Text()
	if err != nil && strings.Contains(err.Error(), "NOGROUP") {
		err = errors.New("the stream or the group no longer exists; create it first")
	}
	return Outcome(outcome), err
}

// Restore makes the original entry pending again in the group that failed it, and in no
// other. The letter is removed, unless it is to be kept.
func (l *Letter) Restore(ctx context.Context, client *redis.Client, keep bool) (Outcome, error) {
	if keep {
		return l.replay(ctx, client, "restore and keep")
	}
	return l.replay(ctx, client, "restore")
}

// Copy adds the entry to its stream anew, where every group will see it, and removes the letter.
func (l *Letter) Copy(ctx context.Context, client *redis.Client) (Outcome, error) {
	outcome, err := l.replay(ctx, client, "copy")
	if outcome != "too wide" {
		return outcome, err
	}
	// For a script, that is. In two steps, an interruption can repeat a copy but not lose one.
	if err := client.XAdd(ctx, &redis.XAddArgs{Stream: l.Key, Values: l.Fields}).Err(); err != nil {
		return "", err
	}
	return Done, l.Discard(ctx, client)
}

// Discard removes the letter.
func (l *Letter) Discard(ctx context.Context, client *redis.Client) error {
	return client.XDel(ctx, DeadKey(l.Key), l.ID).Err()
}
