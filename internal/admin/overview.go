package admin

import (
	"cmp"
	"net/http"
	"slices"

	"streamguard/internal/config"
	"streamguard/internal/ledger"
	"streamguard/internal/monitor"
	"streamguard/rules"
)

// This file is the pages from Redis's memory down to a rule.

const (
	// A page that shows several lists has the start of each.
	glimpse = 8
	// pageSize is for a list that has a page to itself.
	pageSize = 50
)

type overview struct {
	*page
	Problems     monitor.Health
	MoreProblems int
	Nodes        []node
	Trend        *plot
	Rules        ruleList
	Streams      streamList
	Refusals     []monitor.Source
}

type node struct {
	ledger.Node
	Gauges []gauge
}

func (p *page) overview() overview {
	const mostProblems = 20
	v := overview{page: p, Problems: p.Health[:min(len(p.Health), mostProblems)], MoreProblems: max(0, len(p.Health)-mostProblems)}
	var most int64
	for _, n := range p.Monitor.Trimmer.Ledger.Nodes() {
		shown := node{Node: n}
		if most += n.Max; n.Max > 0 {
			shown.Gauges = append(shown.Gauges, newGauge("maxmemory", n.Used, n.Max, config.Size))
		}
		if n.Backlogs.Limit > 0 {
			shown.Gauges = append(shown.Gauges, newGauge("max_total_backlog", n.Backlogs.Total, n.Backlogs.Limit, config.Size))
		}
		for i := range shown.Gauges {
			shown.Gauges[i].Hard = true
		}
		v.Nodes = append(v.Nodes, shown)
	}
	memory, _ := p.Monitor.Trends()
	v.Trend, v.Rules, v.Streams = newPlot(memory, most, config.Size), p.ruleList(glimpse), p.streamList(glimpse, nil)
	v.Refusals = latest(p.Monitor.Refusals.Find(func(*monitor.Refusal) bool { return true }), glimpse, 2)
	return v
}

// latest keeps the first few sources, and of each the first few refusals.
func latest(sources []monitor.Source, n, each int) []monitor.Source {
	sources = sources[:min(len(sources), n)]
	for i := range sources {
		sources[i].Latest = sources[i].Latest[:min(len(sources[i].Latest), each)]
	}
	return sources
}

type ruleList struct {
	*page
	Rows []ruleRow
	pager
}

type ruleRow struct {
	*rules.Rule
	*monitor.Totals
	Troubled bool
}

// ruleList has the rules that are in trouble first, and then the largest.
func (p *page) ruleList(size int) ruleList {
	troubled, wanted := map[string]bool{}, p.search()
	for _, problem := range p.Health {
		if problem.Rule != nil && problem.Kind.Fault() {
			troubled[problem.Rule.Name] = true
		}
	}
	var all []ruleRow
	for _, rule := range p.Monitor.Rules() {
		if wanted(rule.Name) || wanted(rule.Owner) {
			all = append(all, ruleRow{rule, p.totals(rule.Name), troubled[rule.Name]})
		}
	}
	weight := func(r ruleRow) int64 { return r.Bytes + map[bool]int64{true: rules.Unlimited}[r.Troubled] }
	slices.SortStableFunc(all, func(a, b ruleRow) int { return cmp.Compare(weight(b), weight(a)) })
	rows, at := paged(p, all, size)
	return ruleList{p, rows, at}
}

func (p *page) rules() ruleList {
	p.Title = "Rules"
	return p.ruleList(pageSize)
}

type ruleView struct {
	*page
	Row      *ruleRow
	Problems monitor.Health
	Gauges   []gauge
	Archived rules.Amount
	Trend    *plot
	Streams  streamList
	Refusals []monitor.Source
}

func (p *page) rule() ruleView {
	v, name, set := ruleView{page: p}, p.Query.Get("name"), p.Monitor.Rules()
	at := slices.IndexFunc(set, func(r *rules.Rule) bool { return r.Name == name })
	if p.Title = "Rule " + rules.Escape(name); at < 0 {
		p.status = http.StatusNotFound
		return v
	}
	rule, t := set[at], p.totals(name)
	v.Row, v.Archived = &ruleRow{Rule: rule, Totals: t}, p.Archived[name]
	v.Problems = slices.DeleteFunc(slices.Clone(p.Health), func(problem monitor.Problem) bool { return problem.Rule == nil || problem.Rule.Name != name })
	if rule.MaxTotalBytes > 0 {
		v.Gauges = append(v.Gauges, newGauge("max_total_bytes", t.Bytes, rule.MaxTotalBytes, config.Size))
	}
	v.Gauges = slices.Concat(v.Gauges, lengthGauge(&t.Longest, rule), bytesGauge(&t.Largest, rule), ageGauge(&t.Oldest, rule), backlogGauge(&t.Backlogged.Fullest, rule))
	_, trends := p.Monitor.Trends()
	v.Trend = newPlot(trends[name], rule.MaxTotalBytes, config.Size)
	v.Streams = p.streamList(glimpse, func(e *ledger.Entry) bool { return e.Rule.Name == name })
	v.Refusals = latest(p.Monitor.Refusals.Find(func(r *monitor.Refusal) bool { return r.Rule == name }), pageSize, 3)
	return v
}

type refusalList struct {
	*page
	Sources []monitor.Source
	pager
}

func (p *page) refusals() refusalList {
	p.Title = "Refusals"
	is := func(filter, value string) bool { return p.Query.Get(filter) == "" || p.Query.Get(filter) == value }
	wanted := p.search()
	sources, at := paged(p, p.Monitor.Refusals.Find(func(r *monitor.Refusal) bool {
		return is("rule", r.Rule) && is("user", r.User) && (wanted(r.Key) || wanted(r.Command) || wanted(r.Client) || wanted(r.Error))
	}), glimpse)
	return refusalList{p, sources, at}
}
