package archive

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"streamguard/rules"
)

const (
	// Files are merged leastMerge or more at a time, into one of up to mergedBytes. A reader takes a file whole.
	leastMerge, mergedBytes = 8, 4 << 20
	// abandonedAfter is far longer than a write may take.
	abandonedAfter = time.Hour
)

func (fs Files) paths() (paths []string) {
	for i := range fs {
		paths = append(paths, fs[i].Path)
	}
	return paths
}

// Expired returns the oldest of a generation's files, as far as they are past a rule's keep or hard_max_age.
func (fs Files) Expired(rule *rules.Rule, now time.Time) Files {
	n := slices.IndexFunc(fs, func(f File) bool {
		_, dated := f.Last.Time()
		return !f.Expired && now.Sub(f.Written) <= rule.ArchiveLasts() && (!dated || !f.Last.Before(rule.Erased(now)))
	})
	if n < 0 {
		return fs
	}
	return fs[:n]
}

// mergeable returns runs of small files. A run stays within an eighth of keep, so that its oldest
// entries go in time, and takes no file much larger than those after it, so that few are written often.
func (fs Files) mergeable(rule *rules.Rule, upTo rules.ID) (runs []Files) {
	era := func(f *File) time.Duration { return f.Written.Sub(time.Unix(0, 0)) / max(1, rule.ArchiveLasts()/8) }
	rivalled := fs.rivalled()
	for end := len(fs); end > 0; {
		start, size, whole := end, int64(0), false
		for ; start > 0; start-- {
			f := &fs[start-1]
			whole = size+f.Size > mergedBytes || era(f) != era(&fs[end-1])
			if whole || f.Expired || rivalled[f.Path] || upTo.Before(f.Last) || start < end && (f.Last.Before(fs[start].After) || f.Size > 2*size+16<<10) {
				break
			}
			size += f.Size
		}
		// Only the newest run can still grow.
		if n := end - start; n >= leastMerge || n > 1 && (whole && size > mergedBytes/2 || end < len(fs) && era(&fs[end]) != era(&fs[end-1])) {
			runs = append(runs, fs[start:end])
		}
		end = min(start, end-1)
	}
	return runs
}

// overdue reports whether a file may have entries that are older than a deadline.
func (f *File) overdue(deadline rules.ID) bool {
	return f.Entries > 0 && f.OldestMs < deadline.Ms && !f.Last.Before(rules.FirstDated)
}

// Tidy removes what is past a rule's keep and hard_max_age from a key's folder, and merges its
// small files. It returns how many entries went. now is Redis's time. If there is work, may is asked first.
func (a *Archive) Tidy(ctx context.Context, name rules.Name, rule *rules.Rule, d *Folder, now time.Time, may func() error) (removed int64, err error) {
	for _, f := range d.Unfinished {
		if now.Sub(f.Modified) > min(abandonedAfter, rule.ArchiveLasts()) {
			err = errors.Join(err, a.delete(ctx, f.Name))
		}
	}
	deadline := rule.Erased(now)
	due := slices.ContainsFunc(d.Generations(), func(files Files) bool {
		return files.Expired(rule, now).Amount().Bytes > 0 || files.mergeable(rule, rules.End) != nil ||
			slices.ContainsFunc(files, func(f File) bool { return f.overdue(deadline) })
	})
	if !due {
		return 0, cmp.Or(err, a.removeIfSpent(ctx, name, d, now))
	}
	if err := may(); err != nil {
		return 0, err
	}
	r := a.rewriter(name)
	locked, err := r.lock(ctx, "", lockLasts)
	if !locked {
		return 0, err
	}
	defer r.unlock(ctx)
	mark, err := a.mark(ctx, name)
	if err == nil {
		d, err = a.Folder(ctx, name)
	}
	if err != nil {
		return 0, err
	}
	for _, files := range d.Generations() {
		upTo := rules.End
		if mark.Revision != "" && mark.Generation == files[0].Generation {
			upTo = mark.UpTo // the writer of a later one may yet take it back
		}
		n, failure := r.tidy(ctx, rule, files, upTo, now)
		removed, err = removed+n, errors.Join(err, failure)
	}
	if removed > 0 {
		err = errors.Join(err, a.revise(ctx, name))
	}
	return removed, err
}

// revise makes the trims that are under way fail, and every proxy list a key's files again.
func (a *Archive) revise(ctx context.Context, name rules.Name) error {
	_, err := a.changeMark(ctx, name, "some", MarkLasts, "revision", rand.Text())
	return err
}

func (r *rewriter) tidy(ctx context.Context, rule *rules.Rule, files Files, upTo rules.ID, now time.Time) (removed int64, err error) {
	if expired := files.Expired(rule, now); expired.Amount().Bytes > 0 {
		last := expired.Last()
		marker := folderOf(r.Name) + fmt.Sprintf(expiredName, files[0].Generation, last.Ms, last.Seq)
		if err := r.put(ctx, marker, nil); err != nil {
			return 0, err
		}
		if err := r.delete(ctx, slices.DeleteFunc(expired.paths(), func(path string) bool { return path == marker })...); err != nil {
			return 0, err
		}
		removed, files = expired.Amount().Entries, files[len(expired):]
	}
	deadline := rule.Erased(now)
	if overdue := slices.DeleteFunc(slices.Clone(files), func(f File) bool { return !f.overdue(deadline) }); len(overdue) > 0 {
		n, err := r.erase(ctx, overdue, func(e *Entry) bool { return e.ID.Before(deadline) && !e.ID.Before(rules.FirstDated) }, true)
		if removed += n; err != nil {
			return removed, err
		}
		files = slices.DeleteFunc(slices.Clone(files), func(f File) bool { return f.overdue(deadline) })
	}
	for _, run := range files.mergeable(rule, upTo) {
		err = errors.Join(err, r.rewrite(ctx, run, nil))
	}
	return removed, err
}

// removeIfSpent removes a folder that has only markers, once the stream and its mark have long gone.
func (a *Archive) removeIfSpent(ctx context.Context, name rules.Name, d *Folder, now time.Time) error {
	if d.Files.Amount().Bytes > 0 || now.Sub(d.Modified) < MarkLasts {
		return nil
	}
	mark, err := a.mark(ctx, name)
	first, failure := a.oldest(ctx, name, rules.End)
	if err = cmp.Or(err, failure); err != nil || mark.Revision != "" || len(first) > 0 {
		return err
	}
	paths := d.Files.paths()
	for generation := range d.Ended {
		paths = append(paths, d.Path+endedName(generation))
	}
	return a.delete(ctx, paths...)
}
