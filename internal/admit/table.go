// Package admit counts the writes to each stream, so as to know when it needs its guarded trim
// and when it may be near max_backlog. It never blocks and does no I/O. What it has forgotten costs
// a look-up, never an entry.
package admit

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"streamguard/internal/clock"
	"streamguard/rules"
)

const (
	shards = 64
	// shardBudget bounds the memory for streams, at streamCost and the key's length each.
	shardBudget = 64 << 20 / shards
	streamCost  = 400
)

// A Table is the streams that were written lately, or have a backlog.
type Table struct {
	seed   maphash.Seed
	shards [shards]shard
	queues [rules.Now + 1]Queue
	// swept is the rules under which a sweep has put every stream with a backlog here. Under any others, any may be full.
	swept    atomic.Pointer[rules.InForce]
	inForce  func() *rules.InForce
	flushing atomic.Pointer[chan struct{}] // closed when a client's flush is over

	// For the limits that streams share: see SetSteps.
	backlogStep, step, unseen atomic.Int64
	owed                      atomic.Int64 // by all streams
}

type shard struct {
	sync.Mutex
	table   *Table
	streams map[rules.Name]*Stream
	cost    int
	forgot  clock.Instant // when it last dropped a stream that was fed
	_       [24]byte      // to a cache line
}

// A Stream is what is remembered of one key. Its shard's mutex guards it.
type Stream struct {
	rules.Name
	shard *shard
	rule  *rules.Rule

	// counted is what had been answered when the last visit began: any later write may have run after it.
	admitted, answered, counted rules.Amount
	room                        rules.Room
	visited                     clock.Instant // zero: not under this rule
	queued                      [rules.Now + 1]bool
	trimming, backlog           bool
	fed                         bool  // a claim has written to it or changed it
	owed                        int64 // bytes that may be backlog, and that wait for a visit to be counted as such
	users                       int32 // claims and visits under way

	nextVisit chan struct{}   // closed at the end of one that has not yet begun
	archiving <-chan struct{} // if set, writes wait for it: they have outrun the archive
	own       *rules.ClientTrim
	gate      *gate
	problem   string // as last reported
}

// NewTable returns an empty table.
func NewTable(inForce func() *rules.InForce) *Table {
	t := &Table{seed: maphash.MakeSeed(), inForce: inForce}
	t.SetSteps(rules.Unlimited, rules.Unlimited)
	for i := range t.shards {
		t.shards[i].table, t.shards[i].streams = t, map[rules.Name]*Stream{}
	}
	for i := range t.queues {
		t.queues[i].Ready, t.queues[i].Hurry = make(chan struct{}, 1), make(chan struct{}, 1)
	}
	return t
}

// SetSwept says under which rules a sweep has found every backlog. nil is for when there may be others, as after a failover.
func (t *Table) SetSwept(under *rules.InForce) { t.swept.Store(under) }

// SetSteps says how many bytes may be written before the streams that got them are visited: to
// one that has yet to be, and to all together.
func (t *Table) SetSteps(one, all int64) {
	t.backlogStep.Store(one)
	t.step.Store(all)
}

// Unseen returns the room of a stream that has yet to be visited.
func (t *Table) Unseen(rule *rules.Rule) rules.Room { return rule.Unseen(t.backlogStep.Load()) }

// grew hurries the visits that can wait, once writes may have moved a total by a step.
func (t *Table) grew(bytes int64) {
	if step := t.step.Load(); step < rules.Unlimited && t.unseen.Add(bytes) > step {
		t.unseen.Store(0)
		clock.Wake(t.queues[rules.Later].Hurry)
	}
}

// owe follows writes that wait for a visit.
func (s *Stream) owe(bytes int64) {
	if t := s.shard.table; t.backlogStep.Load() < rules.Unlimited && s.room.MayPile() && s.queued != [len(s.queued)]bool{} {
		s.owed += bytes
		t.owed.Add(bytes)
	}
}

// overdrawn reports whether writes to many streams have outrun the visits, so that this one's must wait for its own.
func (s *Stream) overdrawn() bool {
	return s.owed > 0 && s.shard.table.owed.Load() > s.shard.table.backlogStep.Load()
}

// Revisit has a stream visited soon, though nothing was written to it.
func (t *Table) Revisit(name rules.Name, rule *rules.Rule) {
	key := []byte(name.Key)
	sh := t.lock(key)
	defer sh.Unlock()
	sh.stream(name.DB, key, rule).enqueue(rules.Soon)
}

func (t *Table) lock(key []byte) *shard {
	sh := &t.shards[maphash.Bytes(t.seed, key)%shards]
	sh.Lock()
	return sh
}

// stream returns what is remembered of a key, starting afresh if nothing is.
func (sh *shard) stream(db int, key []byte, rule *rules.Rule) *Stream {
	s := sh.streams[rules.Name{DB: db, Key: string(key)}]
	if s == nil {
		sh.makeRoom()
		s = &Stream{Name: rules.Name{DB: db, Key: string(key)}, shard: sh}
		sh.streams[s.Name] = s
		sh.cost += streamCost + len(key)
	}
	if s.rule != rule {
		s.rule, s.room, s.visited, s.own = rule, sh.table.Unseen(rule), 0, nil
	}
	return s
}

func (sh *shard) makeRoom() {
	if sh.cost <= shardBudget*7/8 {
		return
	}
	tries := 0
	for _, s := range sh.streams { // starts at a random place
		tries++
		if sh.cost <= shardBudget*7/8 || tries > 16 {
			return
		}
		if sh.forget(s) && s.backlog {
			sh.table.SetSwept(nil)
		}
	}
}

// forget drops s unless it is in use, and reports whether it did.
func (sh *shard) forget(s *Stream) bool {
	unused := s.users == 0 && s.admitted == s.answered && s.queued == [len(s.queued)]bool{}
	if unused {
		delete(sh.streams, s.Name)
		sh.cost -= streamCost + len(s.Key)
	}
	if unused && s.fed {
		sh.forgot = clock.Now()
	}
	return unused
}

// A Queue is the streams that need a visit with one urgency.
type Queue struct {
	Ready, Hurry chan struct{} // it has streams; they should wait no longer

	mu      sync.Mutex
	streams []*Stream
}

// Queue returns the queue for an urgency.
func (t *Table) Queue(u rules.Urgency) *Queue { return &t.queues[u] }

// Take empties the queue. Each stream must then be handed to Begin.
func (q *Queue) Take() []*Stream {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.streams
	q.streams = nil
	return taken
}

func (s *Stream) enqueue(u rules.Urgency) {
	// A queued stream cannot be forgotten. Past the budget, the sweeper finds those that can wait.
	if u == rules.NotDue || s.queued[u] || u == rules.Later && s.shard.cost > shardBudget {
		return
	}
	s.queued[u] = true
	q := &s.shard.table.queues[u]
	q.mu.Lock()
	q.streams = append(q.streams, s)
	first := len(q.streams) == 1
	q.mu.Unlock()
	if first {
		clock.Wake(q.Ready)
	}
}

// await asks for a visit, and returns what is closed at its end.
func (s *Stream) await() <-chan struct{} {
	if s.nextVisit == nil {
		s.nextVisit = make(chan struct{})
	}
	s.enqueue(rules.Now)
	return s.nextVisit
}

// Due returns what to wait for if writes have made a stream's trim due, or nil. unfinished asks
// only about a trim that takes several steps.
func (t *Table) Due(db int, key []byte, unfinished bool) <-chan struct{} {
	sh := t.lock(key)
	defer sh.Unlock()
	s := sh.streams[rules.Name{DB: db, Key: string(key)}]
	if s == nil || s.rule.Observe || s.rule.Archive != nil {
		return nil
	}
	since := s.admitted.Minus(s.counted)
	if s.trimming || !unfinished && (s.own != nil || s.visited == 0 && since.Entries > 0 || s.rule.PastCap(&s.room, since)) {
		return s.await()
	}
	return nil
}
