package rules

import (
	"bytes"
	"slices"
)

// A Matcher finds a key's rule without trying them all: it files each pattern under the
// literal bytes that it starts and ends with.
type Matcher struct {
	Set
	shelves []shelf
}

// A shelf holds the patterns whose literal ends have the same lengths.
type shelf struct {
	head, tail int
	first      int                 // the earliest rule on it
	byEnds     map[[2]string][]int // positions in the set, in order
}

// tried is how many rules are simply tried in turn, which for so few is quicker.
const tried = 4

// Matcher returns the set's matcher.
func (s Set) Matcher() *Matcher {
	m := &Matcher{Set: s}
	for at := tried; at < len(s); at++ {
		for _, pattern := range s[at].Match {
			head, tail := pattern.ends()
			i := slices.IndexFunc(m.shelves, func(sh shelf) bool { return sh.head == len(head) && sh.tail == len(tail) })
			if i < 0 {
				i, m.shelves = len(m.shelves), append(m.shelves, shelf{len(head), len(tail), at, map[[2]string][]int{}})
			}
			ends := [2]string{head, tail}
			m.shelves[i].byEnds[ends] = append(m.shelves[i].byEnds[ends], at)
		}
	}
	return m
}

// For returns the rule that governs key in db, or nil.
func (m *Matcher) For(db int, key []byte) *Rule {
	if bytes.HasPrefix(key, []byte(DeadPrefix)) {
		return nil
	}
	for _, r := range m.Set[:min(tried, len(m.Set))] {
		if r.inDB(db) && r.Match.Match(key) {
			return r
		}
	}
	best := len(m.Set)
	for i := 0; i < len(m.shelves) && m.shelves[i].first < best; i++ {
		sh := &m.shelves[i]
		if sh.head+sh.tail > len(key) {
			continue
		}
		for _, at := range sh.byEnds[[2]string{string(key[:sh.head]), string(key[len(key)-sh.tail:])}] {
			if r := m.Set[at]; at < best && r.inDB(db) && r.Match.Match(key) {
				best = at
			}
		}
	}
	if best == len(m.Set) {
		return nil
	}
	return m.Set[best]
}
