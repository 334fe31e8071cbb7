package reclaim

import (
	"context"
	_ "embed"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/sigurn/crc16"

	"streamguard/internal/audit"
	"streamguard/rules"
)

//go:embed bury.lua
var burySource string

var buryScript = redis.NewScript(burySource)

// buryRetry is how long a group goes without dead letters after a limit has stopped one.
const buryRetry = 5 * time.Second

// bury turns exhausted entries into dead letters, and returns those that it had to leave
// pending. They are retried like any other.
func (g *Group) bury(ctx context.Context, ids []string) (left []string) {
	if len(ids) == 0 || time.Now().Before(g.buryAfter) {
		return ids
	}
	policy, dead := g.rule.Reclaim, DeadKey(g.key)
	args := []any{g.group, policy.MinIdle.Milliseconds(), policy.MaxDeliveries, policy.MaxDeadLetters, rules.SurgeLimit, rules.SurgeWindow.Milliseconds()}
	for _, id := range ids {
		args = append(args, id)
	}
	result, err := buryScript.Run(ctx, g.client(), []string{g.key, dead}, args...).Slice()
	why := fmt.Sprintf("cannot write dead letters: %v", err)
	if err == nil {
		moved, vanished, dealtWith := result[0].(int64), result[1].(int64), result[2].(int64)
		g.record(audit.DeadLetter, moved, audit.Event{})
		g.record(audit.Vanish, vanished, audit.Event{})
		switch ids = ids[dealtWith:]; result[3] {
		case "full":
			why = fmt.Sprintf("the dead-letter stream %s is full, at max_dead_letters; replay or trim it", rules.Quote(dead))
		case "surge":
			why = fmt.Sprintf("a surge: the group has had %d dead letters within a minute, so further failures are retried", rules.SurgeLimit)
		default:
			return nil
		}
	}
	g.buryAfter = time.Now().Add(buryRetry)
	g.report(why)
	return ids
}

var slotTable = crc16.MakeTable(crc16.CRC16_XMODEM)

func slot(tag string) uint16 { return crc16.Checksum([]byte(tag), slotTable) % 16384 }

// DeadKey returns the key of a stream's dead letters. It is in the same Cluster slot, and
// no two streams share one. Users store data under it: it must never change.
func DeadKey(key string) string {
	_, afterBrace, _ := strings.Cut(key, "{")
	switch {
	case strings.IndexByte(afterBrace, '}') > 0: // it has a hash tag
		return rules.DeadPrefix + ":" + key
	case key != "" && !strings.Contains(key, "}"):
		return rules.DeadPrefix + "{" + key + "}"
	}
	tag := 0
	for want := slot(key); slot(strconv.Itoa(tag)) != want; {
		tag++
	}
	return fmt.Sprintf("%s{%d}:%s", rules.DeadPrefix, tag, key)
}
