package archive

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/inspect"
	"streamguard/rules"
)

var (
	//go:embed mark.lua
	markSource string
	markScript = redis.NewScript(markSource)
	//go:embed record.lua
	recordSource string
	recordScript = redis.NewScript(recordSource)
)

// A Mark is what Redis holds of a stream's history. Every entry that a limit has removed is at
// or before UpTo, and every one in Redis after it.
type Mark struct {
	Archive    string
	Generation int // of the key: each time that it is deleted, or made again with lower IDs, starts another
	UpTo       rules.ID
	Run        string   // of Redis, in which it was last checked against the files
	Ahead      rules.ID // files of earlier runs reach up to here
	Revision   string   // changes with anything but UpTo; empty if there is no mark
	Ended      bool     // a client has removed the key, and the files do not say so yet
}

const (
	// MarkLasts is how long a mark outlives its last change and its stream, and emptyLasts if there is no history.
	MarkLasts, emptyLasts = 7 * 24 * time.Hour, 10 * time.Minute
)

func askMark(ctx context.Context, name rules.Name) *redis.SliceCmd {
	return redis.NewSliceCmd(ctx, "hmget", inspect.MarkKey(name), "archive", "generation", "upto", "revision", "ended", "run", "ahead")
}

func markOf(reply *redis.SliceCmd) (m Mark, err error) {
	values, err := reply.Result()
	if err != nil {
		return m, err
	}
	text := func(i int) string {
		s, _ := values[i].(string)
		return s
	}
	m.Archive, m.Revision, m.Ended = text(0), text(3), text(4) == "1"
	m.Generation, _ = strconv.Atoi(text(1))
	m.UpTo, _ = rules.ParseID([]byte(text(2)))
	m.Ahead, _ = rules.ParseID([]byte(text(6)))
	m.Run = text(5)
	return m, nil
}

// A History is a stream in Redis, with what its limits have removed.
type History struct {
	*Archive
	rules.Name
	Mark
	erased    rules.ID // see rules.Rule.Erased
	opened    time.Time
	resumed   bool     // so the next row group is read ahead
	readAhead rules.ID // of the one that ends here
	entrySize int64    // of the last that it gave
	batch     int64    // how many entries to ask Redis for
}

func (a *Archive) mark(ctx context.Context, name rules.Name) (Mark, error) {
	if a.redis.Mode == inspect.Offline {
		return Mark{}, nil
	}
	reply := askMark(ctx, name)
	a.redis.Share(name, reply)
	m, err := markOf(reply)
	if err == nil {
		a.noteMark(name, &m)
	}
	return m, err
}

// oldest returns the stream's oldest entry in Redis, if there is one up to an ID.
func (a *Archive) oldest(ctx context.Context, name rules.Name, upTo rules.ID) ([]Entry, error) {
	reply := redis.NewRawCmd(ctx, "xrange", name.Key, "-", upTo.String(), "count", 1)
	a.redis.Share(name, reply)
	return entriesOf(reply)
}

// OpenFrom is Open for reading from an ID on. Where the mark shows that Redis has all of that, the store is not touched.
func (a *Archive) OpenFrom(ctx context.Context, name rules.Name, rule *rules.Rule, from rules.ID) (*History, error) {
	m, err := a.mark(ctx, name)
	if m.Ended {
		m.UpTo, m.Ahead = rules.ID{}, rules.ID{}
	}
	if err != nil || m.Revision != "" && m.UpTo.Before(from) && m.Ahead.Before(from) {
		return &History{Archive: a, Name: name, Mark: m, erased: rule.Erased(time.Now()), batch: 1}, err
	}
	return a.Open(ctx, name, rule)
}

// Resume readies a history for the page that follows its last. It reports false if it must be opened again.
func (h *History) Resume(ctx context.Context) bool {
	if time.Since(h.opened) > trustFor {
		return false
	}
	m, err := h.mark(ctx, h.Name)
	if h.resumed = err == nil && m.Revision == h.Revision; h.resumed {
		h.Mark = m
	}
	return h.resumed
}

const mostTries = 8

var errChanging = errors.New("the stream's history keeps changing; try again")

// Open returns a stream's history, and rebuilds its mark from the files if need be.
func (a *Archive) Open(ctx context.Context, name rules.Name, rule *rules.Rule) (*History, error) {
	id, err := a.Identify(ctx, false)
	for tries := 0; err == nil && tries < mostTries; tries++ {
		h := &History{Archive: a, Name: name, opened: time.Now(), erased: rule.Erased(time.Now()), batch: 1}
		var current bool
		if current, err = h.check(ctx, id); current && err == nil {
			return h, nil
		}
	}
	return nil, cmp.Or(err, errChanging)
}

// check reads the mark, and replaces one that is missing or outdated. It reports false if another process has changed it meanwhile.
func (h *History) check(ctx context.Context, id string) (_ bool, err error) {
	run, err := h.run(ctx, h.Name)
	if err == nil {
		h.Mark, err = h.mark(ctx, h.Name)
	}
	if err != nil {
		return false, err
	}
	old := h.Mark
	if old.Archive != "" && old.Archive != id && !h.replaced(ctx, old.Archive) {
		return false, h.wrap(fmt.Errorf("this stream's history is in another archive, which has the ID %s", rules.Escape(old.Archive)))
	}
	var reused []Entry
	if old.Archive == id && !old.Ended {
		if reused, err = h.oldest(ctx, h.Name, old.UpTo); err != nil || len(reused) == 0 && old.Run == run {
			return true, err
		}
	}

	h.Mark.Archive = id
	folder, err := h.Folder(ctx, h.Name)
	if err := cmp.Or(err, h.stillThere(ctx)); err != nil {
		return false, err
	}
	h.Mark = Mark{Archive: id, Generation: folder.Latest(), Revision: rand.Text(), Run: run}
	files, over := folder.Generation(h.Generation), folder.Ended[h.Generation] || old.Ended || len(reused) > 0
	switch {
	case over:
	case old.Archive != id:
		over, err = h.findPlace(ctx, files)
	case old.Generation >= h.Generation: // only the run is new
		h.Generation, h.UpTo, files = old.Generation, old.UpTo, folder.Generation(old.Generation)
	default: // Redis is back from before the key was removed
		over = true
	}
	if now, failure := h.mark(ctx, h.Name); err != nil || failure != nil || now != old { // the listing may have a later generation's files
		return false, cmp.Or(err, failure)
	}
	if over && (len(files) > 0 || folder.Ended[h.Generation]) {
		if err := h.put(ctx, folder.Path+endedName(h.Generation), nil); err != nil {
			return false, err
		}
		h.Generation, h.UpTo, files = h.Generation+1, rules.ID{}, nil
	}
	h.Ahead = slices.DeleteFunc(slices.Clone(files), func(f File) bool { return f.Run == run }).Last()
	lasts := MarkLasts
	if h.UpTo == (rules.ID{}) && len(files) == 0 {
		lasts = emptyLasts
	}
	h.noteMark(h.Name, &h.Mark)
	return h.changeMark(ctx, h.Name, old.Revision, lasts, "revision", h.Revision, "archive", id, "key", h.Key,
		"generation", strconv.Itoa(h.Generation), "upto", h.UpTo.String(), "ended", "0", "run", run, "ahead", h.Ahead.String(), "was", old.UpTo.String())
}

// findPlace sets UpTo where there is no mark to go by, or reports that the key's history is over.
func (h *History) findPlace(ctx context.Context, files Files) (over bool, err error) {
	if len(files) == 0 {
		return false, nil
	}
	if over, err = h.flushed(ctx, h.Name); over || err != nil {
		return over, err
	}
	h.UpTo = files.Last()
	first, err := h.oldest(ctx, h.Name, h.UpTo)
	if err != nil || len(first) == 0 {
		return false, err
	}
	// Either the key was made again, or Redis has lost trims or a writer died before its own.
	same, err := h.fromFiles(ctx, first[0].ID, first[0].ID, 1, false)
	if err != nil || len(same) == 0 || !bytes.Equal(same[0].Raw, first[0].Raw) {
		return true, err
	}
	before, err := h.fromFiles(ctx, rules.ID{}, first[0].ID.Previous(), 1, true)
	if h.UpTo = (rules.ID{}); len(before) > 0 {
		h.UpTo = before[0].ID
	}
	return false, err
}

func (a *Archive) changeMark(ctx context.Context, name rules.Name, revision string, lasts time.Duration, fields ...string) (bool, error) {
	args := append([]string{revision, strconv.FormatInt(lasts.Milliseconds(), 10)}, fields...)
	return markScript.Run(ctx, a.redis.For(name.DB, name.Key), []string{inspect.MarkKey(name)}, args).Bool()
}

// entriesOf reads a reply to XRANGE. A key that holds no stream has no entries.
func entriesOf(cmd *redis.RawCmd) ([]Entry, error) {
	reply, err := inspect.Raw(cmd)
	if inspect.Absent(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return ParseEntries(reply), nil
}
