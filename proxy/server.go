// Package proxy is the data path.
//
//	                    ┌─ shared lane ────┐
//	client ─► session ──┤                  ├─► Redis
//	   ▲        │ ▲     └─ own connection ─┘     │
//	   │        ▼ │                              │
//	   │   rules, streams                        │
//	   └───────────── the link's reader ◄────────┘
//
// A session is one goroutine that reads a client's commands, applies the policy and sends
// each on a link: a lane that many clients share, or the client's own connection. With
// each command it queues an expectation. The link's goroutine matches replies to these and
// writes them straight to the clients, never waiting for a slow one.
//
// Replies stay in order because a session has unanswered commands on one link at a time,
// and because even a refusal takes its place in the queue, behind a harmless substitute.
package proxy

import (
	"crypto/tls"
	"log/slog"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"
	"golang.org/x/time/rate"

	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/internal/monitor"
	"streamguard/internal/reclaim"
	"streamguard/internal/streams"
	"streamguard/internal/upstream"
)

// Parts is what a server works with. The keeper must be running while it serves.
type Parts struct {
	Redis     *streams.Redis
	Keeper    *streams.Keeper
	Reclaimer *reclaim.Reclaimer
	Audit     *audit.Log
	Monitor   *monitor.Monitor
}

// A Server proxies clients to Redis, under the keeper's rules.
type Server struct {
	Parts
	config   *config.Config // as it was at the start
	counts   bool           // commands are counted and timed: there is an admin address to show it
	tls      atomic.Pointer[tls.Config]
	lanes    lanes
	doors    doors
	complain rate.Sometimes
	draining chan struct{}

	mu       sync.Mutex
	sessions map[*session]bool
	running  sync.WaitGroup
}

// NewServer returns a server with c's settings.
func NewServer(c *config.Config, p Parts) *Server {
	s := &Server{
		Parts: p, config: c, counts: c.Admin != config.Address{}, complain: rate.Sometimes{Interval: 10 * time.Second},
		draining: make(chan struct{}), sessions: map[*session]bool{},
	}
	s.lanes = lanes{dial: s.dial, monitor: p.Monitor, stripes: runtime.GOMAXPROCS(0), open: map[laneName]*lane{}}
	return s
}

// SetTLS sets what the clients that connect from now on must speak. nil is no TLS.
func (s *Server) SetTLS(c *tls.Config) { s.tls.Store(c) }

// Serve accepts clients until ln is closed, and in a Cluster at a door for each node too. Call Drain after it.
func (s *Server) Serve(ln net.Listener) error {
	defer s.keepDoors(ln.Addr())()
	return s.accept(ln, s.Redis.Entry)
}

func (s *Server) accept(ln net.Listener, node func() *upstream.Node) error {
	// Each connection is taken over as it is accepted. redcon's own reader must never see
	// a client's bytes: it has no limits, and panics on some lengths.
	takeOver := func(c redcon.Conn) bool {
		s.start(c.NetConn().(lent).Conn, node())
		return false
	}
	front := redcon.NewServer("", func(redcon.Conn, redcon.Command) {}, takeOver, nil)
	front.AcceptError = func(err error) {
		s.complain.Do(func() { slog.Error("cannot accept a client", "error", err) })
		time.Sleep(20 * time.Millisecond)
	}
	return front.Serve(lender{ln})
}

// A lender's connections outlive redcon's hold on them.
type lender struct{ net.Listener }

func (l lender) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	return lent{c}, err
}

type lent struct{ net.Conn }

func (lent) Write(b []byte) (int, error) { return len(b), nil }
func (lent) Close() error                { return nil }

func (s *Server) start(conn net.Conn, node *upstream.Node) {
	client, err := newSocket(conn)
	if err != nil {
		return
	}
	session := newSession(s, client, node)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions[session] = true
	s.running.Go(func() {
		s.Monitor.Clients.Inc()
		session.run()
		s.Monitor.Clients.Dec()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sessions, session)
	})
}

func (s *Server) each(do func(*session)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for session := range s.sessions {
		do(session)
	}
}
