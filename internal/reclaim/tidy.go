package reclaim

import (
	"context"
	_ "embed"
	"errors"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/audit"
	"streamguard/internal/inspect"
	"streamguard/rules"
)

var (
	//go:embed vanished.lua
	vanishedSource string
	vanishedScript = redis.NewScript(vanishedSource)

	//go:embed dismiss.lua
	dismissSource string
	dismissScript = redis.NewScript(dismissSource)
)

// scriptItems is how many IDs or consumers one script call deals with.
const scriptItems = 100

// Tidy does, for the streams at keys, the work that needs no reader: it clears vanished IDs,
// makes dead letters and removes abandoned consumers. It claims nothing. pace is told how
// long each step took.
func (r *Reclaimer) Tidy(ctx context.Context, db int, keys []string, set *rules.InForce, pace func(time.Duration)) {
	start, pipe := time.Now(), r.redis.For(db, keys[0]).Pipeline()
	asked := map[string]*redis.XInfoGroupsCmd{}
	for _, key := range keys {
		if rule := set.For(db, []byte(key)); rule != nil && rule.Reclaim != nil {
			asked[key] = pipe.XInfoGroups(ctx, key)
		}
	}
	_, _ = pipe.Exec(ctx) // the sweep that follows asks the same, and reports any failure
	pace(time.Since(start))

	for key, groups := range asked {
		rule := set.For(db, []byte(key))
		for _, info := range groups.Val() {
			if !rule.Reclaims([]byte(info.Name)) {
				continue
			}
			g := r.Group(db, []byte(key), []byte(info.Name), rule)
			var err error
			for pages, more := 0, info.Pending > 0; more && pages < lookPages && err == nil; pages++ {
				start := time.Now()
				more, err = g.tidyPage(ctx)
				pace(time.Since(start))
			}
			if start := time.Now(); info.Consumers > 0 && rule.Reclaim.ConsumerTTL > 0 {
				err = errors.Join(err, g.dismiss(ctx))
				pace(time.Since(start))
			}
			if err != nil && ctx.Err() == nil {
				g.report(err.Error())
			}
		}
	}
}

func (g *Group) tidyPage(ctx context.Context) (more bool, err error) {
	g.walking.Lock()
	defer g.walking.Unlock()
	p, err := g.page(ctx, &g.tidied)
	if g.rule.Observe {
		g.record(audit.Reclaim, int64(len(p.stuck)-len(p.exhausted)), audit.Event{})
		g.record(audit.DeadLetter, int64(len(p.exhausted)), audit.Event{})
	} else {
		g.clearVanished(ctx, idsOf(g.bury(ctx, p)))
	}
	return g.tidied != rules.ID{}, err
}

// clearVanished acknowledges those of the stuck ids whose entries are gone.
func (g *Group) clearVanished(ctx context.Context, ids []string) {
	for ids := range slices.Chunk(ids, scriptItems) {
		n, err := vanishedScript.Run(ctx, g.client(), []string{g.key}, append([]string{g.group}, ids...)).Int64()
		if g.record(audit.Vanish, n, audit.Event{}); err != nil {
			g.report(err.Error())
			return
		}
	}
}

// dismiss removes the consumers that are past consumer_ttl and hold nothing.
func (g *Group) dismiss(ctx context.Context) error {
	consumers, err := g.client().XInfoConsumers(ctx, g.key, g.group).Result()
	var names []string
	g.walking.Lock()
	maps.DeleteFunc(g.readers, func(_ uint64, last time.Time) bool {
		return time.Since(last) > max(g.rule.Reclaim.ConsumerTTL, 2*LongestWait)
	})
	for _, c := range consumers {
		if _, reading := g.readers[maphash.String(g.seed, c.Name)]; !reading && g.rule.Reclaim.Abandoned(c.Idle, c.Pending) {
			names = append(names, c.Name)
		}
	}
	g.walking.Unlock()
	for names := range slices.Chunk(names, scriptItems) {
		n := int64(len(names))
		if !g.rule.Observe {
			n, err = dismissScript.Run(ctx, g.client(), []string{g.key}, append([]string{g.group}, names...)).Int64()
		}
		if g.record(audit.Dismiss, n, audit.Event{}); err != nil {
			break
		}
	}
	if inspect.Absent(err) {
		return nil
	}
	return err
}
