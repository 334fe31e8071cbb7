package archive

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"slices"
	"time"

	"streamguard/internal/clock"
	"streamguard/internal/upstream"
	"streamguard/rules"
)

// lockLasts bounds how long a process that has died keeps others from rewriting a key's files. It is longer than a write may take.
const lockLasts = time.Minute

// A rewriter replaces a key's files. It holds a lock meanwhile, or a merge could bring back what a purge has erased.
type rewriter struct {
	*Archive
	rules.Name
	token string
}

func (a *Archive) rewriter(name rules.Name) *rewriter { return &rewriter{a, name, rand.Text()} }

// lock passes the lock from a holder, who may be nobody, to r for a time. It reports false if another has it.
func (r *rewriter) lock(ctx context.Context, holder string, lasts time.Duration) (bool, error) {
	return markScript.Run(ctx, r.redis.For(r.DB, r.Key), []string{upstream.Beside("streamguard:rewriting:", r.Key)}, holder, lasts.Milliseconds(), "revision", r.token).Bool()
}

func (r *rewriter) unlock(ctx context.Context) {
	_, _ = r.lock(context.WithoutCancel(ctx), r.token, 0) // or else it expires
}

// rewrite replaces files that leave no gap by one, without the entries that are chosen.
func (r *rewriter) rewrite(ctx context.Context, files Files, chosen func(*Entry) bool) error {
	b := newBuilder(r.Name)
	err := r.each(ctx, files, rules.ID{}, rules.End, func(page []Entry) error {
		b.add(slices.DeleteFunc(slices.Clone(page), func(e Entry) bool { return chosen != nil && chosen(&e) }))
		return nil
	})
	if err != nil {
		return err
	}
	if held, err := r.lock(ctx, r.token, lockLasts); !held {
		return cmp.Or(err, errChanging)
	}
	f := slices.MaxFunc(files, func(a, b File) int { return a.Written.Compare(b.Written) })
	if f.After, f.Last = files[0].After, files.Last(); slices.ContainsFunc(files, func(other File) bool { return other.Run != f.Run }) {
		f.Run = unknownRun
	}
	if _, err := r.store(ctx, b, f); err != nil {
		return err
	}
	return r.delete(ctx, files.paths()...)
}

func (r *rewriter) erase(ctx context.Context, files Files, chosen func(*Entry) bool, apply bool) (n int64, err error) {
	for i := range files {
		var found int64
		err = r.each(ctx, files[i:i+1], rules.ID{}, rules.End, func(page []Entry) error {
			for j := range page {
				if chosen(&page[j]) {
					found++
				}
			}
			return nil
		})
		if err == nil && found > 0 && apply {
			err = r.rewrite(ctx, files[i:i+1], chosen)
		}
		if err != nil {
			break
		}
		n += found
	}
	return n, err
}

// Erase counts a key's archived entries, of every generation, that are in a range and chosen. With
// apply it removes them, and goes on until a listing has none. They must have left Redis first.
func (a *Archive) Erase(ctx context.Context, name rules.Name, from, to rules.ID, chosen func(*Entry) bool, apply bool) (n int64, err error) {
	if _, err := a.Identify(ctx, false); err != nil {
		return 0, ignoreNone(err)
	}
	r := a.rewriter(name)
	for locked := !apply; !locked; {
		if locked, err = r.lock(ctx, "", lockLasts); locked {
			defer r.unlock(ctx)
		} else if err != nil || !clock.Sleep(ctx, 100*time.Millisecond) {
			return 0, cmp.Or(err, ctx.Err())
		}
	}
	for range mostTries {
		if apply {
			if err := a.revise(ctx, name); err != nil {
				return n, err
			}
		}
		d, err := a.Folder(ctx, name)
		if err != nil {
			return n, err
		}
		files := slices.DeleteFunc(d.Files, func(f File) bool { return f.Last.Before(from) || !f.After.Before(to) })
		found, err := r.erase(ctx, files, chosen, apply)
		if apply || err == nil {
			n += found
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil || !apply:
			return n, err
		case found == 0:
			for _, f := range d.Unfinished {
				err = errors.Join(err, a.delete(ctx, f.Name))
			}
			return n, err
		}
	}
	return n, errChanging
}
