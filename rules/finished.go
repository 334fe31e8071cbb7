package rules

import (
	"fmt"
	"slices"
	"time"
)

// This file lets finished streams and groups go: max_idle and group_ttl.

// Notes is what Redis does not record of a stream, and the proxies keep there beside it.
type Notes struct {
	Active  time.Time       // when it was last written or read in a way that its IDs and consumers do not show
	LastID  ID              // its newest ID then, if a sweep made the note
	Waiting map[string]Wait // by group
}

// A Wait is since when a group has stood still with entries waiting for it.
type Wait struct {
	Delivered ID
	Pending   int64
	Unread    bool // some of them have not been delivered
	Since     time.Time
}

// NotesLast is how long notes must outlive their last change. Sweeps from cron may be a day apart.
func (r *Rule) NotesLast() time.Duration {
	const longest = 100 * 365 * 24 * time.Hour
	return 2*min(max(r.MaxIdle, r.GroupTTL), longest) + 7*24*time.Hour
}

// An Ending is what is finished in a stream.
type Ending struct {
	Idle      bool        // the stream is past max_idle
	Abandoned []Abandoned // the groups that are past group_ttl
	Notes     Notes       // to add
}

// An Abandoned is a group, with what it has yet to read.
type Abandoned struct {
	Group
	Unread int64
}

// Ending judges a stream that was last seen as before, which may be nil. A forecast does without
// the notes of groups, which only a sweep can make, and goes by the age of what waits for them.
func (s *Stream) Ending(before *Sighting, forecast bool) (e Ending) {
	if s.Rule.MaxIdle == 0 && s.Rule.GroupTTL == 0 || !s.Has(Kind|Ends|Floor|Clock) || !s.Exists || Skewed(s.Skew) {
		return e
	}
	if s.Rule.MaxIdle > 0 {
		e.Idle = s.idle(before, &e.Notes)
	}
	for i := range s.Groups {
		g := &s.Groups[i]
		if s.Rule.GroupTTL == 0 || g.Needs == End || !s.Has(Activity) {
			continue
		}
		if forecast && s.LooksAbandoned(g, s.Rule.GroupTTL) || !forecast && s.abandoned(g, before, &e.Notes) {
			e.Abandoned = append(e.Abandoned, Abandoned{*g, s.Unread(g)})
		}
	}
	return e
}

// Unread counts the entries that a group has yet to read.
func (s *Stream) Unread(g *Group) int64 { return s.Len - s.CountOlder(g.Delivered.Next()).Most }

// written returns the time in the newest ID, if that can be the time of a write.
func (s *Stream) written() (time.Time, bool) {
	at, dated := s.LastID.Time()
	return at, dated && !at.After(s.Now.Add(maxSkew))
}

func (s *Stream) idle(before *Sighting, notes *Notes) bool {
	at, dated := s.written()
	// A producer may choose IDs that are old, and a group may be made long after the last write.
	if before != nil && (before.LastID != s.LastID && at.Before(before.At.Add(-time.Second)) || len(s.Groups) > len(before.Groups)) {
		notes.Active, notes.LastID = s.Now, s.LastID
		return false
	}
	since := s.Now.Add(-s.Rule.MaxIdle)
	if dated && at.After(since) || !s.Has(Noted|Activity) {
		return false
	}
	if !dated && (s.Notes.LastID != s.LastID || s.Notes.Active.IsZero()) {
		notes.Active, notes.LastID = s.Now, s.LastID
		return false
	}
	read := slices.ContainsFunc(s.Groups, func(g Group) bool { return g.Idle < s.Rule.MaxIdle })
	return !read && !s.Notes.Active.After(since) && s.keeperOfAny() == "" && !s.Incomplete()
}

// LooksAbandoned reports whether a group has had no active consumer for so long, and needs an entry that is as old.
func (s *Stream) LooksAbandoned(g *Group, ttl time.Duration) bool {
	at, dated := g.Needs.Time()
	return dated && at.Before(s.Now.Add(-ttl)) && s.Has(Activity) && g.Idle >= ttl
}

// Deserted names the protected groups that have entries waiting, and that look abandoned for so long or have no consumer.
func (s *Stream) Deserted(after time.Duration) (names []string) {
	waits := func(g Group) bool { return s.Rule.Protects(g.Name) && g.Needs != End }
	if s.Len == 0 || !slices.ContainsFunc(s.Groups, waits) || !s.Has(Floor) {
		return nil
	}
	for i, g := range s.Groups {
		if waits(g) && (g.Consumers == 0 || s.LooksAbandoned(&s.Groups[i], after)) {
			names = append(names, g.Name)
		}
	}
	return names
}

// abandoned goes by a note, since neither an entry's age nor a consumer's idle time can tell: the
// group may be new, or be acknowledging a large batch.
func (s *Stream) abandoned(g *Group, before *Sighting, notes *Notes) bool {
	ttl := s.Rule.GroupTTL
	if g.Idle < min(ttl/8, time.Minute) || !s.Has(Noted) {
		return false
	}
	wait := s.Notes.Waiting[g.Name]
	now := Wait{g.Delivered, g.Pending, g.Delivered.Before(s.Last), wait.Since}
	if wait.Since.IsZero() || wait != now || before != nil && before.group(g.Name) == nil {
		if notes.Waiting == nil {
			notes.Waiting = map[string]Wait{}
		}
		now.Since = s.Now
		notes.Waiting[g.Name] = now
		return false
	}
	if g.Idle < ttl || s.Now.Sub(wait.Since) < ttl {
		return false
	}
	// A consumer that is blocked, or before 7.2 one that finds nothing, looks idle. It would have taken an unread entry.
	return wait.Unread || s.Has(Readers) && s.SinceGroupRead >= ttl
}

// Why says why the group goes, and what it loses.
func (a *Abandoned) Why() string {
	return fmt.Sprintf("the group was past group_ttl, with %d entries unread and %d pending", a.Unread, a.Pending)
}
