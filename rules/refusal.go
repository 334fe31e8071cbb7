package rules

import (
	"fmt"
	"slices"
	"strings"
)

// A Reason is the kind of a refusal. The metrics show these words.
type Reason string

// The reasons.
const (
	ReasonFull   Reason = "full"
	ReasonTrim   Reason = "trim"
	ReasonDelete Reason = "delete"
	ReasonExpire Reason = "expire"
	ReasonFlush  Reason = "flush"
)

// Reasons lists them all.
var Reasons = []Reason{ReasonFull, ReasonTrim, ReasonDelete, ReasonExpire, ReasonFlush}

// A Refusal is the error for a client: the rule, what stood in the way, and what would be
// accepted. The zero Refusal lets the command go ahead.
type Refusal struct {
	Reason Reason
	Text   string
}

// Refused reports whether there is a refusal.
func (r Refusal) Refused() bool { return r.Text != "" }

func (r *Rule) refuse(reason Reason, format string, args ...any) Refusal {
	return Refusal{reason, "RETENTION rule " + Quote(r.Name) + ": " + fmt.Sprintf(format, args...)}
}

// RefuseUncheckable refuses a removal that follows the named command in a transaction.
func (r *Rule) RefuseUncheckable(harm Harm, after string) Refusal {
	return r.refuse(harm.reason(), "what this would remove cannot be checked after %s in the same transaction; send it separately", after)
}

// RefuseUnchecked refuses a removal whose look-up failed.
func (r *Rule) RefuseUnchecked(harm Harm, err error) Refusal {
	return r.refuse(harm.reason(), "the stream could not be looked up (%v), so nothing may be removed; try again", err)
}

// RefuseOutdated refuses a transaction with a trim that was queued under rules that kept less.
func (r *Rule) RefuseOutdated() Refusal {
	return r.refuse(ReasonTrim, "the rule came to keep more while this transaction's trim was queued; send it again")
}

// Tersely rewords a refusal for a client that may have no right to know of the stream.
func (r *Rule) Tersely(refusal Refusal, command string) Refusal {
	return r.refuse(refusal.Reason, "%s would remove protected entries; the audit log says which", command)
}

// operate returns the streamguard command that applies a verb to a stream or a rule.
func operate(verb string, db int, words ...string) string {
	if db != 0 {
		verb += fmt.Sprint(" --db ", db)
	}
	if slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") }) {
		verb += " --"
	}
	for _, word := range words {
		verb += " " + Quote(word)
	}
	return "streamguard " + verb
}
