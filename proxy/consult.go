package proxy

import (
	"streamguard/internal/resp"
	"streamguard/rules"
)

// consult returns the rule that governs a key, or nil, and counts the present command under it.
func (s *session) consult(db int, key []byte) *rules.Rule {
	rule := s.lastKey.rule(s.server.Keeper.Rules(), db, key)
	if rule != nil {
		s.rule = rule
	}
	return rule
}

// A lastKey remembers one key's rule, since a producer mostly writes to one stream.
type lastKey struct {
	rules  *rules.Matcher
	db     int
	key    [64]byte
	length int
	found  *rules.Rule
}

func (l *lastKey) rule(m *rules.Matcher, db int, key []byte) *rules.Rule {
	if len(key) > len(l.key) {
		return m.For(db, key)
	}
	if m != l.rules || db != l.db || string(key) != string(l.key[:l.length]) {
		l.rules, l.db, l.length, l.found = m, db, copy(l.key[:], key), m.For(db, key)
	}
	return l.found
}

// ruleFor returns the rule that governs r's first argument, or nil.
func (s *session) ruleFor(r *resp.Request) *rules.Rule {
	if len(r.Args) < 2 {
		return nil
	}
	return s.consult(s.database(), r.Args[1])
}
