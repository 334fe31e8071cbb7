package plan

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"streamguard/internal/config"
	"streamguard/rules"
)

// Without all, a report has so many of each.
const (
	shownFindings, shownRules, shownFamilies = 8, 20, 8
	shownSuggestions, shownStreams           = 2, 5
)

// A report is a plan as it is printed.
type report struct {
	*Plan
	*bufio.Writer
	all bool
}

// first returns the start of a list, and a line about the rest.
func first[T any](r *report, list []T, n int) (shown []T, rest string) {
	if r.all || len(list) <= n {
		return list, ""
	}
	return list[:n], fmt.Sprintf("  And %s more; see --all.\n", humanize.Comma(int64(len(list)-n)))
}

// Print writes the plan for people. With all it has every stream and finding, and otherwise fits a screen.
func (p *Plan) Print(to io.Writer, all bool) error {
	r := &report{p, bufio.NewWriter(to), all}
	r.rules()
	r.families()
	r.decisions()
	for _, streams := range [][]*Stream{p.Governed, p.Uncovered} {
		if shown, rest := first(r, streams, shownStreams); len(shown) > 0 && (all || shown[0].rule != nil) {
			fmt.Fprintln(r, map[bool]string{true: "GOVERNED STREAMS", false: "STREAMS WITH NO RULE"}[shown[0].rule != nil]+", LARGEST FIRST")
			PrintTable(r, shown...)
			fmt.Fprintln(r, rest)
		}
	}
	if len(p.Warnings) > 0 {
		fmt.Fprintf(r, "WARNINGS\n  %s\n\n", strings.Join(p.Warnings, "\n  "))
	}
	r.totals()
	return r.Flush()
}

func (r *report) rules() {
	shown, rest := first(r, r.Rules, shownRules)
	if len(shown) == 0 {
		return
	}
	table := tabwriter.NewWriter(r, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "RULES\t%8s\t%11s\t%9s\t%11s\t%11s\tAT ITS LIMITS\tOWNER\n", "STREAMS", "ENTRIES", "MEMORY", "WOULD GO", "BACKLOG")
	for _, rule := range shown {
		most := config.Size(rule.Most)
		if rule.Most < 0 {
			most = "no set size"
		}
		fmt.Fprintf(table, "  %s\t%8s\t%11s\t%9s\t%11s\t%11s\t%13s\t%s\n", title(rule.Name, rule.Observed, rule.Deferred), humanize.Comma(rule.Streams), humanize.Comma(rule.Length),
			config.Size(rule.Bytes), humanize.Comma(rule.Remove), humanize.Comma(rule.Backlog), most, cmp.Or(rules.Escape(rule.Owner), "-"))
	}
	_ = table.Flush() // the report keeps the error
	fmt.Fprintln(r, rest)
}

func title(rule string, observed, held bool) string {
	if observed {
		return rules.Escape(rule) + " (observing)"
	} else if held {
		return rules.Escape(rule) + " (held)"
	}
	return rules.Escape(rule)
}

func (r *report) families() {
	if len(r.Families) == 0 {
		return
	}
	largest := slices.SortedFunc(slices.Values(r.Families), largerFamily)
	shown, _ := first(r, largest, shownFamilies)
	table := tabwriter.NewWriter(r, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "COVERED BY NO RULE\t%8s\t%11s\t%9s\t%11s\n", "STREAMS", "ENTRIES", "MEMORY", "LONGEST")
	for _, f := range shown {
		fmt.Fprintf(table, "  %s\t%8s\t%11s\t%9s\t%11s\n", f.Match, humanize.Comma(int64(f.Streams)), humanize.Comma(f.Length), config.Size(f.Bytes), humanize.Comma(f.Longest))
	}
	_ = table.Flush() // the report keeps the error
	if more := r.Plan.families - len(shown); more > 0 {
		fmt.Fprintf(r, "  And %s; see --all or --match.\n", config.Count(int64(more), "more family"))
	}
	suggested, rest := first(r, largest, shownSuggestions)
	fmt.Fprintln(r, "\n# Rules to paste. Choose each limit, then take mode out.")
	for _, f := range r.Families { // in their own order
		if slices.Contains(suggested, f) {
			fmt.Fprintf(r, "%s\n", f.Rule)
		}
	}
	if rest != "" {
		fmt.Fprintf(r, "# %s\n", strings.TrimLeft(rest, " "))
	}
}

// decisions folds the findings that are alike under one rule into the largest stream's.
func (r *report) decisions() {
	type likeness struct{ rule, kind string }
	var lines []string
	for _, held := range r.Held {
		lines = append(lines, held.Why)
	}
	at, others := map[likeness]int{}, map[int]int{}
	for _, s := range slices.Concat(r.Governed, r.Uncovered) {
		for _, f := range s.Findings() {
			if i, seen := at[likeness{s.Rule, f.Kind}]; seen && !r.all {
				others[i]++
				continue
			}
			at[likeness{s.Rule, f.Kind}], lines = len(lines), append(lines, fmt.Sprintf("%s (database %d): %s", s.Key, s.DB, f.Text))
		}
	}
	shown, rest := first(r, lines, shownFindings+len(r.Held))
	if len(shown) > 0 {
		fmt.Fprintln(r, "NEEDS A DECISION")
		for i, line := range shown {
			fmt.Fprintf(r, "  %s%s\n", line, andOthers(others[i]))
		}
		fmt.Fprintln(r, rest)
	}
}

func (r *report) totals() {
	var now, inAll, streams, most, backlog, unbounded int64
	for _, rule := range r.Rules {
		inAll, streams, backlog = inAll+rule.Remove, streams+rule.Retire, backlog+rule.MostBacklog
		if !rule.Deferred && !rule.Observed {
			now += rule.Remove
		}
		if most += max(rule.Most, 0); rule.Most < 0 {
			most, unbounded = most+rule.Bytes, unbounded+1
		}
	}
	fmt.Fprintf(r, "Governed streams: %s. Covered by no rule: %s. A sweep would remove %s entries; with the rules that are held or observe, %s.\n",
		humanize.Comma(int64(len(r.Governed))), humanize.Comma(int64(len(r.Uncovered))), humanize.Comma(now), humanize.Comma(inAll))
	if streams > 0 {
		fmt.Fprintf(r, "max_idle would remove %s.\n", config.Count(streams, "whole stream"))
	}
	if len(r.Rules) > 0 {
		fmt.Fprintf(r, "At worst these governed streams take %s at their limits, and %s more if every group stalls; %s.", config.Size(most), config.Size(backlog), r.against(most, backlog))
		if unbounded > 0 {
			fmt.Fprintf(r, " That takes today's size for %s with no set size.", config.Count(unbounded, "rule"))
		}
		fmt.Fprintln(r)
	}
	fmt.Fprintln(r, "Nothing was changed.")
}

func (r *report) against(most, backlog int64) string {
	limit := "maxmemory is " + config.Size(r.MaxMemory)
	switch {
	case r.MaxMemory == 0:
		return "no maxmemory is known"
	case most > r.MaxMemory:
		return limit + ", so THE LIMITS DO NOT FIT: lower them, or set max_total_bytes"
	case most+backlog > r.MaxMemory:
		return limit + ", so max_total_backlog would stop the largest first"
	}
	return limit
}

// PrintTable writes streams that all have a rule, or all have none.
func PrintTable(w io.Writer, all ...*Stream) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "  DB\tSTREAM\t%11s\t%9s\tOLDEST", "LENGTH", "MEMORY")
	if all[0].Rule != "" {
		fmt.Fprintf(table, "\tRULE\t%11s\tPINNED BY", "WOULD GO")
	}
	for _, s := range all {
		fmt.Fprintf(table, "\n  %d\t%s\t%11s\t%9s\t%s", s.DB, s.Key, humanize.Comma(s.Length), config.Size(s.Bytes), age(s.Oldest))
		if s.Rule != "" {
			fmt.Fprintf(table, "\t%s\t%11s\t%s", title(s.Rule, s.Observed, s.Deferred), humanize.Comma(s.Remove), cmp.Or(s.Pin, "-"))
		}
	}
	fmt.Fprintln(table)
	_ = table.Flush() // the caller's writer keeps the error
}

// age shows an ID as a time, if it is one.
func age(oldest string) string {
	id, _ := rules.ParseID([]byte(oldest))
	if at, ok := id.Time(); ok && at.Before(time.Now().Add(time.Hour)) {
		return humanize.Time(at)
	}
	return cmp.Or(oldest, "-")
}
