package admin

import (
	"bytes"
	"embed"
	"fmt"
	"html/template"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"streamguard/internal/config"
	"streamguard/internal/monitor"
	"streamguard/rules"
)

var (
	//go:embed static
	static embed.FS
	//go:embed templates
	sources embed.FS
)

var templates = template.Must(template.New("").Funcs(template.FuncMap{
	"number": humanize.Comma, "count": config.Count, "size": config.Size, "age": age, "ago": humanize.Time, "escape": rules.Escape, "describe": config.Describe,
	"state": state, "link": link, "streamLink": streamLink,
	"percent": func(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) },
	"command": func(string) string { return "" },
}).ParseFS(sources, "templates/*"))

// age gives a duration's two largest units.
func age(d time.Duration) string {
	words := strings.Fields(config.Words(max(time.Second, d.Round(time.Second))))
	return strings.Join(words[:min(4, len(words))], " ")
}

// link returns a page's address, with names and values in turn. It is relative, so the pages work under any path.
func link(page string, query ...string) string {
	values := url.Values{}
	for i := 0; i < len(query); i += 2 {
		values.Set(query[i], query[i+1])
	}
	return page + "?" + values.Encode()
}

func streamLink(name rules.Name) string {
	return link("stream", "db", strconv.Itoa(name.DB), "key", name.Key[:min(len(name.Key), rules.LongestPasted+1)])
}

// A page is one request, with what every page shows.
type page struct {
	*Site
	monitor.State
	Health  monitor.Health
	Query   url.Values
	request *http.Request
	totals  func(rule string) *monitor.Totals
	status  int

	Name, Title string
	Body        template.HTML
}

// serve returns the handler of a page, whose template is given what view returns.
func serve[View any](site *Site, name string, view func(*page) View) http.HandlerFunc {
	own := template.Must(templates.Clone()).Funcs(template.FuncMap{"command": func(command string) string {
		return strings.Replace(command, "streamguard ", "streamguard "+site.Flags+" ", 1)
	}})
	return func(w http.ResponseWriter, r *http.Request) {
		m := site.Monitor
		p := &page{Site: site, State: m.State(), Health: m.Health(), Query: r.URL.Query(), request: r, totals: m.Totals(), status: http.StatusOK, Name: name}
		var body, whole bytes.Buffer
		err := own.ExecuteTemplate(&body, name+".html", view(p))
		if p.Body = template.HTML(body.String()); err == nil { // a template has escaped it
			err = own.ExecuteTemplate(&whole, "frame.html", p)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.Header().Set("Cache-Control", "no-store")
		w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; form-action 'self'; img-src data:")
		w.WriteHeader(p.status)
		_, _ = whole.WriteTo(w) // the visitor has gone
	}
}

// A pager is where a page stands in a list.
type pager struct {
	Shown, All     int64
	Previous, Next string // links, or empty
	skip, size     int
}

func (p *page) pager(size int) pager {
	n, _ := strconv.Atoi(p.Query.Get("page"))
	return pager{skip: (min(max(1, n), 1<<20) - 1) * size, size: size}
}

// found completes a pager.
func (p *page) found(at pager, shown, all int) pager {
	to := func(n int) string {
		query, _ := url.ParseQuery(p.Query.Encode()) // a copy
		query.Set("page", strconv.Itoa(n))
		return p.Name + "?" + query.Encode()
	}
	at.Shown, at.All = int64(shown), int64(all)
	if at.skip > 0 {
		at.Previous = to(at.skip / at.size)
	}
	if at.skip+at.size < all {
		at.Next = to(at.skip/at.size + 2)
	}
	return at
}

// paged returns the page of a list that was asked for.
func paged[T any](p *page, all []T, size int) ([]T, pager) {
	at := p.pager(size)
	shown := all[min(at.skip, len(all)):min(at.skip+size, len(all))]
	return shown, p.found(at, len(shown), len(all))
}

// search returns the test of a name by what was typed: a part of it, or a glob.
func (p *page) search() func(name string) bool {
	const longest = 1024
	text := p.Query.Get("q")
	if plain, err := strconv.Unquote(`"` + text + `"`); err == nil && plain != text { // as the pages show it
		return func(name string) bool { return strings.Contains(name, plain) || strings.Contains(name, text) }
	}
	if strings.Contains(text, "*") && len(text) <= longest {
		glob := rules.NewGlob(text)
		return func(name string) bool { return strings.Contains(name, text) || glob.Match([]byte(name)) }
	}
	return func(name string) bool { return strings.Contains(name, text) }
}
