package admin

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"streamguard/internal/config"
	"streamguard/internal/ledger"
	"streamguard/internal/monitor"
	"streamguard/rules"
)

// A gauge is a figure against its own limit, in that limit's unit.
type gauge struct {
	Setting, Value, Limit string
	Share                 float64
	Hard                  bool // writes are refused at the limit
}

func newGauge(setting string, value, limit int64, format func(int64) string) gauge {
	return gauge{Setting: setting, Value: format(value), Limit: format(limit), Share: float64(value) / float64(max(1, limit))}
}

// Within and Over are the widths of the bar on each side of the limit, as percentages.
func (g gauge) Within() float64 { return 100 * min(1, g.Share) / max(1, g.Share) }
func (g gauge) Over() float64   { return 100 - 100/max(1, g.Share) }

func entries(n int64) string { return humanize.Comma(n) }

func lengthGauge(e *ledger.Entry, rule *rules.Rule) (all []gauge) {
	if rule.MaxLen > 0 {
		all = append(all, newGauge("max_len", e.Len, rule.MaxLen, entries))
		all[0].Limit += " entries"
	}
	return all
}

func bytesGauge(e *ledger.Entry, rule *rules.Rule) (all []gauge) {
	if rule.MaxBytes > 0 {
		all = append(all, newGauge("max_bytes", e.Bytes, rule.MaxBytes, config.Size))
	}
	return all
}

func ageGauge(e *ledger.Entry, rule *rules.Rule) (all []gauge) {
	if oldest, dated := (rules.ID{Ms: e.OldestMs}).Time(); rule.MaxAge > 0 && dated && e.Len > 0 {
		setting := map[bool]string{false: "max_age", true: "hard_max_age"}[rule.MaxAge == rule.HardMaxAge]
		all = append(all, newGauge(setting, int64(max(0, time.Since(oldest))), int64(rule.MaxAge), func(d int64) string { return age(time.Duration(d)) }))
		all[0].Limit = config.Words(rule.MaxAge)
	}
	return all
}

func backlogGauge(e *ledger.Entry, rule *rules.Rule) []gauge {
	if e.Backlog == 0 {
		return nil
	}
	bound := rule.BacklogBound()
	g := newGauge("max_backlog", e.BacklogBytes(), bound.Bytes, config.Size)
	if e.BacklogLimit >= bound.Entries {
		g = newGauge("max_backlog", e.Backlog, bound.Entries, entries)
		g.Limit += " entries"
	}
	g.Hard = true
	return []gauge{g}
}

// A streamRow is a stream as the lists show it.
type streamRow struct {
	ledger.Entry
	Gauges []gauge
	Reason string // why it is past a limit
}

func newStreamRow(e ledger.Entry) streamRow {
	r := streamRow{Entry: e}
	for _, of := range []func(*ledger.Entry, *rules.Rule) []gauge{lengthGauge, bytesGauge, ageGauge} {
		r.Gauges = append(r.Gauges, of(&e, e.Rule)...)
	}
	for _, g := range r.Gauges {
		if g.Share > 1 {
			r.Reason = reason(&e)
		}
	}
	r.Gauges = append(r.Gauges, backlogGauge(&e, e.Rule)...)
	return r
}

// Memory returns all that the stream takes.
func (r streamRow) Memory() int64 { return r.Bytes + r.Overhead }

// reason says why a stream is past a limit, unless a group or a warning does.
func reason(e *ledger.Entry) string {
	switch rule := e.Rule; {
	case rule.Observe:
		return fmt.Sprintf("The rule only observes. Enforced, it would remove %s entries.", humanize.Comma(e.WouldRemove))
	case rule.Unconfirmed:
		return "The rule's limits remove nothing until they are confirmed."
	case e.Group != "" || e.Problem != "":
		return ""
	case rule.Archives():
		return "What is past the limit stays until it is safe in the archive."
	case rule.MinLen > 0 && e.Len <= rule.MinLen+100 || rule.MinAge > 0:
		return "The replay promise keeps entries whatever the limits say."
	case e.Seen != nil && pins(e) != "":
		return "Group " + rules.Quote(pins(e)) + " has yet to read or acknowledge the oldest entries."
	case e.Fits > 0 && e.Len < e.Fits+100:
		return "Redis removes whole nodes, so up to 99 more entries stay."
	}
	return "The next trim takes what is past the limit."
}

// pins returns a group that needed the stream's oldest entry at the last sweep, or "".
func pins(e *ledger.Entry) string {
	for _, g := range e.Seen.Groups {
		if e.Rule.Protects(g.Name) && !e.Seen.First.Before(g.Needs) {
			return g.Name
		}
	}
	return ""
}

// A plot is a trend, on a canvas of 100 by 100 that starts at zero.
type plot struct {
	Size, Rest string // the points of two areas; the backlog shows between them
	Top, Span  string
	Limit      float64 // its height from the top, or 0 if it is out of sight
}

// newPlot returns nil until there is a line to draw.
func newPlot(points []monitor.Point, limit int64, format func(int64) string) *plot {
	if len(points) < 2 {
		return nil
	}
	top := int64(1)
	for _, p := range points {
		top = max(top, p.Size)
	}
	if limit <= 4*top {
		top = max(top, limit)
	}
	first, span := points[0].At, points[len(points)-1].At.Sub(points[0].At)
	y := func(n int64) float64 { return 100 - 92*float64(n)/float64(top) }
	area := func(of func(monitor.Point) int64) string {
		var b strings.Builder
		for _, p := range points {
			fmt.Fprintf(&b, "%.1f,%.1f ", 100*float64(p.At.Sub(first))/float64(span), y(of(p)))
		}
		return b.String() + "100,100 0,100"
	}
	result := &plot{Top: format(top), Span: age(span),
		Size: area(func(p monitor.Point) int64 { return p.Size }), Rest: area(func(p monitor.Point) int64 { return max(0, p.Size-p.Backlog) })}
	if 0 < limit && limit <= top {
		result.Limit = y(limit)
	}
	return result
}

// state words what a rule does now, unless that is all that it says.
func state(rule *rules.Rule) string {
	return cmp.Or(map[bool]string{true: "observing"}[rule.Observe], map[bool]string{true: "held"}[rule.Hold.Held()])
}
