package streams

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/upstream"
	"streamguard/rules"
)

// memorySamples is how many nodes MEMORY USAGE measures. Its default of 5 sees only the head.
const memorySamples = 100

// Acks is the IDs that each group will have acknowledged by the time a verdict takes effect.
type Acks map[string]map[rules.ID]bool

// A Lookup is one stream being looked up. It uses plain reads, in an order that is safe
// without a script: a group's position first, then its pending list.
type Lookup struct {
	rules.Stream
	Rule *rules.Rule
	Acks Acks
	// IDs, if set, asks which of them are pending, in place of the floor and the size.
	IDs []rules.ID
	// Unlikely says that the key probably holds no stream, which is cheaper to check first.
	Unlikely bool
	// Err, once set, means that nothing in Stream may be relied on. Its functions can set it.
	Err error

	client  *redis.Client
	marks   []mark // see walker
	skipped bool   // a walk has relied on them
	*asked
	old, future *redis.XMessageSliceCmd
	ttl         *redis.DurationCmd
	bytes       *redis.IntCmd
	pending     [][]*redis.XPendingExtCmd // by group
}

// asked is the first questions about a key, which its look-ups under one rule share.
type asked struct {
	kind   *redis.StatusCmd
	length *redis.IntCmd
	groups *redis.XInfoGroupsCmd
}

// NewLookup returns the look-up of a key that rule governs.
func NewLookup(key string, rule *rules.Rule) *Lookup {
	return &Lookup{Stream: rules.Stream{Key: key}, Rule: rule}
}

// look fills in all the look-ups, in a few round trips. Each may then walk up to pages
// pages of its stream.
func (r *Redis) look(ctx context.Context, db int, all []*Lookup, pages int) {
	if r.Mode == Offline {
		for _, l := range all {
			l.pretendEmpty()
		}
		return
	}
	ctx = upstream.Repeatable(ctx)
	byNode := map[*redis.Client][]*Lookup{}
	for _, l := range all {
		l.DB, l.asked, l.client = db, &asked{}, r.For(db, l.Key)
		l.Walk, l.CountFrom, l.HeadSize = l.walker(ctx, pages), l.counter(ctx), l.sizer(ctx)
		l.From, l.PendingFrom = l.finder(ctx), l.pendingFinder(ctx)
		byNode[l.client] = append(byNode[l.client], l)
	}
	for client, all := range byNode {
		for all := range slices.Chunk(all, batch) {
			pipe := client.Pipeline()
			for _, l := range all {
				if l.Unlikely {
					l.kind = pipe.Type(ctx, l.Key)
				}
			}
			_, _ = pipe.Exec(ctx) // each command holds its own error
			r.lookAtStreams(ctx, pipe, slices.DeleteFunc(all, func(l *Lookup) bool { return l.Unlikely && !l.readKind() }))
		}
	}
}

func (r *Redis) lookAtStreams(ctx context.Context, pipe redis.Pipeliner, all []*Lookup) {
	if len(all) == 0 {
		return
	}
	// What is asked depends on the rule, and around a reload one key can come with two.
	type subject struct {
		key  string
		rule *rules.Rule
	}
	clock, shared := pipe.Time(ctx), map[subject]*asked{}
	for _, l := range all {
		about := subject{l.Key, l.Rule}
		if shared[about] == nil {
			shared[about] = l.askStream(ctx, pipe)
		}
		l.asked = shared[about]
	}
	before := time.Now()
	_, _ = pipe.Exec(ctx)
	now, err := r.now(clock)
	skew := max(before.Sub(now), time.Until(now), 0)

	for _, l := range all {
		l.Now, l.Skew = now, skew
		l.fail(err)
		l.readStream()
		if l.Err == nil {
			l.askDetails(ctx, pipe)
			l.askGroups(ctx, pipe)
		}
	}
	_, _ = pipe.Exec(ctx)
	for _, l := range all {
		l.readDetails()
		l.readGroups()
	}
}

// fail records err. A key that holds no stream is not an error, but an empty stream.
func (l *Lookup) fail(err error) {
	if l.Err == nil && err != nil && !Absent(err) {
		l.Err = err
	}
}

func (l *Lookup) id(text string) rules.ID {
	id, ok := rules.ParseID([]byte(text))
	if !ok {
		l.fail(fmt.Errorf("got %q from Redis for an ID", text))
	}
	return id
}

func (l *Lookup) readKind() bool {
	l.fail(l.kind.Err())
	l.Exists = l.kind.Val() == "stream"
	return l.Exists
}

func (l *Lookup) askStream(ctx context.Context, pipe redis.Pipeliner) *asked {
	a := &asked{kind: pipe.Type(ctx, l.Key), length: pipe.XLen(ctx, l.Key)}
	if !l.Rule.DropUnacked {
		a.groups = pipe.XInfoGroups(ctx, l.Key)
	}
	return a
}

func (l *Lookup) readStream() {
	l.readKind()
	l.fail(l.length.Err())
	l.Len = l.length.Val()
	if l.groups != nil {
		l.fail(l.groups.Err())
		for _, g := range l.groups.Val() {
			delivered := l.id(g.LastDeliveredID)
			l.Groups = append(l.Groups, rules.Group{Name: g.Name, Held: g.Pending, Delivered: delivered, Needs: delivered.Next()})
		}
	}
}

func (l *Lookup) askDetails(ctx context.Context, pipe redis.Pipeliner) {
	if l.Len > 0 && l.Rule == everything {
		l.old = pipe.XRangeN(ctx, l.Key, "-", "+", 1)
		l.future = l.old
	} else if l.Len > 0 && l.Rule.UsesAge() {
		past, future := l.Rule.Horizon(l.Now)
		l.First, l.old, l.future = past, pipe.XRangeN(ctx, l.Key, "-", "("+past.String(), 1), pipe.XRangeN(ctx, l.Key, future.String(), "+", 1)
	}
	if l.IDs == nil && l.Exists && (l.Rule.MaxBytes > 0 || len(l.Groups) > 0) {
		l.bytes = pipe.MemoryUsage(ctx, l.Key, memorySamples)
	}
	if l.IDs == nil && l.Exists && (l.Rule == everything || len(l.Groups) > 0 || l.Rule.Promises()) {
		l.ttl = pipe.PTTL(ctx, l.Key)
	}
}

func (l *Lookup) readDetails() {
	if l.old != nil {
		l.fail(l.old.Err())
		if l.fail(l.future.Err()); len(l.old.Val()) > 0 {
			l.First = l.id(l.old.Val()[0].ID)
		} else if len(l.future.Val()) > 0 {
			l.First, _ = l.From(rules.ID{})
		}
	}
	if l.bytes != nil {
		l.fail(l.bytes.Err())
		l.Bytes = l.bytes.Val()
	}
	l.Expires = l.ttl != nil && l.ttl.Val() > 0 // only ever reported, so a failure does not matter
}
