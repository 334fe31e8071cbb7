package archive

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/rules"
)

// Write makes entries durable that follow the mark. It is for the caller to trim them, and move the mark in the same step.
func (h *History) Write(ctx context.Context, entries []Entry) (File, error) {
	run, err := h.run(ctx, h.Name)
	if err == nil && run != h.Run { // they may be from either
		err = errChanging
	}
	if err := cmp.Or(err, h.stillThere(ctx)); err != nil {
		return File{}, err
	}
	done := h.cache.turn()
	b := newBuilder(h.Name)
	b.add(entries)
	done()
	f, err := h.store(ctx, b, File{Generation: h.Generation, After: h.UpTo, Last: entries[len(entries)-1].ID, Written: time.Now(), Run: h.Run})
	if err != nil {
		return f, err
	}
	return f, h.stillThere(ctx)
}

// stillThere fails if the archive has been unmounted or swapped.
func (h *History) stillThere(ctx context.Context) error {
	id, err := h.Identify(ctx, true)
	if err == nil && id != h.Mark.Archive && h.Mark.Archive != "" {
		err = errChanging
	}
	return err
}

// Discard removes a file of Write's whose entries have not been trimmed by it.
func (h *History) Discard(ctx context.Context, f File) error { return h.delete(ctx, f.Path) }

// withFiles hands do a listing, with where the mark was when that was made. It may be older than a
// merge or a write, so if do finds a gap, a file that is gone or errChanging, it is made again.
func (h *History) withFiles(ctx context.Context, do func(Files, rules.ID) error) (err error) {
	key := h.to + folderOf(h.Name) + h.Revision
	for range mostTries / 2 {
		var listing item
		listing, err = h.cache.get(key, func() (item, error) {
			folder, err := h.Folder(context.WithoutCancel(ctx), h.Name)
			if err := cmp.Or(h.stillThere(context.WithoutCancel(ctx)), err); err != nil {
				return item{}, err
			}
			return item{folder: folder, upTo: h.UpTo, size: 400 * int64(1+len(folder.Files))}, nil
		})
		if err != nil {
			return err
		}
		err = do(listing.folder.Generation(h.Generation), listing.upTo)
		if _, gap := errors.AsType[Gap](err); !gap && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errChanging) {
			break
		}
		h.cache.remove(key)
	}
	return err
}

// fromFiles returns up to most archived entries in a range, in order.
func (h *History) fromFiles(ctx context.Context, from, to rules.ID, most int64, newest bool) (page []Entry, err error) {
	err = h.withFiles(ctx, func(files Files, listed rules.ID) (err error) {
		page, err = h.complete(ctx, files, from, to, most, newest)
		end := to
		if len(page) > 0 && !newest {
			end = page[len(page)-1].ID
		}
		if err == nil && listed.Before(end) && listed.Before(h.UpTo) { // a later file may cover some of it too
			err = errChanging
		}
		return err
	})
	return page, err
}

// complete is Archive.page, but fails if a missing file would have had a part in it.
func (h *History) complete(ctx context.Context, files Files, from, to rules.ID, most int64, newest bool) ([]Entry, error) {
	page, err := h.page(ctx, files, from, to, newest)
	if n := len(page); h.resumed && !newest && n > 0 && page[n-1].ID != h.readAhead {
		h.readAhead = page[n-1].ID
		go func(after rules.ID) { _, _ = h.page(context.WithoutCancel(ctx), files, after.Next(), rules.End, false) }(h.readAhead) // into the cache
	}
	if n := int(min(most, int64(len(page)))); n > 0 && newest {
		page = page[len(page)-n:]
		from = page[0].ID
	} else if n > 0 {
		page = page[:n]
		to = page[n-1].ID
	}
	for _, gap := range files.Gaps(h.UpTo) {
		if err == nil && gap.After.Before(to) && !gap.Last.Before(from) {
			return nil, h.wrap(gap)
		}
	}
	return page, err
}

// A page from Redis is about pageBytes, and takes it a millisecond or so.
const pageEntries, pageBytes = 2000, 1 << 20

// A sink takes a reply in one piece of memory. Left to itself, go-redis copies a page five times as it grows.
type sink []byte

func (s *sink) Write(b []byte) (int, error) {
	*s = append(*s, b...)
	return len(b), nil
}

// ReadFrom is given a string's content.
func (s *sink) ReadFrom(r io.Reader) (int64, error) {
	content, ok := r.(*io.LimitedReader)
	if !ok {
		return io.Copy(struct{ io.Writer }{s}, r)
	}
	*s = slices.Grow(*s, int(content.N))
	n, err := io.ReadFull(content.R, (*s)[len(*s):len(*s)+int(content.N)])
	*s = (*s)[:len(*s)+n]
	return int64(n), err
}

// Live reads up to most entries from Redis, as XRANGE or XREVRANGE does, and then the mark.
func (h *History) Live(ctx context.Context, command string, from, to rules.ID, most int64) ([]Entry, error) {
	n := min(most, h.batch)
	args, into := []any{command, h.Key, from.String(), to.String(), "count", n}, make(sink, 0, n*h.entrySize*9/8)
	read, mark := redis.NewRawWriteToCmd(ctx, &into, args...), askMark(ctx, h.Name)
	h.redis.Share(h.Name, read, mark)
	var entries []Entry
	var err error
	if reply := into[len(into)-int(read.Val()):]; read.Err() == nil && reply[0] == '*' {
		entries = ParseEntries(reply)
	} else { // only a plain command follows a redirection
		plain := redis.NewRawCmd(ctx, args...)
		mark = askMark(ctx, h.Name)
		h.redis.Share(h.Name, plain, mark)
		if entries, err = entriesOf(plain); err != nil {
			return nil, err
		}
	}
	if len(entries) > 0 {
		h.entrySize = Size(entries) / int64(len(entries))
		h.batch = max(1, min(pageEntries, 64*h.batch, pageBytes/h.entrySize))
	}
	now, err := markOf(mark)
	if err == nil && (now.Generation != h.Generation || now.Ended != h.Ended) {
		err = errChanging
	}
	if err == nil && !now.Ended {
		h.Mark = now
	}
	return entries, err
}

// Page returns the next entries of a range, from the archive or from Redis: the oldest in order,
// or with newest the newest in reverse. It returns none only at the range's end. The mark is read
// after Redis, so a trim cannot open a gap.
func (h *History) Page(ctx context.Context, from, to rules.ID, most int64, newest bool) (page []Entry, err error) {
	if _, dated := h.UpTo.Time(); dated && from.Before(h.erased) {
		from = rules.MinID(h.erased, h.UpTo.Next())
	}
	archived := func() ([]Entry, error) {
		return h.fromFiles(ctx, from, rules.MinID(to, h.UpTo), most, newest)
	}
	for !to.Before(from) {
		switch upTo := h.UpTo; {
		case newest && upTo.Before(to):
			if page, err = h.Live(ctx, "xrevrange", to, from, most); err == nil {
				page, err = h.withLost(ctx, page, from, to, most, true)
			}
			if err != nil || len(page) > 0 || h.UpTo.Before(from) {
				return page, err
			}
			to = rules.MinID(to, h.UpTo)
		case newest:
			page, err = archived()
			page = slices.Clone(page)
			slices.Reverse(page)
			return page, err
		case !upTo.Before(from) && upTo != (rules.ID{}):
			if page, err = archived(); err != nil || len(page) > 0 || upTo == rules.End {
				return page, err
			}
			from = upTo.Next()
		default:
			if page, err = h.Live(ctx, "xrange", from, to, most); err != nil {
				return nil, err
			} else if h.UpTo.Before(from) || h.UpTo == (rules.ID{}) {
				return h.withLost(ctx, page, from, to, most, false)
			}
		}
	}
	return nil, nil
}

// Archived reports whether a read of a range needs the archive.
func (h *History) Archived(ctx context.Context, from, to rules.ID) (bool, error) {
	if h.UpTo.Before(h.Ahead) && !h.Ahead.Before(from) {
		return true, nil
	} else if h.UpTo.Before(from) || h.UpTo == (rules.ID{}) {
		return false, nil
	}
	page, err := h.Page(ctx, from, rules.MinID(to, h.UpTo), 1, false)
	return len(page) > 0, err
}
