package streams

import (
	"slices"
	"time"

	"streamguard/rules"
)

// A tenure is a rule's time in force.
type tenure struct {
	since time.Time
	// allMet means that a whole sweep has met every stream that was there before the rule.
	allMet bool
}

// ungoverned stands in for the rule of a remembered stream that has lost its own.
var ungoverned = &rules.Rule{Observe: true, DropUnacked: true}

// Rules returns the rules in force.
func (k *Keeper) Rules() rules.Set { return *k.rules.Load() }

func (k *Keeper) ruleFor(db int, key []byte) *rules.Rule {
	if rule := k.Rules().For(db, key); rule != nil {
		return rule
	}
	return ungoverned
}

// Load puts rules in force, all at once. A stream keeps its history if its new rule retains
// the same entries. Any other meets its rule anew, so a drastic cut is deferred.
func (k *Keeper) Load(set rules.Set) {
	if !slices.EqualFunc(k.Rules(), set, (*rules.Rule).SameKeys) {
		k.Distrust() // the index lacks the streams that were not governed
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.index.next = nil // a pass under way has not met the new rules
	old, tenures := k.Rules(), map[*rules.Rule]*tenure{ungoverned: {allMet: true}}
	for i, rule := range set {
		tenures[rule] = &tenure{since: time.Now()}
		same := slices.IndexFunc(old, func(o *rules.Rule) bool { return o.SameKeys(rule) && o.KeepsTheSame(rule) })
		// It gains no stream if every pattern that came before it still does.
		if same >= 0 && !slices.ContainsFunc(old[:same], func(o *rules.Rule) bool { return !slices.ContainsFunc(set[:i], o.SameKeys) }) {
			tenures[rule] = k.tenures[old[same]]
		}
	}
	k.rules.Store(&set)
	k.tenures = tenures
	for _, s := range k.streams {
		rule := k.ruleFor(s.db, []byte(s.key))
		if stillDeferred := s.history.Kept > 0 && rule.KeepsNoMore(s.rule); !stillDeferred && !rule.KeepsTheSame(s.rule) {
			s.history = rules.History{}
		}
		s.rule, s.wish = rule, rules.Wish{}
		s.revoke()
	}
}
