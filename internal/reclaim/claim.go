package reclaim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/audit"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// Claim gives up to most stuck entries (0: a page) to a consumer, and returns each as Redis
// encodes it in a read's reply. The client must have shown that it may read the group.
// XCLAIM checks the idle time itself, so no two proxies hand out one entry.
func (g *Group) Claim(ctx context.Context, consumer []byte, most int64, by audit.Event) (entries [][]byte) {
	g.walking.Lock()
	ids := g.stuck
	if most > 0 {
		ids = ids[:min(most, int64(len(ids)))]
	}
	g.stuck = g.stuck[len(ids):]
	g.walking.Unlock()
	if len(ids) == 0 {
		return nil
	}

	args := append(make([]any, 0, 5+len(ids)), "XCLAIM", g.key, g.group, consumer, g.rule.Reclaim.MinIdle.Milliseconds())
	for _, id := range ids {
		args = append(args, id)
	}
	// From 7.0 on, XCLAIM silently drops an ID whose entry is gone. The pending count shows it.
	pipe, claim := g.client().Pipeline(), redis.NewRawCmd(ctx, args...)
	before := pipe.XInfoGroups(ctx, g.key)
	_ = pipe.Process(ctx, claim) // it only queues
	after := pipe.XInfoGroups(ctx, g.key)
	_, _ = pipe.Exec(ctx)
	reply, err := claim.Bytes()
	if err == nil && reply[0] == '-' {
		err = errors.New(string(reply[1 : len(reply)-2]))
	}
	if err != nil {
		g.report(err.Error())
		return nil
	}

	// 6.2 keeps such an ID, and gives a nil for it.
	all := resp.Elements(reply)
	claimed := len(all)
	entries = slices.DeleteFunc(all, func(entry []byte) bool { return entry[0] != '*' || entry[1] == '-' })
	dropped := min(int64(len(ids)-claimed), g.pendingIn(before)-g.pendingIn(after))
	if g.record(audit.Vanish, dropped, audit.Event{}); dropped > 0 || len(entries) < claimed {
		g.clearAround(ctx, ids)
	}
	if g.record(audit.Reclaim, int64(len(entries)), by); len(entries) > 0 {
		g.handedOver.Store(true)
	}
	return entries
}

func (g *Group) pendingIn(groups *redis.XInfoGroupsCmd) int64 {
	if i := slices.IndexFunc(groups.Val(), func(info redis.XInfoGroup) bool { return info.Name == g.group }); i >= 0 {
		return groups.Val()[i].Pending
	}
	return 0
}

// clearAround clears the vanished IDs among ids and the rest of their page, since a trim
// leaves them by the thousand, and has that page read again.
func (g *Group) clearAround(ctx context.Context, ids []string) {
	g.walking.Lock()
	defer g.walking.Unlock()
	g.clearVanished(ctx, slices.Concat(ids, g.stuck))
	g.rewind()
}

// rewind forgets the stuck entries that were found, so that the next look finds them again.
func (g *Group) rewind() {
	if len(g.stuck) > 0 {
		g.cursor, _ = rules.ParseID([]byte(g.stuck[0]))
		g.stuck, g.due = nil, time.Time{}
	}
}

// NewFirst reports whether the present read should try new entries before stuck ones. The two
// take turns, so that entries that keep failing cannot starve the rest.
func (g *Group) NewFirst() bool { return g.handedOver.Swap(false) }
