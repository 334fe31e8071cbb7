package streams

import (
	"context"
	"errors"
	"math"
	"slices"
	"sort"

	"github.com/redis/go-redis/v9"

	"streamguard/rules"
)

// A page is as long as fits both bounds, which keeps each read to about a millisecond.
const (
	firstPage   = 8
	longestPage = 1000
	pageBytes   = 1 << 20

	anyPages = math.MaxInt
	// anchorPages is more than can lie between a stream's head and its first mark.
	anchorPages = 8
)

// errUnfinished means that a walk used up its pages. The next one gets further.
var errUnfinished = errors.New("still counting entries")

// A mark is an entry that a walk has passed. The difference of two ranks is the number
// of entries between them, which trimming the head does not change. So a later walk
// reads only up to its first mark and on from its last. Deletions between marks leave its
// count too high: see drift.
type mark struct {
	id   rules.ID
	rank int64
}

// walker returns l's rules.Stream.Walk.
func (l *Lookup) walker(ctx context.Context, pages int) func(rules.ID, int64) (int64, rules.ID) {
	page := int64(firstPage)
	return func(before rules.ID, most int64) (n int64, last rules.ID) {
		start, end := "-", "("+before.String()
		if before == rules.End {
			end = "+"
		}
		anchored := false // whether the ranks count from today's head
		for read := 0; n < most && l.Err == nil && last.Next().Before(before); read++ {
			if !anchored && read == anchorPages {
				// The marks are of a stream that has been replaced. Lay new ones from the head.
				l.marks, start, n, last = nil, "-", 0, rules.ID{}
			}
			if pages--; pages < 0 {
				l.fail(errUnfinished)
				break
			}
			want := min(page, most-n)
			entries, err := l.client.XRangeN(ctx, l.Key, start, end, want).Result()
			l.fail(err)
			for _, entry := range entries {
				n, last = n+1, l.id(entry.ID)
				anchored = anchored || l.anchor(last, n)
			}
			if int64(len(entries)) < want {
				break
			}
			if len(l.marks) == 0 || anchored && l.marks[len(l.marks)-1].rank+page <= n {
				l.marks, anchored = append(l.marks, mark{last, n}), true
			}
			if anchored {
				i := sort.Search(len(l.marks), func(i int) bool { return l.marks[i].rank > most || !l.marks[i].id.Before(before) })
				if i > 0 && l.marks[i-1].rank > n {
					n, last, l.skipped = l.marks[i-1].rank, l.marks[i-1].id, true
				}
			}
			start, page = "("+last.String(), nextPage(page, entries[len(entries)-1])
		}
		return n, last
	}
}

// drift returns by how many entries a walk may have overcounted: it walks the whole stream,
// and compares with its length.
func (l *Lookup) drift(ctx context.Context) int64 {
	if !l.skipped {
		return 0
	}
	pipe := l.client.Pipeline()
	newest, length := pipe.XRevRangeN(ctx, l.Key, "+", "-", 1), pipe.XLen(ctx, l.Key)
	_, err := pipe.Exec(ctx)
	if l.fail(err); len(newest.Val()) == 0 {
		return l.Len
	}
	n, _ := l.Walk(l.id(newest.Val()[0].ID).Next(), rules.Unlimited)
	return max(0, n-length.Val())
}

// counter returns l's rules.Stream.CountFrom.
func (l *Lookup) counter(ctx context.Context) func(rules.ID, int64) int64 {
	return func(from rules.ID, most int64) (n int64) {
		for page := int64(firstPage); n < most; {
			entries, err := l.client.XRangeN(ctx, l.Key, from.String(), "+", min(page, most-n)).Result()
			if l.fail(err); len(entries) == 0 {
				break
			}
			last := entries[len(entries)-1]
			n, from, page = n+int64(len(entries)), l.id(last.ID).Next(), nextPage(page, last)
		}
		return n
	}
}

// anchor drops the marks older than id, the nth entry. If id is the next mark, it
// renumbers them all from there and reports true.
func (l *Lookup) anchor(id rules.ID, n int64) bool {
	for len(l.marks) > 0 && l.marks[0].id.Before(id) {
		l.marks = l.marks[1:]
	}
	if len(l.marks) == 0 || l.marks[0].id != id {
		return false
	}
	if shift := n - l.marks[0].rank; shift != 0 {
		l.marks = slices.Clone(l.marks) // frees the dropped ones
		for i := range l.marks {
			l.marks[i].rank += shift
		}
	}
	return true
}

// sizer returns l's rules.Stream.HeadSize.
func (l *Lookup) sizer(ctx context.Context) func() int64 {
	return func() int64 {
		entries, err := l.client.XRangeN(ctx, l.Key, "-", "+", firstPage).Result()
		l.fail(err)
		total := int64(0)
		for _, entry := range entries {
			total += size(entry)
		}
		return max(1, total/int64(max(1, len(entries))))
	}
}

// nextPage returns the length of the page that follows one that ended with entry.
func nextPage(page int64, entry redis.XMessage) int64 {
	return max(1, min(8*page, longestPage, pageBytes/size(entry)))
}

func size(entry redis.XMessage) int64 {
	n := len(entry.ID)
	for field, value := range entry.Values {
		text, _ := value.(string)
		n += len(field) + len(text)
	}
	return int64(n)
}

// finder returns l's rules.Stream.From.
func (l *Lookup) finder(ctx context.Context) func(rules.ID) (rules.ID, bool) {
	return func(from rules.ID) (id rules.ID, found bool) {
		entries, err := l.client.XRangeN(ctx, l.Key, from.String(), "+", 1).Result()
		if l.fail(err); len(entries) == 0 {
			return id, false
		}
		return l.id(entries[0].ID), true
	}
}
