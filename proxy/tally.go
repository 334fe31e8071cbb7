package proxy

import (
	"github.com/prometheus/client_golang/prometheus"

	"streamguard/internal/clock"
	"streamguard/internal/monitor"
	"streamguard/rules"
)

// timeEvery is how many of a session's batches there are to one that is timed.
const timeEvery = 16

// A tally counts a session's commands under one rule, and adds them to the shared metrics
// a batch at a time.
type tally struct {
	rule                       *rules.Rule
	commands, rewrites         int
	commandsSeen, rewritesSeen prometheus.Counter
	batches                    int
}

// count notes a command, and the rule that it came under or nil.
func (t *tally) count(m *monitor.Monitor, rule *rules.Rule, rewritten bool) {
	if rule != t.rule || t.commandsSeen == nil {
		t.flush()
		t.rule = rule
		t.commandsSeen, t.rewritesSeen = m.Traffic(rule)
	}
	if t.commands++; rewritten {
		t.rewrites++
	}
}

func (t *tally) flush() {
	if t.commands > 0 {
		t.commandsSeen.Add(float64(t.commands))
	}
	if t.rewrites > 0 {
		t.rewritesSeen.Add(float64(t.rewrites))
	}
	t.commands, t.rewrites = 0, 0
}

// sampleLatency precedes the submission of a batch.
func (s *session) sampleLatency() {
	if s.mayBlock || s.loose || !s.server.counts {
		s.timed.Store(0)
	} else if s.tally.batches++; s.tally.batches%timeEvery == 1 && s.unanswered.Load() == 0 {
		s.timed.Store(int64(s.now))
	}
}

// observeLatency follows the last answer to a batch.
func (s *session) observeLatency() {
	if start := s.timed.Load(); start != 0 && s.timed.CompareAndSwap(start, 0) {
		s.server.Monitor.Latency.Observe(clock.Now().Sub(clock.Instant(start)).Seconds())
	}
}
