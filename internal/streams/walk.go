package streams

import (
	"context"
	"errors"
	"fmt"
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
)

// errUnfinished means that a walk used up its pages. The next one gets further.
var errUnfinished = errors.New("still counting entries")

// A mark is an entry that a walk has passed. The difference of two ranks is the number
// of entries between them, which trimming the head does not change. So a later walk
// reads only up to its first mark and on from its last.
type mark struct {
	id   rules.ID
	rank int64
}

// walker returns l's rules.Stream.Walk.
func (l *Lookup) walker(ctx context.Context, client *redis.Client, pages int) func(rules.ID, int64) (int64, rules.ID) {
	page := int64(firstPage)
	return func(before rules.ID, most int64) (n int64, last rules.ID) {
		start, end := "-", "("+before.String()
		if before == rules.End {
			end = "+"
		}
		anchored := false // whether the ranks count from today's head
		for n < most && l.Err == nil && last.Next().Before(before) {
			if pages--; pages < 0 {
				l.fail(errUnfinished)
				break
			}
			want := min(page, most-n)
			entries, err := client.XRangeN(ctx, l.Key, start, end, want).Result()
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
					n, last = l.marks[i-1].rank, l.marks[i-1].id
				}
			}
			start, page = "("+last.String(), max(1, min(8*page, longestPage, pageBytes/size(entries[len(entries)-1])))
		}
		return n, last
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

func size(entry redis.XMessage) int64 {
	n := len(entry.ID)
	for field, value := range entry.Values {
		n += len(field) + len(fmt.Sprint(value))
	}
	return int64(n)
}
