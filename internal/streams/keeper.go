package streams

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"streamguard/internal/audit"
	"streamguard/internal/clock"
	"streamguard/internal/upstream"
	"streamguard/rules"
)

const (
	// remembered bounds the memory for streams, at streamCost and the key's length each.
	// A stream that is forgotten costs its next XADD a look-up.
	remembered = 64 << 20
	streamCost = 512
	// mostQueued is the part of it for streams that await a trim. The sweeper finds the rest.
	mostQueued = remembered * 3 / 4

	// trimDelay is how long writes gather before the trim that follows them.
	trimDelay = 100 * time.Millisecond
)

// A Keeper holds streams to their rules: it admits writes, trims after them, and
// remembers what look-ups found.
type Keeper struct {
	redis *Redis
	audit *audit.Log
	rules atomic.Pointer[rules.Matcher]
	warn  *rate.Limiter
	index index

	mu       sync.Mutex
	streams  map[name]*stream
	latest   *stream // spares a busy stream the map
	renewals ration
	cost     int
	holds    int // like a lease's, but on every stream
	tenures  map[*rules.Rule]*tenure
	now      queue // streams that a write is waiting for, or soon will be
	soon     queue // streams that were written
}

type name struct {
	db  int
	key string
}

// A stream is what is remembered of one governed key. The keeper's mutex guards it.
type stream struct {
	name
	rule *rules.Rule

	// Writes are counted when admitted and when answered. base is what had been answered
	// when the permit's look-up began: every later write may have run after it.
	admitted, answered, base rules.Amount
	filled                   rules.Amount // the writes that permit.Room allows for already
	lastBare, cut            int64        // admitted.Entries at the last write with no full trim; answered.Entries at the last cut
	swept                    int64        // admitted.Entries at the last sweep

	permit rules.Permit
	looked clock.Instant // zero: the next write must wait for a look-up
	lease  lease

	history rules.History
	wish    rules.Wish
	wishes  int // counts changes of wish
	marks   []mark
	problem string // as last reported

	users         int           // goroutines that let go of the mutex and will be back
	next          chan struct{} // closed once a visit that has not yet begun has a permit
	visiting      bool
	again         bool // asked for during the visit
	inNow, inSoon bool
}

func (s *stream) cost() int { return streamCost + len(s.key) }

type queue struct {
	streams []*stream
	cost    int
	wake    chan struct{}
}

// NewKeeper returns a keeper whose rules come into force now.
func NewKeeper(redis *Redis, log *audit.Log, set rules.Set) *Keeper {
	k := &Keeper{
		redis: redis, audit: log, warn: rate.NewLimiter(1, 50),
		streams: map[name]*stream{},
		now:     queue{wake: make(chan struct{}, 1)},
		soon:    queue{wake: make(chan struct{}, 1)},
	}
	k.index.seed = maphash.MakeSeed()
	k.index.current.Store(new(filter))
	k.rules.Store(new(rules.Matcher))
	k.Load(set)
	return k
}

// Run makes the look-ups and trims that writes call for, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var workers sync.WaitGroup
	workers.Go(func() { k.work(ctx, &k.now, 0) })
	workers.Go(func() { k.work(ctx, &k.soon, trimDelay) })
	if k.redis.Mode == Full {
		workers.Go(func() { k.redis.Watch(ctx, k.Distrust) })
	}
	workers.Wait()
}

func (k *Keeper) work(ctx context.Context, q *queue, delay time.Duration) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-q.wake:
		}
		time.Sleep(delay)
		k.mu.Lock()
		waiting := q.streams
		q.streams = nil
		k.mu.Unlock()
		k.tend(ctx, q, waiting)
	}
}

// ask queues a visit.
func (k *Keeper) ask(q *queue, s *stream) {
	queued := k.flag(q, s)
	if *queued || q == &k.soon && q.cost >= mostQueued {
		return
	}
	q.cost += s.cost()
	*queued, q.streams = true, append(q.streams, s)
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (k *Keeper) flag(q *queue, s *stream) *bool {
	if q == &k.now {
		return &s.inNow
	}
	return &s.inSoon
}

// stream returns what is remembered of a key, starting afresh if nothing is.
func (k *Keeper) stream(db int, key []byte) *stream {
	if s := k.latest; s != nil && s.db == db && s.key == string(key) {
		return s
	}
	if k.latest = k.streams[name{db, string(key)}]; k.latest != nil {
		return k.latest
	}
	rule := k.ruleFor(db, key)
	s := &stream{name: name{db, string(key)}, rule: rule, permit: rules.InDoubt, history: rules.History{Met: k.tenures[rule].allMet}}
	k.cost += s.cost()
	tries := 0
	for _, other := range k.streams { // starts at a random place
		if tries++; k.cost <= remembered || tries > 64 {
			break
		}
		k.forget(other)
	}
	k.streams[s.name] = s
	k.index.add(s.key)
	return s
}

// forget drops s, unless it is in use or holds what a look-up would not find again.
func (k *Keeper) forget(s *stream) {
	inUse := s.users > 0 || s.visiting || s.inNow || s.inSoon || s.admitted != s.answered || s.lease.holds > 0
	if !inUse && s.history.Kept == 0 && s.history.Allowance == 0 && k.streams[s.name] == s {
		delete(k.streams, s.name)
		k.cost, k.latest = k.cost-s.cost(), nil
	}
}

// unlocked lets go of the mutex while do runs, and keeps s remembered.
func (k *Keeper) unlocked(s *stream, do func()) {
	s.users++
	k.mu.Unlock()
	defer func() {
		k.mu.Lock()
		s.users--
	}()
	do()
}

// await lets go of the mutex until done is closed, and reports false if that takes too long.
// pause runs first, to send what the caller holds: the wait may depend on it.
func (k *Keeper) await(s *stream, done <-chan struct{}, pause func()) (ok bool) {
	k.unlocked(s, func() {
		pause()
		select {
		case <-done:
			ok = true
		case <-time.After(upstream.Timeout / 2):
		}
	})
	return ok
}
