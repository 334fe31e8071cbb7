package monitor

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"streamguard/internal/audit"
	"streamguard/rules"
)

const keptSources, keptRefusals = 500, 20

// Refusals is the latest of each user under each rule, so that a flood evicts no other's.
type Refusals struct {
	mu       sync.Mutex
	bySource *simplelru.LRU[sourceName, *Source]
}

type sourceName struct{ user, rule string }

// A Source is a user under a rule.
type Source struct {
	User, Rule string
	Count      int64     // since the start
	Latest     []Refusal // newest first
}

// A Refusal is one that was made, or only observed, Count times.
type Refusal struct {
	audit.Event
	Time  time.Time
	Count int64
}

// kept returns an event that takes little memory. A name that is too long to paste is cut.
func kept(e *audit.Event) audit.Event {
	small := *e
	for _, name := range []*string{&small.Key, &small.Group, &small.User} {
		if len(*name) > rules.LongestPasted {
			*name = strings.Clone((*name)[:rules.LongestPasted+1])
		}
	}
	return small
}

// add gives a client in a loop one row, not all of them.
func (rs *Refusals) add(event *audit.Event) {
	latest := Refusal{kept(event), time.Now(), 1}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.bySource == nil {
		rs.bySource, _ = simplelru.NewLRU[sourceName, *Source](keptSources, nil) // it fails only for a size of 0
	}
	name := sourceName{latest.User, latest.Rule}
	s, ok := rs.bySource.Get(name)
	if !ok {
		s = &Source{User: name.user, Rule: name.rule}
		rs.bySource.Add(name, s)
	}
	i := slices.IndexFunc(s.Latest, func(r Refusal) bool {
		return r.Key == latest.Key && r.DB == latest.DB && r.Command == latest.Command && r.Host() == latest.Host() && r.Observed == latest.Observed && r.Action == latest.Action
	})
	if i >= 0 {
		latest.Count += s.Latest[i].Count
		s.Latest = slices.Delete(s.Latest, i, i+1)
	}
	s.Count, s.Latest = s.Count+1, slices.Insert(s.Latest[:min(len(s.Latest), keptRefusals-1)], 0, latest)
}

// Find returns the sources that have refusals which are wanted, with only those; the latest first.
func (rs *Refusals) Find(wanted func(*Refusal) bool) (found []Source) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.bySource == nil {
		return nil
	}
	for _, s := range slices.Backward(rs.bySource.Values()) {
		if latest := slices.DeleteFunc(slices.Clone(s.Latest), func(r Refusal) bool { return !wanted(&r) }); len(latest) > 0 {
			found = append(found, Source{s.User, s.Rule, s.Count, latest})
		}
	}
	return found
}
