package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/inspect"
	"streamguard/internal/ledger"
	"streamguard/internal/monitor"
	"streamguard/rules"
)

// This file is the pages from a search down to a stream's consumers.

type streamList struct {
	*page
	Rows []streamRow
	pager
}

func (p *page) streamList(size int, wanted func(*ledger.Entry) bool) streamList {
	at := p.pager(size)
	found, all := p.Monitor.Trimmer.Ledger.Worst(at.skip, size, wanted)
	list := streamList{page: p, pager: p.found(at, len(found), all)}
	for _, e := range found {
		list.Rows = append(list.Rows, newStreamRow(e))
	}
	return list
}

type searchView struct {
	streamList
	Ungoverned    []rules.Name
	AllUngoverned int64
}

func (p *page) streams() (v searchView) {
	p.Title = "Streams"
	wanted, rule := p.search(), p.Query.Get("rule")
	v.streamList = p.streamList(pageSize, func(e *ledger.Entry) bool { return (rule == "" || e.Rule.Name == rule) && wanted(e.Key) })
	if p.Sweep == nil || rule != "" {
		return v
	}
	for _, name := range p.Sweep.Names {
		if wanted(name.Key) {
			if v.AllUngoverned++; len(v.Ungoverned) < pageSize {
				v.Ungoverned = append(v.Ungoverned, name)
			}
		}
	}
	return v
}

type streamView struct {
	*page
	Stream    rules.Name
	Known     bool
	Problems  monitor.Health
	Row       *streamRow // nil if no rule governs it
	Length    int64
	Err       error
	Fixes     []monitor.Fix
	Trend     *plot
	Groups    []groupRow
	Group     *groupRow // whose consumers are shown
	Consumers []redis.XInfoConsumer
	Refusals  []monitor.Source
	pager
}

// A groupRow is a group, with its bar. The widths are percentages.
type groupRow struct {
	inspect.GroupStatus
	Acked                                 int64
	AckedWidth, PendingWidth, UnreadWidth float64
	Pins, Unprotected                     bool
	Link                                  string
}

// mostConsumers is as many as Redis lists in a few milliseconds.
const mostConsumers = 5000

// stream is the one page that asks Redis, and only about a stream that a sweep has found.
func (p *page) stream() streamView {
	db, _ := strconv.Atoi(p.Query.Get("db"))
	v, m := streamView{page: p, Stream: rules.Name{DB: db, Key: p.Query.Get("key")}}, p.Monitor
	p.Title = rules.Escape(v.Stream.Key)
	e, governed := m.Trimmer.Ledger.Get(v.Stream)
	if v.Known = governed || p.Sweep != nil && slices.Contains(p.Sweep.Names, v.Stream); !v.Known {
		p.status = http.StatusNotFound
		return v
	}
	v.Problems = slices.DeleteFunc(slices.Clone(p.Health), func(problem monitor.Problem) bool { // its standing shows the others
		return problem.Stream == nil || *problem.Stream != v.Stream || !problem.Kind.Past()
	})
	var groups []inspect.GroupStatus
	if v.Err = p.lookups.Wait(p.request.Context()); v.Err == nil {
		var s *rules.Stream
		s, groups = m.Redis.Progress(p.request.Context(), v.Stream, e.Group)
		v.Length, v.Err = s.Len, s.Err
	}
	if governed {
		if v.Err == nil {
			e.Len, e.Bytes = v.Length, int64(float64(e.Bytes)*float64(v.Length)/float64(max(1, e.Len)))
		}
		v.Row, v.Fixes, v.Trend = new(newStreamRow(e)), monitor.FixesFor(&e), newPlot(m.TrendOf(v.Stream), e.Fits, entries)
	}
	var all []groupRow
	for _, g := range groups {
		all = append(all, v.newGroupRow(g))
	}
	if v.Groups, v.pager = paged(p, all, pageSize); len(v.Groups) > 0 {
		v.Group = &all[max(0, slices.IndexFunc(all, func(g groupRow) bool { return p.Query.Has("group") && g.Name == p.Query.Get("group") }))]
		v.findConsumers()
	}
	v.Refusals = latest(m.Refusals.Find(func(r *monitor.Refusal) bool { return r.DB == db && r.Key == v.Stream.Key }), glimpse, 3)
	return v
}

func (v *streamView) newGroupRow(g inspect.GroupStatus) groupRow {
	r := groupRow{GroupStatus: g, Link: streamLink(v.Stream) + "&" + link("", "group", g.Name)[1:] + "#consumers"}
	unread := min(g.Unread, v.Length)
	pending := min(g.Pending, v.Length-unread)
	r.Acked = v.Length - unread - pending
	width := func(n int64) float64 { return 100 * float64(n) / float64(max(1, v.Length)) }
	r.AckedWidth, r.PendingWidth, r.UnreadWidth = width(r.Acked), width(pending), width(unread)
	if v.Row != nil {
		r.Pins, r.Unprotected = v.Row.Backlog > 0 && v.Row.Group == g.Name, !v.Row.Rule.Protects(g.Name)
	}
	return r
}

// UnreadAt returns where that part of the bar starts.
func (r groupRow) UnreadAt() float64 { return r.AckedWidth + r.PendingWidth }

// findConsumers has those that hold most first.
func (v *streamView) findConsumers() {
	if n := v.Group.Consumers; n == 0 || n > mostConsumers {
		return
	}
	all, err := v.Monitor.Redis.For(v.Stream.DB, v.Stream.Key).XInfoConsumers(v.request.Context(), v.Stream.Key, v.Group.Name).Result()
	slices.SortStableFunc(all, func(a, b redis.XInfoConsumer) int { return cmp.Compare(b.Pending, a.Pending) })
	v.Consumers, v.Err = all[:min(len(all), pageSize)], err
}
