package trim

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/audit"
	"streamguard/internal/clock"
	"streamguard/internal/inspect"
	"streamguard/internal/ledger"
	"streamguard/rules"
)

// activity is what this proxy's clients do that a stream does not show: reads that are blocked or
// find nothing, and writes that choose their IDs. It goes into the stream's notes, so that no
// proxy takes the stream for idle.
type activity struct {
	mu      sync.Mutex
	streams map[rules.Name]*usage
}

type usage struct {
	rule      *rules.Rule
	readers   int
	used      bool      // since the last note
	until     time.Time // what that note vouches for
	regrouped []string
}

const (
	noteEvery = 100 * time.Millisecond
	// mostActive bounds the streams that are remembered. Sweeps notice writes to the others.
	mostActive = 200_000
)

func (a *activity) change(name rules.Name, rule *rules.Rule, do func(*usage)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	u := a.streams[name]
	if u == nil {
		u = &usage{}
	}
	u.rule = rule
	do(u)
	if len(a.streams) < mostActive || u.readers > 0 {
		a.streams[name] = u
	}
}

// Used notes that a client has used a stream whose rule has max_idle.
func (t *Trimmer) Used(name rules.Name, rule *rules.Rule) {
	t.activity.change(name, rule, func(u *usage) { u.used = true })
}

// Reading is Used for a group's read, which lasts until done is called.
func (t *Trimmer) Reading(name rules.Name, rule *rules.Rule) (done func(accepted bool)) {
	t.activity.change(name, rule, func(u *usage) { u.readers++ })
	return func(accepted bool) {
		t.activity.change(name, rule, func(u *usage) { u.readers, u.used = u.readers-1, u.used || accepted })
	}
}

// Notice is told what a client of this proxy has done to a stream, so that it is not taken for a loss or for idleness.
func (t *Trimmer) Notice(e *audit.Event) {
	name, rule := rules.Name{DB: e.DB, Key: e.Key}, t.rules().For(e.DB, []byte(e.Key))
	switch {
	case e.Action == audit.ClientRemove && e.Rule == "": // a flush
		t.Ledger.RemoveIf(func(entry *ledger.Entry) bool { return entry.DB == e.DB || e.Command != "FLUSHDB" })
	case rule == nil:
	case e.Action == audit.ClientRemove && e.WholeKey:
		t.Ledger.Remove(name)
	case e.Action == audit.Regroup:
		t.Ledger.Update(name, false, func(entry *ledger.Entry) { entry.Seen = entry.Seen.Without(e.Group) })
		if !rule.Observe && (rule.MaxIdle > 0 || rule.GroupTTL > 0) {
			t.activity.change(name, rule, func(u *usage) { u.used, u.regrouped = true, append(u.regrouped, e.Group) })
		}
	}
}

// noteActivity writes the notes until ctx ends. Each vouches for some time ahead, so that few are needed.
func (t *Trimmer) noteActivity(ctx context.Context) {
	for clock.Sleep(ctx, noteEvery) {
		start := time.Now()
		for client, calls := range t.dueNotes(start) {
			for ; len(calls) > 0; calls = calls[min(len(calls), inspect.Batch):] {
				noteScript.run(client, calls[:min(len(calls), inspect.Batch)]) // sweeps report what keeps notes from being written
			}
		}
		clock.Sleep(ctx, time.Since(start))
	}
}

func (t *Trimmer) dueNotes(now time.Time) map[*redis.Client][]redis.Cmder {
	t.activity.mu.Lock()
	defer t.activity.mu.Unlock()
	calls := map[*redis.Client][]redis.Cmder{}
	for name, u := range t.activity.streams {
		switch {
		case now.Before(u.until) && u.regrouped == nil:
			u.used = false
		case !u.used && u.readers == 0:
			delete(t.activity.streams, name)
		default:
			u.until = now.Add(min(u.rule.MaxIdle/8, time.Minute))
			fields := []string{"active", words{}.number(u.until.UnixMilli())[0]}
			for _, group := range u.regrouped {
				fields = append(fields, "group:"+group, "")
			}
			client := t.Redis.For(name.DB, name.Key)
			calls[client], u.used, u.regrouped = append(calls[client], noteScript.call(noteWords(name, u.rule, rules.ID{}, fields))), false, nil
		}
	}
	return calls
}
