package streams

import (
	"reflect"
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

// Load puts rules in force, all at once. A stream whose rule is unchanged keeps its
// history. Any other meets its rule anew, so a drastic cut is deferred.
func (k *Keeper) Load(set rules.Set) {
	k.Distrust()
	k.mu.Lock()
	defer k.mu.Unlock()
	set = slices.Clone(set)
	old, tenures := k.Rules(), map[*rules.Rule]*tenure{ungoverned: {allMet: true}}
	for i, rule := range set {
		same := slices.IndexFunc(old, func(o *rules.Rule) bool { return reflect.DeepEqual(o, rule) })
		// It gains no stream if every pattern that came before it still does.
		if same >= 0 && !slices.ContainsFunc(old[:same], func(o *rules.Rule) bool {
			return !slices.ContainsFunc(set[:i], o.SameKeys)
		}) {
			set[i], tenures[old[same]] = old[same], k.tenures[old[same]]
		} else {
			tenures[rule] = &tenure{since: time.Now()}
		}
	}
	k.rules.Store(&set)
	k.tenures = tenures
	for _, s := range k.streams {
		if rule := k.ruleFor(s.db, []byte(s.key)); rule != s.rule {
			s.rule, s.history, s.wish, s.permit = rule, rules.History{}, rules.Wish{}, rules.InDoubt
			s.revoke()
		}
	}
}
