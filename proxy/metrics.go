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
	timed                      clock.Instant // when the batch that is being timed was read, or 0
}

// count notes a command, and the rule that it came under or nil.
func (t *tally) count(m *monitor.Monitor, rule *rules.Rule, rewritten bool) {
	if rule != t.rule || t.commandsSeen == nil {
		t.flush()
		t.rule = rule
		t.commandsSeen, t.rewritesSeen = m.Traffic(rule)
	}
	t.commands++
	if rewritten {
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

// endBatch follows the commands that were read at one time. timeable says that they are in flight, and cannot block.
func (t *tally) endBatch(read clock.Instant, timeable bool) {
	t.flush()
	switch {
	case !timeable:
		t.timed = 0
	case t.batches%timeEvery == 0 && t.timed == 0:
		t.timed = read
		fallthrough
	default:
		t.batches++
	}
}

// observeLatency follows the last answer to a batch.
func (t *tally) observeLatency(m *monitor.Monitor) {
	if t.timed != 0 {
		m.Latency.Observe(clock.Now().Sub(t.timed).Seconds())
		t.timed = 0
	}
}
