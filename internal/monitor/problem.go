package monitor

import (
	"fmt"
	"time"

	"streamguard/internal/audit"
	"streamguard/internal/ledger"
	"streamguard/rules"
)

// A Kind is one of the things that can be wrong. The metrics show these words.
type Kind string

// The faults, which make the proxy unhealthy.
const (
	RedisDown         Kind = "redis_down"
	WritesFailing     Kind = "writes_failing"
	NoRules           Kind = "no_rules"
	Lacking           Kind = "permissions"
	AuditFailing      Kind = "audit_failing"
	SweepFailing      Kind = "sweep_failing"
	ReloadFailed      Kind = "reload_failed"
	Draining          Kind = "draining"
	RuleHeld          Kind = "rule_held"
	StreamsFull       Kind = "full"
	NearlyFull        Kind = "nearly_full"
	EntriesLost       Kind = "entries_lost"
	ReclaimSurge      Kind = "reclaim_surge"
	InDoubt           Kind = "in_doubt"
	ArchiveDown       Kind = "archive_down"
	ArchiveUnreadable Kind = "archive_unreadable"
	ArchiveUntidy     Kind = "archive_untidy"
)

// The warnings, which do not.
const (
	Pinned       Kind = "pinned"
	Refusing     Kind = "refusals"
	MemoryTight  Kind = "memory_tight"
	NeedsRestart Kind = "needs_restart"
	RulesOverlap Kind = "overlap"
)

// Fault reports whether the kind makes the proxy unhealthy.
func (k Kind) Fault() bool {
	return k != Pinned && k != Refusing && k != MemoryTight && k != NeedsRestart && k != RulesOverlap
}

// Past reports whether the kind is about what has happened to a stream, and not how it stands.
func (k Kind) Past() bool { return k == EntriesLost || k == ReclaimSurge || k == ArchiveUnreadable }

// lasts returns how long an event of the kind counts. That outlasts a scrape's interval, unless the ledger shows the kind too.
func (k Kind) lasts() time.Duration {
	switch k {
	case EntriesLost:
		return 10 * time.Minute
	case StreamsFull:
		return 10 * time.Second
	default:
		return time.Minute
	}
}

// A Problem is something that is wrong now.
type Problem struct {
	Kind   Kind
	Rule   *rules.Rule // or nil
	Stream *rules.Name // one that it concerns, or nil
	Text   string
	Detail string // lines, to be shown as they are
	Fixes  []Fix
}

// A Fix is what an operator can do, with what comes of it.
type Fix struct {
	Effect  string
	Command string // from rules.Operate, or empty
}

// An incident is events of one kind under one rule, with no long pause between them.
type incident struct {
	count int64
	last  audit.Event
	at    time.Time
}

type incidentName struct {
	kind Kind
	rule string
}

func (m *Monitor) note(kind Kind, e *audit.Event, n int64) {
	name, now := incidentName{kind, e.Rule}, time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	i := m.incidents[name]
	if i == nil || now.Sub(i.at) > kind.lasts() {
		i = &incident{}
		m.incidents[name] = i
	}
	i.count, i.last, i.at = i.count+n, kept(e), now
}

// incident returns one that still counts.
func (m *Monitor) incident(kind Kind, rule string) (incident, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if i := m.incidents[incidentName{kind, rule}]; i != nil && time.Since(i.at) <= kind.lasts() {
		return *i, true
	}
	return incident{}, false
}

// Report says what is wrong in some part of the process, or with nil that nothing is any more.
func (m *Monitor) Report(kind Kind, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.standing[kind] = err
}

// Reported returns what Report was last told of a kind.
func (m *Monitor) Reported(kind Kind) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.standing[kind]
}

// FixesFor returns what can be done about a stream's backlog.
func FixesFor(e *ledger.Entry) []Fix {
	switch {
	case e.Rule.Observe || e.Backlog == 0 && !e.Full:
		return nil
	case e.Group == "" && e.Rule.Archives():
		return []Fix{{Effect: "Bring the archive back. Nothing is lost, and the backlog then goes there."}}
	case e.Group == "":
		return []Fix{{"Or remove the stream's entries for good, protected or not. This shows how many; to do it, put --yes after purge.", rules.Operate("purge", e.DB, e.Key)}}
	}
	fate := "loses them for good"
	if e.Rule.Archives() {
		fate = "can get them only from the archive"
	}
	return []Fix{
		{Effect: fmt.Sprintf("Get the consumers of %s going. Nothing is lost, and the backlog goes as they acknowledge.", rules.Quote(e.Group))},
		{"Or have the group skip the entries of its backlog. It " + fate + ". This shows how many; to do it, put --yes after release.",
			rules.Operate("release", e.DB, e.Key, e.Group)},
	}
}
