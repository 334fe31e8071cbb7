package rules

import (
	"bytes"
	"cmp"
	"slices"
)

// A Matcher finds a key's rule without trying them all. It files each pattern under one run
// of its literal bytes, and tries only those whose run is in the key.
type Matcher struct {
	Set
	always []int      // the rules that have a pattern with no literal byte
	runs   [256]*trie // by first byte
}

type trie struct {
	rules    []int // whose run ends here
	labels   []byte
	children []*trie
}

// So few rules are quicker to try in turn. So are any number on a longer key, which could
// hold one run many times.
const fewRules, longKey = 4, 256

// Matcher returns the set's matcher.
func (s Set) Matcher() *Matcher {
	m, users := &Matcher{Set: s}, map[string]int{}
	for _, r := range s {
		for _, pattern := range r.Match {
			for _, run := range pattern.runs {
				users[run]++
			}
		}
	}
	for at, r := range s {
		for _, pattern := range r.Match {
			if pattern.runs == nil {
				m.always = append(m.always, at)
				continue
			}
			rarest := slices.MinFunc(pattern.runs, func(a, b string) int { return cmp.Or(users[a]-users[b], len(b)-len(a)) })
			m.runs[rarest[0]] = cmp.Or(m.runs[rarest[0]], &trie{})
			m.runs[rarest[0]].add(rarest[1:], at)
		}
	}
	return m
}

func (t *trie) add(run string, rule int) {
	for _, c := range []byte(run) {
		if t.child(c) == nil {
			t.labels, t.children = append(t.labels, c), append(t.children, &trie{})
		}
		t = t.child(c)
	}
	t.rules = append(t.rules, rule)
}

func (t *trie) child(c byte) *trie {
	if i := slices.Index(t.labels, c); i >= 0 {
		return t.children[i]
	}
	return nil
}

// For returns the rule that governs key in db, or nil.
func (m *Matcher) For(db int, key []byte) *Rule {
	if bytes.HasPrefix(key, []byte(DeadPrefix)) {
		return nil
	}
	return m.first(key, len(m.Set), func(r *Rule) bool { return r.governs(db, key) })
}

// Shadowing returns one of the first n rules that plainly takes every key that pattern matches in db, or nil.
func (m *Matcher) Shadowing(n, db int, pattern Glob) *Rule {
	return m.first(pattern.Example("*"), n, func(r *Rule) bool {
		return (r.DB == AnyDB || r.DB == db) && len(r.Exclude) == 0 && r.Match.Covers(pattern)
	})
}

// first returns the earliest of the first n rules that is wanted, which must mean that it matches key.
func (m *Matcher) first(key []byte, n int, wanted func(*Rule) bool) (found *Rule) {
	try := func(at int) {
		if at < n && wanted(m.Set[at]) {
			n, found = at, m.Set[at]
		}
	}
	if n <= fewRules || len(key) > longKey {
		for at := 0; at < n; at++ {
			try(at)
		}
		return found
	}
	for _, at := range m.always {
		try(at)
	}
	for i, c := range key {
		for t := m.runs[c]; t != nil; t = t.child(key[i]) {
			for _, at := range t.rules {
				try(at)
			}
			i++
			if i == len(key) {
				break
			}
		}
	}
	return found
}
