// Package plan reads Redis, changes nothing, and reports what the rules would do to it.
package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"streamguard/internal/config"
	"streamguard/internal/inspect"
	"streamguard/internal/record"
	"streamguard/rules"
)

// A Held is a rule that awaits confirmation.
type Held struct {
	Rule string `json:"rule"`
	Why  string `json:"why"`
}

// A Rule is the streams of one, added up.
type Rule struct {
	Name     string `json:"rule"`
	Owner    string `json:"owner,omitempty"`
	Observed bool   `json:"observed,omitempty"`
	Deferred bool   `json:"held"`
	Streams  int64  `json:"streams"`
	Length   int64  `json:"length"`
	Bytes    int64  `json:"bytes"`
	Remove   int64  `json:"would_remove"`
	Retire   int64  `json:"would_remove_streams"`
	Backlog  int64  `json:"backlog"`
	// Most is what they may come to within their limits, or -1 if those bound no size; and MostBacklog, on top.
	Most        int64 `json:"worst_case_bytes"`
	MostBacklog int64 `json:"worst_case_backlog_bytes"`
}

// A Plan is all streams that were asked for, largest first.
type Plan struct {
	Held      []Held    `json:"held"`
	Rules     []*Rule   `json:"rules"`
	Governed  []*Stream `json:"governed"`
	Uncovered []*Stream `json:"uncovered"`
	Families  []*Family `json:"suggested_rules"`
	Warnings  []string  `json:"warnings"`
	MaxMemory int64     `json:"maxmemory"` // of all primaries; 0 if one has none

	families int // in all
}

// A Scope is the streams that a plan is about. The zero Scope is all.
type Scope struct {
	Rule  string
	Match rules.Globs
}

func (s *Scope) has(rule *rules.Rule, key string) bool {
	return (s.Rule == "" || rule != nil && rule.Name == s.Rule) && (s.Match == nil || s.Match.Match([]byte(key)))
}

func (s *Scope) narrow() bool { return s.Rule != "" || s.Match != nil }

// Make surveys every database. progress is told of streams as they are seen.
func Make(ctx context.Context, redis *inspect.Redis, record *record.Record, limit rules.TotalBacklog, scope Scope, progress func(int64)) (*Plan, error) {
	p := &Plan{Held: []Held{}, Rules: []*Rule{}, Governed: []*Stream{}, Uncovered: []*Stream{}, Warnings: []string{}}
	if err := cmp.Or(record.Judge(ctx), record.Trouble()); err != nil {
		p.warn("Which rules are held may be wrong: %v.", err)
	}
	in := record.Rules()
	for _, rule := range in.Held() {
		if scope.Rule == "" || scope.Rule == rule.Name {
			p.Held = append(p.Held, Held{rule.Name, rule.HoldNotice()})
		}
	}
	v := NewSurveyor(ctx, redis, in, limit)
	found, err := v.all(ctx, func(db int, key string) bool { // others may share a limit with them
		return scope.has(nil, key) || in.Matcher.For(db, []byte(key)) != nil
	}, progress)
	if err != nil {
		return nil, err
	}
	for _, s := range slices.SortedFunc(maps.Values(found), largestFirst) {
		switch {
		case !scope.has(s.rule, s.key):
		case s.rule != nil:
			p.Governed = append(p.Governed, s)
		default:
			p.Uncovered = append(p.Uncovered, s)
		}
	}
	p.addUp()
	families := familiesOf(p.Uncovered)
	p.Families, p.families = suggest(families), len(families)
	for _, node := range v.ledger.Nodes() {
		if p.MaxMemory += node.Max; node.Max == 0 {
			p.MaxMemory = 0
			break
		}
	}
	p.warnOfRedis(ctx, redis)
	if p.warnOfStreams(in.Set); !scope.narrow() {
		p.warnOfUnused(in.Set)
	}
	return p, nil
}

func largestFirst(a, b *Stream) int {
	return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.DB, b.DB), cmp.Compare(a.key, b.key))
}

// addUp makes the rules' rows.
func (p *Plan) addUp() {
	byRule := map[*rules.Rule]*Rule{}
	for _, s := range p.Governed {
		r := byRule[s.rule]
		if r == nil {
			r = &Rule{Name: s.Rule, Owner: s.rule.Owner, Observed: s.rule.Observe, Deferred: s.rule.Hold.Limits != ""}
			byRule[s.rule], p.Rules = r, append(p.Rules, r)
		}
		r.Streams, r.Length, r.Bytes, r.Remove, r.Backlog = r.Streams+1, r.Length+s.Length, r.Bytes+s.Bytes, r.Remove+s.Remove, r.Backlog+s.Backlog
		r.Most, r.MostBacklog = min(rules.Unlimited, r.Most+s.mostBytes), r.MostBacklog+s.mostBacklog
		if s.Retire {
			r.Retire++
		}
	}
	for rule, r := range byRule {
		if budget := rule.MaxTotalBytes; budget > 0 {
			r.Most = min(r.Most, budget)
			r.MostBacklog = min(r.MostBacklog, budget-r.Most)
		} else if r.Most == rules.Unlimited {
			r.Most = -1
		}
	}
	slices.SortStableFunc(p.Rules, func(a, b *Rule) int { return cmp.Compare(b.Bytes, a.Bytes) })
}

func (p *Plan) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// warnOfRedis adds what can take a stream whatever the rules say.
func (p *Plan) warnOfRedis(ctx context.Context, redis *inspect.Redis) {
	switch policy, err := redis.Eviction(ctx); {
	case err != nil:
		p.warn("The eviction policy and maxmemory could not be read (%v). Any policy but noeviction can take whole streams.", err)
	case policy != "":
		p.warn("maxmemory-policy is %s, so at maxmemory Redis can evict whole streams. Set it to noeviction.", policy)
	}
	if _, err := redis.HasDB(ctx, 1); err != nil {
		p.warn("Only database 0 was read (%v). Streams in others are missing from this plan.", err)
	}
}

func (p *Plan) warnOfStreams(set rules.Set) {
	expiring := slices.DeleteFunc(slices.Concat(p.Governed, p.Uncovered), func(s *Stream) bool {
		return !s.Expires || s.rule != nil && (s.rule.AllowExpire || s.rule.AllowDelete)
	})
	if len(expiring) > 0 {
		p.warn("%s in database %d has a TTL, which will take the whole stream%s. PERSIST removes it; under a rule, allow = [\"expire\"] says that it is meant.",
			expiring[0].Key, expiring[0].DB, andOthers(len(expiring)-1))
	}
	for _, o := range set.Overlaps() {
		n := 0
		for _, s := range p.Governed {
			if s.rule == o.Earlier && o.Takes(s.DB, []byte(s.key)) {
				if n++; n == 1 {
					o.Example = s.key
				}
			}
		}
		if n > 0 {
			p.warn("For %s, %s.", config.Count(int64(n), "stream"), &o)
		}
	}
}

func andOthers(n int) string {
	if n == 0 {
		return ""
	}
	return " (and " + config.Count(int64(n), "more stream") + " like it)"
}

func (p *Plan) warnOfUnused(set rules.Set) {
	const named = 5
	used := map[string]bool{}
	for _, r := range p.Rules {
		used[r.Name] = true
	}
	var unused []string
	for _, rule := range set {
		if !used[rule.Name] {
			unused = append(unused, rules.Quote(rule.Name))
		}
	}
	if len(unused) > named {
		unused = append(unused[:named], config.Count(int64(len(unused)-named), "other"))
	}
	if len(unused) == 1 {
		p.warn("Rule %s governs no stream yet.", unused[0])
	} else if len(unused) > 1 {
		p.warn("These rules govern no stream yet: %s.", strings.Join(unused, ", "))
	}
}

// Removes reports whether enforcing the config would take anything, once its rules are confirmed.
func (p *Plan) Removes() bool { return slices.ContainsFunc(p.Governed, (*Stream).Removes) }
