package reclaim

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/audit"
	"streamguard/internal/upstream"
	"streamguard/rules"
)

//go:embed bury.lua
var burySource string

//go:embed packed.lua
var packedSource string

var buryScript = redis.NewScript(packedSource + burySource)

// buryRetry is how long a group goes without dead letters after a limit has stopped one.
const buryRetry = 5 * time.Second

// bury turns a page's exhausted entries into dead letters, and returns the stuck entries
// that are left. Those that a limit has kept pending are among them, to be retried.
func (g *Group) bury(ctx context.Context, p page) []stuckEntry {
	if len(p.exhausted) == 0 || time.Now().Before(g.buryAfter) {
		return p.stuck
	}
	policy, dead := g.rule.Reclaim, DeadKey(g.key)
	times := "streamguard:surge:" + strings.TrimPrefix(dead, rules.DeadPrefix) + ":" + g.group
	args := []any{g.group, policy.MinIdle.Milliseconds(), policy.MaxDeliveries, policy.MaxDeadLetters, rules.SurgeLimit, rules.SurgeWindow.Milliseconds()}
	for _, id := range p.exhausted {
		args = append(args, id)
	}
	result, err := buryScript.Run(ctx, g.client(), []string{g.key, dead, times}, args...).StringSlice()
	why := fmt.Sprintf("cannot write dead letters: %v", err)
	if err == nil {
		moved, stop := result[:len(result)-1], result[len(result)-1]
		g.record(audit.DeadLetter, int64(len(moved)), audit.Event{})
		p.stuck = slices.DeleteFunc(p.stuck, func(e stuckEntry) bool { return slices.Contains(moved, e.id) })
		switch stop {
		case "full":
			why = fmt.Sprintf("the dead-letter stream %s is full, at max_dead_letters; replay or trim it", rules.Quote(dead))
		case "surge":
			why = fmt.Sprintf("a surge: the group has had %d dead letters within a minute, so further failures are retried", rules.SurgeLimit)
		default:
			return p.stuck
		}
	}
	g.buryAfter = time.Now().Add(buryRetry)
	g.reportAs(audit.Withhold, why)
	return p.stuck
}

// DeadKey returns the key of a stream's dead letters.
func DeadKey(key string) string { return upstream.Beside(rules.DeadPrefix, key) }
