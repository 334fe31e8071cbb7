package admin

import (
	_ "embed"
	"fmt"
	"html/template"
	"log/slog"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"streamguard/internal/monitor"
	"streamguard/internal/sweep"
	"streamguard/rules"
)

//go:embed page.html
var pageSource string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"number":  humanize.Comma,
	"ago":     humanize.Time,
	"escape":  rules.Escape,
	"percent": func(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) },
	"round":   func(d time.Duration) time.Duration { return d.Round(time.Second) },
}).Parse(pageSource))

type page struct {
	*Site
	monitor.State
	Problems []string
	Rows     []row
	Streams  int64
}

// A row is a stream, with its bar. The widths are percentages.
type row struct {
	sweep.Status
	Acked, Pending, Unread                int64
	AckedWidth, PendingWidth, UnreadWidth float64
	LimitAt                               float64
}

func newRow(s sweep.Status) row {
	r := row{Status: s}
	if len(s.Groups) > 0 { // the bar shows the group that is furthest behind
		r.Unread = min(s.Groups[0].Unread, s.Length)
		r.Pending = min(s.Groups[0].Pending, s.Length-r.Unread)
	}
	r.Acked = s.Length - r.Unread - r.Pending
	width := func(n int64) float64 { return 100 * float64(n) / float64(max(1, s.Length, s.Fits)) }
	r.AckedWidth, r.PendingWidth, r.UnreadWidth, r.LimitAt = width(r.Acked), width(r.Pending), width(r.Unread), width(s.Fits)
	return r
}

func (site *Site) page() *page {
	p := &page{Site: site, State: site.Monitor.State(), Problems: site.Trouble()}
	if p.ReloadError != "" {
		p.Problems = append(p.Problems, "The config file was not reloaded, and the old rules still apply. Run streamguard check.")
	}
	if p.SweepError != "" {
		p.Problems = append(p.Problems, "Sweeps are failing: "+p.SweepError)
	}
	if p.Sweep == nil {
		return p
	}
	var all sweep.Totals
	for _, t := range p.Sweep.ByRule {
		p.Streams, all.Full, all.InDoubt = p.Streams+t.Streams, all.Full+t.Full, all.InDoubt+t.InDoubt
	}
	note := func(n int64, what string) {
		if n > 0 {
			p.Problems = append(p.Problems, english.Plural(int(n), "stream", "")+" "+what+".")
		}
	}
	note(all.Full, "at max_backlog")
	note(all.InDoubt, "with a warning")
	for _, s := range p.Sweep.Worst {
		p.Rows = append(p.Rows, newRow(s))
	}
	return p
}

func (site *Site) servePage(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:")
	if err := pageTemplate.Execute(w, site.page()); err != nil {
		slog.Debug("the status page was not sent whole", "error", err)
	}
}
