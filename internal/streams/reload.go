package streams

import (
	"cmp"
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
func (k *Keeper) Rules() *rules.Matcher { return k.rules.Load() }

func (k *Keeper) ruleFor(db int, key []byte) *rules.Rule {
	if rule := k.Rules().For(db, key); rule != nil {
		return rule
	}
	return ungoverned
}

// Load puts rules in force, all at once. A stream keeps its history if its new rule retains
// the same entries. Any other meets its rule anew, so a drastic cut is deferred.
func (k *Keeper) Load(set rules.Set) {
	if !slices.EqualFunc(k.Rules().Set, set, (*rules.Rule).SameKeys) {
		k.Distrust() // the index lacks the streams that were not governed
	}
	old, matcher := k.Rules().Set, set.Matcher()
	// An old rule gains no stream if every pattern that came before it still does: needs[i]
	// is how many new rules that takes for the old rule i.
	needs, was := make([]int, len(old)+1), map[*rules.Rule]*rules.Rule{}
	for i, o := range old {
		if at := slices.IndexFunc(set, o.SameKeys); at < 0 {
			needs[i+1] = len(set)
		} else if needs[i+1] = max(needs[i], at+1); needs[i] <= at && o.KeepsTheSame(set[at]) {
			was[set[at]] = o
		}
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	k.index.next = nil // a pass under way has not met the new rules
	tenures := map[*rules.Rule]*tenure{ungoverned: {allMet: true}}
	for _, rule := range set {
		tenures[rule] = cmp.Or(k.tenures[was[rule]], &tenure{since: time.Now()})
	}
	k.rules.Store(matcher)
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
