package plan

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"streamguard/rules"
)

// Print writes the plan for people: what needs a decision first.
func (p *Plan) Print(to io.Writer) error {
	w := bufio.NewWriter(to)
	heading := func(title string) { fmt.Fprintf(w, "%s\n\n", title) }

	if troubled := slices.DeleteFunc(slices.Concat(p.Governed, p.Uncovered), func(s *Stream) bool { return s.Trouble() == "" }); len(troubled)+len(p.Held) > 0 {
		heading("NEEDS A DECISION")
		for _, held := range p.Held {
			fmt.Fprintf(w, "  %s\n", held.Why)
		}
		for _, s := range troubled {
			fmt.Fprintf(w, "  %s (database %d): %s\n", s.Key, s.DB, s.Trouble())
		}
		fmt.Fprintln(w)
	}
	if len(p.Governed) > 0 {
		heading("GOVERNED")
		PrintTable(w, p.Governed...)
	}
	if len(p.Uncovered) > 0 {
		heading("COVERED BY NO RULE")
		PrintTable(w, p.Uncovered...)
		fmt.Fprintln(w, "Rules to paste, for the largest families of keys. Choose each limit, then take mode out.")
		for _, f := range p.Families {
			fmt.Fprintf(w, "\n# %s, %s, the longest of %s entries\n%s", english.Plural(f.Streams, "stream", ""), humanize.IBytes(uint64(f.Bytes)), humanize.Comma(f.Longest), f.Rule)
		}
		fmt.Fprintln(w)
	}
	if len(p.Warnings) > 0 {
		heading("WARNINGS")
		for _, warning := range p.Warnings {
			fmt.Fprintf(w, "  %s\n", warning)
		}
		fmt.Fprintln(w)
	}
	var removed int64
	for _, s := range p.Governed {
		if !s.Deferred && !s.Observed {
			removed += s.Remove
		}
	}
	fmt.Fprintf(w, "Governed streams: %s. Covered by no rule: %s. A sweep would remove %s entries, not counting rules that are held or observe.\nNothing was changed.\n",
		humanize.Comma(int64(len(p.Governed))), humanize.Comma(int64(len(p.Uncovered))), humanize.Comma(removed))
	return w.Flush()
}

// Trouble says what about a stream needs a decision, or returns "".
func (s *Stream) Trouble() string {
	switch {
	case s.Full && s.Pin == "":
		return "it would be full, refusing writes: " + s.Note
	case s.Full:
		return fmt.Sprintf("it would be full, refusing writes: group %s holds a backlog of %s entries. Let it catch up, raise max_backlog, or use streamguard release.",
			s.Pin, humanize.Comma(s.Backlog))
	case s.Lose > 0:
		return fmt.Sprintf("group %s would lose %s entries, under when_full = \"drop\".", s.Pin, humanize.Comma(s.Lose))
	}
	return s.Note
}

// PrintTable writes streams that all have a rule, or all have none, and an empty line.
func PrintTable(w io.Writer, all ...*Stream) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "  DB\tSTREAM\t%11s\t%9s\tOLDEST", "LENGTH", "MEMORY")
	if all[0].Rule != "" {
		fmt.Fprintf(table, "\tRULE\t%11s\tPINNED BY", "WOULD GO")
	}
	for _, s := range all {
		fmt.Fprintf(table, "\n  %d\t%s\t%11s\t%9s\t%s", s.DB, s.Key, humanize.Comma(s.Length), humanize.IBytes(uint64(s.Bytes)), age(s.Oldest))
		if rule := rules.Escape(s.Rule); rule != "" {
			if s.Observed {
				rule += " (observing)"
			} else if s.Deferred {
				rule += " (held)"
			}
			fmt.Fprintf(table, "\t%s\t%11s\t%s", rule, humanize.Comma(s.Remove), cmp.Or(s.Pin, "-"))
		}
	}
	fmt.Fprint(table, "\n\n")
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
