package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"streamguard/internal/clock"
	"streamguard/internal/config"
	"streamguard/internal/inspect"
	"streamguard/internal/ledger"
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

	Remove    int64    `json:"would_remove"`
	Lose      int64    `json:"would_lose,omitempty"`
	Archived  bool     `json:"archived,omitempty"`
	Retire    bool     `json:"would_remove_stream,omitempty"`
	Destroy   []string `json:"would_destroy_groups,omitempty"`
	Abandoned []string `json:"abandoned_groups,omitempty"`
	Backlog   int64    `json:"backlog"`
	Pin       string   `json:"pinned_by,omitempty"`
	Full      bool     `json:"full"`
	FullAt    string   `json:"full_at,omitempty"`
	Deferred  bool     `json:"deferred"`
	Note      string   `json:"note,omitempty"`
	Failed    bool     `json:"failed,omitempty"`

	key                    string // as it is
	rule                   *rules.Rule
	mostBytes, mostBacklog int64 // see rules.Stream.AtWorst
}

// abandonedAfter is how long a group must have stood still with entries waiting, to be pointed out.
const abandonedAfter = time.Hour

// A Surveyor describes streams under the config's own rules. It adds them up as a proxy does, for the limits that they share.
type Surveyor struct {
	redis  *inspect.Redis
	in     *rules.InForce
	ledger *ledger.Ledger
}

// NewSurveyor returns one that has seen no stream.
func NewSurveyor(ctx context.Context, redis *inspect.Redis, in *rules.InForce, limit rules.TotalBacklog) *Surveyor {
	v := &Surveyor{redis, in, ledger.New()}
	if v.ledger.SetLimit(limit); redis.Mode != inspect.Offline {
		memory, _ := redis.Memory(ctx) // a plan warns of that
		v.ledger.SetMemory(memory)
	}
	return v
}

// Pressure returns how the shared limits stand for a stream. Where they may bear on it, that takes a look at all the others.
func (v *Surveyor) Pressure(ctx context.Context, name rules.Name, rule *rules.Rule) (rules.Pressure, error) {
	if p := v.pressure(name, rule); rule.MaxTotalBytes == 0 && (p.Backlogs.Limit == 0 || p.Backlogs.Spare > 0) {
		return p, nil
	}
	_, err := v.all(ctx, func(db int, key string) bool { return v.in.Matcher.For(db, []byte(key)) != nil }, func(int64) {})
	return v.pressure(name, rule), err
}

func (v *Surveyor) pressure(name rules.Name, rule *rules.Rule) rules.Pressure {
	p, _ := v.ledger.Pressure(name, rule, v.redis.Owner(name.Key).Addr)
	return p
}

// all describes every stream that is wanted.
func (v *Surveyor) all(ctx context.Context, wanted func(db int, key string) bool, progress func(int64)) (map[rules.Name]*Stream, error) {
	dbs, err := v.redis.Databases(ctx, rules.Set{{DB: rules.AnyDB}}, nil)
	if err != nil {
		return nil, err
	}
	found := map[rules.Name]*Stream{}
	describe := func(db int, keys ...string) {
		for _, s := range v.Describe(ctx, db, keys...) {
			if s != nil {
				found[rules.Name{DB: db, Key: s.key}] = s
			}
		}
	}
	err = inspect.EachStream(ctx, dbs, nil, func(db int, keys []string) bool {
		keys = slices.DeleteFunc(keys, func(key string) bool { return rules.IsDeadLetters(key) || !wanted(db, key) })
		describe(db, keys...)
		progress(int64(len(keys)))
		return true
	})
	v.ledger.Settle(describe)
	return found, err
}

// Describe returns a row for each key, or nil if there is no such stream.
func (v *Surveyor) Describe(ctx context.Context, db int, keys ...string) []*Stream {
	streams, rows, forecasts := make([]*rules.Stream, len(keys)), make([]*Stream, len(keys)), make([]rules.Forecast, len(keys))
	for i, key := range keys {
		rule := v.in.Matcher.For(db, []byte(key))
		streams[i], rows[i] = &rules.Stream{Name: rules.Name{DB: db, Key: key}, Rule: rule}, &Stream{DB: db, Key: rules.Escape(key), key: key, rule: rule}
		if rule != nil {
			rows[i].Rule, rows[i].Observed, rows[i].Deferred = rule.Name, rule.Observe, rule.Hold.Limits != ""
			streams[i].Pressure = v.pressure(streams[i].Name, rule)
		}
	}
	v.redis.Survey(ctx, streams...)
	v.redis.Resolve(ctx, streams, func(i int) { forecasts[i] = fill(rows[i], streams[i]) })
	for i, s := range streams {
		switch row, f := rows[i], forecasts[i]; {
		case s.Err != nil:
			rows[i] = &Stream{DB: db, Key: row.Key, Rule: row.Rule, Failed: true, Note: s.Err.Error(), key: row.key, rule: row.rule}
		case !s.Exists:
			rows[i] = nil
		case row.rule != nil:
			v.ledger.Update(s.Name, false, func(e *ledger.Entry) {
				e.Rule, e.Node, e.At, e.Weight, e.Full, e.Limit = row.rule, v.redis.Owner(s.Key).Addr, clock.Now(), f.Weight, f.Full, f.Limit
			})
		}
	}
	return rows
}

func fill(row *Stream, s *rules.Stream) (f rules.Forecast) {
	row.Length, row.Bytes, row.Expires, row.Abandoned, row.Destroy = s.Len, s.Bytes+s.Overhead, s.TTL > 0, nil, nil
	if s.Len > 0 {
		row.Oldest = s.First.String()
	}
	for _, name := range s.Deserted(abandonedAfter) {
		row.Abandoned = append(row.Abandoned, rules.Escape(name))
	}
	if row.rule == nil {
		return f
	}
	ending := s.Ending(nil, true)
	for _, g := range ending.Abandoned {
		row.Destroy = append(row.Destroy, rules.Escape(g.Name))
	}
	f = s.Forecast()
	row.Remove, row.Lose, row.Backlog, row.Pin, row.Note = f.Remove, f.Lose, f.Backlog, rules.Escape(f.Group), f.Doubt
	row.Full, row.FullAt, row.Retire, row.Archived = f.Full && s.Rule.Hold.Backlog == "", "", ending.Idle, s.Rule.Archive != nil
	if row.Full {
		row.FullAt = f.Limit.String()
	}
	if row.Retire {
		row.Remove, f.Weight = s.Len, rules.Weight{}
	}
	row.mostBytes, row.mostBacklog = s.AtWorst()
	return f
}

// A Finding is what about a stream needs a decision. Those of one Kind are alike.
type Finding struct{ Kind, Text string }

// Findings returns the stream's.
func (s *Stream) Findings() (all []Finding) {
	add := func(kind, format string, args ...any) { all = append(all, Finding{kind, fmt.Sprintf(format, args...)}) }
	switch {
	case s.Full && s.Pin == "":
		add("full", "it would be full, refusing writes at %s: %s", s.FullAt, cmp.Or(s.Note, "the replay promise keeps its entries"))
	case s.Full:
		add("pinned", "it would be full, refusing writes: group %s holds a backlog of %s entries. Let it catch up, raise %s, or use streamguard release.",
			s.Pin, humanize.Comma(s.Backlog), s.FullAt)
	case s.Lose > 0:
		add("loss", `group %s would lose %s entries, under when_full = "drop" or hard_max_age.`, s.Pin, humanize.Comma(s.Lose))
	case s.Note != "":
		add(strings.Map(withoutDigits, s.Note), "%s", s.Note)
	}
	if len(s.Destroy) > 0 {
		add("destroy", "group %s would be destroyed, if it stands still for group_ttl from the first sweep on.", s.Destroy[0])
	} else if len(s.Abandoned) > 0 && !s.Full {
		add("abandoned", "group %s looks abandoned: entries wait for it, and it has no consumer that was active within %s. Unless it is destroyed, ignored or under group_ttl, it will pin the stream.",
			s.Abandoned[0], config.Words(abandonedAfter))
	}
	return all
}

func withoutDigits(r rune) rune {
	if unicode.IsDigit(r) {
		return -1
	}
	return r
}

// Removes reports whether enforcing the config would take anything of the stream.
func (s *Stream) Removes() bool {
	return !s.Observed && (s.Remove > 0 || s.Retire || len(s.Destroy) > 0)
}
