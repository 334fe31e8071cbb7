package monitor

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"streamguard/internal/clock"
	"streamguard/rules"
)

const (
	// A trend is trendPoints samples, sampleEvery apart: half an hour.
	sampleEvery, trendPoints = 5 * time.Second, 360
	// So many rules and streams have one, at most.
	mostRuleTrends, mostStreamTrends = 500, 100
)

// A Point is a size, with the part of it that is backlog: in bytes, or for a stream in entries.
type Point struct {
	At            time.Time
	Size, Backlog int64
}

type trends struct {
	mu      sync.Mutex
	memory  []Point
	rules   map[string][]Point
	streams map[rules.Name]*streamTrend
}

type streamTrend struct {
	points []Point
	wanted time.Time
}

func extend(points []Point, p Point) []Point {
	return append(points[max(0, len(points)+1-trendPoints):], p)
}

// Sample follows Redis's memory, the rules and some streams until ctx ends.
func (m *Monitor) Sample(ctx context.Context) {
	for wait := time.Second; clock.Sleep(ctx, wait); wait = min(2*wait, sampleEvery) {
		state := m.State()
		if state.Sweep == nil {
			continue
		}
		totals, all := m.Totals(), Point{At: time.Now()}
		t, byRule := &m.trends, map[string][]Point{}
		t.mu.Lock()
		for _, rule := range m.Rules() {
			sum := totals(rule.Name)
			all.Backlog += sum.BacklogBytes
			if (sum.Streams > 0 || t.rules[rule.Name] != nil) && len(byRule) < mostRuleTrends {
				byRule[rule.Name] = extend(t.rules[rule.Name], Point{all.At, sum.Bytes, sum.BacklogBytes})
			}
		}
		for _, node := range m.Trimmer.Ledger.Nodes() {
			all.Size += node.Used
		}
		t.memory, t.rules = extend(t.memory, all), byRule
		for _, s := range state.Sweep.Worst {
			t.follow(s.Name)
		}
		for name, trend := range t.streams {
			if e, ok := m.Trimmer.Ledger.Get(name); ok {
				trend.points = extend(trend.points, Point{all.At, e.Len, e.Backlog})
			}
		}
		t.mu.Unlock()
	}
}

// follow starts a stream's trend, in place of the one that was wanted longest ago.
func (t *trends) follow(name rules.Name) *streamTrend {
	if t.streams == nil {
		t.streams = map[rules.Name]*streamTrend{}
	}
	if t.streams[name] == nil {
		if len(t.streams) == mostStreamTrends {
			delete(t.streams, slices.MinFunc(slices.Collect(maps.Keys(t.streams)), func(a, b rules.Name) int { return t.streams[a].wanted.Compare(t.streams[b].wanted) }))
		}
		t.streams[name] = &streamTrend{}
	}
	t.streams[name].wanted = time.Now()
	return t.streams[name]
}

// Trends returns those of Redis's memory and of each rule, which must not be changed.
func (m *Monitor) Trends() (memory []Point, byRule map[string][]Point) {
	m.trends.mu.Lock()
	defer m.trends.mu.Unlock()
	return m.trends.memory, m.trends.rules
}

// TrendOf returns a stream's. Unless it is among the worst, that starts when it is first asked for.
func (m *Monitor) TrendOf(name rules.Name) []Point {
	m.trends.mu.Lock()
	defer m.trends.mu.Unlock()
	return m.trends.follow(name).points
}

// Rules returns the config's rules with their holds, and of several with one name the first.
func (m *Monitor) Rules() (set rules.Set) {
	named := map[string]bool{}
	for _, rule := range m.Record.Rules().Set {
		if !named[rule.Name] {
			set, named[rule.Name] = append(set, rule), true
		}
	}
	return set
}
