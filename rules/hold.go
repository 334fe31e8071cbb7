package rules

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// A Hold is why a rule awaits an operator's confirmation. The zero Hold is none.
type Hold struct {
	Limits  string `json:"limits,omitempty"`  // its limits would remove so much that they may be a typing mistake
	Backlog string `json:"backlog,omitempty"` // the default max_backlog would stop a producer at once
}

// Held reports whether there is a hold.
func (h Hold) Held() bool { return h != Hold{} }

func (h Hold) String() string {
	if h.Limits != "" && h.Backlog != "" {
		return h.Limits + ", and " + h.Backlog
	}
	return h.Limits + h.Backlog
}

// HoldNotice says that the rule is held, why, and what to do.
func (r *Rule) HoldNotice() string {
	return fmt.Sprintf("rule %s is held, because %s; correct the rule, or see what it would do with: %s", Quote(r.Name), r.Hold, operate("confirm", 0, r.Name))
}

// A rule is held if its streams would lose over half, and more than this together or alone.
var (
	drasticTogether = Amount{Entries: 1_000, Bytes: 10 << 20}
	drasticAlone    = int64(10_000)
)

// A Judgement adds up what one rule would do to the streams whose limits it tightens.
type Judgement struct {
	Streams     int
	Total, Lost Amount
	worst       string
	backlog     string
}

// An Impact is what a rule would do to one stream.
type Impact struct {
	Lost        int64
	OverBacklog bool // its backlog is past the default max_backlog
}

// Impact counts what the stream's rule would remove as if no group lagged or, with atOnce, as they stand.
func (s *Stream) Impact(atOnce bool) (impact Impact) {
	s.CountUpTo = drasticAlone + 1
	v, ok := s.view(s.Rule.limits() | s.Rule.protection() | Size)
	if !ok {
		return impact
	}
	lost := v.before(v.promised, v.pastLimitsByHead())
	impact.Lost = lost.Most
	_, limit := v.backlogLimit()
	if atOnce || v.MaxBacklog == (Amount{}) && v.mostBacklog() >= limit {
		f := s.Forecast()
		if atOnce {
			impact.Lost = f.Remove
		} else if f.Backlog+f.Lose >= limit {
			impact.OverBacklog = true
		}
	}
	return impact
}

// Add counts a stream, given what was confirmed for it.
func (j *Judgement) Add(s *Stream, past Past, impact Impact) {
	if impact.OverBacklog && !past.Bounded {
		j.backlog = "stream " + Quote(s.Key) + " already has a backlog over the default max_backlog, which would stop its producers"
	}
	if !s.Rule.TighterThan(past.Rule) {
		return
	}
	j.Streams++
	j.Total = j.Total.Plus(Amount{s.Len, s.Bytes})
	j.Lost = j.Lost.Plus(Amount{impact.Lost, impact.Lost * (s.Bytes / max(1, s.Len))})
	if impact.Lost > max(drasticAlone, s.Len/2) {
		j.worst = fmt.Sprintf("it would remove %s of the %s entries in stream %s", humanize.Comma(impact.Lost), humanize.Comma(s.Len), Quote(s.Key))
	}
}

// Summary says what the rule would remove in all.
func (j *Judgement) Summary() string {
	return fmt.Sprintf("it would remove %s of the %s entries, about %s, in %s", humanize.Comma(j.Lost.Entries), humanize.Comma(j.Total.Entries),
		humanize.IBytes(uint64(j.Lost.Bytes)), english.Plural(j.Streams, "stream", ""))
}

// Hold returns the verdict on the rule.
func (j *Judgement) Hold() Hold {
	h := Hold{Limits: j.worst, Backlog: j.backlog}
	overHalf := 2*j.Lost.Entries > j.Total.Entries || 2*j.Lost.Bytes > j.Total.Bytes
	if overHalf && (j.Lost.Entries > drasticTogether.Entries || j.Lost.Bytes > drasticTogether.Bytes) {
		h.Limits = j.Summary()
	}
	return h
}
