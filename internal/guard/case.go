package guard

import (
	"cmp"
	"slices"
	"time"

	"streamguard/internal/clock"
	"streamguard/internal/command"
	"streamguard/rules"
)

// A Case is the effects of one command, or of a whole transaction, on governed keys. They are
// judged a page at a time, so that the facts of a flush or a long transaction take little memory.
type Case struct {
	Rule     *rules.Rule // the one that the command counts under
	Subjects []*Subject
	// Settled, if set, is the verdict whatever the facts.
	Settled *Verdict
	// Since is for the caller to note when the first look-up began.
	Since clock.Instant

	rules  *rules.InForce
	queued *Transaction // nil outside MULTI

	next    int      // of Subjects
	flush   *Subject // whose streams are being judged
	listed  bool
	streams []rules.Name
	page    []*trial

	checks      []rules.Check // of the removals that have passed
	takes       bool          // one of those takes something from a stream
	namesFuture bool          // one passed only because an entry that it names does not exist yet
	observed    *Refusal
}

const (
	pageLength = 1000
	// mostChecks is as many streams as one script may check without holding Redis for too long.
	mostChecks = 10_000
	// unjudged is the harms that matter only to the rest of a transaction.
	unjudged = rules.Acknowledges | rules.Delivers
)

// Open returns the case of a command sent in db, or nil if no rule is concerned.
func Open(in *rules.InForce, spec *command.Spec, args [][]byte, db int, now time.Time) *Case {
	return open(in, spec, args, db, now, nil)
}

// open also notes every effect, governed or not, in queued.
func open(in *rules.InForce, spec *command.Spec, args [][]byte, db int, now time.Time, queued *Transaction) (c *Case) {
	if len(args) < spec.Least {
		return nil
	}
	noted := queued != nil && !spec.FlawIn(args).Malformed
	for _, find := range spec.Risks {
		span := find(args, now)
		for i := span.From; i < span.To; i += span.Step {
			var rule *rules.Rule
			if span.Harm&^unjudged != 0 {
				rule = ruleFor(in, span.Harm, span.In(db), args[i])
			}
			if rule == nil && !noted {
				continue
			}
			s := &Subject{Effect: spec.Effect(args, db, span, i), Rule: rule}
			if noted {
				queued.note(s)
			}
			if rule != nil && c == nil {
				c = &Case{rules: in}
			}
			if rule != nil {
				c.add(s)
			}
		}
	}
	if c != nil {
		if flaw := spec.FlawIn(args); flaw.Malformed {
			c.Settled = new(malformed(args, c.Rule, flaw))
		}
	}
	return c
}

// ruleFor returns a key's rule. For a whole database, it is the rule that does most to guard it.
func ruleFor(in *rules.InForce, harm rules.Harm, db int, key []byte) (found *rules.Rule) {
	if harm&rules.TakesDB == 0 {
		return in.For(db, key)
	}
	for _, r := range in.Set {
		if r.InDB(db) && (found == nil || r.Guards(harm) && (found.Observe || !found.Guards(harm))) {
			found = r
		}
	}
	return found
}

func (c *Case) add(s *Subject) {
	if c.Rule == nil || c.Rule.Observe {
		c.Rule = s.Rule
	}
	c.Subjects = append(c.Subjects, s)
}

// Guarded reports whether a rule can refuse the case, which then needs facts.
func (c *Case) Guarded() bool {
	for _, s := range c.Subjects {
		if s.Rule.Guards(s.Harm) {
			return true
		}
	}
	return false
}

// PausesAll reports whether the case removes from so many streams that all must be paused for it.
func (c *Case) PausesAll() bool {
	return slices.ContainsFunc(c.Subjects, func(s *Subject) bool {
		return s.removes() && (s.Harm&rules.TakesDB != 0 || c.queued != nil && len(c.Subjects) > pageLength)
	})
}

// Attempt returns checks that are worth trying before any look-up, or nil. A command that
// names entries is meant for a stream, and is nearly always allowed.
func (c *Case) Attempt() []rules.Check {
	if s := c.Subjects[0]; s.Harm&rules.TakesEntries != 0 && s.removes() && s.Rule.ChecksAlone() {
		return []rules.Check{(&rules.Stream{Rule: s.Rule}).Check(s.Effect)}
	}
	return nil
}

// NamesFutureEntries reports whether a deletion has passed only because an entry that it names does not exist yet.
func (c *Case) NamesFutureEntries() bool { return c.namesFuture }

// Verdict decides the case, as far as the facts so far allow. A removal that takes too many
// streams for one step has no Checks.
func (c *Case) Verdict() Verdict {
	for c.Settled == nil {
		if v := c.judgePage(); v.Action != Forward {
			return v
		}
		c.turnPage()
		switch {
		case len(c.page) > 0:
		case c.flush != nil:
			return Verdict{Action: ListStreams, DB: c.flush.DB}
		default:
			return c.passed()
		}
	}
	return *c.Settled
}

func (c *Case) passed() Verdict {
	v := Verdict{Refusal: c.observed}
	if c.takes {
		v.Action = Remove
	}
	if len(c.checks) <= mostChecks {
		v.Checks = c.checks
	}
	return v
}

// Unchecked returns the verdict on a case whose removals could not be made safely.
func (c *Case) Unchecked(why error) Verdict {
	for _, s := range c.Subjects {
		if s.removes() {
			return refuse(&Refusal{Refusal: s.Rule.RefuseUnchecked(s.Harm, why), Name: s.Name, Rule: s.Rule, Command: s.Command})
		}
	}
	return c.Verdict()
}

// Found answers ListStreams.
func (c *Case) Found(streams []rules.Name, err error) {
	c.listed, c.streams = true, slices.Concat(streams, c.queued.touched(c.flush.DB))
	if t := c.try(c.flush); err != nil || t.after != "" {
		t.stream.Err, c.page = err, []*trial{t}
	}
}

func (c *Case) judgePage() (v Verdict) {
	for _, t := range c.page {
		refusal := t.judge()
		switch {
		case t.stream.Incomplete() || t.source != nil && t.source.Incomplete():
			v.Action, v.Streams = LookUp, append(v.Streams, t.stream)
			if t.source != nil {
				v.Streams = append(v.Streams, t.source)
			}
		case refusal != nil && !t.Rule.Observe:
			return refuse(refusal)
		default:
			c.observed = cmp.Or(c.observed, refusal)
		}
	}
	return v
}

// turnPage keeps what is needed of the subjects that have passed, and takes up the next.
func (c *Case) turnPage() {
	for _, t := range c.page {
		t.exists, t.length = t.stream.Exists || t.stream.Growing, t.stream.Len
		if t.removes() && len(c.checks) <= mostChecks {
			c.checks, c.takes = append(c.checks, t.stream.Check(t.Effect)), c.takes || t.Harm&rules.TakesKey == 0
		}
		c.takes = c.takes || t.removes() && t.exists
		for _, id := range t.IDs {
			c.namesFuture = c.namesFuture || !t.stream.Present[id]
		}
	}
	c.page = c.page[:0]
	for len(c.page) < pageLength {
		switch {
		case len(c.streams) > 0:
			name := c.streams[0]
			c.streams = c.streams[1:]
			if rule := c.rules.For(name.DB, []byte(name.Key)); rule != nil && rule.Guards(c.flush.Harm) {
				one := &Subject{Effect: &rules.Effect{Name: name, Command: c.flush.Command, Harm: c.flush.Harm}, Rule: rule, position: c.flush.position}
				c.page = append(c.page, c.try(one))
			}
		case c.flush != nil && !c.listed, c.flush == nil && c.next == len(c.Subjects):
			return
		case c.flush != nil:
			c.flush, c.listed = nil, false
		default:
			s := c.Subjects[c.next]
			c.next++
			if s.Rule.Guards(s.Harm) && s.Harm&rules.TakesDB != 0 {
				c.flush = s
			} else if s.Rule.Guards(s.Harm) {
				c.page = append(c.page, c.try(s))
			}
		}
	}
}
