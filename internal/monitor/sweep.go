package monitor

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"streamguard/internal/sweep"
	"streamguard/rules"
)

// A sweepCollector reports the last pass. Its series come and go with the streams, so it
// describes none in advance.
type sweepCollector struct {
	*Monitor
	inForce func() *rules.InForce
}

func (sweepCollector) Describe(chan<- *prometheus.Desc) {}

func (c sweepCollector) Collect(out chan<- prometheus.Metric) {
	state := c.State()
	gauge := func(name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, nil, labels), prometheus.GaugeValue, value)
	}
	last := state.Sweep
	if last == nil {
		last = &sweep.Summary{Ended: state.Started}
	}
	gauge("sweep_age_seconds", "Since a sweep last ended, or since the start if none has.", time.Since(last.Ended).Seconds(), nil)
	gauge("sweep_duration_seconds", "How long the last sweep took.", last.Took.Seconds(), nil)

	named := map[string]bool{}
	for _, rule := range c.inForce().Set {
		t, labels := last.ByRule[rule.Name], prometheus.Labels{"rule": rule.Name}
		if t == nil {
			t = &sweep.Totals{}
		}
		if !named[rule.Name] {
			named[rule.Name] = true
			gauge("rule_held", "Whether the rule awaits confirmation.", map[bool]float64{true: 1}[rule.Hold.Held()], labels)
			gauge("streams", "Streams that the rule governs.", float64(t.Streams), labels)
			gauge("entries", "Entries in them.", float64(t.Entries), labels)
			gauge("full_streams", "Streams at max_backlog.", float64(t.Full), labels)
			gauge("deferred_cuts", "Its streams, if its limits are held.", float64(t.Deferred), labels)
			gauge("streams_in_doubt", "Streams that cannot be held to the rule for another reason.", float64(t.InDoubt), labels)
		}
	}

	for _, s := range last.Worst {
		labels := prometheus.Labels{"rule": s.Rule, "db": strconv.Itoa(s.DB), "stream": s.Key}
		gauge("stream_length", "Entries in one of the worst streams.", float64(s.Length), labels)
		gauge("stream_backlog_ratio", "Its backlog as a share of max_backlog. Under 0.5, an upper bound.", s.Fullness(), labels)
		shown := map[string]bool{} // long names are cut, and may then be alike
		for _, g := range s.Groups {
			if labels["group"] = rules.Escape(g.Name); !shown[labels["group"]] {
				shown[labels["group"]] = true
				gauge("group_unread", "Entries that a group has yet to read.", float64(g.Unread), labels)
				gauge("group_pending", "Entries that it has read and not acknowledged.", float64(g.Pending), labels)
				gauge("group_oldest_pending_age_seconds", "The age of the oldest of those, by its ID.", g.OldestPending.Seconds(), labels)
			}
		}
	}
}
