package trim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/archive"
	"streamguard/internal/inspect"
	"streamguard/rules"
)

// A Purge is what an operator erases of a stream, or would. It takes the entries that have all that is set.
type Purge struct {
	Before rules.ID
	IDs    []rules.ID  // in order
	Where  [][2]string // a field, with its value
	Apply  bool
	// Progress is told of entries as they are dealt with.
	Progress func(n int64)
}

// Takes reports whether the purge is for an entry.
func (p *Purge) Takes(id rules.ID, fields func(yield func(name, value []byte) bool)) bool {
	if _, named := slices.BinarySearchFunc(p.IDs, id, rules.ID.Compare); p.IDs != nil && !named || !id.Before(p.Before) && p.Before != rules.End {
		return false
	}
	return !slices.ContainsFunc(p.Where, func(want [2]string) bool {
		for name, value := range fields {
			if string(name) == want[0] && string(value) == want[1] {
				return false
			}
		}
		return true
	})
}

// Span returns IDs that no entry of the purge is outside.
func (p *Purge) Span() (from, to rules.ID) {
	if p.IDs != nil {
		return p.IDs[0], p.IDs[len(p.IDs)-1]
	}
	return from, p.Before
}

// Purged is what a purge found in Redis.
type Purged struct {
	Removal
	Pending int64
}

// purging is a purge at work on one stream.
type purging struct {
	*Target
	*Purge
	Purged
	step func() // precedes each removal
}

// purgeStep is longer than one step of a purge takes.
const purgeStep = 3 * time.Second

// Purge counts what p takes of a stream, with its pending IDs, and if it applies removes them. Entries
// that are added meanwhile stay. The stream's notes keep sweeps from taking that for a loss.
func (t *Trimmer) Purge(ctx context.Context, target *Target, p *Purge) (Purged, error) {
	began := time.Now()
	note := func(ahead time.Duration, lost rules.ID) {
		if p.Apply && target.Rule.Match != nil && (len(target.Groups) > 0 || target.Rule.Promises() || target.Rule.Archives()) {
			until := target.Now.Add(time.Since(began) + ahead).UnixMilli()
			_, _ = t.note(target.Name, target.Rule, lost, []string{"purged", fmt.Sprint(until)}) // at worst, a sweep reports a loss
		}
	}
	w := &purging{Target: target, Purge: p, step: func() { note(purgeStep, rules.ID{}) }}
	ends := &rules.Stream{Name: target.Name, Rule: target.Rule, Wanted: rules.Ends}
	t.Redis.Look(ctx, ends)
	before, err := rules.MinID(p.Before, ends.LastID.Next()), ends.Err
	switch {
	case err != nil:
	case p.Where != nil:
		err = w.matching(ctx, before)
	case p.IDs != nil:
		err = w.named(ctx, p.IDs)
	default:
		err = w.oldest(ctx, before)
	}
	after := &rules.Stream{Name: target.Name, Rule: target.Rule, Wanted: rules.Ends}
	if t.Redis.Look(ctx, after); w.Removed > 0 && after.Err == nil && after.Head() != (rules.ID{}) {
		note(time.Millisecond, after.Head().Previous())
	}
	return w.Purged, err
}

func (w *purging) oldest(ctx context.Context, before rules.ID) (err error) {
	if !w.Apply {
		w.Removed, err = w.older(ctx, before), w.Err
	}
	most := cmp.Or(w.Rule.MaxTrim, rules.DefaultMaxTrim)
	trim := rules.GuardedTrim{Name: w.Name, Most: most, Cuts: []rules.Cut{{Before: before, Most: most}}}
	for more := w.Apply; more && err == nil; {
		w.step()
		r := step(w.redis, []rules.GuardedTrim{trim}, []int64{0})[0]
		w.Add(r.total())
		w.Progress(r.removed)
		more, err = r.more, errors.Join(r.err, ctx.Err())
	}
	for i := 0; i < len(w.Groups) && err == nil; i++ {
		var n int64
		n, err = w.Clear(ctx, w.Groups[i].Name, before, w.Apply)
		w.Pending += n
	}
	return err
}

func (w *purging) matching(ctx context.Context, before rules.ID) error {
	for from, n := (rules.ID{}), max(1, min(page, (1<<20)*w.Len/max(1, w.Bytes))); from.Before(before); {
		reply, err := inspect.Raw(w.client.DoRaw(ctx, "xrange", w.Key, from.String(), before.Previous().String(), "count", n))
		if err != nil {
			return err
		}
		entries := archive.ParseEntries(reply)
		if len(entries) == 0 {
			break
		}
		var ids []rules.ID
		for i := range entries {
			if e := &entries[i]; w.Takes(e.ID, e.Fields()) {
				ids = append(ids, e.ID)
			}
		}
		if err := w.named(ctx, ids); err != nil {
			return err
		}
		from = entries[len(entries)-1].ID.Next()
		w.Progress(int64(len(entries)))
	}
	return nil
}

func (w *purging) named(ctx context.Context, ids []rules.ID) error {
	for ids := range slices.Chunk(ids, inspect.Batch) {
		w.step()
		pipe := w.client.Pipeline() // not MULTI, which Redis refuses when it is out of memory
		var found []*redis.XMessageSliceCmd
		var held []*redis.XPendingExtCmd
		for _, id := range ids {
			only := id.String()
			found = append(found, pipe.XRange(ctx, w.Key, only, only))
			if w.Apply {
				pipe.XDel(ctx, w.Key, only)
			}
			for _, g := range w.Groups {
				held = append(held, pipe.XPendingExt(ctx, &redis.XPendingExtArgs{Stream: w.Key, Group: g.Name, Start: only, End: only, Count: 1}))
				if w.Apply {
					pipe.XAck(ctx, w.Key, g.Name, only)
				}
			}
		}
		_, err := pipe.Exec(ctx)
		for i, reply := range found {
			w.Add(Removal{int64(len(reply.Val())), ids[i], ids[i].Next()})
		}
		for _, reply := range held {
			w.Pending += int64(len(reply.Val()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
