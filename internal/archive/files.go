package archive

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sort"

	"streamguard/rules"
)

// fetch reads and checks a file, from the store itself.
func (a *Archive) fetch(ctx context.Context, f *File) (p *parsed, err error) {
	data, err := a.get(ctx, f.Path, f.Size)
	if err == nil {
		p, err = parse(f, data)
	}
	if err != nil {
		return nil, a.wrap(fmt.Errorf("%s: %w", f.Path, err))
	}
	return p, nil
}

func (a *Archive) load(ctx context.Context, f *File) (*parsed, error) {
	found, err := a.cache.get(f.Path, func() (item, error) {
		p, err := a.fetch(context.WithoutCancel(ctx), f) // others may be waiting for it
		return item{file: p, size: f.Size + 8<<10}, err
	})
	return found.file, err
}

func (a *Archive) group(f *File, p *parsed, i int) ([]Entry, error) {
	found, err := a.cache.get(fmt.Sprint(f.Path, " ", i), func() (item, error) {
		defer a.cache.turn()()
		entries, err := p.decode(i)
		if err != nil {
			err = a.wrap(fmt.Errorf("%s: %w", f.Path, err))
		}
		return item{entries: entries, size: Size(entries) + 64*int64(len(entries))}, err
	})
	return found.entries, err
}

// between returns those of sorted entries that are from one ID up to another.
func between(entries []Entry, from, to rules.ID) []Entry {
	entries = entries[sort.Search(len(entries), func(i int) bool { return !entries[i].ID.Before(from) }):]
	return entries[:sort.Search(len(entries), func(i int) bool { return to.Before(entries[i].ID) })]
}

// fromFile returns a file's entries in a range, as far as the first row group that has any, or with newest the last.
func (a *Archive) fromFile(ctx context.Context, f *File, from, to rules.ID, newest bool) ([]Entry, error) {
	if f.Entries == 0 {
		return nil, nil
	}
	p, err := a.load(ctx, f)
	if err != nil {
		return nil, err
	}
	first := sort.Search(len(p.ends), func(i int) bool { return !p.ends[i].Before(from) })
	last := min(len(p.ends)-1, sort.Search(len(p.ends), func(i int) bool { return !p.ends[i].Before(to) }))
	for n := 0; n <= last-first; n++ {
		i := first + n
		if newest {
			i = last - n
		}
		entries, err := a.group(f, p, i)
		if entries = between(entries, from, to); err != nil || len(entries) > 0 {
			return entries, err
		}
	}
	return nil, nil
}

// page returns some of the oldest entries in a range, or with newest of the newest; in order, and
// each once. It returns none only if there are none. They are shared, and must not be changed.
func (a *Archive) page(ctx context.Context, files Files, from, to rules.ID, newest bool) ([]Entry, error) {
	order := slices.All(files)
	if newest {
		order = slices.Backward(files)
	}
	for !to.Before(from) {
		var shares []share
		first, last := from, to
		for i := range order {
			f := &files[i]
			if f.Expired || f.Last.Before(first) || !f.After.Before(last) {
				continue
			}
			found, err := a.fromFile(ctx, f, first, last, newest)
			if err != nil {
				return nil, err
			}
			// Beyond these, this file may have more. So the page ends here, and other files matter only as far.
			if shares = append(shares, share{f, found}); len(found) > 0 && newest {
				first = found[0].ID
			} else if len(found) > 0 {
				last = found[len(found)-1].ID
			}
		}
		switch page := combine(shares, first, last); {
		case len(page) > 0 || first == from && last == to:
			return page, nil
		case newest:
			to = first.Previous()
		default:
			from = last.Next()
		}
	}
	return nil, nil
}

// A share is what one file has of a page.
type share struct {
	*File
	entries []Entry
}

// combine leaves out what a file of the same run shows to be deleted. Of two entries with one ID, it takes the later run's.
func combine(shares []share, from, to rules.ID) (page []Entry) {
	if len(shares) == 1 {
		return shares[0].entries
	}
	slices.SortFunc(shares, func(a, b share) int { return b.Written.Compare(a.Written) })
	for _, s := range shares {
		kept := between(s.entries, from, to)
		for _, other := range shares {
			if other.File != s.File && other.sameRun(s.File) && other.After.Before(s.Last) && s.After.Before(other.Last) {
				kept = slices.DeleteFunc(slices.Clone(kept), func(e Entry) bool { return other.covers(e.ID) && len(between(other.entries, e.ID, e.ID)) == 0 })
			}
		}
		if len(page) == 0 {
			page = kept
		} else if len(kept) > 0 {
			page = union(page, kept)
		}
	}
	return page
}

// union keeps the first's entry where both have an ID.
func union(first, second []Entry) []Entry {
	all := slices.Concat(first, second)
	slices.SortStableFunc(all, func(a, b Entry) int { return a.ID.Compare(b.ID) })
	return slices.CompactFunc(all, func(a, b Entry) bool { return a.ID == b.ID })
}

// each hands do all that files have in a range, a page at a time.
func (a *Archive) each(ctx context.Context, files Files, from, to rules.ID, do func([]Entry) error) error {
	for ctx.Err() == nil {
		page, err := a.page(ctx, files, from, to, false)
		if err != nil || len(page) == 0 {
			return err
		}
		last := page[len(page)-1].ID
		if err := do(page); err != nil || last == to {
			return err
		}
		from = last.Next()
	}
	return ctx.Err()
}

// store finishes a file that covers what f says, and makes it durable.
func (a *Archive) store(ctx context.Context, b *builder, f File) (File, error) {
	folder := folderOf(b.Name)
	data, err := b.finish(&f)
	if err != nil {
		return f, err
	}
	f.Path = folder + f.name(rand.Text()[:10])
	return f, a.put(ctx, f.Path, data)
}
