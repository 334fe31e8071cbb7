package trim

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"streamguard/internal/archive"
	"streamguard/internal/audit"
	"streamguard/internal/upstream"
	"streamguard/rules"
)

// This file is how histories end: by a client's removal of whole keys or of a node's databases, and by age.

// BeforeRemoval archives what is past the limits there. If it cannot, it returns the rule concerned.
func (t *Trimmer) BeforeRemoval(ctx context.Context, e *rules.Effect, node *upstream.Node) (_ *rules.Rule, err error) {
	in, names := t.rules(), []rules.Name{e.Name}
	if e.Harm&rules.TakesDB != 0 {
		for _, rule := range t.archivesIn(e.DB) {
			if _, err = t.Archives.For(rule).Identify(ctx, true); err == nil { // a flush takes the marks, so only the files can say that it was
				names, err = t.Redis.List(ctx, node, e.DB)
			}
			if err != nil {
				return rule, err
			}
		}
	}
	var draining errgroup.Group
	var failed atomic.Pointer[rules.Rule]
	draining.SetLimit(archiveWorkers)
	for _, name := range names {
		if rule := in.For(name.DB, []byte(name.Key)); rule.Archives() && failed.Load() == nil {
			draining.Go(func() error {
				_, err := t.Drain(ctx, name, rule, audit.Trim)
				if err != nil {
					failed.Store(rule)
				}
				return err
			})
		}
	}
	err = draining.Wait()
	return failed.Load(), err
}

// AfterRemoval ends the histories there. See archive.Archive.End.
func (t *Trimmer) AfterRemoval(ctx context.Context, e *rules.Effect, node *upstream.Node, surely bool) (err error) {
	if e.Harm&rules.TakesDB != 0 {
		for _, rule := range t.archivesIn(e.DB) {
			err = errors.Join(err, t.Archives.For(rule).Flushed(ctx, node, e.DB, t.ArchivedIn(rule.Archive.To)))
		}
	} else if rule := t.rules().For(e.DB, []byte(e.Key)); rule.Archives() {
		err = t.Archives.For(rule).End(ctx, e.Name, rule, surely)
	}
	return err
}

// ArchivedIn returns a function that gives a key's rule if that archives to a location, and otherwise nil.
func (t *Trimmer) ArchivedIn(to string) func(rules.Name) *rules.Rule {
	return func(name rules.Name) *rules.Rule {
		if rule := t.rules().For(name.DB, []byte(name.Key)); rule.Archives() && rule.Archive.To == to {
			return rule
		}
		return nil
	}
}

// TidyArchive is archive.Archive.Tidy, with its audit.
func (t *Trimmer) TidyArchive(ctx context.Context, name rules.Name, rule *rules.Rule, d *archive.Folder, now time.Time) error {
	removed, err := t.Archives.For(rule).Tidy(ctx, name, rule, d, now, t.audit.Writable)
	if removed > 0 {
		t.audit.Record(audit.Event{Action: audit.Expunge, DB: name.DB, Key: name.Key, Rule: rule.Name, Removed: removed})
	}
	return err
}

// archivesIn returns a rule for each archive that a database's streams may have.
func (t *Trimmer) archivesIn(db int) rules.Set {
	var set rules.Set
	for _, rule := range t.rules().Set {
		if rule.Archives() && rule.InDB(db) {
			set = append(set, rule)
		}
	}
	return archive.Of(set)
}
