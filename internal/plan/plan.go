// Package plan reads Redis, changes nothing, and reports what the rules would do to it.
package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"streamguard/internal/streams"
	"streamguard/rules"
)

// A Stream is one row of a plan. Names are escaped as in the audit.
type Stream struct {
	DB       int    `json:"db"`
	Key      string `json:"key"`
	Rule     string `json:"rule,omitempty"`
	Observed bool   `json:"observed,omitempty"`
	Length   int64  `json:"length"`
	Bytes    int64  `json:"bytes"`
	Oldest   string `json:"oldest_id,omitempty"`
	Expires  bool   `json:"expires,omitempty"`

	Remove   int64  `json:"would_remove"`
	Lose     int64  `json:"would_lose,omitempty"`
	Backlog  int64  `json:"backlog"`
	Pin      string `json:"pinned_by,omitempty"`
	Full     bool   `json:"full"`
	Deferred bool   `json:"deferred"`
	Note     string `json:"note,omitempty"`
	Failed   bool   `json:"failed,omitempty"`
}

// A Plan is all streams, largest first.
type Plan struct {
	Governed  []*Stream `json:"governed"`
	Uncovered []*Stream `json:"uncovered"`
	Families  []*Family `json:"suggested_rules"`
	Warnings  []string  `json:"warnings"`
}

// Describe returns the row of a stream that was surveyed. rule may be nil.
func Describe(l *streams.Lookup, rule *rules.Rule) *Stream {
	s := &Stream{DB: l.DB, Key: rules.Escape(l.Key), Length: l.Len, Bytes: l.Bytes, Expires: l.Expires}
	if l.Len > 0 {
		s.Oldest = l.First.String()
	}
	if rule != nil {
		s.Rule, s.Observed = rule.Name, rule.Observe
	}
	if rule != nil && l.Err == nil {
		f := rule.Forecast(&l.Stream, rules.History{})
		s.Remove, s.Lose, s.Backlog, s.Pin = f.Remove, f.Lose, f.Backlog, rules.Escape(f.Pin)
		s.Full, s.Deferred, s.Note = f.Full, f.Deferred, f.Doubt
	}
	if l.Err != nil {
		*s = Stream{DB: s.DB, Key: s.Key, Rule: s.Rule, Failed: true, Note: l.Err.Error()}
	}
	return s
}

// Make surveys every database. progress is told how many streams it has seen.
func Make(ctx context.Context, redis *streams.Redis, set *rules.Matcher, progress func(streams int)) (*Plan, error) {
	p, families := &Plan{Governed: []*Stream{}, Uncovered: []*Stream{}, Warnings: []string{}}, families{}
	dbs, err := redis.Databases(ctx, rules.Set{{DB: rules.AnyDB}}, nil)
	if err != nil {
		return nil, err
	}
	err = streams.EachStream(ctx, dbs, nil, func(db int, keys []string) bool {
		for _, l := range redis.Survey(ctx, db, slices.DeleteFunc(keys, rules.IsDeadLetters)...) {
			rule := set.For(db, []byte(l.Key))
			switch s := Describe(l, rule); {
			case !l.Exists && !s.Failed:
			case rule != nil:
				p.Governed = append(p.Governed, s)
			default:
				p.Uncovered = append(p.Uncovered, s)
				families.add(l.Key, s)
			}
		}
		progress(len(p.Governed) + len(p.Uncovered))
		return true
	})
	if err != nil {
		return nil, err
	}
	p.Governed, p.Uncovered, p.Families = largestFirst(p.Governed), largestFirst(p.Uncovered), families.suggest()
	p.warn(ctx, redis, set.Set)
	return p, nil
}

// largestFirst also drops the repeats that SCAN can give.
func largestFirst(all []*Stream) []*Stream {
	byName := func(a, b *Stream) int { return cmp.Or(cmp.Compare(a.DB, b.DB), cmp.Compare(a.Key, b.Key)) }
	slices.SortFunc(all, byName)
	all = slices.CompactFunc(all, func(a, b *Stream) bool { return byName(a, b) == 0 })
	slices.SortFunc(all, func(a, b *Stream) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), byName(a, b)) })
	return all
}

// warn adds what can take a stream whatever the rules say, and the rules that have nothing to do.
func (p *Plan) warn(ctx context.Context, redis *streams.Redis, set rules.Set) {
	switch policy, err := redis.Eviction(ctx); {
	case err != nil:
		p.Warnings = append(p.Warnings, fmt.Sprintf("The eviction policy could not be read (%v). Any but noeviction can take whole streams.", err))
	case policy != "":
		p.Warnings = append(p.Warnings, fmt.Sprintf("maxmemory-policy is %s, so at maxmemory Redis can evict whole streams. Set it to noeviction.", policy))
	}
	if _, err := redis.HasDB(ctx, 1); err != nil {
		p.Warnings = append(p.Warnings, fmt.Sprintf("Only database 0 was read (%v). Streams in others are missing from this plan.", err))
	}
	const named = 10
	expiring, used := 0, map[string]bool{}
	for _, s := range slices.Concat(p.Governed, p.Uncovered) {
		if used[s.Rule] = true; s.Expires {
			if expiring++; expiring <= named {
				p.Warnings = append(p.Warnings, fmt.Sprintf("%s in database %d has a TTL, which will take the whole stream. PERSIST removes it.", s.Key, s.DB))
			}
		}
	}
	if expiring > named {
		p.Warnings = append(p.Warnings, fmt.Sprintf("So do %d more streams.", expiring-named))
	}
	for _, rule := range set {
		if !used[rule.Name] {
			p.Warnings = append(p.Warnings, fmt.Sprintf("Rule %s governs no stream yet.", rules.Quote(rule.Name)))
		}
	}
}
