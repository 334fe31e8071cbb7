// Package monitor keeps what operators watch: the metrics, and what the status page shows.
// Reading any of it costs Redis nothing.
package monitor

import (
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/internal/sweep"
	"streamguard/rules"
)

const (
	prefix       = "streamguard_"
	keptRefusals = 20
)

// A Monitor is the metrics of one proxy. Their labels are rule names, and the few worst
// streams, so their number is bounded.
type Monitor struct {
	Registry *prometheus.Registry

	Clients, Lanes prometheus.Gauge
	Latency        prometheus.Observer
	UpstreamErrors *prometheus.CounterVec

	commands, rewrites, refusals, observed, removed *prometheus.CounterVec
	byAction                                        map[audit.Action]*prometheus.CounterVec
	reloadOK                                        prometheus.Gauge
	rulesInfo                                       *prometheus.GaugeVec

	mu    sync.Mutex
	state State
}

// State is what the status page shows.
type State struct {
	Started     time.Time
	RulesHash   string
	ReloadError string
	SweepError  string
	Sweep       *sweep.Summary // nil before the first pass ends
	Refusals    []Refusal      // newest first
}

// A Refusal is one that was made, or only observed, Count times in a row.
type Refusal struct {
	audit.Event
	Time  time.Time
	Count int
}

// New returns a monitor. up reports whether Redis is reachable, and inForce returns the rules with their holds.
func New(up func() bool, inForce func() *rules.InForce) *Monitor {
	m := &Monitor{Registry: prometheus.NewRegistry(), state: State{Started: time.Now()}}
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
	m.byAction = map[audit.Action]*prometheus.CounterVec{
		audit.Loss:       counter("entries_lost", "Entries dropped at max_backlog that a group still needed.", "rule"),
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
	m.reloadOK = auto.NewGauge(gauge("config_last_reload_successful", "Whether the config file was valid when last read."))
	m.rulesInfo = auto.NewGaugeVec(gauge("rules_info", "The hash of the rules in force. Proxies before one Redis should agree."), []string{"hash"})
	auto.NewGaugeFunc(gauge("upstream_up", "Whether every primary is connected and answering."), func() float64 {
		if up() {
			return 1
		}
		return 0
	})
	m.Latency = auto.NewHistogram(prometheus.HistogramOpts{
		Name: prefix + "latency_seconds", Help: "From reading a client's commands to writing their replies, for a sample of those that cannot block.",
		Buckets: prometheus.ExponentialBuckets(50e-6, 2, 16),
	})
	m.Registry.MustRegister(sweepCollector{m, inForce}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// State returns a copy of the state.
func (m *Monitor) State() State {
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.state
	s.Refusals = slices.Clone(s.Refusals)
	return s
}

// Loaded records the rules in force. Their counters start at zero, so that an alert on an
// increase sees the first event.
func (m *Monitor) Loaded(set rules.Set) {
	for _, rule := range set {
		m.Traffic(rule)
		for _, counter := range m.byAction {
			counter.WithLabelValues(rule.Name)
		}
		for _, reason := range rules.Reasons {
			m.refusals.WithLabelValues(rule.Name, string(reason))
		}
	}
	hash := config.Hash(set)
	m.rulesInfo.Reset()
	m.rulesInfo.WithLabelValues(hash).Set(1)
	m.reloadOK.Set(1)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state.RulesHash, m.state.ReloadError = hash, ""
}

// ReloadFailed records that the file was not loaded.
func (m *Monitor) ReloadFailed(err error) {
	m.reloadOK.Set(0)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state.ReloadError = err.Error()
}

// Swept records the end of a pass: its summary, or why it failed.
func (m *Monitor) Swept(summary *sweep.Summary, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.UpstreamErrors.WithLabelValues("sweep").Inc()
		m.state.SweepError = err.Error()
	} else {
		m.state.Sweep, m.state.SweepError = summary, ""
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
	switch counter := m.byAction[e.Action]; {
	case e.Action == audit.Refuse && e.Observed:
		m.observed.WithLabelValues(e.Rule, string(e.Reason)).Inc()
		m.keep(e)
	case e.Action == audit.Refuse:
		m.refusals.WithLabelValues(e.Rule, string(e.Reason)).Inc()
		m.keep(e)
	case e.Observed:
		return
	case counter != nil:
		counter.WithLabelValues(e.Rule).Add(float64(max(1, e.Removed+e.Entries)))
	}
	if e.Removed > 0 {
		m.removed.WithLabelValues(e.Rule, string(e.Action)).Add(float64(e.Removed))
	}
}

// keep adds to the recent refusals. A client in a loop takes one row, not all of them.
func (m *Monitor) keep(e *audit.Event) {
	m.mu.Lock()
	defer m.mu.Unlock()
	all, latest := m.state.Refusals, Refusal{*e, time.Now(), 1}
	i := slices.IndexFunc(all, func(r Refusal) bool {
		return r.DB == e.DB && r.Key == e.Key && r.Command == e.Command && r.Host() == e.Host() && r.Observed == e.Observed
	})
	if i >= 0 {
		latest.Count += all[i].Count
		all = slices.Delete(all, i, i+1)
	}
	m.state.Refusals = slices.Insert(all[:min(len(all), keptRefusals-1)], 0, latest)
}
