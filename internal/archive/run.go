package archive

import (
	"context"
	"regexp"
	"slices"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/inspect"
	"streamguard/rules"
)

// A restart or a failover can rewind Redis, and starts another run. Files say which run they are
// from, and that tells two kinds of overlap apart. Within a run, an entry that one file lacks was
// deleted on purpose, while another file's writer failed to trim it. Across runs, Redis has lost it.

// unknownRun is that of a server that will not say, and of a file that has several merged.
const unknownRun = "0"

// run returns that of a key's server. Its replication ID changes with each.
func (a *Archive) run(ctx context.Context, name rules.Name) (string, error) {
	info := redis.NewStringCmd(ctx, "info", "replication")
	a.redis.Share(name, info)
	if id := replicationID.FindStringSubmatch(info.Val()); id != nil {
		return id[1], nil
	} else if inspect.Denied(info.Err()) {
		return unknownRun, nil
	}
	return unknownRun, info.Err()
}

var replicationID = regexp.MustCompile(`master_replid:([0-9a-f]{8})`)

func (f *File) sameRun(other *File) bool { return f.Run == other.Run && f.Run != unknownRun }

func (f *File) covers(id rules.ID) bool { return f.After.Before(id) && !f.Last.Before(id) }

// rivalled reports whether a file overlaps one of another run. Merging those could lose one of two entries with the same ID.
func (fs Files) rivalled() map[string]bool {
	found := map[string]bool{}
	for i := range fs {
		for j := i + 1; j < len(fs) && fs[j].After.Before(fs[i].Last); j++ {
			if fs[i].Run != fs[j].Run && fs[i].Run != unknownRun && fs[j].Run != unknownRun && !fs[i].Expired && !fs[j].Expired {
				found[fs[i].Path], found[fs[j].Path] = true, true
			}
		}
	}
	return found
}

// Rewound reports whether the archive is known to have entries of a stream that Redis has lost, among those that it still has.
func (as *Archives) Rewound(name rules.Name) bool {
	_, rewound := as.rewound.Load(name)
	return rewound
}

func (as *Archives) noteMark(name rules.Name, m *Mark) {
	if m.UpTo.Before(m.Ahead) && !m.Ended {
		as.rewound.Store(name, nil)
	} else {
		as.rewound.Delete(name)
	}
}

// withLost adds such entries to a page from Redis, which is in the order of the read.
func (h *History) withLost(ctx context.Context, live []Entry, from, to rules.ID, most int64, newest bool) ([]Entry, error) {
	from, upTo := rules.MaxID(from, h.UpTo.Next()), rules.MinID(to, h.Ahead)
	if upTo.Before(from) {
		return live, nil
	}
	if _, dated := h.Ahead.Time(); !dated { // a producer may yet use those IDs again
		last, err := entriesOf(h.redis.For(h.DB, h.Key).DoRaw(ctx, "xrevrange", h.Key, "+", "-", "count", 1))
		if err != nil || len(last) == 0 {
			return live, err
		}
		upTo = rules.MinID(upTo, last[0].ID)
	}
	var lost []Entry
	err := h.withFiles(ctx, func(files Files, _ rules.ID) (err error) {
		lost, err = h.page(ctx, slices.DeleteFunc(slices.Clone(files), func(f File) bool { return f.Run == h.Run }), from, upTo, newest)
		return err
	})
	if err != nil || len(lost) == 0 {
		return live, err
	}
	// Either may go on beyond its page, so the result ends where the first of them does.
	all, ends := union(live, lost), []rules.ID{lost[len(lost)-1].ID}
	if newest {
		slices.Reverse(all)
		ends[0] = lost[0].ID
	}
	if len(live) > 0 {
		ends = append(ends, live[len(live)-1].ID)
	}
	n := 1 + slices.IndexFunc(all, func(e Entry) bool { return slices.Contains(ends, e.ID) })
	return all[:min(int64(n), most)], nil
}
