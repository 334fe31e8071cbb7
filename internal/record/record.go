// Package record keeps, in Redis, the policies that have been judged, and so knows how far the
// config's rules may apply. A policy is judged once, as a whole; every proxy follows the verdict.
package record

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/internal/inspect"
	"streamguard/internal/upstream"
	"streamguard/rules"
)

// A Record is this process's copy of the record, and the rules that follow from it.
type Record struct {
	redis    *inspect.Redis
	audit    *audit.Log
	inForce  atomic.Pointer[rules.InForce]
	replaced atomic.Pointer[chan struct{}] // closed when other rules come into force
	trouble  atomic.Pointer[error]

	total atomic.Pointer[rules.TotalBacklog]

	mu       sync.Mutex // held across exchanges with Redis, though not across a pass
	own      rules.Set
	policy   policy
	known    policies
	revision string    // of known
	denied   time.Time // when Redis last would not keep the record; zero if it does
	tooOld   bool      // see inspect.ErrTooOld
}

// New returns a record that knows nothing yet, so that c's limits remove nothing.
func New(redis *inspect.Redis, log *audit.Log, c *config.Config) *Record {
	r := &Record{redis: redis, audit: log}
	r.Load(c)
	return r
}

// Rules returns the rules in force.
func (r *Record) Rules() *rules.InForce { return r.inForce.Load() }

// For returns the rule in force for a key, or nil.
func (r *Record) For(db int, key []byte) *rules.Rule { return r.Rules().For(db, key) }

// While returns a context that ends when other rules come into force.
func (r *Record) While(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	replaced := *r.replaced.Load()
	go func() {
		select {
		case <-replaced:
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// Trouble says why the record is not kept in Redis, or returns nil.
func (r *Record) Trouble() error {
	if err := r.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

// Load replaces the config's rules. Until they have been judged, they remove no more than was confirmed.
func (r *Record) Load(c *config.Config) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.own, r.policy = c.Rules, policyOf(c.Rules)
	r.total.Store(&c.TotalBacklog)
	r.publish()
}

func (r *Record) publish() {
	record, own := make(rules.Record, len(r.known)), r.own
	for i, p := range r.known {
		record[i] = p.matcher()
	}
	var judged *rules.Matcher
	if i := r.known.index(r.policy); i >= 0 {
		judged = record[i]
	}
	if r.tooOld {
		own = own.Observing()
	}
	r.inForce.Store(rules.NewInForce(own, judged, record, r.denied.IsZero()))
	if old := r.replaced.Swap(new(make(chan struct{}))); old != nil {
		close(*old)
	}
}

// Refresh reads the record, and writes again what it has lost, as in a flush.
func (r *Record) Refresh(ctx context.Context) error {
	return r.update(ctx, func(known policies) policies { return known })
}

// askAgainAfter is how long a record that Redis would not keep is left alone.
const askAgainAfter = 10 * time.Second

// update changes the record, in Redis unless that is denied or the verb only reads.
func (r *Record) update(ctx context.Context, change func(policies) policies) (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	revision, lasted := r.revision, r.denied.IsZero()
	defer func() {
		if r.revision != revision || r.denied.IsZero() != lasted {
			r.publish()
		}
	}()
	if len(r.policy) == 0 {
		return nil
	}
	if r.redis.Mode != inspect.Offline && time.Since(r.denied) > askAgainAfter {
		err = r.exchange(ctx, change)
		if !inspect.Denied(err) && !errors.Is(err, errUnreadable) {
			return err
		}
		r.denied = time.Now()
		r.trouble.Store(new(fmt.Errorf("confirmed rules cannot be kept in Redis (%w), so they are judged at each start; "+
			"streamguard's own user needs +hmget +hset +del +eval +evalsha on ~%s", err, key)))
		if lasted {
			return errNotKept
		}
	}
	r.known = change(r.known).pruned()
	_, r.revision = r.known.encode()
	return nil
}

// errNotKept means that nothing was changed, because the record has just turned out to be this process's alone.
var errNotKept = errors.New("the record cannot be kept in Redis")

func (r *Record) exchange(ctx context.Context, change func(policies) policies) error {
	for done := false; !done; {
		client := r.redis.For(0, key)
		read, stored, err := fetch(upstream.Repeatable(ctx), client, r.revision)
		if err != nil {
			return err
		}
		next := change(slices.Concat(read, r.known))
		if read == nil && stored == r.revision && slices.EqualFunc(next, r.known, func(a, b policy) bool { return &a[0] == &b[0] }) {
			break
		}
		next = next.pruned()
		text, revision := next.encode()
		done = revision == stored || len(next) == 0 || r.redis.Mode != inspect.Full
		if !done {
			if done, err = replace(ctx, client, stored, text, revision); err != nil {
				return err
			}
		}
		if done && len(next) > 0 {
			r.known, r.revision = next, revision
		}
	}
	r.denied = time.Time{}
	r.trouble.Store(nil)
	return nil
}

// followEvery is how often a proxy reads the record.
const followEvery = 250 * time.Millisecond

// Follow judges the config's rules, trying until it has, and then follows the record until ctx
// ends. tried is called after the first attempt.
func (r *Record) Follow(ctx context.Context, tried func()) {
	tick := time.NewTicker(followEvery)
	defer tick.Stop()
	var judged time.Time
	for failing := false; ; {
		var err error
		// Nobody can confirm a record that is this process's alone, but sweep --yes can remove the cause.
		if judged.IsZero() || r.Trouble() != nil && r.Rules().Held() != nil && time.Since(judged) > askAgainAfter {
			err = r.Judge(ctx)
			if err == nil {
				judged = time.Now()
			}
		} else {
			_ = r.Refresh(ctx) // sweeps report that Redis is away
		}
		if err != nil && !failing && ctx.Err() == nil {
			slog.Warn("the rules have yet to be judged, so only limits that were confirmed before apply", "error", err)
		}
		failing = err != nil
		tried()
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
		}
	}
}
