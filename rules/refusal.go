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
	ReasonGroup  Reason = "group"
	ReasonRead   Reason = "read"
)

// Reasons lists them all.
var Reasons = []Reason{ReasonFull, ReasonTrim, ReasonDelete, ReasonExpire, ReasonFlush, ReasonGroup, ReasonRead}

// A Refusal is the error for a client: the rule, what stood in the way, and what would be
// accepted. The zero Refusal lets the command go ahead.
type Refusal struct {
	Reason Reason
	Text   string
}

// Refused reports whether there is a refusal.
func (r Refusal) Refused() bool { return r.Text != "" }

func (r *Rule) refuse(reason Reason, format string, args ...any) Refusal {
	return Refusal{reason, "RETENTION " + r.title() + ": " + fmt.Sprintf(format, args...)}
}

// title names the rule in a refusal, and whom to ask about it.
func (r *Rule) title() string {
	if r.Owner != "" {
		return "rule " + Quote(r.Name) + " (owner " + Escape(r.Owner) + ")"
	}
	return "rule " + Quote(r.Name)
}

// RefuseUnarchived refuses a removal of whole keys while entries past the limits cannot be archived.
func (r *Rule) RefuseUnarchived(harm Harm, command string, why error) Refusal {
	return r.refuse(harm.reason(), "%s would take entries that are past the limits and not yet in the archive (%v); try again when it is back", command, why)
}

// RefuseUnplaced refuses to put a group at an ID, since the archive cannot say what follows it.
func (r *Rule) RefuseUnplaced(id ID, why error) Refusal {
	return r.refuse(ReasonGroup, "entries after %s may be in the archive, which cannot be read (%v); use 0 for the oldest entry in Redis, or try again", id, why)
}

// RefuseSkipping refuses to put a group at an ID that only the archive has entries after.
func (r *Rule) RefuseSkipping(stream Name, id ID) Refusal {
	return r.refuse(ReasonGroup, "entries after %s are in the archive, which groups do not read, so the group would skip them; use 0 for the oldest entry in Redis, "+
		"or read them from a copy, made with: %s", id, Restore(stream, id.Next(), End))
}

// RefuseInMulti answers a read that needed the archive, and ran in a transaction.
func (r *Rule) RefuseInMulti(stream Name) Refusal {
	return r.refuse(ReasonRead, "some of these entries of %s are in the archive, which cannot be read inside MULTI; send the read on its own", Quote(stream.Key))
}

// Restore returns the command that copies a stream's archived entries, between two IDs, to a new key.
func Restore(stream Name, since, until ID) string {
	verb := "archive restore --since " + since.String()
	if until != End {
		verb += " --until " + until.String()
	}
	return Operate(verb+" --into="+QuoteWhole("restored:"+stream.Key), stream.DB, stream.Key)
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

// Operate returns the streamguard command that applies a verb to a stream or a rule.
func Operate(verb string, db int, words ...string) string {
	if db != 0 {
		verb += fmt.Sprint(" --db ", db)
	}
	if slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, "-") }) {
		verb += " --"
	}
	for _, word := range words {
		verb += " " + QuoteWhole(word)
	}
	return "streamguard " + verb
}
