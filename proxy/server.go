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
	"streamguard/internal/reclaim"
	"streamguard/internal/streams"
	"streamguard/rules"
)

// closeGrace is how long commands in flight get to finish when the server stops.
const closeGrace = 2 * time.Second

// A Server proxies clients to one Redis.
type Server struct {
	upstream  config.Address
	share     bool
	rules     rules.Set
	redis     *streams.Redis
	keeper    *streams.Keeper
	reclaimer *reclaim.Reclaimer
	audit     *audit.Log
	lanes     lanes
	complain  rate.Sometimes

	mu       sync.Mutex
	sessions map[*session]bool
	running  sync.WaitGroup
}

// NewServer returns a server that applies c. keeper must be running while it serves.
func NewServer(c *config.Config, redis *streams.Redis, keeper *streams.Keeper, reclaimer *reclaim.Reclaimer, log *audit.Log) *Server {
	s := &Server{
		upstream: c.Upstream.Address, share: c.ShareConnections, rules: c.Rules,
		redis: redis, keeper: keeper, reclaimer: reclaimer, audit: log,
		complain: rate.Sometimes{Interval: 10 * time.Second},
		sessions: map[*session]bool{},
	}
	s.lanes = lanes{dial: s.dial, open: map[identity]*lane{}}
	return s
}

// Serve accepts clients until ln is closed, then ends their sessions.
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
	defer s.close()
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
		session.run()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sessions, session)
	})
}

func (s *Server) dial() (*socket, error) {
	conn, err := net.DialTimeout(s.upstream.Network, s.upstream.Addr, streams.Timeout)
	if err != nil {
		s.complain.Do(func() { slog.Error("cannot reach Redis", "error", err) })
		return nil, err
	}
	return newSocket(conn)
}

func (s *Server) close() {
	s.each((*session).end)
	cutOff := time.AfterFunc(closeGrace, func() {
		s.each((*session).abort)
		s.lanes.close()
	})
	s.running.Wait()
	cutOff.Stop()
	s.lanes.close()
}

func (s *Server) each(do func(*session)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for session := range s.sessions {
		do(session)
	}
}
