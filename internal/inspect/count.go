package inspect

import (
	"cmp"
	"math"
	"slices"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/resp"
	"streamguard/rules"
)

// entries is a page of a stream, each as Redis encodes it.
type entries [][]byte

// askEntries reads up to n entries between two IDs, newest first if they are given so.
func (l lookup) askEntries(from, to rules.ID, n int64, read func(entries)) {
	command := "xrange"
	if to.Before(from) {
		command = "xrevrange"
	}
	page := redis.NewRawCmd(l.ctx, command, l.Key, from.String(), to.String(), "count", n)
	l.ask(page, func() {
		if reply, err := Raw(page); !l.fail(err) {
			read(resp.Elements(reply))
		}
	})
}

func parseID(text string) rules.ID {
	id, _ := rules.ParseID([]byte(text)) // what cannot be read is older than any entry, and so keeps them all
	return id
}

// first returns the ID of the first entry, or End.
func (es entries) first() rules.ID {
	if len(es) == 0 {
		return rules.End
	}
	return parseID(resp.Text(resp.Elements(es[0])[0]))
}

// meanSize is about what each takes in a node, where the names of its fields are seldom stored again.
func (es entries) meanSize() int64 {
	size := 0
	for _, entry := range es {
		size += 8
		for fields := resp.Elements(resp.Elements(entry)[1]); len(fields) >= 2; fields = fields[2:] {
			size += len(fields[1]) - 4
		}
	}
	return int64(size / max(1, len(es)))
}

// Redis cannot say how many entries are older than an ID. So they are read, on both sides of it,
// until one side ends. Each round trip halves the longest stretches that are left, which finds
// the gaps between bursts, so that after a few the rest can be estimated.
const (
	leastRounds = 7
	stretches   = 6 // that are halved in a round, and the longest of each side
	// A read is as long as fits these bounds, which keeps a round to a few milliseconds.
	shortRead, longRead = 24, 200
	readBytes           = 256 << 10
)

// A stretch is a range of IDs whose entries have not been read.
type stretch struct {
	from, to rules.ID
	density  float64 // entries a millisecond, just before it
}

func (s stretch) width() float64 { return float64(s.to.Ms-s.from.Ms) + 1 }

func (s stretch) middle() rules.ID {
	if s.from.Ms == s.to.Ms {
		return rules.ID{Ms: s.from.Ms, Seq: s.from.Seq + (s.to.Seq-s.from.Seq)/2}
	}
	return rules.ID{Ms: s.from.Ms + (s.to.Ms-s.from.Ms)/2, Seq: math.MaxUint64}
}

// A side is the entries older than the ID, or the others.
type side struct {
	read   int64
	unread []stretch
}

// A count is the work of one rules.Count.
type count struct {
	lookup
	id           rules.ID
	older, newer side
	rounds       int
	entrySize    int64
}

func (l lookup) askCount(id rules.ID) {
	c := &count{lookup: l, id: id, entrySize: cmp.Or(l.Bytes/max(1, l.Len), readBytes/sample)}
	c.read(&c.older, rules.ID{}, id.Previous())
	l.afterwards(c.next)
}

func (c *count) read(s *side, from, to rules.ID) {
	n := int64(shortRead)
	if c.rounds >= leastRounds {
		n = longRead
	}
	n = max(1, min(n, readBytes/c.entrySize))
	var page entries
	c.askEntries(from, to, n, func(found entries) { page = found })
	c.askEntries(to, from, 1, func(end entries) {
		s.read += int64(len(page))
		if int64(len(page)) < n || len(end) == 0 {
			return
		}
		c.entrySize = int64(len(page[n-1]))
		last := page[n-1:].first()
		rest := stretch{last.Next(), end.first(), float64(n) / stretch{from: page.first(), to: last}.width()}
		switch {
		case !last.Before(rest.to):
		case rest.from.Ms == rest.to.Ms && c.CountUpTo == 0: // sequence numbers seldom have gaps
			s.read += int64(min(rest.to.Seq-rest.from.Seq, uint64(c.Len))) + 1
		default:
			s.unread = append(s.unread, rest)
		}
	})
}

func (c *count) next() {
	c.rounds++
	switch {
	case len(c.older.unread) == 0:
		c.done(c.older.read, c.older.read)
	case c.rounds == 1:
		c.read(&c.newer, c.id, rules.End)
		c.afterwards(c.next)
	case len(c.newer.unread) == 0:
		c.done(c.Len-c.newer.read, c.Len-c.newer.read)
	case c.rounds >= leastRounds && c.older.read >= c.CountUpTo:
		c.estimate()
	default:
		all := slices.SortedFunc(slices.Values(slices.Concat(c.older.unread, c.newer.unread)), shorter)
		shortest := all[max(0, len(all)-stretches)]
		c.halve(&c.older, shortest)
		c.halve(&c.newer, shortest)
		c.afterwards(c.next)
	}
}

func shorter(a, b stretch) int { return cmp.Compare(a.width(), b.width()) }

// halve reads on in a side's longest stretch, and in those that are longer than least.
func (c *count) halve(s *side, least stretch) {
	slices.SortFunc(s.unread, shorter)
	others, _ := slices.BinarySearchFunc(s.unread, least, shorter)
	others = max(min(others, len(s.unread)-1), len(s.unread)-stretches)
	for _, longest := range s.unread[others:] {
		middle := longest.middle()
		c.read(s, longest.from, middle)
		if middle != longest.to {
			c.read(s, middle.Next(), longest.to)
		}
	}
	s.unread = s.unread[:others]
}

// estimate shares the unread entries out in two ways: by the time that each side covers, and by that times its density.
func (c *count) estimate() {
	var times, weights [2]float64
	for i, s := range []side{c.older, c.newer} {
		for _, stretch := range s.unread {
			times[i] += stretch.width()
			weights[i] += stretch.width() * stretch.density
		}
	}
	unread := float64(max(0, c.Len-c.older.read-c.newer.read))
	a, b := int64(math.Round(unread*times[0]/(times[0]+times[1]))), int64(math.Round(unread*weights[0]/(weights[0]+weights[1])))
	c.done(c.older.read+min(a, b), c.older.read+max(a, b))
}

func (c *count) done(least, most int64) {
	if c.Older == nil {
		c.Older = map[rules.ID]rules.Count{}
	}
	c.Older[c.id] = rules.Count{Least: max(0, min(least, c.Len)), Most: max(0, min(most, c.Len))}
}
