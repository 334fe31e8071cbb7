package rules

import (
	"cmp"
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// A Hold is why a rule awaits an operator's confirmation. The zero Hold is none.
type Hold struct {
	Limits  string `json:"limits,omitempty"`  // its limits would remove so much that they may be a typing mistake
	Backlog string `json:"backlog,omitempty"` // the default max_backlog or max_total_backlog would stop a producer at once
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
	return fmt.Sprintf("rule %s is held, because %s; correct the rule, or see what it would do with: %s", Quote(r.Name), r.Hold, Operate("confirm", 0, r.Name))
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
	budget      int64
	left        []Amount // of each stream after the other limits, if there is a budget
	archived    string
}

// An Impact is what a rule would do to one stream.
type Impact struct {
	Lost        int64
	OverBacklog bool  // its backlog is past the default max_backlog
	Backlog     int64 // in bytes; only under a Pressure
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
	if v.DeleteAcked && v.hasReaders() {
		impact.Lost = max(impact.Lost, v.unpromised().Most)
	}
	_, limit := v.backlogLimit()
	if most := v.mostBacklog(); atOnce || v.MaxBacklog == (Amount{}) && most >= limit || most > 0 && v.Pressure.Backlogs.Limit > 0 {
		f := s.Forecast()
		if atOnce {
			impact.Lost = f.Remove
		} else {
			impact.OverBacklog, impact.Backlog = v.MaxBacklog == Amount{} && f.Backlog+f.Lose >= limit, f.Weight.Backlog
		}
	}
	ending := s.Ending(nil, true)
	if ending.Idle {
		impact.Lost = s.Len
	}
	for _, g := range ending.Abandoned {
		impact.Lost = max(impact.Lost, min(s.Len, g.Unread+g.Pending))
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
	lost := Amount{impact.Lost, impact.Lost * (s.Bytes / max(1, s.Len))}
	j.lose(lost, Amount{s.Len, s.Bytes}, "stream "+Quote(s.Key))
	if j.budget = s.Rule.MaxTotalBytes; j.budget > 0 {
		j.left = append(j.left, Amount{s.Len, s.Bytes}.Minus(lost))
	}
}

func (j *Judgement) lose(lost, of Amount, where string) {
	j.Lost = j.Lost.Plus(lost)
	if lost.Entries > max(drasticAlone, of.Entries/2) {
		j.worst = fmt.Sprintf("it would remove %s of the %s entries in %s", humanize.Comma(lost.Entries), humanize.Comma(of.Entries), where)
	}
}

// End follows the last Add. It counts what max_total_bytes takes of the rest.
func (j *Judgement) End() {
	sizes := make([]int64, len(j.left))
	for i, left := range j.left {
		sizes[i] = left.Bytes
	}
	share := Share(j.budget, sizes, nil)
	for _, left := range j.left {
		if over := left.Bytes - share; over > 0 {
			j.lose(Amount{int64(float64(left.Entries) * float64(over) / float64(left.Bytes)), over}, left, "one of its largest streams")
		}
	}
	j.left = nil
}

// Crowds notes that the rule's streams, which have had no bound, are on a node whose backlogs are over the default total.
func (j *Judgement) Crowds() {
	j.backlog = "the backlogs are already over the default max_total_backlog, which would stop its producers"
}

// Shortens notes what a shorter keep would remove of an archive.
func (j *Judgement) Shortens(lost, of Amount) {
	if drastic(lost, of) {
		j.archived = fmt.Sprintf("it would remove %s of the %s entries in its archive", humanize.Comma(lost.Entries), humanize.Comma(of.Entries))
	}
}

// CannotWeigh notes that a shorter keep could not be judged.
func (j *Judgement) CannotWeigh(why error) {
	j.archived = fmt.Sprintf("it keeps less of an archive that could not be read (%v)", why)
}

func drastic(lost, of Amount) bool {
	overHalf := 2*lost.Entries > of.Entries || 2*lost.Bytes > of.Bytes
	return overHalf && (lost.Entries > drasticTogether.Entries || lost.Bytes > drasticTogether.Bytes)
}

// Summary says what the rule would remove in all.
func (j *Judgement) Summary() string {
	if j.archived != "" && j.Lost.Entries == 0 {
		return j.archived
	}
	return fmt.Sprintf("it would remove %s of the %s entries, about %s, in %s", humanize.Comma(j.Lost.Entries), humanize.Comma(j.Total.Entries),
		humanize.IBytes(uint64(j.Lost.Bytes)), english.Plural(j.Streams, "stream", ""))
}

// Hold returns the verdict on the rule.
func (j *Judgement) Hold() Hold {
	h := Hold{Limits: cmp.Or(j.worst, j.archived), Backlog: j.backlog}
	if drastic(j.Lost, j.Total) {
		h.Limits = j.Summary()
	}
	return h
}
