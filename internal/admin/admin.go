// Package admin serves the read-only HTTP endpoints: health, metrics and the status page.
package admin

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/time/rate"

	"streamguard/internal/monitor"
)

// A Site is what the endpoints tell of.
type Site struct {
	Version, Upstream string
	Monitor           *monitor.Monitor
	// Flags go in each command that a page offers, so that it works when pasted.
	Flags string
	// Ready asks Redis, and says why clients cannot be served.
	Ready func(context.Context) error

	lookups *rate.Limiter
}

// lookupsPerSecond bounds what visitors can ask of Redis.
const lookupsPerSecond = 10

// NewServer returns the admin server.
func NewServer(site *Site) *http.Server {
	mux := http.NewServeMux()
	site.lookups = rate.NewLimiter(lookupsPerSecond, 2*lookupsPerSecond)
	mux.Handle("GET /{$}", serve(site, "overview", (*page).overview))
	mux.Handle("GET /rules", serve(site, "rules", (*page).rules))
	mux.Handle("GET /rule", serve(site, "rule", (*page).rule))
	mux.Handle("GET /streams", serve(site, "streams", (*page).streams))
	mux.Handle("GET /stream", serve(site, "stream", (*page).stream))
	mux.Handle("GET /refusals", serve(site, "refusals", (*page).refusals))
	mux.Handle("GET /static/", http.FileServerFS(static))
	mux.Handle("GET /metrics", promhttp.HandlerFor(site.Monitor.Registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /-/healthy", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintln(w, "healthy")
	})
	mux.HandleFunc("GET /-/ready", func(w http.ResponseWriter, r *http.Request) {
		if err := site.Ready(r.Context()); err != nil {
			http.Error(w, "not ready: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ready")
	})
	return &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
}
