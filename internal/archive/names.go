package archive

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"streamguard/internal/store"
	"streamguard/rules"
)

// This file is the layout of an archive. Users store it, so later releases must read it.

// longestFolder is under what any file system or S3 server takes for one part of a path.
const longestFolder = 160

// folderOf returns the path of a stream's files, which is safe where letter case is ignored too.
func folderOf(name rules.Name) string {
	part := []byte("s-")
	for _, c := range []byte(name.Key[:min(len(name.Key), longestFolder)]) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_' {
			part = append(part, c)
		} else {
			part = fmt.Appendf(part, ".%02x", c)
		}
	}
	if len(part) > longestFolder {
		part = fmt.Appendf(nil, "h-%x", sha256.Sum256([]byte(name.Key)))
	}
	return fmt.Sprintf("db%d/%s/", name.DB, part)
}

// A File has all of a generation's archived entries that are after one ID, up to another.
type File struct {
	Path        string
	Generation  int
	After, Last rules.ID
	OldestMs    uint64 // of its first ID
	Entries     int64
	Written     time.Time // when its newest entry was archived
	Size        int64
	Run         string // of Redis, that its entries were read from; see run.go
	checksum    uint32
	Expired     bool // it is only an empty marker, for entries that were past keep
}

const (
	fileName    = "%06d_%020d-%020d_%020d-%020d_%d_%d_%d_%08x_%s_%s"
	expiredName = "%06d_%020d-%020d_expired"
)

func endedName(generation int) string { return fmt.Sprintf("%06d_ended", generation) }

func (f *File) name(unique string) string {
	return fmt.Sprintf(fileName, f.Generation, f.Last.Ms, f.Last.Seq, f.After.Ms, f.After.Seq, f.OldestMs, f.Entries, f.Written.UnixMilli(), f.checksum, cmp.Or(f.Run, unknownRun), unique+".parquet")
}

// A Folder is what an archive has of one key.
type Folder struct {
	Path       string
	Files      Files // by generation, and then by where they start
	Ended      map[int]bool
	Unfinished []store.File
	Modified   time.Time
}

func (d *Folder) add(listed store.File) {
	f, base := File{Path: listed.Name, Size: listed.Size, Written: listed.Modified}, path.Base(listed.Name)
	if listed.Modified.After(d.Modified) {
		d.Modified = listed.Modified
	}
	parts, well := strings.Split(base, "_"), true
	number := func(text string, base int) uint64 {
		n, err := strconv.ParseUint(text, base, 64)
		well = well && err == nil
		return n
	}
	id := func(text string) rules.ID {
		ms, seq, _ := strings.Cut(text, "-")
		return rules.ID{Ms: number(ms, 10), Seq: number(seq, 10)}
	}
	f.Generation = int(number(parts[0], 10))
	switch {
	case strings.HasSuffix(base, store.Unfinished):
		d.Unfinished = append(d.Unfinished, listed)
		return
	case well && base == endedName(f.Generation):
		d.Ended[f.Generation] = true
		return
	case len(parts) == 3 && parts[2] == "expired":
		f.Last, f.Expired = id(parts[1]), true
	case len(parts) == 9 && strings.HasSuffix(base, ".parquet"):
		f.Last, f.After, f.OldestMs, f.Entries = id(parts[1]), id(parts[2]), number(parts[3], 10), int64(number(parts[4], 10))
		f.Written, f.checksum, f.Run = time.UnixMilli(int64(number(parts[5], 10))), uint32(number(parts[6], 16)), parts[7]
	default:
		return
	}
	if well {
		d.Files = append(d.Files, f)
	}
}

func (d *Folder) sort() {
	slices.SortFunc(d.Files, func(a, b File) int {
		return cmp.Or(cmp.Compare(a.Generation, b.Generation), a.After.Compare(b.After), a.Last.Compare(b.Last), cmp.Compare(a.Path, b.Path))
	})
}

// Latest returns the newest generation that the folder tells of, and at least 1.
func (d *Folder) Latest() int {
	latest := 1
	for generation := range d.Ended {
		latest = max(latest, generation)
	}
	if len(d.Files) > 0 {
		latest = max(latest, d.Files[len(d.Files)-1].Generation)
	}
	return latest
}

// Generations returns the files of each that has any, oldest first.
func (d *Folder) Generations() (all []Files) {
	for rest := d.Files; len(rest) > 0; rest = rest[len(all[len(all)-1]):] {
		all = append(all, d.Generation(rest[0].Generation))
	}
	return all
}

// Generation returns the files of one.
func (d *Folder) Generation(n int) Files {
	at := func(n int) int {
		i, _ := slices.BinarySearchFunc(d.Files, n, func(f File, n int) int { return cmp.Compare(f.Generation, n) })
		return i
	}
	return d.Files[at(n):at(n+1)]
}

// Files is some of one generation's, by where they start.
type Files []File

// Last returns the end of all that they cover.
func (fs Files) Last() (last rules.ID) {
	for i := range fs {
		last = rules.MaxID(last, fs[i].Last)
	}
	return last
}

// Filled returns those that have entries.
func (fs Files) Filled() Files {
	return slices.DeleteFunc(slices.Clone(fs), func(f File) bool { return f.Entries == 0 })
}

// Amount adds the files up. What several have counts for each.
func (fs Files) Amount() (all rules.Amount) {
	for i := range fs {
		all = all.Plus(rules.Amount{Entries: fs[i].Entries, Bytes: fs[i].Size})
	}
	return all
}

// A Gap is IDs after one and up to another, whose file is missing.
type Gap struct{ After, Last rules.ID }

func (g Gap) Error() string {
	return fmt.Sprintf("the file with the entries after %s and up to %s is missing", g.After, g.Last)
}

// Gaps returns what the files should cover, up to an ID, and do not.
func (fs Files) Gaps(upTo rules.ID) (gaps []Gap) {
	var covered rules.ID
	for i := range fs {
		if covered.Before(fs[i].After) {
			gaps = append(gaps, Gap{covered, fs[i].After})
		}
		covered = rules.MaxID(covered, fs[i].Last)
	}
	if covered.Before(upTo) {
		gaps = append(gaps, Gap{covered, upTo})
	}
	return gaps
}

// Folder lists a key's.
func (a *Archive) Folder(ctx context.Context, name rules.Name) (*Folder, error) {
	folder, err := within(ctx, a, 0, func(ctx context.Context, s store.Store) (*Folder, error) {
		d := &Folder{Path: folderOf(name), Ended: map[int]bool{}}
		err := s.List(ctx, d.Path, func(page []store.File) error {
			for _, f := range page {
				d.add(f)
			}
			return nil
		})
		d.sort()
		return d, err
	})
	return folder, a.wrap(err)
}

// EachFolder hands do every key's folder, until it fails. A key that is too long for a path is
// read from a file; where none can be, named is false.
func (a *Archive) EachFolder(ctx context.Context, do func(name rules.Name, named bool, folder *Folder) error) error {
	if _, err := a.Identify(ctx, false); err != nil {
		return ignoreNone(err)
	}
	s, err := a.open()
	if err != nil {
		return a.wrap(err)
	}
	var d *Folder
	flush := func() error {
		if d == nil {
			return nil
		}
		d.sort()
		name, named := a.keyOf(ctx, d)
		return do(name, named, d)
	}
	var failure error
	err = s.List(ctx, "", func(page []store.File) error {
		for _, f := range page {
			dir, _ := path.Split(f.Name)
			if !strings.HasPrefix(dir, "db") || strings.Count(dir, "/") != 2 {
				continue
			}
			if d == nil || d.Path != dir {
				if failure = flush(); failure != nil {
					return failure
				}
				d = &Folder{Path: dir, Ended: map[int]bool{}}
			}
			d.add(f)
		}
		return nil
	})
	if err != nil {
		return cmp.Or(failure, a.wrap(err))
	}
	return flush()
}

func (a *Archive) keyOf(ctx context.Context, d *Folder) (name rules.Name, ok bool) {
	db, part, _ := strings.Cut(strings.TrimSuffix(d.Path[len("db"):], "/"), "/")
	name.DB, _ = strconv.Atoi(db)
	if escaped, plain := strings.CutPrefix(part, "s-"); plain {
		name.Key, _ = url.PathUnescape(strings.ReplaceAll(escaped, ".", "%"))
	}
	for i := len(d.Files) - 1; i >= 0 && folderOf(name) != d.Path; i-- {
		if !d.Files[i].Expired {
			if p, err := a.load(ctx, &d.Files[i]); err == nil {
				name.Key = p.key
			}
		}
	}
	return name, folderOf(name) == d.Path
}
