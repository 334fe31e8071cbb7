// Package admin serves the read-only HTTP endpoints: health, metrics and the status page.
package admin

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"streamguard/internal/monitor"
)

// A Site is what the endpoints tell of.
type Site struct {
	Version, Upstream string
	Monitor           *monitor.Monitor
	// Ready asks Redis, and says why clients cannot be served. Trouble does so without asking.
	Ready   func(context.Context) error
	Trouble func() []string
}

// NewServer returns the admin server.
func NewServer(site *Site) *http.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", site.servePage)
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
