package record

import (
	"context"
	"errors"
	"time"

	"streamguard/internal/archive"
	"streamguard/internal/inspect"
	"streamguard/rules"
)

var errMoving = errors.New("keys are moving between the Cluster's nodes")

// A weighing is one pass that judges the config's rules.
type weighing struct {
	*Record
	in         *rules.InForce
	judgements map[*rules.Rule]*rules.Judgement
	crowds     map[string]*crowd // by node
}

// A crowd is the backlogs on a node where the default max_total_backlog would apply now.
type crowd struct {
	rules.Pool
	unbounded map[*rules.Rule]bool
}

// Weigh makes one pass over Redis, and returns what each of the config's rules would do to the
// streams whose limits it tightens.
func (r *Record) Weigh(ctx context.Context) ([]rules.Judgement, error) {
	w := weighing{r, r.Rules(), map[*rules.Rule]*rules.Judgement{}, map[string]*crowd{}}
	judgements := make([]rules.Judgement, len(w.in.Set))
	for i, rule := range w.in.Set {
		w.judgements[rule] = &judgements[i]
	}
	memory, _ := r.redis.Memory(ctx) // then the limit does not apply either
	for node, m := range memory {
		if pool := r.total.Load().On(m); pool.Default && m.Tight() && r.Trouble() == nil {
			w.crowds[node] = &crowd{pool, map[*rules.Rule]bool{}}
		}
	}

	placement, steady := r.redis.Placement(ctx)
	dbs, err := r.redis.Databases(ctx, w.in.Set, nil)
	unlisted := inspect.EachStream(ctx, dbs, nil, func(db int, keys []string) bool {
		if err == nil {
			err = w.streams(ctx, db, keys)
		}
		return err == nil
	})
	if err == nil && unlisted == nil && r.redis.Mode == inspect.Full {
		if after, still := r.redis.Placement(ctx); !steady || !still || after != placement {
			err = errMoving
		}
	}
	for _, c := range w.crowds {
		for rule := range c.unbounded {
			if c.Over() {
				w.judgements[rule].Crowds()
			}
		}
	}
	for _, j := range w.judgements {
		j.End()
	}
	if err == nil && r.redis.Mode != inspect.Offline {
		w.archives(ctx)
	}
	return judgements, errors.Join(err, unlisted)
}

func (w *weighing) streams(ctx context.Context, db int, keys []string) error {
	var streams []*rules.Stream
	var pasts []rules.Past
	for _, key := range keys {
		rule, past := w.in.Matcher.For(db, []byte(key)), w.in.Record.For(db, []byte(key))
		if rule == nil || rule.Observe || !rule.TighterThan(past.Rule) && past.Bounded {
			continue
		}
		s := &rules.Stream{Name: rules.Name{DB: db, Key: key}, Rule: rule}
		if c := w.crowds[w.redis.Owner(key).Addr]; c != nil {
			s.Pressure.Backlogs.Limit = c.Limit
		}
		streams, pasts = append(streams, s), append(pasts, past)
	}
	// Without a record, every start would take a group that lags for a reason to hold.
	atOnce, impacts := w.Trouble() != nil, make([]rules.Impact, len(streams))
	w.redis.Resolve(ctx, streams, func(i int) { impacts[i] = streams[i].Impact(atOnce && pasts[i].Rule == nil) })
	for i, s := range streams {
		if s.Err != nil {
			return s.Err
		}
		w.judgements[s.Rule].Add(s, pasts[i], impacts[i])
		if c := w.crowds[w.redis.Owner(s.Key).Addr]; c != nil && impacts[i].Backlog > 0 && !pasts[i].Bounded {
			c.Total, c.unbounded[s.Rule] = c.Total+impacts[i].Backlog, true
		}
	}
	return nil
}

// archives counts what the rules would remove of their archives, beyond what was confirmed.
func (w *weighing) archives(ctx context.Context) {
	shortens := func(rule, past *rules.Rule) bool {
		return !past.Archives() || rule.ArchiveLasts() < past.ArchiveLasts()
	}
	var finite rules.Set
	for _, rule := range w.in.Set {
		if rule.Archives() && rule.ArchiveLasts() < rules.Forever {
			finite = append(finite, rule)
		}
	}
	lost, all, now := map[*rules.Rule]rules.Amount{}, map[*rules.Rule]rules.Amount{}, time.Now()
	archives, unread := archive.New(w.redis), map[string]error{}
	for _, first := range archive.Of(finite) {
		to := first.Archive.To
		unread[to] = archives.For(first).EachFolder(ctx, func(name rules.Name, named bool, d *archive.Folder) error {
			rule := w.in.Matcher.For(name.DB, []byte(name.Key))
			if !named || !rule.Archives() || rule.Archive.To != to || !shortens(rule, w.in.Record.For(name.DB, []byte(name.Key)).Rule) {
				return nil
			}
			for _, files := range d.Generations() {
				lost[rule], all[rule] = lost[rule].Plus(files.Expired(rule, now).Amount()), all[rule].Plus(files.Amount())
			}
			return nil
		})
	}
	for _, rule := range finite {
		w.judgements[rule].Shortens(lost[rule], all[rule])
		past := w.in.Record.For(max(0, rule.DB), rule.Match[0].Example("0")).Rule
		if err := unread[rule.Archive.To]; err != nil && past.Archives() && shortens(rule, past) {
			w.judgements[rule].CannotWeigh(err)
		}
	}
}
