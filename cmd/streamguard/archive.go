package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"streamguard/internal/archive"
	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/rules"
)

type archiveCommand struct {
	List    archiveList    `cmd:"" help:"Show the streams that have archived entries."`
	Read    archiveRead    `cmd:"" help:"Write a stream's archived entries as JSON lines."`
	Restore archiveRestore `cmd:"" help:"Copy archived entries to a stream, with their IDs."`
	Verify  archiveVerify  `cmd:"" help:"Find missing and damaged files."`
	Adopt   archiveAdopt   `cmd:"" help:"Put the archive that a rule now leads to on record, in place of another."`
}

type folderFunc func(in *archive.Archive, name rules.Name, named bool, d *archive.Folder) error

// eachFolder hands do every key's folder, in each of the config's archives.
func (a *app) eachFolder(ctx context.Context, do folderFunc) error {
	for _, rule := range archive.Of(a.config.Rules) {
		in := a.trimmer.Archives.For(rule)
		if err := in.EachFolder(ctx, func(name rules.Name, named bool, d *archive.Folder) error { return do(in, name, named, d) }); err != nil {
			return err
		}
	}
	return nil
}

// foldersOf is eachFolder for one key, whether or not it has files. The archive of the key's own rule is first.
func (a *app) foldersOf(ctx context.Context, name rules.Name, do folderFunc) error {
	set := a.config.Rules
	if own := set.Matcher().For(name.DB, []byte(name.Key)); own != nil {
		set = append(rules.Set{own}, set...)
	}
	for _, rule := range archive.Of(set) {
		in := a.trimmer.Archives.For(rule)
		d, err := in.Find(ctx, name)
		if err == nil {
			err = do(in, name, true, d)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// archives is for a verb that only reads them, and so can do without Redis.
func (f *Flags) archives(ctx context.Context, do func(*app) error) error {
	return f.reading(ctx, func(a *app, unreachable error) error {
		if archive.Of(a.config.Rules) == nil {
			return fmt.Errorf("no rule in %s has an archive; add a [rule.archive] table, or set --config", f.path())
		}
		if unreachable != nil {
			fmt.Fprintf(os.Stderr, "This goes by the files alone, so it cannot tell if the newest are missing: %v\n", unreachable)
		}
		return do(a)
	})
}

// someKeys is one stream, or all.
type someKeys struct {
	Key  *string  `arg:"" optional:"" help:"Only this stream."`
	DB   database `help:"That stream's database (default 0)." placeholder:"N"`
	JSON bool     `help:"Report as JSON."`
}

func (k *someKeys) each(ctx context.Context, a *app, do folderFunc) error {
	if k.Key != nil {
		return a.foldersOf(ctx, rules.Name{DB: int(k.DB), Key: *k.Key}, do)
	}
	return a.eachFolder(ctx, do)
}

func keyOf(name rules.Name, named bool, d *archive.Folder) string {
	if !named {
		return "? " + rules.Escape(d.Path)
	}
	return rules.Escape(name.Key)
}

type archiveList struct{ someKeys }

func (*archiveList) Help() string {
	return `A key has a new generation each time that a client removes it. Clients read only the newest.

Examples:

	streamguard archive list
	streamguard archive list orders:eu --json`
}

type listedHistory struct {
	DB         int    `json:"db"`
	Key        string `json:"key"`
	Generation int    `json:"generation"`
	Ended      bool   `json:"ended"`
	Entries    int64  `json:"entries"`
	Files      int    `json:"files"`
	Bytes      int64  `json:"bytes"`
	OldestMs   uint64 `json:"oldest_ms"`
	Last       string `json:"last_id"`
}

func (c *archiveList) Run(ctx context.Context, flags *Flags) error {
	return flags.archives(ctx, func(a *app) error {
		all, progress := []listedHistory{}, newProgress("streams", unknown)
		err := c.each(ctx, a, func(_ *archive.Archive, name rules.Name, named bool, d *archive.Folder) error {
			for _, files := range d.Generations() {
				if files = files.Filled(); len(files) > 0 {
					sum, n := files.Amount(), files[0].Generation
					all = append(all, listedHistory{name.DB, keyOf(name, named, d), n, d.Ended[n], sum.Entries, len(files), sum.Bytes, files[0].OldestMs, files.Last().String()})
				}
			}
			progress.add(1)
			return ctx.Err()
		})
		if progress.clear(); err != nil {
			return err
		}
		var text strings.Builder
		table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		fmt.Fprintf(table, "DB\tSTREAM\tGENERATION\t%13s\t%5s\t%9s\tFROM\tTO", "ENTRIES", "FILES", "SIZE")
		for _, h := range all {
			last, _ := rules.ParseID([]byte(h.Last))
			fmt.Fprintf(table, "\n%d\t%s\t%d%s\t%13s\t%5d\t%9s\t%s\t%s", h.DB, h.Key, h.Generation, map[bool]string{true: " (ended)"}[h.Ended],
				humanize.Comma(h.Entries), h.Files, config.Size(h.Bytes), cmp.Or(timeOf(rules.ID{Ms: h.OldestMs}), fmt.Sprint(h.OldestMs)), cmp.Or(timeOf(last), h.Last))
		}
		if _ = table.Flush(); len(all) == 0 { // a builder takes every write
			return report(c.JSON, all, "Nothing is archived.")
		}
		return report(c.JSON, all, text.String())
	})
}

// timeOf returns the time in an ID, or "".
func timeOf(id rules.ID) string {
	if at, dated := id.Time(); dated {
		return at.UTC().Format("2006-01-02T15:04:05.000Z")
	}
	return ""
}

type archiveVerify struct{ someKeys }

func (*archiveVerify) Help() string {
	return `It reads every file whole, and exits with 1 if one is missing or damaged.

Examples:

	streamguard archive verify
	streamguard archive verify orders:eu`
}

type verifyResult struct {
	Files   int             `json:"files"`
	Entries int64           `json:"entries"`
	Faults  []verifiedFault `json:"faults"`
}

type verifiedFault struct {
	DB    int    `json:"db"`
	Key   string `json:"key"`
	Fault string `json:"fault"`
}

func (c *archiveVerify) Run(ctx context.Context, flags *Flags) error {
	return flags.archives(ctx, func(a *app) error {
		result, progress, text := verifyResult{Faults: []verifiedFault{}}, newProgress("files", unknown), &strings.Builder{}
		type place struct {
			in *archive.Archive
			rules.Name
		}
		seen := map[place]bool{}
		verify := func(in *archive.Archive, name rules.Name, named bool, d *archive.Folder) error {
			faults, err := in.Verify(ctx, name, named, d)
			for _, fault := range faults {
				result.Faults = append(result.Faults, verifiedFault{name.DB, keyOf(name, named, d), fault.Error()})
				fmt.Fprintf(text, "%s (database %d): %v\n", keyOf(name, named, d), name.DB, fault)
			}
			files := d.Files.Filled()
			result.Files, result.Entries, seen[place{in, name}] = result.Files+len(files), result.Entries+files.Amount().Entries, true
			progress.add(int64(len(files)))
			return err
		}
		err := c.each(ctx, a, verify)
		for _, rule := range archive.Of(a.config.Rules) { // a whole folder may be missing
			if in := a.trimmer.Archives.For(rule); err == nil && c.Key == nil {
				err = in.Marked(ctx, func(name rules.Name) error {
					if seen[place{in, name}] {
						return nil
					}
					return verify(in, name, true, &archive.Folder{})
				})
			}
		}
		if progress.clear(); err != nil {
			return err
		}
		fmt.Fprintf(text, "Files read: %s, with %s entries. Faults: %d.", humanize.Comma(int64(result.Files)), humanize.Comma(result.Entries), len(result.Faults))
		if len(result.Faults) > 0 {
			err = errors.New("the archive is not whole; put those files back from a backup, under the same names")
		}
		return errors.Join(err, report(c.JSON, result, text.String()))
	})
}

type archiveAdopt struct {
	Rule string `arg:"" help:"The rule's name, as in the config."`
	consent
	JSON bool `help:"Report as JSON."`
}

func (*archiveAdopt) Help() string {
	return `It is for an archive that is lost, or left behind on purpose. One that is moved with all its files needs none.

Example:

	streamguard archive adopt orders --yes`
}

type adoptResult struct {
	Applied bool `json:"applied"`
}

func (c *archiveAdopt) Run(ctx context.Context, flags *Flags) error {
	return flags.previewed(ctx, c.Yes, func(a *app) error {
		at, err := a.ruleNamed(c.Rule)
		if err != nil {
			return err
		}
		rule := a.config.Rules[at]
		if rule.Archive == nil {
			return fmt.Errorf("rule %s has no archive", rules.Quote(c.Rule))
		}
		in := a.trimmer.Archives.For(rule)
		if c.Yes {
			if err = a.audit.Writable(); err == nil {
				err = in.Adopt(ctx)
				a.recordOperator(audit.Event{Action: audit.Adopt, Rule: rule.Name}, err)
			}
		}
		if err != nil {
			return err
		}
		return report(c.JSON, adoptResult{c.Yes}, c.advise(fmt.Sprintf("The archive at %s %s for rule %s. Clients then read no history that is only in another.",
			in, c.tense("put on record"), rules.Quote(c.Rule))))
	})
}
