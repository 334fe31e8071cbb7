package trim

import (
	"context"
	"time"

	"streamguard/internal/clock"
)

const (
	// Balancing rests for restFactor times as long as it takes, and at least leastRest.
	leastRest  = 5 * time.Millisecond
	restFactor = 20
	// readMemoryEvery is the most often that Redis is asked.
	readMemoryEvery = 20 * time.Millisecond
)

// ReadMemory tells the ledger of Redis's memory. A server that will not say is taken to have no maxmemory.
func (t *Trimmer) ReadMemory(ctx context.Context) {
	memory, _ := t.Redis.Memory(ctx) // the check of permissions, and sweeps, report why not
	t.Ledger.SetMemory(memory)
}

// balance keeps the limits that streams share, until ctx ends: as the totals change, it has the
// streams visited that they come to bear on.
func (t *Trimmer) balance(ctx context.Context) {
	var read time.Time
	for ctx.Err() == nil {
		if time.Since(read) >= readMemoryEvery {
			t.ReadMemory(ctx)
			read = time.Now()
		}
		start := time.Now()
		b, in := t.Ledger.Balance(false), t.rules()
		t.Table.SetSteps(b.BacklogStep, b.Step)
		for _, name := range b.Due {
			if rule := in.For(name.DB, []byte(name.Key)); rule != nil {
				t.Table.Revisit(name, rule)
			}
		}
		if len(b.Due) > 0 {
			b.Watch = min(b.Watch, time.Second/4)
		}
		clock.Sleep(ctx, max(leastRest, restFactor*time.Since(start)))
		changed := t.Ledger.Changed
		if !b.Limited {
			changed = nil
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(b.Watch):
		}
	}
}
