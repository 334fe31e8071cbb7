package rules

import (
	"fmt"
	"slices"
	"strings"
)

// Guards reports whether the rule can refuse a command for the harm.
func (r *Rule) Guards(harm Harm) bool {
	switch {
	case r.AllowDelete:
		return false
	case harm&DropsPending != 0:
		return !r.DropUnacked
	case harm&(TakesKey|TakesEntries|TakesDB) == 0 && (r.AllowExpire || harm&(SetsExpiry|BringsExpiry) == 0):
		return false
	}
	return r.Promises() || !r.DropUnacked
}

// RefuseBlind words the refusal of a removal that follows the named command in a transaction.
func (r *Rule) RefuseBlind(after string) string {
	return r.Refuse("what this would remove cannot be checked after %s in the same transaction; send it separately", after)
}

// RefuseUnchecked words the refusal of a removal whose look-up failed.
func (r *Rule) RefuseUnchecked(err error) string {
	return r.Refuse("the stream could not be looked up (%v), so nothing may be removed; try again", err)
}

// RefuseTersely words a refusal for a client that may have no right to know of the stream.
func (r *Rule) RefuseTersely(command string) string {
	return r.Refuse("%s would remove protected entries; the audit log says which", command)
}

// operate returns the streamguard command that applies a verb to a stream.
func operate(verb string, db int, words ...string) string {
	if db != 0 {
		verb += fmt.Sprint(" --db ", db)
	}
	if slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") }) {
		verb += " --"
	}
	for _, word := range words {
		verb += " " + Quote(word)
	}
	return "streamguard " + verb
}

// JudgeKey returns the refusal of a command that does harm to a whole key, or "".
func (r *Rule) JudgeKey(command string, harm Harm, s *Stream) string {
	v := r.view(s)
	if harm&(TakesKey|TakesDB) != 0 && r.Guards(TakesKey) {
		if keeper := v.keeperOfAny(); keeper != "" {
			return r.Refuse("%s would take stream %s, with entries that %s; wait until they are no longer needed, or remove them on purpose with: %s",
				command, Quote(s.Key), keeper, operate("purge", s.DB, s.Key))
		}
	}
	const instead = `leave retention to max_age, or set allow = ["expire"]`
	switch {
	case !r.Guards(harm & (SetsExpiry | BringsExpiry)):
	case harm&BringsExpiry != 0:
		return r.Refuse("%s with a TTL would later take stream %s, whatever its groups still need; restore it with no TTL, and %s", command, Quote(s.Key), instead)
	case v.pinned:
		return r.Refuse("%s would later take stream %s, whatever group %s still needs; %s", command, Quote(s.Key), Quote(v.floor.Name), instead)
	case s.Exists && r.Promises():
		return r.Refuse("%s would later take stream %s, and the entries that min_len or min_age promises; %s", command, Quote(s.Key), instead)
	}
	return ""
}

func unfinishedBy(g *Group) string {
	return "group " + Quote(g.Name) + " has yet to read or acknowledge"
}

// keeperOfAny says what protects some entry of the stream, or returns "".
func (v *view) keeperOfAny() string {
	if v.Len == 0 && !v.Growing {
		return ""
	}
	for i := range v.Groups {
		if g := &v.Groups[i]; v.Protects(g.Name) && (v.Growing || v.needsAny(g)) {
			return unfinishedBy(g)
		}
	}
	if v.MinLen > 0 {
		return "min_len promises"
	}
	if v.MinAge > 0 {
		if _, young := v.From(v.promised); young || v.Growing {
			return "min_age promises"
		}
	}
	return ""
}

// needsAny passes over pending IDs whose entries are gone: there is nothing left to lose.
func (v *view) needsAny(g *Group) bool {
	for id, pending := g.Needs, true; pending; {
		entry, found := v.From(id)
		if !found || entry == id || g.Delivered.Before(entry) {
			return found
		}
		id, pending = v.PendingFrom(g.Name, "", entry)
	}
	_, unread := v.From(g.Delivered.Next())
	return unread
}

// A Deletion is an XDEL, an XDELEX or an XACKDEL.
type Deletion struct {
	IDs   []ID
	Refs  Refs
	Acks  bool // it first acknowledges them for Group
	Group string
	Flaw
}

// ParseDeletion reads a whole command.
func ParseDeletion(args [][]byte) (d Deletion) {
	ids := func(from, to int) {
		for i := from; i < to && !d.Malformed; i++ {
			id, ok := ParseID(args[i])
			if d.IDs = append(d.IDs, id); !ok {
				d.Flaw = Flaw{true, i}
			}
		}
	}
	i := 2
	if Is(args[0], "XDEL") {
		ids(i, len(args))
		return d
	}
	if d.Acks = Is(args[0], "XACKDEL"); d.Acks {
		d.Group, i = string(args[2]), 3
	}
	for ; i < len(args) && !d.Malformed; i++ {
		if refs := refsOption(args[i]); refs != 0 && d.Refs == 0 {
			d.Refs = refs
		} else if !Is(args[i], "IDS") || i+1 == len(args) {
			d.Flaw = Flaw{true, i}
		} else if n, ok := ParseInt(args[i+1]); !ok || n <= 0 || n > int64(len(args)-i-2) {
			d.Malformed = true
		} else {
			ids(i+2, i+2+int(n))
			i += 1 + int(n)
		}
	}
	return d
}

// JudgeDeletion returns the refusal of d, or "". The look-up must have been given d.IDs.
func (r *Rule) JudgeDeletion(command string, d *Deletion, s *Stream) string {
	if !r.Guards(TakesEntries) {
		return ""
	}
	v := r.view(s)
	// Newest first: if min_len does not cover one entry, it covers no older one.
	beyondMinLen := r.MinLen == 0
	for _, id := range slices.Backward(slices.SortedFunc(slices.Values(d.IDs), ID.Compare)) {
		keeper := v.groupNeeding(id, d)
		if keeper == "" && r.MinAge > 0 && !id.Before(v.promised) {
			keeper = "min_age promises"
		}
		if keeper == "" && !beyondMinLen {
			if beyondMinLen = v.beyondMinLen(id); !beyondMinLen {
				keeper = "min_len promises"
			}
		}
		if keeper == "" {
			continue
		}
		if entry, found := v.From(id); found && entry == id || !found && s.Growing {
			return r.Refuse("%s would remove entry %s, which %s; wait until it is no longer needed, or remove it on purpose with: %s",
				command, id, keeper, operate("purge", s.DB, s.Key, id.String()))
		}
	}
	return ""
}

// beyondMinLen reports whether at least min_len entries are newer than id. It reads at most
// about that many from either side.
func (v *view) beyondMinLen(id ID) bool {
	if upTo := v.count(id.Next(), v.MinLen+1); upTo <= v.MinLen {
		return v.Len-upTo >= v.MinLen
	}
	return v.CountFrom(id.Next(), v.MinLen) == v.MinLen
}

func (v *view) groupNeeding(id ID, d *Deletion) string {
	for i := range v.Groups {
		g := &v.Groups[i]
		acked := d.Acks && g.Name == d.Group
		// Under ACKED, Redis itself spares what any group needs.
		if d.Refs != Acked && v.Protects(g.Name) && (g.Delivered.Before(id) || g.Pending[id] && !acked) {
			return unfinishedBy(g)
		}
	}
	return ""
}

// JudgeDelConsumer returns the refusal of XGROUP DELCONSUMER, or "".
func (r *Rule) JudgeDelConsumer(group, consumer string, s *Stream) string {
	if !r.Guards(DropsPending) || !r.Protects(group) {
		return ""
	}
	id, pending := s.PendingFrom(group, consumer, ID{})
	if !pending {
		return ""
	}
	return r.Refuse("consumer %s of group %s has pending entries, from %s on, that would never be redelivered; XACK them, or XAUTOCLAIM them for another consumer, first",
		Quote(consumer), Quote(group), id)
}

// A Reach is the databases that FLUSHDB, FLUSHALL or SWAPDB takes: nil for all.
type Reach struct {
	DBs []int
	Flaw
}

// ParseReach reads a whole command that a client sent in db.
func ParseReach(args [][]byte, db int) (r Reach) {
	if Is(args[0], "SWAPDB") {
		r.DBs = []int{}
		for _, word := range args[1:] {
			n, ok := ParseDB(word)
			r.DBs, r.Malformed = append(r.DBs, n), r.Malformed || !ok
		}
		if len(r.DBs) != 2 || r.DBs[0] == r.DBs[1] {
			r.DBs = []int{}
		}
		return r
	}
	if Is(args[0], "FLUSHDB") {
		r.DBs = []int{db}
	}
	// CLUSTER FLUSHSLOT is judged as if it took the whole node.
	if !Is(args[0], "CLUSTER") && (len(args) > 2 || len(args) == 2 && !Has(args[1:], "SYNC", "ASYNC")) {
		r.Flaw = Flaw{true, 1}
	}
	return r
}

// Overdue returns the ID that follows the entries that are past the rule's limits and
// outside its promise: what a group must give up for the stream to have no backlog.
func (r *Rule) Overdue(s *Stream) ID {
	v := r.view(s)
	if n, last := s.Walk(End, v.pastLimits(r.MinLen)); n > 0 {
		return last.Next()
	}
	return ID{}
}
