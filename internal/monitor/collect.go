package monitor

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"streamguard/internal/sweep"
	"streamguard/rules"
)

// A collector reports the gauges that are worked out at each scrape. Its series come and go, so it describes none in advance.
type collector struct{ *Monitor }

func (collector) Describe(chan<- *prometheus.Desc) {}

// A scrape is where gauges go, with their labels.
type scrape struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (s scrape) with(labels prometheus.Labels) scrape { return scrape{s.out, labels} }

func gauge[N int64 | float64](s scrape, name, help string, value N) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, nil, s.labels), prometheus.GaugeValue, float64(value))
}

func one(is bool) int64 {
	if is {
		return 1
	}
	return 0
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s, state := scrape{out: out}, c.State()
	last := state.Sweep
	if last == nil {
		last = &sweep.Summary{Ended: state.Started}
	}
	c.health(s)
	gauge(s, "sweep_age_seconds", "Since a sweep last ended, or since the start if none has.", time.Since(last.Ended).Seconds())
	gauge(s, "sweep_duration_seconds", "How long the last sweep took.", last.Took.Seconds())
	gauge(s, "ungoverned_streams", "Streams that no rule matches.", last.Streams)
	for _, node := range c.Trimmer.Ledger.Nodes() {
		s := s.with(prometheus.Labels{"node": node.Name})
		gauge(s, "redis_memory_used_bytes", "What a primary counts against maxmemory.", node.Used)
		gauge(s, "redis_memory_max_bytes", "Its maxmemory, or 0.", node.Max)
		gauge(s, "total_backlog_bytes", "The backlogs that count against max_total_backlog there.", node.Backlogs.Total)
		gauge(s, "total_backlog_limit_bytes", "Its max_total_backlog, or 0.", node.Backlogs.Limit)
	}
	totals := c.Totals()
	for _, rule := range c.Rules() {
		c.rule(s, rule, totals(rule.Name), state.Archived[rule.Name])
	}
	worst(s, last.Worst)
}

func (c collector) health(s scrape) {
	h, shown := c.Health(), map[incidentName]bool{}
	gauge(s, "healthy", "Whether the status page says so.", one(h.Healthy()))
	gauge(s, "upstream_up", "Whether every primary is connected and answering, and takes the proxy's login.", one(c.Up()))
	gauge(s, "config_last_reload_successful", "Whether the config was valid when last read.", one(c.Reported(ReloadFailed) == nil))
	for _, p := range h {
		labels := prometheus.Labels{"kind": string(p.Kind), "rule": "", "owner": ""}
		if p.Rule != nil {
			labels["rule"], labels["owner"] = p.Rule.Name, p.Rule.Owner
		}
		if name := (incidentName{p.Kind, labels["rule"]}); !shown[name] {
			shown[name] = true
			gauge(s.with(labels), "problem", "There while something is wrong.", int64(1))
		}
	}
}

func (c collector) rule(s scrape, rule *rules.Rule, t *Totals, archived rules.Amount) {
	mode := map[bool]string{false: "enforce", true: "observe"}[rule.Observe]
	gauge(s.with(prometheus.Labels{"rule": rule.Name, "owner": rule.Owner, "mode": mode}), "rule_info", "A rule's owner and mode.", int64(1))
	s = s.with(prometheus.Labels{"rule": rule.Name})
	gauge(s, "rule_held", "Whether the rule awaits confirmation.", one(rule.Hold.Held()))
	gauge(s, "streams", "Streams that the rule governs.", t.Streams)
	gauge(s, "entries", "Entries in them.", t.Entries)
	gauge(s, "memory_bytes", "What they take in Redis.", t.Bytes)
	gauge(s, "backlog_entries", "Their entries that are past the limits and cannot go.", t.Backlog)
	gauge(s, "backlog_bytes", "What those take.", t.BacklogBytes)
	gauge(s, "backlog_ratio_max", "The highest share of max_backlog in any of them.", t.Backlogged.Fullest.Fullness())
	gauge(s, "full_streams", "Those that refuse writes, or would if the rule were enforced.", t.Full.Streams)
	gauge(s, "deferred_cuts", "Its streams, if its limits are held.", t.Streams*one(rule.Hold.Limits != ""))
	gauge(s, "streams_in_doubt", "Streams that cannot be held to the rule for another reason.", t.Doubts)
	if rule.MaxTotalBytes > 0 {
		gauge(s, "memory_limit_bytes", "The rule's max_total_bytes.", rule.MaxTotalBytes)
	}
	if rule.Observe {
		gauge(s, "would_remove_entries", "What a rule that observes would remove.", t.WouldRemove)
	}
	if rule.Archives() {
		gauge(s, "archive_up", "Whether the rule's archive takes entries.", one(c.Trimmer.Archives.For(rule).AnyTrouble() == nil))
		gauge(s, "archive_entries", "Entries in it, as of the last tidying.", archived.Entries)
		gauge(s, "archive_bytes", "The size of their files.", archived.Bytes)
	}
}

func worst(all scrape, streams []sweep.Status) {
	shown := map[[3]string]bool{} // long names are cut, and may then be alike
	first := func(l prometheus.Labels) bool {
		name := [3]string{l["db"], l["stream"], strconv.Itoa(len(l)) + l["group"]}
		seen := shown[name]
		shown[name] = true
		return !seen
	}
	for _, stream := range streams {
		s := all.with(prometheus.Labels{"rule": stream.Rule.Name, "db": strconv.Itoa(stream.DB), "stream": rules.Escape(stream.Key)})
		if !first(s.labels) {
			continue
		}
		gauge(s, "stream_length", "Entries in one of the worst streams.", stream.Len)
		gauge(s, "stream_backlog_ratio", "Its backlog as a share of max_backlog. Under 0.5, an upper bound.", stream.Fullness())
		for _, g := range stream.Groups {
			if s.labels["group"] = rules.Escape(g.Name); first(s.labels) {
				gauge(s, "group_unread", "Entries that a group has yet to read.", g.Unread)
				gauge(s, "group_pending", "Entries that it has read and not acknowledged.", g.Pending)
				gauge(s, "group_oldest_pending_age_seconds", "The age of the oldest of those, by its ID.", g.OldestPending.Seconds())
			}
		}
	}
}
