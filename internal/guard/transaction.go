package guard

import (
	"cmp"
	"slices"
	"time"

	"streamguard/internal/command"
	"streamguard/rules"
)

// A Transaction is the effects that are queued in a MULTI. They are noted whatever the rules,
// and judged at EXEC by those then in force.
type Transaction struct {
	subjects []*Subject // that a rule may have to judge
	streams  map[rules.Name]*queued
	last     *queued
	clock    int32 // counts the commands that were noted
	// firstMaker is when a command first may have made a stream, at any key; swap, when SWAPDB was first queued.
	firstMaker, swap int32
}

// queued is what a transaction does to one key.
type queued struct {
	rules.Name
	writes        rules.Amount
	firstWrite    int32
	trims         bool
	trimRule      *rules.Rule // under which its trim was let through
	own           *rules.ClientTrim
	*groupEffects // noEffects, for most
}

type groupEffects struct {
	acks    []acknowledgement
	ackSets map[string]map[rules.ID]bool
	others  []*Subject // deliveries, and changes of groups
}

var noEffects groupEffects // never changed

func (t *Transaction) effectsOn(name rules.Name) *groupEffects {
	q := t.stream(name.DB, []byte(name.Key))
	if q.groupEffects == &noEffects {
		q.groupEffects = &groupEffects{}
	}
	return q.groupEffects
}

type acknowledgement struct {
	group string
	ids   []rules.ID
}

const changes = rules.MovesGroup | rules.BringsStream

func (t *Transaction) stream(db int, key []byte) *queued {
	if q := t.last; q != nil && q.DB == db && q.Key == string(key) {
		return q
	}
	t.last = t.streams[rules.Name{DB: db, Key: string(key)}]
	if t.last == nil {
		if t.streams == nil {
			t.streams = map[rules.Name]*queued{}
		}
		t.last = &queued{Name: rules.Name{DB: db, Key: string(key)}, groupEffects: &noEffects}
		t.streams[t.last.Name] = t.last
	}
	return t.last
}

// Write notes an XADD.
func (t *Transaction) Write(db int, key []byte, bytes int64) {
	t.clock++
	q := t.stream(db, key)
	q.writes = q.writes.Plus(rules.Amount{Entries: 1, Bytes: bytes})
	q.firstWrite, t.firstMaker = cmp.Or(q.firstWrite, t.clock), cmp.Or(t.firstMaker, t.clock)
	if q.own != nil {
		q.own.Grow(1)
	}
}

// Trims notes a command that will trim when it runs, as rule, which may be nil, allowed.
func (t *Transaction) Trims(db int, key []byte, rule *rules.Rule) {
	if q := t.stream(db, key); !q.trims || q.trimRule != nil && q.trimRule != rule && q.trimRule.KeepsMoreThan(rule) {
		q.trims, q.trimRule = true, rule
	}
}

// LeavesTrim notes a client's clause that the guarded trim is to apply after EXEC.
func (t *Transaction) LeavesTrim(db int, key []byte, clause rules.Trim) {
	q := t.stream(db, key)
	q.own = cmp.Or(q.own, &rules.ClientTrim{})
	q.own.Add(clause)
}

// Queue notes any other command. It returns its case under the present rules, which is not for judging, or nil.
func (t *Transaction) Queue(in *rules.InForce, spec *command.Spec, args [][]byte, db int, now time.Time) *Case {
	t.clock++
	return open(in, spec, args, db, now, t)
}

func (t *Transaction) note(s *Subject) {
	s.position = t.clock
	if s.Harm&(rules.Removes|rules.SetsExpiry|rules.BringsExpiry) != 0 {
		t.subjects = append(t.subjects, s)
	}
	if s.Harm&changes != 0 {
		t.firstMaker = cmp.Or(t.firstMaker, s.position)
	}
	switch {
	case s.Harm&rules.TakesDB != 0 && s.Harm&changes != 0:
		t.swap = cmp.Or(t.swap, s.position)
	case s.Harm&rules.Acknowledges != 0:
		q := t.effectsOn(s.Name)
		if n := len(q.acks); n == 0 || q.acks[n-1].group != s.Group {
			q.acks = append(q.acks, acknowledgement{group: s.Group})
		}
		last := &q.acks[len(q.acks)-1]
		last.ids = append(last.ids, s.IDs...)
	case s.Harm&(changes|rules.DropsGroup|rules.Delivers) != 0:
		q := t.effectsOn(s.Name)
		q.others = append(q.others, s)
	}
}

// Case returns the transaction's case under the given rules, with no facts yet.
func (t *Transaction) Case(in *rules.InForce) *Case {
	c := &Case{rules: in, queued: t}
	for _, s := range t.subjects {
		if rule := ruleFor(in, s.Harm, s.DB, []byte(s.Key)); rule != nil {
			s.Rule = rule
			c.add(s)
		}
	}
	for name, q := range t.streams {
		if !q.trims {
			continue
		}
		if rule := in.For(name.DB, []byte(name.Key)); rule != nil && rule != q.trimRule && !rule.Observe && rule.KeepsMoreThan(q.trimRule) {
			c.Settled = new(refuse(&Refusal{Refusal: rule.RefuseOutdated(), Name: name, Rule: rule, Command: "EXEC"}))
		}
	}
	return c
}

// allowFor gives a trial the queued commands, which no look-up sees. An XACK counts wherever it
// stands, and an expiry answers for the groups that come after it too.
func (t *Transaction) allowFor(s *trial) {
	if t == nil {
		return
	}
	if t.swap != 0 && t.swap < s.position {
		s.after = "SWAPDB"
	}
	q := t.streams[s.Name]
	if q == nil || s.after != "" {
		return
	}
	s.stream.Growing, s.stream.Acks = q.firstWrite != 0 && q.firstWrite < s.position, q.acknowledged()
	for _, other := range q.others {
		earlier := other.position < s.position
		switch {
		case other.Harm == rules.DropsGroup && earlier:
			s.stream.Destroyed = append(s.stream.Destroyed, other.Group)
		case other.Harm == rules.Delivers && earlier && s.Harm == rules.DropsPending && s.Rule.Protects(s.Group):
			s.after, s.source = other.Command, nil
			return
		case other.Harm&changes == 0 || !earlier && (s.Harm != rules.SetsExpiry || other.Harm != rules.MovesGroup):
		case other.Source != nil && other.position == t.firstMaker:
			s.after, s.source = other.Command, &rules.Stream{Name: *other.Source, Rule: s.Rule}
		case other.Group == "" || s.Rule.Protects(other.Group) || s.Rule.Promises():
			s.after, s.source = other.Command, nil
			return
		}
	}
}

// acknowledged turns the XACKs into sets, once there is a removal to judge by them.
func (q *queued) acknowledged() map[string]map[rules.ID]bool {
	for _, a := range q.acks {
		if q.ackSets == nil {
			q.ackSets = map[string]map[rules.ID]bool{}
		}
		if q.ackSets[a.group] == nil {
			q.ackSets[a.group] = map[rules.ID]bool{}
		}
		for _, id := range a.ids {
			q.ackSets[a.group][id] = true
		}
		q.acks = nil
	}
	return q.ackSets
}

// touched returns the keys in db that the transaction may give a stream.
func (t *Transaction) touched(db int) (names []rules.Name) {
	if t != nil {
		for name := range t.streams {
			if db == rules.AnyDB || db == name.DB {
				names = append(names, name)
			}
		}
	}
	return names
}

// Uses returns the case's uses in one order, so that no two clients wait for each other. With
// pauses false it pauses none; with cautious, a deletion by ID pauses writes too.
func (c *Case) Uses(pauses, cautious bool) (uses []rules.Use) {
	for _, s := range c.Subjects {
		u := rules.Use{Name: s.Name, Rule: s.Rule, Changes: s.Harm&changes != 0}
		if pauses && s.removes() {
			u.PausesChanges, u.PausesWrites = true, cautious || s.Harm&rules.TakesKey != 0
		}
		if s.Harm&rules.TakesDB == 0 && (u.Changes || u.PausesChanges) {
			uses = append(uses, u)
		}
	}
	if c.queued != nil {
		uses = slices.Grow(uses, len(c.queued.streams))
		for name, q := range c.queued.streams {
			changing := slices.ContainsFunc(q.others, func(s *Subject) bool { return s.Harm&changes != 0 })
			if rule := c.rules.For(name.DB, []byte(name.Key)); rule != nil && (changing || q.own != nil || q.writes.Entries > 0 && !rule.InjectionSuffices()) {
				uses = append(uses, rules.Use{Name: name, Rule: rule, Writes: q.writes, Own: q.own, Changes: changing})
			}
		}
	}
	slices.SortFunc(uses, func(a, b rules.Use) int { return cmp.Or(cmp.Compare(a.DB, b.DB), cmp.Compare(a.Key, b.Key)) })
	merged := uses[:0]
	for _, u := range uses {
		if n := len(merged); n == 0 || merged[n-1].Name != u.Name {
			merged = append(merged, u)
			continue
		}
		m := &merged[len(merged)-1]
		m.Writes, m.Own, m.Changes = m.Writes.Plus(u.Writes), cmp.Or(m.Own, u.Own), m.Changes || u.Changes
		m.PausesChanges, m.PausesWrites = m.PausesChanges || u.PausesChanges, m.PausesWrites || u.PausesWrites
	}
	return merged
}
