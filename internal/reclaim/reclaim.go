// Package reclaim finds entries that are stuck in a group's pending list, claims them for
// consumers that are reading, and moves those that keep failing to a dead-letter stream.
package reclaim

import (
	"context"
	"hash/maphash"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"streamguard/internal/audit"
	"streamguard/internal/inspect"
	"streamguard/rules"
)

const (
	// LongestWait is the most that passes between looks at a pending list while its group reads.
	LongestWait = time.Second

	// A look reads at most lookPages pages, and is followed by a rest restFactor times as long.
	pageLength = 500
	lookPages  = 20
	restFactor = 20

	// remembered bounds the memory for groups, at groupCost and the names' length each.
	// Forgetting one only restarts its walk.
	remembered  = 16 << 20
	groupCost   = 400
	mostReaders = 10_000
)

// A Reclaimer keeps a place in the pending list of each group that it has seen.
type Reclaimer struct {
	redis *inspect.Redis
	audit *audit.Log
	warn  *rate.Limiter
	seed  maphash.Seed

	mu     sync.Mutex
	groups map[name]*Group
	cost   int
}

type name struct {
	db         int
	key, group string
}

// A Group is one consumer group under a reclaim policy.
type Group struct {
	*Reclaimer
	name
	rule *rules.Rule

	handedOver atomic.Bool // the last read got stuck entries

	walking sync.Mutex
	// readers is when each consumer last read, by a hash of its name. Before 7.2, Redis takes
	// one that finds nothing for idle.
	readers map[uint64]time.Time
	cursor  rules.ID     // where the readers' walk goes on
	stuck   []stuckEntry // found by it, and not yet claimed
	found   time.Time    // when they were
	due     time.Time    // of the next look
	soonest time.Time    // when an entry that this walk has passed will be stuck

	tidied    rules.ID  // where the sweeper's walk goes on
	buryAfter time.Time // no dead letter can be made before this
}

// New returns a reclaimer that works with the proxy's own login.
func New(redis *inspect.Redis, log *audit.Log) *Reclaimer {
	return &Reclaimer{redis: redis, audit: log, seed: maphash.MakeSeed(), warn: rate.NewLimiter(rate.Every(10*time.Second), 20), groups: map[name]*Group{}}
}

// Group returns a group of a stream that rule governs.
func (r *Reclaimer) Group(db int, key, group []byte, rule *rules.Rule) *Group {
	r.mu.Lock()
	defer r.mu.Unlock()
	if g := r.groups[name{db, string(key), string(group)}]; g != nil && g.rule == rule {
		return g
	} else if g != nil {
		r.cost -= groupCost + len(key) + len(group)
		delete(r.groups, g.name)
	}
	for old := range r.groups { // starts at a random place
		if r.cost < remembered {
			break
		}
		delete(r.groups, old)
		r.cost -= groupCost + len(old.key) + len(old.group)
	}
	g := &Group{Reclaimer: r, name: name{db, string(key), string(group)}, rule: rule, readers: map[uint64]time.Time{}}
	r.groups[g.name] = g
	r.cost += groupCost + len(key) + len(group)
	return g
}

// Key returns the group's stream.
func (g *Group) Key() string { return g.key }

// Wait returns 0 if entries are stuck, or else how long until it is worth asking again for the
// consumer. It does not block, and is not ok if that takes a Look.
func (g *Group) Wait(consumer []byte) (wait time.Duration, ok bool) {
	if !g.walking.TryLock() {
		return 0, false
	}
	defer g.walking.Unlock()
	due := g.noteReader(consumer)
	return g.wait(), !due
}

// Look is Wait, but looks at Redis if that is due. An XACK that the client has sent must have
// been answered, or its entry could be taken for a dead letter.
func (g *Group) Look(ctx context.Context, consumer []byte) time.Duration {
	g.walking.Lock()
	defer g.walking.Unlock()
	if due := g.noteReader(consumer); due {
		g.look(ctx, time.Now())
	}
	return g.wait()
}

func (g *Group) noteReader(consumer []byte) (due bool) {
	now := time.Now()
	if g.rule.Reclaim.ConsumerTTL > 0 && len(g.readers) < mostReaders {
		g.readers[maphash.Bytes(g.seed, consumer)] = now
	}
	// Within min_idle, nobody else can have raised a delivery count and left the entry stuck again.
	if now.Sub(g.found) > min(g.rule.Reclaim.MinIdle, LongestWait) {
		g.rewind()
	}
	return len(g.stuck) == 0 && !now.Before(g.due)
}

func (g *Group) wait() time.Duration {
	if len(g.stuck) > 0 {
		return 0
	}
	return max(time.Millisecond, time.Until(g.due))
}

// look walks on until it finds stuck entries, ends the list, or has read enough for now.
func (g *Group) look(ctx context.Context, now time.Time) {
	if g.cursor == (rules.ID{}) {
		g.soonest = now.Add(min(g.rule.Reclaim.MinIdle, LongestWait))
	}
	g.found = now
	for range lookPages {
		p, err := g.page(ctx, &g.cursor)
		if err != nil {
			g.report(err.Error())
			g.due = time.Now().Add(LongestWait)
			return
		}
		if next := now.Add(p.wait); next.Before(g.soonest) {
			g.soonest = next
		}
		if g.stuck = g.bury(ctx, p); len(g.stuck) > 0 || g.cursor == (rules.ID{}) {
			break
		}
	}
	switch g.due = time.Now(); {
	case len(g.stuck) > 0 && g.cursor != rules.ID{}:
	case g.cursor == rules.ID{} && g.soonest.Sub(now) > restFactor*g.due.Sub(now):
		g.due = g.soonest
	default:
		g.due = g.due.Add(min(restFactor*g.due.Sub(now), LongestWait))
	}
}

type stuckEntry struct {
	id    string
	alone bool // see rules.Reclaim.Alone
}

func idsOf(entries []stuckEntry) []string {
	ids := make([]string, len(entries))
	for i, e := range entries {
		ids[i] = e.id
	}
	return ids
}

// A page is part of a pending list, sorted by what is to become of it.
type page struct {
	stuck     []stuckEntry
	exhausted []string      // of those
	wait      time.Duration // until one of the others is stuck
}

// page reads on from cursor and moves it, to zero at the list's end. It does not have Redis
// filter by idle time, which would scan a list of any length in one call.
func (g *Group) page(ctx context.Context, cursor *rules.ID) (p page, err error) {
	pending, err := g.client().XPendingExt(ctx, &redis.XPendingExtArgs{
		Stream: g.key, Group: g.group, Start: cursor.String(), End: "+", Count: pageLength,
	}).Result()
	if err != nil && !inspect.Absent(err) {
		return p, err
	}
	policy := g.rule.Reclaim
	p.wait, *cursor = policy.MinIdle, rules.ID{}
	for _, entry := range pending {
		if wait := policy.Wait(entry.Idle); wait > 0 {
			p.wait = min(p.wait, wait)
			continue
		}
		p.stuck = append(p.stuck, stuckEntry{entry.ID, policy.Alone(entry.RetryCount)})
		if policy.Exhausted(entry.RetryCount) {
			p.exhausted = append(p.exhausted, entry.ID)
		}
	}
	if len(pending) == pageLength {
		last, _ := rules.ParseID([]byte(pending[pageLength-1].ID))
		*cursor = last.Next()
	}
	return p, nil
}

func (g *Group) client() *redis.Client { return g.redis.For(g.db, g.key) }

// record audits that n entries met with an action. e may name the client.
func (g *Group) record(action audit.Action, n int64, e audit.Event) {
	if n > 0 || e.Error != "" {
		e.Action, e.DB, e.Key, e.Rule, e.Group, e.Entries, e.Observed = action, g.db, g.key, g.rule.Name, g.group, n, g.rule.Observe
		g.audit.Record(e)
	}
}

// report says why entries stay pending.
func (g *Group) report(why string) { g.reportAs(audit.Doubt, why) }

func (g *Group) reportAs(action audit.Action, why string) {
	g.record(action, 0, audit.Event{Error: why})
	if g.warn.Allow() {
		slog.Warn("entries stay pending", "db", g.db, "key", rules.Escape(g.key), "group", rules.Escape(g.group), "why", why)
	}
}
