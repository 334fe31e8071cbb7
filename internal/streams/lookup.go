package streams

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/rules"
)

// memorySamples is how many nodes MEMORY USAGE measures. Its default of 5 sees only the head.
const memorySamples = 100

// Acks is the IDs that each group will have acknowledged by the time a verdict takes effect.
type Acks map[string]map[rules.ID]bool

// A lookup is one stream being looked up. It uses plain reads, in an order that is safe
// without a script: a group's position first, then its pending list.
type lookup struct {
	rules.Stream
	rule  *rules.Rule
	acks  Acks
	marks []mark // see walk
	err   error  // once set, nothing in Stream may be relied on

	length  *redis.IntCmd
	groups  *redis.XInfoGroupsCmd
	first   *redis.XMessageSliceCmd
	bytes   *redis.IntCmd
	pending []*redis.XPendingExtCmd
}

// look fills in all the look-ups, in two round trips at most. Each may then walk up to
// pages pages of its stream.
func (r *Redis) look(ctx context.Context, db int, all []*lookup, pages int) {
	client := r.DB(db)
	pipe := client.Pipeline()
	clock := pipe.Time(ctx)
	for _, l := range all {
		l.askStream(ctx, pipe)
	}
	asked := time.Now()
	_, _ = pipe.Exec(ctx) // each command holds its own error
	now := clock.Val()
	skew := max(asked.Sub(now), now.Sub(time.Now()), 0) //nolint:staticcheck // reads as the mirror of its neighbour

	for _, l := range all {
		l.Now, l.Skew, l.Walk = now, skew, l.walker(ctx, client, pages)
		l.fail(clock.Err())
		l.readStream()
		l.askGroups(ctx, pipe)
	}
	_, _ = pipe.Exec(ctx)
	for _, l := range all {
		l.readGroups()
	}
}

// fail records err. A key that holds no stream is not an error, but an empty stream.
func (l *lookup) fail(err error) {
	if l.err == nil && err != nil && !absent(err) {
		l.err = err
	}
}

func (l *lookup) id(text string) rules.ID {
	id, ok := rules.ParseID([]byte(text))
	if !ok {
		l.fail(fmt.Errorf("got %q from Redis for an ID", text))
	}
	return id
}

func (l *lookup) askStream(ctx context.Context, pipe redis.Pipeliner) {
	l.length = pipe.XLen(ctx, l.Key)
	if !l.rule.DropUnacked {
		l.groups = pipe.XInfoGroups(ctx, l.Key)
	}
	if l.rule.UsesAge() {
		l.first = pipe.XRangeN(ctx, l.Key, "-", "+", 1)
	}
}

func (l *lookup) readStream() {
	l.fail(l.length.Err())
	l.Len = l.length.Val()
	if l.first != nil {
		l.fail(l.first.Err())
		if entries := l.first.Val(); len(entries) > 0 {
			l.First = l.id(entries[0].ID)
		} else {
			l.Len = 0
		}
	}
	if l.groups != nil {
		l.fail(l.groups.Err())
		for _, g := range l.groups.Val() {
			l.Groups = append(l.Groups, rules.Group{Name: g.Name, Needs: l.id(g.LastDeliveredID).Next()})
		}
	}
}

func (l *lookup) askGroups(ctx context.Context, pipe redis.Pipeliner) {
	if l.err != nil {
		return
	}
	if l.Len > 0 && (l.rule.MaxBytes > 0 || len(l.Groups) > 0) {
		l.bytes = pipe.MemoryUsage(ctx, l.Key, memorySamples)
	}
	l.pending = make([]*redis.XPendingExtCmd, len(l.Groups))
	for i, g := range l.Groups {
		if l.groups.Val()[i].Pending > 0 && l.rule.Protects(g.Name) {
			l.pending[i] = pipe.XPendingExt(ctx, &redis.XPendingExtArgs{
				Stream: l.Key, Group: g.Name, Start: "-", End: "+", Count: int64(len(l.acks[g.Name])) + 1,
			})
		}
	}
}

func (l *lookup) readGroups() {
	if l.bytes != nil {
		l.fail(l.bytes.Err())
		l.Bytes = l.bytes.Val()
	}
	for i, pending := range l.pending {
		if pending == nil || redis.HasErrorPrefix(pending.Err(), "NOGROUP") {
			continue
		}
		l.fail(pending.Err())
		g := &l.Groups[i]
		for _, entry := range pending.Val() {
			if id := l.id(entry.ID); id.Before(g.Needs) && !l.acks[g.Name][id] {
				g.Needs = id
			}
		}
	}
}

// JudgeTrim looks a stream up and returns rule's verdict on a client's XTRIM.
func (r *Redis) JudgeTrim(ctx context.Context, db int, key string, rule *rules.Rule, t rules.Trim, acks Acks) (rules.Verdict, error) {
	l := &lookup{Stream: rules.Stream{Key: key}, rule: rule, acks: acks}
	if r.look(ctx, db, []*lookup{l}, anyPages); l.err != nil {
		return rules.Verdict{}, l.err
	}
	verdict := rule.JudgeTrim(t, &l.Stream)
	return verdict, l.err
}
