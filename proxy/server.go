// Package proxy serves clients: it holds each one's protocol state, and carries verdicts out.
//
//	client ─► session ─► guard ─► verdict ─► link ─► lane, or own connection ─► Redis
//	             │         ▲                                                      ▲
//	             └─► admit, inspect, trim ────────────────────────────────────────┘
//
// A session runs on its client's loop (see package link), so it must not block: what takes a
// round trip of the proxy's own is offloaded. Replies stay in order because a client has
// unanswered commands on one link at a time, and because even a refusal takes its place in the
// queue, behind a stand-in that changes nothing.
package proxy

import (
	"crypto/tls"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"
	"golang.org/x/time/rate"

	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/internal/inspect"
	"streamguard/internal/link"
	"streamguard/internal/monitor"
	"streamguard/internal/reclaim"
	"streamguard/internal/record"
	"streamguard/internal/trim"
	"streamguard/internal/upstream"
)

// Parts is what a server works with. The trimmer must be running while it serves.
type Parts struct {
	Redis     *inspect.Redis
	Record    *record.Record
	Trimmer   *trim.Trimmer
	Reclaimer *reclaim.Reclaimer
	Audit     *audit.Log
	Monitor   *monitor.Monitor
}

// A Server proxies clients to Redis, under the rules in force.
type Server struct {
	Parts
	config    *config.Config // as it was at the start
	counts    bool           // commands are counted and timed: there is an admin address to show it
	tls       atomic.Pointer[tls.Config]
	balancers atomic.Pointer[[]netip.Prefix]
	listeners nodeListeners
	complain  rate.Sometimes
	unchecked rate.Sometimes // see enforcer.remove

	loops    []*loop
	running  sync.WaitGroup
	draining atomic.Bool
}

// A loop is a link.Loop, with the number of its clients.
type loop struct {
	*link.Loop
	clients atomic.Int64
}

// crowded is how many clients a loop takes before the next gets any. Fewer loops gather more commands in each write.
const crowded = 32

// NewServer returns a server with c's settings, that uses so many threads. Drain ends it.
func NewServer(c *config.Config, p Parts, threads int) (*Server, error) {
	s := &Server{Parts: p, config: c, counts: c.Admin != config.Address{}}
	s.complain.Interval, s.unchecked.Interval, s.listeners.server = 10*time.Second, time.Minute, s
	s.SetBalancers(c.Balancers)
	events := link.Events{DialFailed: s.dialFailed, LaneOpened: p.Monitor.Lanes.Inc, LaneClosed: func(broke bool) {
		p.Monitor.Lanes.Dec()
		if broke {
			p.Monitor.UpstreamErrors.WithLabelValues("lane").Inc()
		}
	}}
	for range threads {
		l, err := link.NewLoop(events)
		if err != nil {
			return nil, err
		}
		s.loops = append(s.loops, &loop{Loop: l})
		s.running.Go(l.Run)
	}
	return s, nil
}

func (s *Server) dialFailed(node *upstream.Node, err error) {
	s.Monitor.UpstreamErrors.WithLabelValues("connect").Inc()
	s.complain.Do(func() { slog.Error("cannot reach Redis", "error", err) })
	s.listeners.shut(node)
}

// SetTLS sets what the clients that connect from now on must speak. nil is no TLS.
func (s *Server) SetTLS(c *tls.Config) { s.tls.Store(c) }

// Serve accepts clients until ln is closed, and in a Cluster at a listener for each node too.
func (s *Server) Serve(ln net.Listener) error {
	defer s.listeners.keep(ln.Addr())()
	s.loops[0].Warm(s.Redis.Entry())
	return s.accept(ln, s.Redis.Entry)
}

func (s *Server) accept(ln net.Listener, node func() *upstream.Node) error {
	// Each connection is taken over as it is accepted. redcon's own reader must never see
	// a client's bytes: it has no limits, and panics on some lengths.
	takeOver := func(c redcon.Conn) bool {
		conn := c.NetConn().(lent).Conn
		if secure, balanced := s.tls.Load(), s.balanced(conn); secure != nil || balanced {
			go s.greet(conn, balanced, secure, node())
		} else {
			s.adopt(link.NewSocket(conn), node())
		}
		return false
	}
	front := redcon.NewServer("", func(redcon.Conn, redcon.Command) {}, takeOver, nil)
	front.AcceptError = func(err error) {
		s.cannotAccept(err)
		time.Sleep(20 * time.Millisecond)
	}
	return front.Serve(lender{ln})
}

func (s *Server) cannotAccept(err error) {
	s.complain.Do(func() { slog.Error("cannot accept a client", "error", err) })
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

func (s *Server) adopt(socket *link.Socket, node *upstream.Node) {
	l := slices.MinFunc(s.loops, func(a, b *loop) int { return int(max(a.clients.Load(), crowded-1) - max(b.clients.Load(), crowded-1)) })
	l.clients.Add(1)
	running := l.Post(func() {
		err := l.Adopt(socket, node, func(c *link.Client) link.Session { return newSession(s, l, c) })
		if err != nil {
			l.clients.Add(-1)
			s.cannotAccept(err)
		}
	})
	if !running {
		socket.Discard()
	}
}

// Drain ends every session between commands, and cuts off those that outlast timeout.
func (s *Server) Drain(timeout time.Duration) {
	s.draining.Store(true)
	for _, l := range s.loops {
		l.Each((*link.Client).Drain)
		l.Stop()
		defer time.AfterFunc(timeout, func() { l.Each((*link.Client).Abort) }).Stop()
	}
	s.running.Wait()
}
