package inspect

import (
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/rules"
)

// start asks for a stream's missing facts. Plain reads do, so that a read-only user can look
// too, in an order that is safe without a script: a group's position first, then its pending list.
func (b *batch) start(s *rules.Stream) {
	l, want := lookup{b, s}, s.Wanted&^s.Known
	wants := func(facts rules.Facts) bool { return want&facts != 0 }
	if wants(rules.Size) {
		want |= (rules.Length | rules.Groups) &^ s.Known
	}
	if wants(rules.Dates) {
		want |= (rules.Length | rules.Clock) &^ s.Known
	}
	if wants(rules.Floor) {
		want |= rules.Length | rules.Groups
	}
	if wants(rules.Activity | rules.Noted) {
		want |= rules.Groups &^ s.Known
	}
	s.Known |= want

	if wants(rules.Clock) {
		l.askClock()
	}
	if wants(rules.Kind) {
		kind := redis.NewStatusCmd(b.ctx, "type", s.Key)
		l.ask(kind, func() { s.Exists = kind.Val() == "stream" })
	}
	if wants(rules.TTL) {
		ttl := redis.NewDurationCmd(b.ctx, time.Millisecond, "pttl", s.Key)
		l.ask(ttl, func() { s.TTL = max(0, ttl.Val()) })
	}
	if wants(rules.Length) && !wants(rules.Ends) {
		length := redis.NewIntCmd(b.ctx, "xlen", s.Key)
		l.ask(length, func() { s.Len = length.Val() })
	}
	if wants(rules.Tallied) {
		l.askMoved(&s.Moved.Least)
	}
	if wants(rules.Ends) {
		l.askEnds()
	}
	if wants(rules.Tallied) {
		l.askMoved(&s.Moved.Most)
	}
	if wants(rules.Readers) {
		l.askReaders()
	}
	if wants(rules.Groups) {
		l.askGroups(wants(rules.Floor))
	}
	if wants(rules.Consumer) {
		l.askPending(s.Group, s.Consumer, rules.ID{}, rules.End, func(id rules.ID) { s.ConsumerHolds = id })
	}
	if wants(rules.Oldest) {
		l.askEntries(rules.ID{}, rules.End, 1, func(oldest entries) { s.First = oldest.first() })
	}
	if wants(rules.Newest) {
		l.askEntries(rules.End, rules.ID{}, 1, func(newest entries) { s.Last = newest.first() })
	}
	if wants(rules.HeadSize) {
		l.askEntries(rules.ID{}, rules.End, sample, func(oldest entries) { s.HeadSize = oldest.meanSize() })
	}
	if !wants(rules.Size|rules.Dates|rules.Named|rules.Activity|rules.Gone|rules.Noted) && len(s.Uncounted) == 0 {
		return
	}
	l.afterwards(func() {
		if wants(rules.Size) {
			l.askSize()
		}
		if wants(rules.Dates) {
			l.askDates()
		}
		if wants(rules.Named) {
			l.askNamed()
		}
		if wants(rules.Noted) {
			l.askNotes()
		}
		for i := range s.Groups {
			if wants(rules.Activity) {
				l.askActivity(&s.Groups[i])
			}
			if wants(rules.Gone) {
				l.askGone(&s.Groups[i])
			}
		}
		for _, id := range s.Uncounted {
			l.askCount(id)
		}
		s.Uncounted = nil
	})
}

func (l lookup) askClock() {
	if l.clock == nil {
		l.clock = redis.NewTimeCmd(l.ctx, "time")
		l.cmds = append(l.cmds, l.clock)
	}
	l.afterwards(func() {
		now, err := l.clock.Result()
		if l.redis.Mode == ReadOnly && redis.IsPermissionError(err) {
			now, err = time.Now(), nil
		}
		l.Now, l.Skew = now, max(l.sent.Sub(now), time.Until(now), 0)
		l.fail(err)
	})
}

func (l lookup) askGroups(exactly bool) {
	info := redis.NewXInfoGroupsCmd(l.ctx, l.Key)
	l.ask(info, func() {
		l.Groups = make([]rules.Group, 0, len(info.Val()))
		for _, found := range info.Val() {
			if slices.Contains(l.Destroyed, found.Name) {
				continue
			}
			delivered := parseID(found.LastDeliveredID)
			l.Groups = append(l.Groups, rules.Group{
				Name: found.Name, Needs: delivered.Next(), Delivered: delivered, Pending: found.Pending, Consumers: found.Consumers,
				Read: found.EntriesRead, Lag: found.Lag, OldestPending: rules.End,
			})
			if (l.Rule.Protects(found.Name) || l.AllGroups || l.Rule.DeleteAcked) && l.IDs == nil {
				l.askNeeds(&l.Groups[len(l.Groups)-1], rules.ID{}, exactly)
			}
		}
	})
}

// askNeeds finds the oldest ID that a group needs, from an ID on. exactly passes over pending
// IDs whose entries are gone: there is nothing left to lose.
func (l lookup) askNeeds(g *rules.Group, from rules.ID, exactly bool) {
	unread := g.Delivered.Next()
	found := func(pending rules.ID) {
		if from == (rules.ID{}) {
			g.OldestPending = pending
		}
		if pending.Before(unread) {
			g.Needs = pending
		} else {
			g.Needs = unread
		}
		if !exactly {
			return
		}
		l.askEntries(g.Needs, rules.End, 1, func(next entries) {
			if entry := next.first(); entry == g.Needs || !entry.Before(unread) {
				g.Needs = entry
			} else {
				l.askNeeds(g, entry, exactly)
			}
		})
	}
	if g.Pending == 0 {
		found(rules.End)
	} else {
		l.askPending(g.Name, "", from, rules.End, found)
	}
}

// askPending finds the oldest pending ID in a range that is not among the Acks, or End.
func (l lookup) askPending(group, consumer string, from, to rules.ID, found func(rules.ID)) {
	acks := l.Acks[group]
	args := []any{"xpending", l.Key, group, from.String(), to.String(), len(acks) + 1}
	if l.Wanted&rules.Consumer != 0 {
		args = append(args, consumer)
	}
	pending := redis.NewXPendingExtCmd(l.ctx, args...)
	l.ask(pending, func() {
		for _, entry := range pending.Val() {
			if id := parseID(entry.ID); !acks[id] {
				found(id)
				return
			}
		}
		found(rules.End)
	})
}

func (l lookup) askNamed() {
	l.Present = map[rules.ID]bool{}
	for _, id := range l.IDs {
		l.askEntries(id, id, 1, func(found entries) { l.Present[id] = len(found) > 0 })
	}
	for i := range l.Groups {
		g := &l.Groups[i]
		g.Holds = map[rules.ID]bool{}
		for _, id := range l.IDs {
			if g.Pending > 0 && !l.Acks[g.Name][id] {
				l.askPending(g.Name, "", id, id, func(pending rules.ID) { g.Holds[id] = pending == id })
			}
		}
	}
}

func (l lookup) askDates() {
	past, future := l.Horizon()
	l.FirstDated = past
	if l.Known&(rules.Oldest|rules.Ends) == 0 {
		l.First = past
	}
	if l.Len == 0 {
		return
	}
	l.askEntries(future, rules.End, 1, func(ahead entries) { l.Ahead = len(ahead) > 0 })
	l.askEntries(rules.ID{}, past.Previous(), 1, func(old entries) {
		if len(old) > 0 {
			l.First, l.FirstDated = old.first(), old.first()
		}
		if l.First.Before(rules.FirstDated) {
			l.askEntries(rules.FirstDated, rules.End, 1, func(dated entries) { l.FirstDated = dated.first() })
		}
	})
}

const (
	// sample is how many entries stand for their end of a stream.
	sample = 8
	// mostOverhead is above what any server takes for a consumer or a pending ID.
	mostOverhead = 1024
)

// askSize measures every node, since some servers take the first few for typical. Where consumers
// and pending lists may be much of that, or MEMORY is missing, it weighs entries from both ends.
func (l lookup) askSize() {
	l.Bytes, l.Overhead = 0, 0
	if l.Len == 0 {
		return
	}
	memory := redis.NewIntCmd(l.ctx, "memory", "usage", l.Key, "samples", 0)
	l.cmds = append(l.cmds, memory)
	l.afterwards(func() {
		usage, err := memory.Result()
		if !Denied(err) && l.fail(err) {
			return
		}
		var most int64
		for _, g := range l.Groups {
			most += (g.Consumers + g.Pending) * mostOverhead
		}
		if err == nil && most <= usage/10 {
			l.Bytes, l.Overhead = usage-most/2, most/2
			return
		}
		l.askEntries(rules.ID{}, rules.End, sample, func(oldest entries) { l.Bytes = l.Len * oldest.meanSize() })
		l.askEntries(rules.End, rules.ID{}, sample, func(newest entries) {
			l.Bytes = min(l.Bytes, l.Len*newest.meanSize())
			if err == nil {
				l.Bytes = min(max(l.Bytes, usage-most), usage)
				l.Overhead = usage - l.Bytes
			}
		})
	})
}
