package trim

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"streamguard/internal/audit"
	"streamguard/internal/clock"
	"streamguard/rules"
)

const (
	// gatherFor is how long entries may wait for more, to share a file with.
	gatherFor = 3 * time.Second
	// An archive gets so many streams at once, which mostly wait for it, and so many bytes.
	archiveWorkers, archiveMemory = 16, 2 * fileBytes
	afterFailure                  = 250 * time.Millisecond
	archivePatience               = time.Minute
)

// An archiver is the streams that wait for one store, so that one that stalls holds up no other, and no visit.
type archiver struct {
	memory *semaphore.Weighted

	mu            sync.Mutex
	jobs          map[rules.Name]*job
	urgent, later []*job // a job may be in both, or be over
	workers       int
	wake          chan struct{}
}

type job struct {
	rules.Name
	own, next     rules.ClientTrim // next has come since it was taken
	action        audit.Action
	due           time.Time
	urgent, taken bool
	done          chan struct{}
}

// archiveDue has the archive take what visits have found past the limits: in the background, or if there is none, now.
func (t *Trimmer) archiveDue(ctx context.Context, visits []*visit, action audit.Action) {
	var draining errgroup.Group
	draining.SetLimit(archiveWorkers)
	for _, v := range visits {
		urgency := v.outcome.Status.Archive
		if v.Rule.Archive != nil && v.own != (rules.ClientTrim{}) {
			urgency = max(urgency, rules.Later)
		}
		switch {
		case v.Err != nil || urgency == rules.NotDue:
		case t.running.Load():
			if done := t.enqueue(v, urgency, action); urgency == rules.Now {
				v.outcome.Archiving = done
			}
		default:
			draining.Go(func() error {
				var moved int64
				if v.Err = t.audit.Writable(); v.Err == nil {
					moved, v.Err = t.Drain(ctx, v.Name, v.Rule, action)
				}
				v.removed += moved
				v.Trimmed(v.Len - moved)
				return nil
			})
		}
	}
	_ = draining.Wait() // each visit has its own error
}

func (t *Trimmer) archiver(rule *rules.Rule) *archiver {
	found, ok := t.archivers.Load(rule.Archive.To)
	if !ok {
		found, _ = t.archivers.LoadOrStore(rule.Archive.To, &archiver{
			memory: semaphore.NewWeighted(archiveMemory), jobs: map[rules.Name]*job{}, wake: make(chan struct{}, archiveWorkers),
		})
	}
	return found.(*archiver)
}

func (t *Trimmer) enqueue(v *visit, urgency rules.Urgency, action audit.Action) <-chan struct{} {
	a := t.archiver(v.Rule)
	a.mu.Lock()
	defer a.mu.Unlock()
	j := a.jobs[v.Name]
	if j == nil {
		j = &job{Name: v.Name, action: action, due: time.Now().Add(gatherFor), done: make(chan struct{})}
		a.jobs[v.Name], a.later = j, append(a.later, j)
	}
	own := &j.own
	if j.taken {
		own = &j.next
	}
	own.Add(v.own.ByLen)
	if own.Add(v.own.ByID); j.taken { // a visit follows it
		return j.done
	}
	if urgency > rules.Later && !j.urgent {
		j.urgent, a.urgent = true, append(a.urgent, j)
		clock.Wake(a.wake)
	}
	if a.workers < min(archiveWorkers, len(a.jobs)) && t.life.Err() == nil {
		a.workers++
		t.archiving.Go(func() { t.runJobs(t.life, a) })
	}
	return j.done
}

// next returns a job that is due, or else how long until one is. With neither, the worker is to end.
func (a *archiver) next() (j *job, wait time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, queue := range []*[]*job{&a.urgent, &a.later} {
		for ; len(*queue) > 0; *queue = (*queue)[1:] {
			if j = (*queue)[0]; j.taken {
				continue
			}
			if wait = time.Until(j.due); wait > 0 && !j.urgent {
				return nil, wait
			}
			j.taken = true
			return j, 0
		}
	}
	a.workers--
	return nil, 0
}

func (t *Trimmer) runJobs(ctx context.Context, a *archiver) {
	for ctx.Err() == nil {
		j, wait := a.next()
		switch {
		case j != nil:
			t.runJob(ctx, a, j)
		case wait == 0:
			return
		default:
			select {
			case <-ctx.Done():
			case <-a.wake:
			case <-time.After(wait):
			}
		}
	}
}

func (t *Trimmer) runJob(ctx context.Context, a *archiver, j *job) {
	rule := t.rules().For(j.DB, []byte(j.Key))
	var err error
	var more bool
	var moved Removal
	if rule.Archives() {
		if j.action != audit.Trim {
			err = t.audit.Writable()
		}
		if s := t.archivable(j.Name, rule); err == nil {
			moved, more, err = t.archiveStep(ctx, s, func() rules.Archiving { return s.Archiving(j.own) }, j.action)
		}
		t.Archives.For(rule).Tried(j.Name, err)
	}
	a.mu.Lock()
	delete(a.jobs, j.Name)
	if more || j.next != (rules.ClientTrim{}) { // it goes on, behind those that are waiting
		next := &job{Name: j.Name, own: j.next, action: j.action, urgent: true, done: make(chan struct{})}
		if more {
			next.own.Add(j.own.ByLen)
			next.own.Add(j.own.ByID)
		}
		a.jobs[j.Name], a.urgent = next, append(a.urgent, next)
	}
	a.mu.Unlock()
	close(j.done)
	if rule != nil && (moved.Removed > 0 || err != nil || j.urgent) {
		t.Table.Revisit(j.Name, rule)
	}
	if err != nil && ctx.Err() == nil {
		if t.warn.Allow() {
			t.audit.Record(audit.Event{Action: audit.Doubt, DB: j.DB, Key: j.Key, Rule: rule.Name, Error: err.Error()})
			slog.Error("entries stay in Redis, since they cannot be archived", "db", j.DB, "key", rules.Escape(j.Key), "rule", rule.Name, "error", err)
		}
		clock.Sleep(ctx, afterFailure)
	}
}
