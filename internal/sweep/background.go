package sweep

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"streamguard/internal/clock"
	"streamguard/internal/inspect"
	"streamguard/internal/trim"
	"streamguard/rules"
)

const (
	// idleShare is how much of the time may be spent looking and finding nothing to do. It is
	// measured as round trips, which take longer than Redis does.
	idleShare = 0.02
	// burst is the looking that may be done before it slows down, enough for a small keyspace.
	burst = 100 * time.Millisecond
	// retryAfter is the longest wait after a failure.
	retryAfter = time.Second
	leastRest  = 200 * time.Millisecond
)

// A background sweeps under one set of rules. A scan only finds streams, and may take long. Those
// that are known get a pass each interval, between its steps if need be.
type background struct {
	*Sweeper
	rules    *rules.InForce
	interval time.Duration
	ended    func(*Summary, error)

	known      map[int]map[string]struct{} // by database
	ungoverned Ungoverned
	unscanned  error         // of the last scan
	due        time.Time     // the next pass
	budget     *rate.Limiter // in nanoseconds of looking; nil until the first pass is over
}

// Run makes a pass at once, then one each interval and whenever the rules change, until ctx
// ends. ended is given the summary of each, or its error.
func (s *Sweeper) Run(ctx context.Context, interval time.Duration, ended func(*Summary, error)) {
	failing := false
	logged := func(summary *Summary, err error) {
		ended(summary, err)
		if err != nil && !failing {
			slog.Error("sweeps are failing, so quiet streams are not trimmed", "error", err)
		} else if err == nil && failing {
			slog.Info("sweeps are working again")
		}
		failing = err != nil
	}
	for ctx.Err() == nil {
		turn, cancel := s.Record.While(ctx)
		b := &background{Sweeper: s, rules: s.Record.Rules(), interval: interval, ended: logged, known: map[int]map[string]struct{}{}}
		s.Trimmer.Ledger.Unscanned()
		for turn.Err() == nil {
			start := time.Now()
			b.scan(turn)
			b.pass(turn, start, true)
			b.rest(turn)
		}
		cancel()
	}
}

// rest waits until a pass is due, or writes that this proxy has not seen may have moved a total.
func (b *background) rest(ctx context.Context) {
	clock.Sleep(ctx, min(leastRest, time.Until(b.due)))
	select {
	case <-ctx.Done():
	case <-b.Trimmer.Ledger.Moved:
	case <-time.After(time.Until(b.due)):
	}
}

func (b *background) databases(ctx context.Context) ([]inspect.Database, error) {
	if len(b.rules.Set) == 0 {
		return nil, nil
	}
	return b.Redis.Databases(ctx, b.rules.Set, nil)
}

func (b *background) scan(ctx context.Context) {
	pace := func(looking time.Duration) {
		if b.pace(ctx, looking) && time.Now().After(b.due) {
			b.pass(ctx, time.Now(), false)
		}
	}
	dbs, _ := b.databases(ctx) // the pass asks again, and reports any failure
	var ungoverned Ungoverned
	b.unscanned = inspect.EachStream(ctx, dbs, pace, func(db int, keys []string) bool {
		if b.known[db] == nil {
			b.known[db] = map[string]struct{}{}
		}
		for _, key := range keys {
			if b.rules.For(db, []byte(key)) != nil {
				b.known[db][key] = struct{}{}
			} else if !rules.IsDeadLetters(key) {
				ungoverned.add(rules.Name{DB: db, Key: key})
			}
		}
		b.Reclaimer.Expire(ctx, db, keys, b.rules, pace)
		return true
	})
	b.ungoverned = ungoverned
}

// pass sweeps the known streams, and says when that is due again. scanned says that they are all.
func (b *background) pass(ctx context.Context, start time.Time, scanned bool) {
	began := time.Now()
	b.Trimmer.ReadMemory(ctx)
	dbs, err := b.databases(ctx)
	err = errors.Join(err, b.sweepKnown(ctx, dbs), b.unscanned)
	if ctx.Err() != nil {
		return
	}
	if scanned && err == nil {
		b.Trimmer.Table.SetSwept(b.rules)
		b.Trimmer.Ledger.Scanned(start)
	}
	worst := b.worst(ctx)
	if ctx.Err() != nil {
		return
	}
	b.ended(&Summary{time.Now(), time.Since(start), worst, b.ungoverned}, err)

	b.due = began.Add(b.interval)
	if b.budget != nil { // a long pass must leave time for the scan
		b.due = began.Add(max(b.interval, time.Since(began)*5/4))
	} else if len(dbs) > 0 || err == nil {
		b.budget = rate.NewLimiter(rate.Limit(idleShare*float64(time.Second)), int(burst))
	}
	if err != nil {
		b.due = time.Now().Add(min(b.interval, retryAfter))
	}
}

// sweepKnown passes over the streams in dbs. A node that stops answering is left, and does not stop the others.
func (b *background) sweepKnown(ctx context.Context, dbs []inspect.Database) (err error) {
	batches := map[*redis.Client][]string{}
	for _, d := range dbs {
		batches[d.Node.DB(d.DB)] = nil
	}
	flush := func(client *redis.Client) {
		keys := batches[client]
		batches[client] = nil
		if len(keys) == 0 || b.sweepBatch(ctx, client.Options().DB, keys) {
			return
		}
		if silent := client.Ping(ctx).Err(); silent != nil {
			err = errors.Join(err, silent)
			delete(batches, client)
		}
	}
	for db, keys := range b.known {
		if !slices.ContainsFunc(dbs, func(d inspect.Database) bool { return d.DB == db }) {
			delete(b.known, db)
			continue
		}
		for key := range keys {
			client := b.Redis.For(db, key)
			if batch, listed := batches[client]; listed && ctx.Err() == nil {
				batches[client] = append(batch, key)
			}
			if len(batches[client]) == inspect.Batch {
				flush(client)
			}
		}
	}
	for client := range batches {
		flush(client)
	}
	return err
}

// workPaysFor is how many streams may be looked at, beyond the idle share, for each that had entries to remove.
const workPaysFor = 16

// sweepBatch forgets the keys that hold no stream, and reports whether all went well.
func (b *background) sweepBatch(ctx context.Context, db int, keys []string) (well bool) {
	var looking time.Duration
	reports := b.sweep(ctx, db, keys, b.Record.For, func(step time.Duration) {
		if looking += step; looking > burst { // long pending lists
			b.pace(ctx, looking)
			looking = 0
		}
	})
	idle, found := len(keys), reports // in the order of keys
	for _, key := range keys {
		if len(found) == 0 || found[0].Name.Key != key {
			delete(b.known[db], key)
		} else {
			found = found[1:]
		}
	}
	for _, r := range reports {
		if r.Removed > 0 || r.Retired {
			idle = max(0, idle-workPaysFor)
		}
	}
	b.pace(ctx, looking*time.Duration(idle)/time.Duration(len(keys)))
	return !slices.ContainsFunc(reports, func(r *trim.Report) bool { return r.Failed })
}

// pace waits for as long as it takes to earn the time spent looking, and reports whether it had to.
func (b *background) pace(ctx context.Context, looking time.Duration) (waited bool) {
	if b.budget == nil {
		return false
	}
	delay := b.budget.ReserveN(time.Now(), int(min(looking, burst))).Delay()
	clock.Sleep(ctx, delay)
	return delay > 0
}
