package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"streamguard/internal/archive"
	"streamguard/internal/audit"
	"streamguard/internal/reclaim"
	"streamguard/internal/trim"
	"streamguard/rules"
)

type purgeCommand struct {
	Key    *string     `arg:"" optional:"" help:"The stream."`
	IDs    []entryID   `arg:"" optional:"" name:"id" help:"The entries to remove. With no IDs, --before or --where, all are."`
	Match  *rules.Glob `help:"Purge every stream whose key matches, in place of one." placeholder:"GLOB"`
	Before *moment     `help:"Only the entries older than this ID, date (UTC unless it says) or duration." placeholder:"WHEN"`
	Where  []condition `help:"Only the entries that have this value in this field. With several, they must have them all." placeholder:"FIELD=VALUE" sep:"none"`
	DB     database    `help:"The database (default 0)." placeholder:"N"`
	consent
	JSON bool `help:"Report as JSON."`
}

type condition [2]string

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *condition) UnmarshalText(text []byte) error {
	var ok bool
	if c[0], c[1], ok = strings.Cut(string(text), "="); !ok {
		return errors.New("give a field and its value, as in user=42")
	}
	return nil
}

func (*purgeCommand) Help() string {
	return `It removes their dead letters and their archived copies too.

Examples:

	streamguard purge orders:eu
	streamguard purge orders:eu --before 2027-01-01 --yes
	streamguard purge --match 'orders:*' --where customer=42 --yes`
}

type purged struct {
	Removed  int64 `json:"removed"`
	Pending  int64 `json:"pending_cleared"`
	Letters  int64 `json:"dead_letters_removed"`
	Archived int64 `json:"archived_removed"`
}

func (p purged) plus(q purged) purged {
	return purged{p.Removed + q.Removed, p.Pending + q.Pending, p.Letters + q.Letters, p.Archived + q.Archived}
}

type purgedStream struct {
	Key string `json:"key"`
	purged
	Error string `json:"error,omitempty"`

	length int64
	found  bool // in Redis or anywhere else
}

type purgeResult struct {
	Applied bool `json:"applied"`
	purged
	Streams []purgedStream `json:"streams"`
}

// Validate implements kong's check of the arguments.
func (c *purgeCommand) Validate() error {
	switch {
	case (c.Key == nil) == (c.Match == nil):
		return errors.New("give either a key or --match")
	case len(c.IDs) > 0 && c.Before != nil:
		return errors.New("give either IDs or --before")
	}
	return nil
}

func (c *purgeCommand) Run(ctx context.Context, flags *Flags) error {
	return flags.connected(ctx, func(a *app) (failure error) {
		if err := c.prepare(ctx, a); err != nil {
			return err
		}
		keys, err := c.keys(ctx, a)
		if err != nil {
			return err
		}
		result, text, p := purgeResult{Applied: c.Yes, Streams: []purgedStream{}}, &strings.Builder{}, c.purge()
		streams := newProgress("streams", int64(len(keys)))
		for _, key := range keys {
			name := rules.Name{DB: int(c.DB), Key: key}
			one, err := c.purgeStream(ctx, a, name, p)
			if err == nil && !one.found && c.Key != nil {
				return noSuchStream(name)
			}
			if streams.add(1); err != nil {
				one.Error, failure = err.Error(), cmp.Or(failure, fmt.Errorf("the purge of %s is not complete: %w", rules.Quote(key), err))
			}
			if one.purged != (purged{}) || err != nil || c.Key != nil {
				result.purged, result.Streams = result.plus(one.purged), append(result.Streams, one)
				fmt.Fprintf(text, "Stream %s: %d of %d %s %s\n", rules.Quote(key), one.Removed, one.length, c.words(one.purged), one.Error)
			}
			if ctx.Err() != nil {
				break
			}
		}
		if streams.clear(); c.Match != nil {
			fmt.Fprintf(text, "In %d of the %d streams that match: %d %s", len(result.Streams), len(keys), result.Removed, c.words(result.purged))
		}
		return errors.Join(cmp.Or(failure, ctx.Err()), report(c.JSON, result, c.advise(strings.TrimSpace(strings.ReplaceAll(text.String(), " \n", "\n")))))
	})
}

func (c *purgeCommand) words(p purged) string {
	text := fmt.Sprintf("entries %s, %d pending IDs %s", c.tense("removed"), p.Pending, c.tense("cleared"))
	if p.Letters+p.Archived > 0 {
		text += fmt.Sprintf(", %d dead letters and %d archived entries %s", p.Letters, p.Archived, c.tense("removed"))
	}
	return text + "."
}

func (c *purgeCommand) purge() *trim.Purge {
	p := &trim.Purge{Before: rules.End, Apply: c.Yes, Progress: func(int64) {}}
	if c.Before != nil {
		p.Before = c.Before.ID
	}
	for _, id := range c.IDs {
		p.IDs = append(p.IDs, id.ID)
	}
	slices.SortFunc(p.IDs, rules.ID.Compare)
	p.IDs = slices.Compact(p.IDs)
	for _, where := range c.Where {
		p.Where = append(p.Where, where)
	}
	return p
}

// keys returns those that match: of streams, and of those that have left only dead letters or an archive.
func (c *purgeCommand) keys(ctx context.Context, a *app) ([]string, error) {
	if c.Key != nil {
		return []string{*c.Key}, nil
	}
	found := map[string]bool{}
	add := func(name rules.Name) {
		if source, dead := reclaim.SourceOf(name.Key); dead {
			name.Key = source
		}
		if name.DB == int(c.DB) && c.Match.Match([]byte(name.Key)) {
			found[name.Key] = true
		}
	}
	streams, err := a.redis.List(ctx, nil, int(c.DB))
	for _, name := range streams {
		add(name)
	}
	err = cmp.Or(err, a.eachFolder(ctx, func(_ *archive.Archive, name rules.Name, named bool, _ *archive.Folder) error {
		if named {
			add(name)
		}
		return nil
	}))
	return slices.Sorted(maps.Keys(found)), err
}

// purgeStream goes the way that entries do, so that none gets past it: from the stream to its dead letters or its archive.
func (c *purgeCommand) purgeStream(ctx context.Context, a *app, name rules.Name, p *trim.Purge) (one purgedStream, err error) {
	one.Key = rules.Escape(name.Key)
	target, err := a.trimmer.Target(ctx, name, a.record.For(name.DB, []byte(name.Key)))
	if err == nil {
		err = c.Before.fits(name.Key, target.First)
	}
	if err != nil {
		return one, err
	}
	takes := func(id rules.ID, fields func(func(name, value []byte) bool)) bool {
		one.found = true
		return c.Before.fits("", id) == nil && p.Takes(id, fields)
	}
	var inRedis trim.Purged
	if one.found, one.length = target.Exists, target.Len; target.Exists {
		entries := newProgress("entries", max(1, target.Len))
		if c.Key != nil {
			p.Progress = entries.add
			defer entries.clear()
		}
		inRedis, err = a.trimmer.Purge(ctx, target, p)
		one.Removed, one.Pending = inRedis.Removed, inRedis.Pending
	}
	if err == nil {
		one.Letters, err = reclaim.Erase(ctx, a.redis.For(name.DB, name.Key), name.Key, func(l *reclaim.Letter) bool { return takes(l.Original(), l.Pairs) }, c.Yes)
	}
	for _, rule := range archive.Of(a.config.Rules) {
		if from, to := p.Span(); err == nil {
			var n int64
			n, err = a.trimmer.Archives.For(rule).Erase(ctx, name, from, to, func(e *archive.Entry) bool { return takes(e.ID, e.Fields()) }, c.Yes)
			one.Archived += n
		}
	}
	if err == nil {
		err = a.trimmer.Archives.Unknown(ctx, name, archive.Of(a.config.Rules))
	}
	if c.Yes && (one.purged != purged{} || err != nil || one.found && c.Key != nil) {
		a.recordOn(name, c.event(inRedis.Removal, one.purged), err)
	}
	return one, err
}

// event leaves out the values of --where, which are what is to be forgotten.
func (c *purgeCommand) event(removal trim.Removal, all purged) audit.Event {
	e := removal.Into(audit.Event{Action: audit.Purge, Entries: all.Letters + all.Archived})
	var fields []string
	for _, where := range c.Where {
		fields = append(fields, where[0])
	}
	if e.Where = strings.Join(fields, ","); c.Before != nil {
		e.Trim = rules.Trim{By: rules.ByID, ID: c.Before.ID}
	} else if c.IDs == nil && c.Where == nil && removal.Removed > 0 {
		e.Trim = rules.Trim{By: rules.ByID, ID: removal.Before}
	}
	return e
}
