package reclaim

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"iter"
	"strconv"

	"github.com/redis/go-redis/v9"
	"github.com/tidwall/redcon"
)

//go:embed restore.lua
var restoreSource string

var restoreScript = redis.NewScript(restoreSource)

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
			for entry := range elements(page) {
				letter, err := readLetter(entry)
				if start = "(" + letter.ID; !yield(letter, err) {
					return
				}
			}
		}
		if err != nil {
			yield(Letter{}, err)
		}
	}
}

func elements(array redcon.RESP) iter.Seq[redcon.RESP] { return array.ForEach }

func words(array redcon.RESP) (all []string) {
	for word := range elements(array) {
		all = append(all, word.String())
	}
	return all
}

func readLetter(entry redcon.RESP) (l Letter, err error) {
	var stored []string
	for part := range elements(entry) {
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
	l.Key, l.Group, l.OriginalID, l.Fields = stored[1], stored[3], stored[5], stored[header:]
	if stored[9] == "packed" {
		_, packed := redcon.ReadNextRESP([]byte(stored[header+1]))
		l.Fields = words(packed)
	}
	l.Deliveries, err = strconv.ParseInt(stored[7], 10, 64)
	return l, err
}

// Restore gives the original entry back to the group that failed it, and to no other. It
// reports false, and changes nothing, if that entry is no longer in the stream.
func (l *Letter) Restore(ctx context.Context, client *redis.Client) (bool, error) {
	return restoreScript.Run(ctx, client, []string{l.Key, DeadKey(l.Key)}, l.Group, l.OriginalID, l.ID).Bool()
}

// Copy adds the entry to its stream anew, where every group will see it. The letter goes
// only after that has succeeded, so an interruption can repeat a copy but not lose one.
func (l *Letter) Copy(ctx context.Context, client *redis.Client) error {
	if err := client.XAdd(ctx, &redis.XAddArgs{Stream: l.Key, Values: l.Fields}).Err(); err != nil {
		return err
	}
	return client.XDel(ctx, DeadKey(l.Key), l.ID).Err()
}
