package archive

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"

	"streamguard/internal/inspect"
	"streamguard/rules"
)

// A Restoration is the copying of an excerpt to a stream, which may have its start already.
type Restoration struct {
	Left    rules.Amount // to copy, with about what it will take in Redis
	Already int64
	// What Run has copied:
	Copied      int64
	First, Last rules.ID

	rest Excerpt
	into rules.Name
}

// inRedis errs high.
func inRedis(entries []Entry) int64 { return Size(entries) * 9 / 8 }

// Restoration reads the excerpt once, and fails if it cannot be copied whole. rule is into's, or nil.
func (x *Excerpt) Restoration(ctx context.Context, into rules.Name, rule *rules.Rule, progress func(int64)) (*Restoration, error) {
	target := &rules.Stream{Name: into, Rule: cmp.Or(rule, &rules.Rule{}), Wanted: rules.Ends | rules.Groups}
	x.redis.Look(ctx, target)
	newest, err := entriesOf(x.redis.For(into.DB, into.Key).DoRaw(ctx, "xrevrange", into.Key, "+", "-", "count", 1))
	if err := cmp.Or(target.Err, err); err != nil {
		return nil, err
	}
	if kind := x.redis.For(into.DB, into.Key).Type(ctx, into.Key).Val(); kind != "stream" && kind != "none" {
		return nil, fmt.Errorf("%s holds a %s; restore into a new key", rules.Quote(into.Key), kind)
	}
	r, resumes := &Restoration{rest: *x, into: into}, target.LastID == rules.ID{}
	err = x.Each(ctx, func(page []Entry) error {
		there := between(page, rules.ID{}, target.LastID)
		if n := len(there); n > 0 && there[n-1].ID == target.LastID {
			resumes = len(newest) == 0 || newest[0].ID != target.LastID || bytes.Equal(newest[0].Raw, there[n-1].Raw)
		}
		r.Already, r.Left = r.Already+int64(len(there)), r.Left.Plus(rules.Amount{Entries: int64(len(page) - len(there)), Bytes: inRedis(page[len(there):])})
		progress(int64(len(page)))
		return ctx.Err()
	})
	switch {
	case err != nil:
		return nil, err
	case r.Already > 0 && (!resumes || max(target.Len, target.Added) < r.Already) || r.Already == 0 && !resumes && !x.follows(ctx, newest):
		return nil, fmt.Errorf("%s holds other entries, up to %s; restore into a new key", rules.Quote(into.Key), target.LastID)
	case !target.KeepsRestored(target.Len + r.Left.Entries):
		return nil, fmt.Errorf("rule %s governs %s, and its limits would remove what is restored; choose a key that no rule governs, "+
			"or make the group that is to read them first: XGROUP CREATE %[2]s GROUP 0 MKSTREAM", rules.Quote(rule.Name), rules.Quote(into.Key))
	}
	if r.Already > 0 {
		r.rest.From = target.LastID.Next()
	}
	return r, r.fits(ctx, r.Left.Bytes)
}

// follows reports whether a stream's newest entry is an earlier one of the same history.
func (x *Excerpt) follows(ctx context.Context, newest []Entry) bool {
	if len(newest) == 0 || !newest[0].ID.Before(x.From) {
		return false
	}
	same, err := x.page(ctx, x.Files, newest[0].ID, newest[0].ID, false)
	return err == nil && len(same) == 1 && bytes.Equal(same[0].Raw, newest[0].Raw)
}

func (r *Restoration) fits(ctx context.Context, size int64) error {
	all, err := r.rest.redis.Memory(ctx)
	memory, known := all[r.rest.redis.Owner(r.into.Key).Addr]
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case !known && r.rest.redis.Mode == inspect.Full:
		return fmt.Errorf("Redis's memory cannot be read: %w", err)
	case size > 0 && !memory.Takes(size):
		return fmt.Errorf("the entries would take about %s more, and Redis uses %s of its maxmemory of %s; restore a shorter range, or make room",
			humanize.IBytes(uint64(size)), humanize.IBytes(uint64(memory.Used)), humanize.IBytes(uint64(memory.Max)))
	}
	return nil
}

// A step of a restoration takes Redis a millisecond or two.
const restoreStep = 1000

// Run copies what is left. Each step is a transaction, so that a failure leaves no gap to resume behind.
func (r *Restoration) Run(ctx context.Context, progress func(int64)) error {
	client := r.rest.redis.For(r.into.DB, r.into.Key).WithTimeout(time.Minute)
	if r.Left.Entries == 0 {
		return nil
	}
	return r.rest.Each(ctx, func(page []Entry) error {
		if err := r.fits(ctx, inRedis(page)); err != nil {
			return err
		}
		for entries := range slices.Chunk(page, restoreStep) {
			_, err := client.TxPipelined(ctx, func(tx redis.Pipeliner) error {
				for i := range entries {
					args := []any{"xadd", r.into.Key, entries[i].ID.String()}
					for name, value := range entries[i].Fields() {
						args = append(args, name, value)
					}
					tx.Do(ctx, args...)
				}
				return nil
			})
			if err != nil {
				return fmt.Errorf("%d entries were copied, and running this again goes on from there: %w", r.Copied, err)
			}
			r.Copied, r.First, r.Last = r.Copied+int64(len(entries)), cmp.Or(r.First, entries[0].ID), entries[len(entries)-1].ID
			progress(int64(len(entries)))
		}
		return nil
	})
}
