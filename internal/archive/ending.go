package archive

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"streamguard/internal/inspect"
	"streamguard/internal/upstream"
	"streamguard/rules"
)

// This file ends histories. That is first noted in Redis, which is quick and works while the store
// is down, and then in the files.

// End ends a key's history for clients, after one has removed it. If the key may have held no
// stream, surely is false, and only one with a mark is ended.
func (a *Archive) End(ctx context.Context, name rules.Name, rule *rules.Rule, surely bool) error {
	revision := "some"
	if surely {
		revision = "any"
	}
	changed, err := a.changeMark(ctx, name, revision, MarkLasts, "revision", rand.Text(), "ended", "1")
	if !changed || a.Trouble() != nil {
		return err
	}
	_, err = a.Open(ctx, name, rule)
	return err
}

// A flush takes the marks. While it is on record, a key that has files and no mark is one that it took.
func (a *Archive) flushField(node *upstream.Node, db int) string {
	return fmt.Sprint("flushed:", a.to, " ", node.Addr, " ", db)
}

func (a *Archive) flushed(ctx context.Context, name rules.Name) (bool, error) {
	node := a.redis.Owner(name.Key)
	found, err := a.redis.For(0, recordKey).HMGet(ctx, recordKey, a.flushField(node, name.DB), a.flushField(node, rules.AnyDB)).Result()
	return err == nil && (found[0] != nil || found[1] != nil), err
}

// Flushed ends the histories of a node's database, or of all. ruleFor gives a key's rule, or nil if it has none with this archive.
func (a *Archive) Flushed(ctx context.Context, node *upstream.Node, db int, ruleFor func(rules.Name) *rules.Rule) error {
	const workers = 16
	client, field := a.redis.For(0, recordKey), a.flushField(node, db)
	if err := client.HSet(ctx, recordKey, field, 1).Err(); err != nil {
		return err
	}
	var ending errgroup.Group
	ending.SetLimit(workers)
	err := a.EachFolder(ctx, func(name rules.Name, named bool, d *Folder) error {
		if rule := ruleFor(name); named && rule != nil && (db == rules.AnyDB || db == name.DB) && a.redis.Owner(name.Key) == node {
			ending.Go(func() error { return a.Reconcile(ctx, name, rule, d) })
		}
		return nil
	})
	if err = errors.Join(err, ending.Wait()); err != nil {
		return err
	}
	return client.HDel(ctx, recordKey, field).Err()
}

// Reconcile brings a key's mark and its files into step, where a removal, a flush or another run
// of Redis has left that to do. It has the mark last while its stream does.
func (a *Archive) Reconcile(ctx context.Context, name rules.Name, rule *rules.Rule, d *Folder) error {
	key := inspect.MarkKey(name)
	reply, lasts, kind := askMark(ctx, name), redis.NewDurationCmd(ctx, time.Millisecond, "pttl", key), redis.NewStatusCmd(ctx, "type", name.Key)
	a.redis.Share(name, reply, lasts, kind)
	m, err := markOf(reply)
	if err != nil {
		return err
	}
	a.noteMark(name, &m)
	var due bool
	switch run := ""; {
	case m.Revision == "":
		if !d.Ended[d.Latest()] {
			due, err = a.flushed(ctx, name)
		}
	case !m.Ended && d.Ended[m.Generation]: // SWAPDB has brought it back
		_, err = a.changeMark(ctx, name, m.Revision, MarkLasts, "revision", rand.Text(), "ended", "1")
		due = true
	default:
		run, err = a.run(ctx, name)
		due = m.Ended || m.Run != run
	}
	switch {
	case err != nil:
	case due:
		_, err = a.Open(ctx, name, rule)
	case m.Revision != "" && kind.Val() == "stream" && lasts.Val() < MarkLasts/2:
		err = a.redis.For(name.DB, name.Key).PExpire(ctx, key, MarkLasts).Err()
	}
	return err
}

// FinishFlushes is Flushed for those that a process began and did not end.
func (a *Archive) FinishFlushes(ctx context.Context, ruleFor func(rules.Name) *rules.Rule, dbs []int) (err error) {
	for _, node := range a.redis.Layout().Primaries {
		for _, db := range append(dbs, rules.AnyDB) {
			if found := a.redis.For(0, recordKey).HMGet(ctx, recordKey, a.flushField(node, db)).Val(); len(found) > 0 && found[0] != nil {
				err = errors.Join(err, a.Flushed(ctx, node, db, ruleFor))
			}
		}
	}
	return err
}

// Unknown returns an error if Redis has the mark of a history that is in none of some archives.
func (as *Archives) Unknown(ctx context.Context, name rules.Name, known rules.Set) error {
	m, err := (&Archive{Archives: as}).mark(ctx, name)
	if err != nil || m.UpTo == (rules.ID{}) {
		return nil // a user that may not read marks has made none
	}
	for _, rule := range known {
		if id, _ := as.For(rule).Identify(ctx, false); id == m.Archive {
			return nil
		}
	}
	return errors.New("it has entries in an archive that this config does not name; purge it with a config that does")
}
