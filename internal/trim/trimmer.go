// Package trim makes every removal that is the proxy's to make: the guarded trims that follow
// writes and sweeps, clients' removals with their checks, and an operator's. Each reads what
// it depends on in the same atomic step.
package trim

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"streamguard/internal/admit"
	"streamguard/internal/archive"
	"streamguard/internal/audit"
	"streamguard/internal/inspect"
	"streamguard/internal/ledger"
	"streamguard/rules"
)

// A Trimmer holds streams to their rules.
type Trimmer struct {
	Redis    *inspect.Redis
	Table    *admit.Table
	Ledger   *ledger.Ledger
	Archives *archive.Archives
	audit    *audit.Log
	rules    func() *rules.InForce
	warn     *rate.Limiter

	clientTrims, removals inspect.Pipelines
	activity              activity
	running               atomic.Bool     // Run is, so that work can be left to it
	life                  context.Context // Run's
	archivers             sync.Map        // of *archiver, by location
	archiving             sync.WaitGroup
}

// New returns a trimmer that follows the rules in force.
func New(redis *inspect.Redis, log *audit.Log, inForce func() *rules.InForce) *Trimmer {
	t := &Trimmer{Redis: redis, Table: admit.NewTable(inForce), Ledger: ledger.New(), Archives: archive.New(redis), audit: log, rules: inForce, warn: rate.NewLimiter(1, 50)}
	t.activity.streams = map[rules.Name]*usage{}
	return t
}

// Run makes the visits that writes call for, until ctx ends. Each urgency has a delay, in which
// more writes and streams gather.
func (t *Trimmer) Run(ctx context.Context) {
	t.life = ctx
	t.running.Store(true)
	defer t.archiving.Wait()
	var workers sync.WaitGroup
	workers.Go(func() { t.balance(ctx) })
	workers.Go(func() { t.noteActivity(ctx) })
	workers.Go(func() { t.work(ctx, rules.Now, 0) })
	workers.Go(func() { t.work(ctx, rules.Soon, 10*time.Millisecond) })
	workers.Go(func() { t.work(ctx, rules.Later, 200*time.Millisecond) })
	workers.Wait()
}

func (t *Trimmer) work(ctx context.Context, u rules.Urgency, delay time.Duration) {
	for q := t.Table.Queue(u); ; {
		select {
		case <-ctx.Done():
			return
		case <-q.Ready:
		}
		if delay > 0 {
			select {
			case <-ctx.Done():
			case <-q.Hurry:
			case <-time.After(delay):
			}
		}
		for streams := range slices.Chunk(q.Take(), inspect.Batch) {
			in, visits := t.rules(), make([]*visit, 0, len(streams))
			for _, s := range streams {
				begun := s.Begin(u)
				if rule := in.For(s.DB, []byte(s.Key)); rule != nil {
					visits = append(visits, t.newVisit(begun, rule))
				} else {
					begun.End(&admit.Outcome{})
				}
			}
			t.visit(ctx, visits, audit.Trim)
			for _, v := range visits {
				t.end(v)
			}
		}
	}
}
