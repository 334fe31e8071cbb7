package archive

import (
	"context"
	"errors"
	"io/fs"

	"streamguard/internal/inspect"
	"streamguard/rules"
)

// This file is what the verbs read: every generation, whatever the mark says.

// Find lists a key's folder, if this is the archive on record. One that has yet to be made has no files.
func (a *Archive) Find(ctx context.Context, name rules.Name) (*Folder, error) {
	if _, err := a.Identify(ctx, false); err != nil {
		return &Folder{}, ignoreNone(err)
	}
	return a.Folder(ctx, name)
}

// An Excerpt is the entries of one of a key's generations, from one ID up to another.
type Excerpt struct {
	*Archive
	rules.Name
	Files    Files
	From, To rules.ID
}

// Each hands them to do, a page at a time.
func (x *Excerpt) Each(ctx context.Context, do func([]Entry) error) error {
	h, from, to := &History{Archive: x.Archive, Name: x.Name, Mark: Mark{Generation: x.Files[0].Generation, UpTo: x.Files.Last()}}, x.From, x.To
	mark, err := x.mark(ctx, x.Name)
	if id, _ := x.Identify(ctx, false); mark.Archive == id && mark.Generation == h.Generation && h.UpTo.Before(mark.UpTo) {
		h.UpTo = mark.UpTo
	}
	for err == nil {
		var page []Entry
		if page, err = h.fromFiles(ctx, from, to, rules.Unlimited, false); err != nil || len(page) == 0 {
			break
		}
		last := page[len(page)-1].ID
		if err = do(page); last == to {
			break
		}
		from = last.Next()
	}
	return err
}

// Verify returns what is missing or damaged of a key's files. It reads each from the store.
func (a *Archive) Verify(ctx context.Context, name rules.Name, named bool, d *Folder) (faults []error, err error) {
	sound := map[string]bool{}
	for tries, again := 0, true; again; tries++ {
		faults, again = nil, false
		var mark Mark
		if named { // before the listing, which then has all that the mark counts on
			if mark, err = a.mark(ctx, name); err == nil {
				d, err = a.Folder(ctx, name)
			}
			if err != nil {
				return nil, err
			}
		}
		if id, _ := a.Identify(ctx, false); mark.Archive != id { // the key's rule has another
			mark = Mark{}
		}
		gaps := d.Generation(mark.Generation).Gaps(mark.UpTo)
		for _, files := range d.Generations() {
			if files[0].Generation != mark.Generation {
				gaps = append(gaps, files.Gaps(rules.ID{})...)
			}
		}
		for _, gap := range gaps {
			faults, again = append(faults, gap), true
		}
		for i := range d.Files {
			if f := &d.Files[i]; !f.Expired && !sound[f.Path] {
				fault := a.readWhole(ctx, f)
				if sound[f.Path] = fault == nil; fault != nil {
					faults, again = append(faults, fault), again || errors.Is(fault, fs.ErrNotExist)
				}
			}
		}
		again = again && named && tries < 2 // a merge may be under way
	}
	return faults, ctx.Err()
}

func (a *Archive) readWhole(ctx context.Context, f *File) error {
	p, err := a.fetch(ctx, f)
	for i := 0; err == nil && i < len(p.groups); i++ {
		_, err = p.decode(i)
	}
	return err
}

// Marked hands do every stream whose mark says that it has entries in this archive.
func (a *Archive) Marked(ctx context.Context, do func(rules.Name) error) error {
	id, err := a.Identify(ctx, false)
	if err != nil {
		return ignoreNone(err)
	}
	var dbs []inspect.Database
	dbs, err = a.redis.Databases(ctx, rules.Set{{DB: rules.AnyDB}}, nil)
	for _, d := range dbs {
		client := d.Node.DB(d.DB)
		keys := client.ScanType(ctx, 0, inspect.MarkPrefix+"*", 500, "hash").Iterator()
		for at := range keys.Vals(ctx) {
			mark, failure := client.HMGet(ctx, at, "archive", "key", "upto").Result()
			if err = failure; err == nil && mark[0] == id && mark[2] != "0-0" {
				if key, _ := mark[1].(string); inspect.MarkKey(rules.Name{DB: d.DB, Key: key}) == at {
					err = do(rules.Name{DB: d.DB, Key: key})
				}
			}
			if err != nil {
				return err
			}
		}
		err = errors.Join(err, keys.Err())
	}
	return err
}
