// Package archive keeps the entries that limits remove, in Parquet files, and reads them back.
//
// The files are the truth. Each says which stretch of IDs it covers, so a gap shows; stretches may
// overlap, and an entry is then read once. Redis holds only a mark for each stream, which a listing
// can rebuild, and the identity of each rule's archive. docs/archive.md has the format.
package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"streamguard/internal/inspect"
	"streamguard/internal/store"
	"streamguard/rules"
)

// Archives is those that the rules name.
type Archives struct {
	redis   *inspect.Redis
	cache   *cache
	rewound sync.Map // of rules.Name

	mu     sync.Mutex
	stores map[string]*location
	byRule map[ruleName]*Archive
}

// A ruleName is an archive's location, and the keys that a rule keeps there.
type ruleName struct{ to, keys string }

// New returns the archives. None is touched until it is needed.
func New(redis *inspect.Redis) *Archives {
	return &Archives{redis: redis, cache: newCache(), stores: map[string]*location{}, byRule: map[ruleName]*Archive{}}
}

// A location is a store, which opens when it is first needed.
type location struct {
	open func() (store.Store, error)
	// busy has a place for each operation. One that hangs keeps its own, and with it a thread.
	busy chan struct{}
}

const mostOperations = 128

// An Archive is one rule's. Several may share a store.
type Archive struct {
	*Archives
	ruleName
	*location

	state      sync.Mutex
	id         string    // as last confirmed
	identified time.Time // when
	foreign    error     // why it was not
	failure    error     // of the last write, or of whatever has stalled
	failed     time.Time
	stuck      map[rules.Name]streamFailure
}

// For returns the archive of a rule that has one.
func (as *Archives) For(rule *rules.Rule) *Archive {
	name := ruleName{rule.Archive.To, fmt.Sprint(rule.DB, " ", rule.Match[0].String())}
	as.mu.Lock()
	defer as.mu.Unlock()
	if as.stores[name.to] == nil {
		as.stores[name.to] = &location{sync.OnceValues(func() (store.Store, error) { return store.Open(context.Background(), name.to) }), make(chan struct{}, mostOperations)}
	}
	if as.byRule[name] == nil {
		as.byRule[name] = &Archive{Archives: as, ruleName: name, location: as.stores[name.to], stuck: map[rules.Name]streamFailure{}}
	}
	return as.byRule[name]
}

// Of returns each of a set's locations once, with the first rule that names it.
func Of(set rules.Set) (first rules.Set) {
	seen := map[string]bool{}
	for _, rule := range set {
		if rule.Archive != nil && !seen[rule.Archive.To] {
			first, seen[rule.Archive.To] = append(first, rule), true
		}
	}
	return first
}

func (a *Archive) String() string { return rules.Quote(a.to) }

const (
	// An operation counts as stalled after stalledAfter, and is given up after patience. Each grows with its size.
	stalledAfter, patience = 2 * time.Second, 10 * time.Second
	bytesPerSecond         = 2 << 20
)

var errStalled = errors.New("it does not answer")

// within runs an operation on so many bytes, and returns in time even if that hangs, as a dead mount does.
func within[T any](ctx context.Context, a *Archive, size int64, do func(context.Context, store.Store) (T, error)) (result T, err error) {
	extra := time.Duration(size/bytesPerSecond) * time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, patience+extra, errStalled)
	defer cancel()
	type outcome struct {
		result T
		err    error
	}
	done := make(chan outcome, 1)
	operate := func() {
		defer func() { <-a.busy }()
		var o outcome
		s, err := a.open()
		if o.err = err; err == nil {
			o.result, o.err = do(ctx, s)
		}
		done <- o
	}
	for stalled, busy, slow := false, a.busy, time.After(stalledAfter+extra/8); ; {
		select {
		case busy <- struct{}{}:
			busy = nil
			go operate()
		case <-slow:
			stalled = true
			a.fail(errStalled)
		case <-ctx.Done():
			return result, context.Cause(ctx)
		case o := <-done:
			if stalled && o.err == nil {
				a.fail(nil)
			}
			return o.result, o.err
		}
	}
}

// put takes a file that is there already for its own, since an upload may have been sent twice.
func (a *Archive) put(ctx context.Context, name string, data []byte) error {
	_, err := within(ctx, a, int64(len(data)), func(ctx context.Context, s store.Store) (struct{}, error) { return struct{}{}, s.Put(ctx, name, data) })
	if errors.Is(err, fs.ErrExist) {
		err = nil
	}
	if ctx.Err() == nil {
		a.fail(err)
	}
	return a.wrap(err)
}

func (a *Archive) get(ctx context.Context, name string, size int64) ([]byte, error) {
	return within(ctx, a, size, func(ctx context.Context, s store.Store) ([]byte, error) { return s.Get(ctx, name) })
}

func (a *Archive) delete(ctx context.Context, names ...string) (err error) {
	for _, name := range names {
		_, failure := within(ctx, a, 0, func(ctx context.Context, s store.Store) (struct{}, error) { return struct{}{}, s.Delete(ctx, name) })
		err = cmp.Or(err, failure)
	}
	return a.wrap(err)
}

func (a *Archive) wrap(err error) error {
	if err != nil {
		return fmt.Errorf("archive %s: %w", a, err)
	}
	return nil
}
