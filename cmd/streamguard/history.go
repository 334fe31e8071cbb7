package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"unicode/utf8"

	"streamguard/internal/archive"
	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/rules"
)

// A stretch is some of a stream's archived entries.
type stretch struct {
	place
	Since      *moment `help:"From this ID, date (UTC unless it says) or duration ago." placeholder:"WHEN"`
	Until      *moment `help:"Up to and with this ID, or up to this date or duration ago." placeholder:"WHEN"`
	Generation int     `help:"Only this generation of the key, as archive list shows it." placeholder:"N"`
}

// excerpts returns the stretch in each generation that may have some of it, oldest first.
func (s *stretch) excerpts(ctx context.Context, a *app) (all []*archive.Excerpt, err error) {
	from, to := rules.ID{}, rules.End
	if s.Since != nil {
		from = s.Since.ID
	}
	if s.Until != nil {
		if to = s.Until.ID; s.Until.timed && to != (rules.ID{}) {
			to = to.Previous()
		}
	}
	if to.Before(from) {
		return nil, errors.New("--since is later than --until")
	}
	some := false
	err = a.foldersOf(ctx, s.name(), func(in *archive.Archive, name rules.Name, _ bool, d *archive.Folder) error {
		for _, files := range d.Generations() {
			filled := files.Filled()
			if len(filled) == 0 || s.Generation != 0 && s.Generation != files[0].Generation {
				continue
			}
			oldest := rules.ID{Ms: filled[0].OldestMs}
			if err := cmp.Or(s.Since.fits(s.Key, oldest), s.Until.fits(s.Key, oldest)); err != nil {
				return err
			}
			if some = true; !to.Before(oldest) && !files.Last().Before(from) {
				all = append(all, &archive.Excerpt{Archive: in, Name: name, Files: files, From: from, To: to})
			}
		}
		return nil
	})
	if err == nil && !some {
		err = fmt.Errorf("the archive has nothing of %s in database %d; streamguard archive list shows what it has", rules.Quote(s.Key), s.DB)
	}
	return all, err
}

type archiveRead struct{ stretch }

func (*archiveRead) Help() string {
	return `Each line has id, time, generation, and fields: names and values in turn. If one of those is not UTF-8, they are in fields_base64 instead.

Examples:

	streamguard archive read orders:eu --since 7d
	streamguard archive read orders:eu --since 2027-01-01 --until 2027-01-02 | jq .fields`
}

type readEntry struct {
	ID         string   `json:"id"`
	Time       string   `json:"time,omitempty"`
	Generation int      `json:"generation"`
	Fields     []string `json:"fields,omitempty"`
	Bytes      [][]byte `json:"fields_base64,omitempty"`
}

func (c *archiveRead) Run(ctx context.Context, flags *Flags) error {
	return flags.archives(ctx, func(a *app) error {
		all, err := c.excerpts(ctx, a)
		out, progress := bufio.NewWriterSize(os.Stdout, 64<<10), newProgress("entries", unknown)
		defer progress.clear()
		lines := json.NewEncoder(out)
		lines.SetEscapeHTML(false)
		for i := 0; i < len(all) && err == nil; i++ {
			err = all[i].Each(ctx, func(page []archive.Entry) (err error) {
				for j := 0; j < len(page) && err == nil; j++ {
					err = lines.Encode(lineFor(&page[j], all[i].Files[0].Generation))
				}
				if !toTerminal(os.Stdout) {
					progress.add(int64(len(page)))
				}
				return cmp.Or(err, ctx.Err())
			})
		}
		return cmp.Or(err, out.Flush())
	})
}

func lineFor(e *archive.Entry, generation int) readEntry {
	line := readEntry{ID: e.ID.String(), Time: timeOf(e.ID), Generation: generation}
	for name, value := range e.Fields() {
		line.Bytes = append(line.Bytes, name, value)
	}
	if !slices.ContainsFunc(line.Bytes, func(word []byte) bool { return !utf8.Valid(word) }) {
		for _, word := range line.Bytes {
			line.Fields = append(line.Fields, string(word))
		}
		line.Bytes = nil
	}
	return line
}

type archiveRestore struct {
	stretch
	Into string `required:"" help:"The stream to copy them to, in the same database." placeholder:"KEY"`
	consent
}

func (*archiveRestore) Help() string {
	return `If it is interrupted, run it again: it goes on where it stopped. It leaves a tenth of maxmemory free.

Examples:

	streamguard archive restore orders:eu --into restored:eu --since 2027-01-01
	streamguard archive restore orders:eu --into restored:eu --since 2027-01-01 --yes`
}

type restoreResult struct {
	Applied bool  `json:"applied"`
	Entries int64 `json:"entries"`
	Bytes   int64 `json:"bytes"`
	Already int64 `json:"already_there"`
}

// Validate implements kong's check of the arguments.
func (c *archiveRestore) Validate() error {
	if c.Into == c.Key {
		return errors.New("--into must be another key: Redis takes no entries that are older than a stream's newest")
	}
	return nil
}

func (c *archiveRestore) Run(ctx context.Context, flags *Flags) error {
	return flags.previewed(ctx, c.Yes, func(a *app) error {
		all, err := c.excerpts(ctx, a)
		switch err = cmp.Or(err, c.prepare(ctx, a)); {
		case err != nil:
			return err
		case len(all) == 0:
			return errors.New("no archived entry is in that range")
		case len(all) > 1:
			return fmt.Errorf("%s was removed and made again, and %d of its generations are in that range; choose one with --generation", rules.Quote(c.Key), len(all))
		}
		into, counting := rules.Name{DB: int(c.DB), Key: c.Into}, newProgress("counting", unknown)
		r, err := all[0].Restoration(ctx, into, a.record.For(into.DB, []byte(into.Key)), counting.add)
		if counting.clear(); err != nil {
			return err
		}
		if c.Yes {
			copying := newProgress("entries", max(1, r.Left.Entries))
			err = r.Run(ctx, copying.add)
			copying.clear()
			a.recordOn(into, audit.Event{Action: audit.Restore, Entries: r.Copied, From: r.First, Before: r.Last.Next()}, err)
		}
		if err != nil {
			return err
		}
		text := fmt.Sprintf("%d entries of %s, about %s in Redis, %s to %s.", r.Left.Entries, rules.Quote(c.Key), config.Size(r.Left.Bytes), c.tense("copied"), rules.Quote(c.Into))
		if r.Already > 0 {
			text += fmt.Sprintf(" %d were there already.", r.Already)
		}
		return report(c.JSON, restoreResult{c.Yes, r.Left.Entries, r.Left.Bytes, r.Already}, c.advise(text))
	})
}
