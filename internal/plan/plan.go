// Package plan reads Redis, changes nothing, and reports what the rules would do to it.
package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"streamguard/internal/inspect"
	"streamguard/internal/record"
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

// A Held is a rule that awaits confirmation.
type Held struct {
	Rule string `json:"rule"`
	Why  string `json:"why"`
}

// A Plan is all streams, largest first.
type Plan struct {
	Held      []Held    `json:"held"`
	Governed  []*Stream `json:"governed"`
	Uncovered []*Stream `json:"uncovered"`
	Families  []*Family `json:"suggested_rules"`
	Warnings  []string  `json:"warnings"`
}

// Describe surveys streams in db under the config's own rules, and returns a row for each, or nil if there is no such stream.
func Describe(ctx context.Context, redis *inspect.Redis, in *rules.InForce, db int, keys ...string) []*Stream {
	streams, rows := make([]*rules.Stream, len(keys)), make([]*Stream, len(keys))
	for i, key := range keys {
		streams[i], rows[i] = &rules.Stream{Name: rules.Name{DB: db, Key: key}, Rule: in.Matcher.For(db, []byte(key))}, &Stream{DB: db, Key: rules.Escape(key)}
		if rule := streams[i].Rule; rule != nil {
			rows[i].Rule, rows[i].Observed, rows[i].Deferred = rule.Name, rule.Observe, rule.Hold.Limits != ""
		}
	}
	redis.Survey(ctx, streams...)
	redis.Resolve(ctx, streams, func(i int) {
		s, row := streams[i], rows[i]
		row.Length, row.Bytes, row.Expires = s.Len, s.Bytes+s.Overhead, s.TTL > 0
		if s.Len > 0 {
			row.Oldest = s.First.String()
		}
		if row.Rule != "" {
			f := s.Forecast()
			row.Remove, row.Lose, row.Backlog, row.Pin = f.Remove, f.Lose, f.Backlog, rules.Escape(f.Group)
			row.Full, row.Note = f.Full && s.Rule.Hold.Backlog == "", f.Doubt
		}
	})
	for i, s := range streams {
		if s.Err != nil {
			rows[i] = &Stream{DB: db, Key: rows[i].Key, Rule: rows[i].Rule, Failed: true, Note: s.Err.Error()}
		} else if !s.Exists {
			rows[i] = nil
		}
	}
	return rows
}

// Make surveys every database. progress is told how many streams it has seen.
func Make(ctx context.Context, redis *inspect.Redis, record *record.Record, progress func(streams int)) (*Plan, error) {
	p, families := &Plan{Held: []Held{}, Governed: []*Stream{}, Uncovered: []*Stream{}, Warnings: []string{}}, families{}
	if err := cmp.Or(record.Judge(ctx), record.Trouble()); err != nil {
		p.Warnings = append(p.Warnings, fmt.Sprintf("Which rules are held may be wrong: %v.", err))
	}
	set := record.Rules()
	for _, rule := range set.Held() {
		p.Held = append(p.Held, Held{rule.Name, rule.HoldNotice()})
	}
	dbs, err := redis.Databases(ctx, rules.Set{{DB: rules.AnyDB}}, nil)
	if err != nil {
		return nil, err
	}
	err = inspect.EachStream(ctx, dbs, nil, func(db int, keys []string) bool {
		keys = slices.DeleteFunc(keys, rules.IsDeadLetters)
		for i, s := range Describe(ctx, redis, set, db, keys...) {
			switch {
			case s == nil:
			case s.Rule != "":
				p.Governed = append(p.Governed, s)
			default:
				p.Uncovered = append(p.Uncovered, s)
				families.add(keys[i], s)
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
func (p *Plan) warn(ctx context.Context, redis *inspect.Redis, set rules.Set) {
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
		used[s.Rule] = true
		if s.Expires {
			expiring++
			if expiring <= named {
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
