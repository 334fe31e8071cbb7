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
