package streams

import (
	"context"

	"github.com/redis/go-redis/v9"

	"streamguard/rules"
)

func (l *Lookup) askGroups(ctx context.Context, pipe redis.Pipeliner) {
	l.pending = make([][]*redis.XPendingExtCmd, len(l.Groups))
	for i, g := range l.Groups {
		if g.Held == 0 || !l.Rule.Protects(g.Name) {
			continue
		}
		if l.IDs == nil {
			l.pending[i] = append(l.pending[i], l.askPending(ctx, pipe, g.Name, "", rules.ID{}))
		}
		for _, id := range l.IDs {
			l.pending[i] = append(l.pending[i], l.askIfPending(ctx, pipe, g.Name, id))
		}
	}
}

func (l *Lookup) askIfPending(ctx context.Context, pipe redis.Pipeliner, group string, id rules.ID) *redis.XPendingExtCmd {
	only := id.String()
	return pipe.XPendingExt(ctx, &redis.XPendingExtArgs{Stream: l.Key, Group: group, Start: only, End: only, Count: 1})
}

// askPending asks for enough pending IDs to include the first that is not in Acks.
func (l *Lookup) askPending(ctx context.Context, c redis.Cmdable, group, consumer string, from rules.ID) *redis.XPendingExtCmd {
	return c.XPendingExt(ctx, &redis.XPendingExtArgs{
		Stream: l.Key, Group: group, Consumer: consumer, Start: from.String(), End: "+", Count: int64(len(l.Acks[group])) + 1,
	})
}

func (l *Lookup) readPending(group string, reply *redis.XPendingExtCmd) (id rules.ID, found bool) {
	l.fail(reply.Err())
	for _, entry := range reply.Val() {
		if id := l.id(entry.ID); !l.Acks[group][id] {
			return id, true
		}
	}
	return id, false
}

func (l *Lookup) readGroups() {
	for i, replies := range l.pending {
		g := &l.Groups[i]
		for _, reply := range replies {
			id, found := l.readPending(g.Name, reply)
			if !found {
				continue
			}
			if g.Pending == nil {
				g.Pending = map[rules.ID]bool{}
			}
			if g.Pending[id] = true; id.Before(g.Needs) {
				g.Needs = id
			}
		}
	}
}

// pendingFinder returns l's rules.Stream.PendingFrom.
func (l *Lookup) pendingFinder(ctx context.Context) func(string, string, rules.ID) (rules.ID, bool) {
	return func(group, consumer string, from rules.ID) (rules.ID, bool) {
		return l.readPending(group, l.askPending(ctx, l.client, group, consumer, from))
	}
}
