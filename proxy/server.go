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
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/tidwall/redcon"
	"golang.org/x/time/rate"

	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/internal/monitor"
	"streamguard/internal/reclaim"
	"streamguard/internal/streams"
)

// Parts is what a server works with. The keeper must be running while it serves.
type Parts struct {
	Redis     *streams.Redis
	Keeper    *streams.Keeper
	Reclaimer *reclaim.Reclaimer
	Audit     *audit.Log
	Monitor   *monitor.Monitor
}

// A Server proxies clients to one Redis, under the keeper's rules.
type Server struct {
	upstream  config.Address
	share     bool
	counts    bool // commands are counted and timed: there is an admin address to show it
	redis     *streams.Redis
	keeper    *streams.Keeper
	reclaimer *reclaim.Reclaimer
	audit     *audit.Log
	monitor   *monitor.Monitor
	lanes     lanes
	complain  rate.Sometimes
	draining  chan struct{}

	mu       sync.Mutex
	sessions map[*session]bool
	running  sync.WaitGroup
}

// NewServer returns a server for c's upstream.
func NewServer(c *config.Config, p Parts) *Server {
	s := &Server{
		upstream: c.Upstream.Address, share: c.ShareConnections, counts: c.Admin != config.Address{},
		redis: p.Redis, keeper: p.Keeper, reclaimer: p.Reclaimer, audit: p.Audit, monitor: p.Monitor,
		complain: rate.Sometimes{Interval: 10 * time.Second},
		draining: make(chan struct{}), sessions: map[*session]bool{},
	}
	s.lanes = lanes{dial: s.dial, monitor: p.Monitor, open: map[identity]*lane{}}
	return s
}

// Serve accepts clients until ln is closed. Call Drain after it.
func (s *Server) Serve(ln net.Listener) error {
	// Each connection is taken over as it is accepted. redcon's own reader must never see
	// a client's bytes: it has no limits, and panics on some lengths.
	takeOver := func(c redcon.Conn) bool {
		s.start(c.NetConn().(lent).Conn)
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

func (s *Server) start(conn net.Conn) {
	client, err := newSocket(conn)
	if err != nil {
		return
	}
	session := newSession(s, client)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sessions[session] = true
	s.running.Go(func() {
		s.monitor.Clients.Inc()
		session.run()
		s.monitor.Clients.Dec()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sessions, session)
	})
}

func (s *Server) dial() (*socket, error) {
	conn, err := net.DialTimeout(s.upstream.Network, s.upstream.Addr, streams.Timeout)
	if err != nil {
		s.monitor.UpstreamErrors.WithLabelValues("connect").Inc()
		s.complain.Do(func() { slog.Error("cannot reach Redis", "error", err) })
		return nil, err
	}
	return newSocket(conn)
}

func (s *Server) each(do func(*session)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for session := range s.sessions {
		do(session)
	}
}
