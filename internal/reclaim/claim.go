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
// encodes it in a read's reply. One that must be alone is given only if the reply has no other so
// far, and must then get no more. The client must have shown that it may read the group.
// XCLAIM checks the idle time itself, so no two proxies hand out one entry.
func (g *Group) Claim(ctx context.Context, consumer []byte, most int64, first bool, by audit.Event) (entries [][]byte, alone bool) {
	ids, alone := g.take(most, first)
	if len(ids) == 0 {
		return nil, false
	}
	return g.claim(ctx, consumer, ids, by), alone
}

func (g *Group) take(most int64, first bool) (ids []string, alone bool) {
	g.walking.Lock()
	defer g.walking.Unlock()
	n := slices.IndexFunc(g.stuck, func(e stuckEntry) bool { return e.alone })
	switch {
	case n < 0:
		n = len(g.stuck)
	case n == 0 && first:
		n, alone = 1, true
	}
	if most > 0 {
		n = int(min(most, int64(n)))
	}
	ids, g.stuck = idsOf(g.stuck[:n]), g.stuck[n:]
	return ids, alone
}

func (g *Group) claim(ctx context.Context, consumer []byte, ids []string, by audit.Event) (entries [][]byte) {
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
	g.clearVanished(ctx, slices.Concat(ids, idsOf(g.stuck)))
	g.rewind()
}

// rewind forgets the stuck entries that were found, so that the next look finds them again.
func (g *Group) rewind() {
	if len(g.stuck) > 0 {
		g.cursor, _ = rules.ParseID([]byte(g.stuck[0].id))
		g.stuck, g.due = nil, time.Time{}
	}
}

// NewFirst reports whether the present read should try new entries before stuck ones. The two
// take turns, so that entries that keep failing cannot starve the rest.
func (g *Group) NewFirst() bool { return g.handedOver.Swap(false) }
