package monitor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"streamguard/internal/config"
	"streamguard/internal/ledger"
	"streamguard/rules"
)

// Health is all that is wrong now, faults first.
type Health []Problem

// Healthy reports whether there is no fault.
func (h Health) Healthy() bool { return len(h) == 0 || !h[0].Kind.Fault() }

// Up reports whether every primary answers, and takes the proxy's login.
func (m *Monitor) Up() bool { return m.Redis.Connected() && !m.Redis.Rejected() }

// Health decides it, for the page, the metrics and so the alerts. A rule that only observes has no part in it.
func (m *Monitor) Health() (h Health) {
	h = slices.Concat(m.ofRedis(), m.ofProcess())
	totals := m.Totals()
	for _, rule := range m.Rules() {
		if !rule.Observe {
			c := checkup{Monitor: m, rule: rule, totals: totals(rule.Name)}
			c.backlogs()
			c.events()
			c.conditions()
			h = append(h, c.found...)
		}
	}
	slices.SortStableFunc(h, func(a, b Problem) int { return cmp.Compare(urgency(b.Kind), urgency(a.Kind)) })
	return h
}

func urgency(k Kind) int {
	switch {
	case !k.Fault():
		return 0
	case k == InDoubt:
		return 1
	}
	return 2
}

var writeErrorFixes = map[string]string{
	"OOM":        "Redis is at maxmemory. Raise that, or lower the limits of the largest rules.",
	"READONLY":   "The server is a replica. Point upstream at the primary, or finish the failover.",
	"MISCONF":    "Redis cannot write its files. Look at its disk and its log.",
	"NOREPLICAS": "Redis has fewer replicas than min-replicas-to-write. Bring them back.",
}

func (m *Monitor) ofRedis() (h Health) {
	if m.Redis.Rejected() {
		h = append(h, Problem{Kind: RedisDown, Text: "Redis rejects streamguard's own login, so streams may go untrimmed.",
			Fixes: []Fix{{Effect: "Put the new password in password_file, which is read again by itself; or in upstream, and reload."}}})
	} else if !m.Up() {
		h = append(h, Problem{Kind: RedisDown, Text: "Redis cannot be reached."})
	}
	if i, ok := m.incident(WritesFailing, ""); ok {
		h = append(h, Problem{Kind: WritesFailing, Fixes: []Fix{{Effect: writeErrorFixes[i.last.Error]}},
			Text: fmt.Sprintf("Redis has turned %s away, the last with %s, %s.", config.Count(i.count, "command"), i.last.Error, humanize.Time(i.at))})
	}
	for _, node := range m.Trimmer.Ledger.Nodes() {
		if pool := node.Backlogs; node.Tight() && 2*pool.Total > pool.Limit {
			h = append(h, Problem{Kind: MemoryTight, Text: fmt.Sprintf("Redis at %s uses %s of its %s, and backlogs take %s of the %s that max_total_backlog allows. Past that, the largest are full.",
				node.Name, config.Size(node.Used), config.Size(node.Max), config.Size(pool.Total), config.Size(pool.Limit))})
		}
	}
	return h
}

func (m *Monitor) ofProcess() (h Health) {
	add := func(kind Kind, err error, format string) {
		if err != nil {
			h = append(h, Problem{Kind: kind, Text: fmt.Sprintf(format, strings.TrimSuffix(err.Error(), "."))})
		}
	}
	add(Draining, m.Reported(Draining), "%v.")
	add(Lacking, m.Reported(Lacking), "%v.")
	add(Lacking, m.Record.Trouble(), "%v.")
	add(SweepFailing, m.Reported(SweepFailing), "Sweeps are failing: %v")
	add(NeedsRestart, m.Reported(NeedsRestart), "%v.")
	add(ArchiveUntidy, m.Reported(ArchiveUntidy), "An archive cannot be tidied, so keep and hard_max_age may not hold there: %v.")
	if err := m.Reported(ReloadFailed); err != nil {
		h = append(h, Problem{Kind: ReloadFailed, Text: "The config was not reloaded, and the old rules still apply.", Detail: err.Error(),
			Fixes: []Fix{{"Correct it, see that it is valid, and reload.", rules.Operate("check", 0)}}})
	}
	if m.Audit.Failing() {
		h = append(h, Problem{Kind: AuditFailing, Text: "audit_log cannot be written, so sweeps remove nothing."})
	}
	if len(m.Record.Rules().Set) == 0 {
		h = append(h, Problem{Kind: NoRules, Text: "The config has no rules, so no stream is bounded or protected.",
			Fixes: []Fix{{"This suggests rules for the streams that you have, and changes nothing.", rules.Operate("plan", 0)}}})
	}
	for _, o := range m.State().Overlaps {
		h = append(h, Problem{Kind: RulesOverlap, Rule: o.Later, Text: "The " + o.String() + "."})
	}
	return h
}

// A checkup finds the problems of one rule.
type checkup struct {
	*Monitor
	rule   *rules.Rule
	totals *Totals
	found  Health
}

func (c *checkup) add(kind Kind, stream *rules.Name, fixes []Fix, format string, args ...any) {
	c.found = append(c.found, Problem{Kind: kind, Rule: c.rule, Stream: stream, Text: fmt.Sprintf(format, args...), Fixes: fixes})
}

func (c *checkup) backlogs() {
	t := c.totals
	refused, refusing := c.incident(StreamsFull, c.rule.Name)
	switch e := &t.Full.Fullest; {
	case t.Full.Streams > 0:
		c.add(StreamsFull, &e.Name, FixesFor(e), "Writes are refused on %s. For %s, %s.", config.Count(t.Full.Streams, "stream"), rules.Quote(e.Key), e.Limit.Reached())
	case refusing:
		c.add(StreamsFull, &rules.Name{DB: refused.last.DB, Key: refused.last.Key}, nil, "Producers have had -STREAMFULL %s, the last %s.", config.Count(refused.count, "time"), humanize.Time(refused.at))
	}
	outcome := "writes are refused"
	if c.rule.DropWhenFull {
		outcome = "its oldest entries are dropped"
	}
	filling := func(kind Kind, share float64, f *Filling) {
		if e := &f.Fullest; f.Streams > 0 {
			c.add(kind, &e.Name, FixesFor(e), "The backlog is over %.0f%% of max_backlog in %s. That of %s is at %.0f%%, and at 100%% %s.",
				100*share, config.Count(f.Streams, "stream"), rules.Quote(e.Key), 100*e.Fullness(), outcome)
		}
	}
	filling(NearlyFull, ledger.NearlyFull, &t.NearlyFull)
	filling(Pinned, ledger.Pinned, &t.Pinned)
}

func (c *checkup) events() {
	each := func(kind Kind, do func(i *incident, stream *rules.Name)) {
		if i, ok := c.incident(kind, c.rule.Name); ok {
			do(&i, &rules.Name{DB: i.last.DB, Key: i.last.Key})
		}
	}
	each(EntriesLost, func(i *incident, stream *rules.Name) {
		e, fix := &i.last, Fix{Effect: "The audit's loss lines give the IDs. Those entries have to come from their source."}
		if e.Archived {
			fix = Fix{"The last of them are in the archive. This shows what it would copy to a new stream; to do it, put --yes after restore.", rules.Restore(*stream, e.From, e.Before.Previous())}
		}
		why, _, _ := strings.Cut(e.Error, "; get them back")
		c.add(EntriesLost, stream, []Fix{fix}, "Lost: at least %s that %s still needed. The last went from %s %s, since %s.",
			config.Count(i.count, "entry"), cmp.Or(strings.Replace(e.Promise, "archive", "the archive", 1), "group "+rules.Quote(e.Group)), rules.Quote(e.Key), humanize.Time(i.at), why)
	})
	each(ReclaimSurge, func(i *incident, stream *rules.Name) {
		c.add(ReclaimSurge, stream, []Fix{{"Look for an outage behind the consumers. Nothing is lost meanwhile. This shows the dead letters.", rules.Operate("dead list", stream.DB, stream.Key)}},
			"In group %s of %s, more entries are failing than may become dead letters: %s.", rules.Quote(i.last.Group), rules.Quote(stream.Key), i.last.Error)
	})
	each(ArchiveUnreadable, func(i *incident, stream *rules.Name) {
		c.add(ArchiveUnreadable, stream, []Fix{{"This names the files that are missing or damaged, and changes nothing.", rules.Operate("archive verify", stream.DB, stream.Key)}},
			"The archive has failed %s, the last %s: %s.", config.Count(i.count, "read"), humanize.Time(i.at), i.last.Error)
	})
	each(Refusing, func(i *incident, _ *rules.Name) {
		c.add(Refusing, nil, nil, "%s refused, the last from user %s %s.", config.Count(i.count, "command"), rules.Quote(i.last.User), humanize.Time(i.at))
	})
}

func (c *checkup) conditions() {
	if c.rule.Hold.Held() {
		c.add(RuleHeld, nil, []Fix{{"Correct the rule and reload, or see what it would remove. With --yes, that goes for good.", rules.Operate("confirm", 0, c.rule.Name)}},
			"The rule is held, because %s.", c.rule.Hold)
	}
	if c.rule.Archives() {
		if err := c.Trimmer.Archives.For(c.rule).AnyTrouble(); err != nil {
			c.add(ArchiveDown, nil, []Fix{{Effect: "Bring the archive back. Nothing is lost: entries wait in Redis as backlog, up to max_backlog."}}, "Nothing can be archived: %v.", err)
		}
	}
	if e := &c.totals.Doubtful; c.totals.Doubts > 0 {
		c.add(InDoubt, &e.Name, nil, "%s with a warning. For %s: %s.", config.Count(c.totals.Doubts, "stream"), rules.Quote(e.Key), e.Problem)
	}
}
