package inspect

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/upstream"
	"streamguard/rules"
)

// This file is the facts that tell what has happened to a stream, which only sweeps ask for.

//go:embed ends.lua
var endsSource string

func (l lookup) askEnds() {
	found := func(length, added int64, lastID, deleted, first, last string) {
		l.Len, l.Added, l.LastID, l.Deleted, l.First = length, added, parseID(lastID), parseID(deleted), rules.End
		if length > 0 {
			l.First, l.Last = parseID(first), parseID(last)
		}
	}
	if l.Large && !l.Rule.Observe {
		info := redis.NewStringSliceCmd(l.ctx, "eval", endsSource, 1, l.Key)
		l.ask(info, func() {
			ends := append(info.Val(), make([]string, 6)...) // the key may have gone
			found(int64(parseID(ends[0]).Ms), int64(parseID(ends[1]).Ms), ends[2], ends[3], ends[4], ends[5])
		})
		return
	}
	info := redis.NewXInfoStreamCmd(l.ctx, l.Key)
	l.ask(info, func() {
		ends := cmp.Or(info.Val(), &redis.XInfoStream{})
		found(ends.Length, ends.EntriesAdded, ends.LastGeneratedID, ends.MaxDeletedEntryID, ends.FirstEntry.ID, ends.LastEntry.ID)
	})
}

func (l lookup) askActivity(g *rules.Group) {
	g.Idle = rules.Forever
	if g.Consumers == 0 {
		return
	}
	consumers := redis.NewXInfoConsumersCmd(l.ctx, l.Key, g.Name)
	l.ask(consumers, func() {
		for _, c := range consumers.Val() {
			g.Idle = min(g.Idle, c.Idle)
		}
	})
}

// mostGone is as many pending IDs as are counted in one call.
const mostGone = 2000

func (l lookup) askGone(g *rules.Group) {
	head := l.Head()
	if !g.OldestPending.Before(head) {
		return
	}
	pending := redis.NewXPendingExtCmd(l.ctx, "xpending", l.Key, g.Name, g.GoneFrom.String(), head.Previous().String(), mostGone)
	l.ask(pending, func() {
		g.Gone = int64(len(pending.Val()))
		if g.Gone == mostGone && g.Delivered.Before(head) && g.GoneFrom == g.OldestPending {
			g.Gone = g.Pending
		}
	})
}

// NotesKey returns the key of a stream's notes, which is a hash. docs/lifetimes.md has its fields.
func NotesKey(key string) string { return upstream.Beside("streamguard:notes:", key) }

// MarkPrefix starts the keys of archives' marks.
const MarkPrefix = "streamguard:archive:"

// MarkKey returns where a stream's mark is. It names the database, since SWAPDB moves keys and no files.
func MarkKey(name rules.Name) string {
	return upstream.Beside(MarkPrefix+strconv.Itoa(name.DB)+":", name.Key)
}

// askMoved finds how many entries the stream's mark has counted into the archive.
func (l lookup) askMoved(into *int64) {
	moved := redis.NewSliceCmd(l.ctx, "hmget", MarkKey(l.Name), "moved")
	l.ask(moved, func() {
		if *into = 0; len(moved.Val()) > 0 {
			text, _ := moved.Val()[0].(string)
			*into, _ = strconv.ParseInt(text, 10, 64)
		}
	})
}

// NoteFields returns notes as the hash's fields and values.
func NoteFields(notes rules.Notes) (fields []string) {
	if !notes.Active.IsZero() {
		fields = append(fields, "active", fmt.Sprint(notes.Active.UnixMilli()), "last", notes.LastID.String())
	}
	for group, w := range notes.Waiting {
		fields = append(fields, "group:"+group, fmt.Sprint(w.Delivered, " ", w.Pending, " ", w.Unread, " ", w.Since.UnixMilli()))
	}
	return fields
}

func (l lookup) askNotes() {
	args := []any{"hmget", NotesKey(l.Key), "active", "last"}
	for _, g := range l.Groups {
		args = append(args, "group:"+g.Name)
	}
	notes := redis.NewSliceCmd(l.ctx, args...)
	l.ask(notes, func() {
		l.Notes = rules.Notes{Waiting: map[string]rules.Wait{}}
		for i, value := range notes.Val() {
			text, _ := value.(string)
			var w rules.Wait
			var delivered string
			var ms int64
			switch {
			case i == 0 && text != "":
				ms, _ = strconv.ParseInt(text, 10, 64)
				l.Notes.Active = time.UnixMilli(ms)
			case i == 1:
				l.Notes.LastID = parseID(text)
			case i > 1:
				if _, err := fmt.Sscan(text, &delivered, &w.Pending, &w.Unread, &ms); err == nil && ms > 0 {
					w.Delivered, w.Since = parseID(delivered), time.UnixMilli(ms)
					l.Notes.Waiting[l.Groups[i-2].Name] = w
				}
			}
		}
	})
}

var groupReader = regexp.MustCompile(` idle=(\d+) flags=(\S*) .* cmd=xreadgroup\b`)

// askReaders takes a server that will not say for one where a read is blocked.
func (l lookup) askReaders() {
	if l.clients == nil {
		l.clients = redis.NewStringCmd(l.ctx, "client", "list")
		l.cmds = append(l.cmds, l.clients)
	}
	l.afterwards(func() {
		if l.clients.Err() != nil {
			return
		}
		l.SinceGroupRead = rules.Forever
		for _, reader := range groupReader.FindAllStringSubmatch(l.clients.Val(), -1) {
			seconds, _ := strconv.Atoi(reader[1])
			if reader[2] != "N" {
				seconds = 0
			}
			l.SinceGroupRead = min(l.SinceGroupRead, time.Duration(seconds)*time.Second)
		}
	})
}

// Memory returns that of each primary that answers, by address, and the first failure.
func (r *Redis) Memory(ctx context.Context) (all map[string]rules.Memory, err error) {
	all = map[string]rules.Memory{}
	for _, node := range r.Layout().Primaries {
		info := node.DB(0).InfoMap(upstream.Repeatable(ctx), "memory")
		number := func(name string) int64 {
			n, _ := strconv.ParseInt(info.Item("Memory", name), 10, 64)
			return n
		}
		if info.Err() == nil {
			all[node.Addr] = rules.Memory{Used: number("used_memory") - number("mem_not_counted_for_evict"), Max: number("maxmemory")}
		} else if err == nil {
			err = info.Err()
		}
	}
	return all, err
}
