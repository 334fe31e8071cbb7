// Package monitor keeps what operators watch: the proxy's health, its metrics, and what the status
// page shows. Reading any of it costs Redis nothing.
package monitor

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/internal/inspect"
	"streamguard/internal/record"
	"streamguard/internal/resp"
	"streamguard/internal/sweep"
	"streamguard/internal/trim"
	"streamguard/rules"
)

const prefix = "streamguard_"

// Parts is what a monitor watches.
type Parts struct {
	Redis   *inspect.Redis
	Record  *record.Record
	Trimmer *trim.Trimmer
	Audit   *audit.Log
}

// A Monitor watches one proxy. The labels of its metrics are rule names, nodes and the few worst
// streams, so their number is bounded.
type Monitor struct {
	Parts
	Registry *prometheus.Registry
	Refusals Refusals

	Clients, Lanes prometheus.Gauge
	Latency        prometheus.Observer
	UpstreamErrors *prometheus.CounterVec

	commands, rewrites, refusals, observed, removed *prometheus.CounterVec
	dropped, archived, unreadable, writeErrors      *prometheus.CounterVec
	byAction                                        map[audit.Action]*prometheus.CounterVec
	rulesInfo                                       *prometheus.GaugeVec

	census census
	trends trends

	mu        sync.Mutex
	state     State
	standing  map[Kind]error
	incidents map[incidentName]*incident
}

// State is what has been reported to the monitor. Its parts are never changed.
type State struct {
	Started   time.Time
	RulesHash string
	Overlaps  []rules.Overlap
	Sweep     *sweep.Summary // nil before the first pass ends
	Archived  sweep.Usage
}

// New returns a monitor.
func New(parts Parts) *Monitor {
	m := &Monitor{Parts: parts, Registry: prometheus.NewRegistry(), state: State{Started: time.Now()}, standing: map[Kind]error{}, incidents: map[incidentName]*incident{}}
	auto := promauto.With(m.Registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: prefix + name + "_total", Help: help}, labels)
	}
	gauge := func(name, help string) prometheus.GaugeOpts {
		return prometheus.GaugeOpts{Name: prefix + name, Help: help}
	}
	m.commands = counter("commands", "Commands from clients. The rule is empty where none was consulted.", "rule")
	m.rewrites = counter("rewrites", "XADDs that went to Redis with a trim clause added or replaced.", "rule")
	m.refusals = counter("refusals", "Commands refused.", "rule", "reason")
	m.observed = counter("observed_refusals", "Commands that a rule in observe mode would have refused.", "rule", "reason")
	m.removed = counter("entries_removed", "Entries removed, other than by a trim on XADD itself.", "rule", "by")
	m.dropped = counter("entries_dropped", "Entries that a group needed, and that its rule let go: by unacked or group_ttl.", "rule")
	m.archived = counter("entries_archived", "Entries moved to the archive.", "rule")
	m.unreadable = counter("archive_read_errors", "Reads that needed the archive, and failed.", "rule")
	m.writeErrors = counter("write_errors", "Clients' commands that Redis would not take.", "code")
	for _, code := range writeErrorCodes {
		m.writeErrors.WithLabelValues(code)
	}
	m.byAction = map[audit.Action]*prometheus.CounterVec{
		audit.Loss:       counter("entries_lost", "Entries that are gone, and that a group or a promise still needed.", "rule"),
		audit.Retire:     counter("streams_removed", "Streams removed at max_idle.", "rule"),
		audit.Abandon:    counter("groups_destroyed", "Groups destroyed at group_ttl.", "rule"),
		audit.Reclaim:    counter("reclaims", "Stuck entries handed to a consumer.", "rule"),
		audit.Vanish:     counter("vanished_ids", "Pending IDs cleared because their entries were gone.", "rule"),
		audit.DeadLetter: counter("dead_letters", "Entries moved to a dead-letter stream.", "rule"),
		audit.Withhold:   counter("dead_letters_withheld", "Times that a surge or a full dead-letter stream left entries pending.", "rule"),
	}
	m.UpstreamErrors = counter("upstream_errors", "Failures to connect to Redis, lanes that broke and sweeps that failed.", "kind")
	for _, kind := range []string{"connect", "lane", "sweep"} {
		m.UpstreamErrors.WithLabelValues(kind)
	}
	m.Clients = auto.NewGauge(gauge("client_connections", "Connected clients. Each has a connection of its own to Redis."))
	m.Lanes = auto.NewGauge(gauge("lanes", "Shared connections to Redis."))
	m.rulesInfo = auto.NewGaugeVec(gauge("rules_info", "The hash of the rules in force. Proxies before one Redis should agree."), []string{"hash"})
	m.Latency = auto.NewHistogram(prometheus.HistogramOpts{
		Name: prefix + "latency_seconds", Help: "From reading a client's commands to writing their replies, for a sample of those that cannot block.",
		Buckets: prometheus.ExponentialBuckets(50e-6, 2, 16),
	})
	m.Registry.MustRegister(collector{m}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// State returns a copy of the state.
func (m *Monitor) State() State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state
}

// Loaded records the rules in force. Their counters start at zero, so that an alert on an
// increase sees the first event.
func (m *Monitor) Loaded(set rules.Set) {
	for _, rule := range set {
		m.Traffic(rule)
		for _, counter := range m.byAction {
			counter.WithLabelValues(rule.Name)
		}
		m.dropped.WithLabelValues(rule.Name)
		if rule.Archive != nil {
			m.archived.WithLabelValues(rule.Name)
			m.unreadable.WithLabelValues(rule.Name)
		}
		for _, reason := range rules.Reasons {
			m.refusals.WithLabelValues(rule.Name, string(reason))
		}
	}
	hash := config.Hash(set)
	m.rulesInfo.Reset()
	m.rulesInfo.WithLabelValues(hash).Set(1)
	overlaps := set.Overlaps()
	m.Report(ReloadFailed, nil)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state.RulesHash, m.state.Overlaps = hash, overlaps
}

// Swept records the end of a pass: its summary, or why it failed.
func (m *Monitor) Swept(summary *sweep.Summary, err error) {
	if m.Report(SweepFailing, err); err != nil {
		m.UpstreamErrors.WithLabelValues("sweep").Inc()
		return
	}
	m.census.outdate()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state.Sweep = summary
}

// Tidied records the end of a round over the archives.
func (m *Monitor) Tidied(usage sweep.Usage, err error) {
	m.Report(ArchiveUntidy, err)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil || m.state.Archived == nil {
		m.state.Archived = usage
	}
}

// Traffic returns the counters of commands and of rewrites for a rule, which may be nil.
func (m *Monitor) Traffic(rule *rules.Rule) (commands, rewrites prometheus.Counter) {
	if rule == nil {
		return m.commands.WithLabelValues(""), nil
	}
	return m.commands.WithLabelValues(rule.Name), m.rewrites.WithLabelValues(rule.Name)
}

// Event counts what the audit records, so that the two always agree.
func (m *Monitor) Event(e *audit.Event) {
	n := max(1, e.Removed+e.Entries)
	switch counter := m.byAction[e.Action]; {
	case e.Observed && e.Action == audit.Refuse:
		m.observed.WithLabelValues(e.Rule, string(e.Reason)).Inc()
		fallthrough
	case e.Action == audit.Rewrite:
		m.Refusals.add(e)
		return
	case e.Observed:
		return
	case e.Action == audit.Refuse:
		m.refusals.WithLabelValues(e.Rule, string(e.Reason)).Inc()
		m.Refusals.add(e)
		if m.note(Refusing, e, 1); e.Reason == rules.ReasonFull {
			m.note(StreamsFull, e, 1)
		}
	case e.Allowed:
		m.dropped.WithLabelValues(e.Rule).Add(float64(n))
	case e.Action == audit.Loss:
		counter.WithLabelValues(e.Rule).Add(float64(n))
		m.note(EntriesLost, e, n)
	case e.Action == audit.Withhold:
		counter.WithLabelValues(e.Rule).Inc()
		m.note(ReclaimSurge, e, 1)
	case e.Action == audit.Retire || e.Action == audit.Abandon:
		counter.WithLabelValues(e.Rule).Inc()
		m.dropped.WithLabelValues(e.Rule).Add(float64(e.Entries))
	case counter != nil:
		counter.WithLabelValues(e.Rule).Add(float64(n))
	}
	if e.Removed > 0 && !e.Found {
		m.removed.WithLabelValues(e.Rule, string(e.Action)).Add(float64(e.Removed))
	}
	if e.Archived {
		m.archived.WithLabelValues(e.Rule).Add(float64(e.Removed))
	}
}

// writeErrorCodes start the errors of a Redis that takes no writes from anyone.
var writeErrorCodes = []string{"OOM", "READONLY", "MISCONF", "NOREPLICAS"}

// ErrorReply is given each error that Redis has for a client.
func (m *Monitor) ErrorReply(line []byte) {
	for _, code := range writeErrorCodes {
		if resp.HasPrefix(line[1:], code+" ") {
			m.writeErrors.WithLabelValues(code).Inc()
			m.note(WritesFailing, &audit.Event{Error: code}, 1)
		}
	}
}

// ArchiveUnreadable records that a client's read has failed.
func (m *Monitor) ArchiveUnreadable(rule *rules.Rule, name rules.Name, err error) {
	m.unreadable.WithLabelValues(rule.Name).Inc()
	m.note(ArchiveUnreadable, &audit.Event{Rule: rule.Name, DB: name.DB, Key: name.Key, Error: err.Error()}, 1)
}
