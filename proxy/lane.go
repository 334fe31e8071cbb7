package proxy

import (
	"bytes"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"streamguard/internal/monitor"
	"streamguard/internal/upstream"
)

const (
	// A session has at most laneWindow commands and about laneBytes on a lane at a time,
	// and sends a request over largeRequest on its own connection.
	// The window starts small, so that a client that does not read shows it early.
	firstWindow  = 32
	laneWindow   = 1024
	laneBytes    = 1 << 20
	largeRequest = 32 << 10

	// One goroutine writes all of a lane's replies, so once it is crowded its identity gets
	// another, up to one for each thread.
	crowded = 32

	// mostLanes bounds the lanes that one client keeps open by changing its identity.
	mostLanes = 16
	// laneRetry is how long a client stays on its own after a lane would not open for it.
	laneRetry = 30 * time.Second
)

// An identity is all the connection state that commands on a lane depend on.
type identity struct {
	loggedIn       bool
	user, password string
	db             int
	resp3          bool
}

// A laneName is who may share a lane.
type laneName struct {
	node *upstream.Node
	identity
	stripe int // see crowded
}

// A lane is a link that the clients of one identity and node share.
type lane struct {
	*link  // nil until opened is closed, and afterwards if it would not open
	id     laneName
	opened chan struct{}

	members int // guarded by lanes.mu
}

type lanes struct {
	dial    func(*upstream.Node) (*socket, error)
	monitor *monitor.Monitor
	stripes int

	mu   sync.Mutex
	open map[laneName]*lane
}

// join returns the lane for id, opening it if need be, or nil. The caller must have been
// accepted by Redis as id, and must leave the lane when it ends.
func (ls *lanes) join(id laneName) *lane {
	ls.mu.Lock()
	id = ls.roomiest(id)
	l := ls.open[id]
	opener := l == nil || isClosed(l.opened) && (l.link == nil || !l.alive())
	if opener {
		l = &lane{id: id, opened: make(chan struct{})}
		ls.open[id] = l
	}
	l.members++
	ls.mu.Unlock()

	if opener {
		if conn, err := ls.logIn(id); err != nil {
			slog.Debug("a lane would not open, so its client stays on its own connection", "error", err)
			ls.remove(l, true)
		} else {
			l.link = newLink(conn, nil)
			go ls.tend(l)
		}
		close(l.opened)
	}
	if <-l.opened; l.link == nil {
		return nil
	}
	return l
}

func (ls *lanes) roomiest(id laneName) (best laneName) {
	fewest := math.MaxInt
	for id.stripe = range ls.stripes {
		if l := ls.open[id]; l == nil || l.members < crowded {
			return id
		} else if l.members < fewest {
			best, fewest = id, l.members
		}
	}
	return best
}

// logIn opens a connection with the client's credentials, never the proxy's.
func (ls *lanes) logIn(id laneName) (*socket, error) {
	conn, err := ls.dial(id.node)
	if err != nil {
		return nil, err
	}
	hello := []string{"HELLO", "2"}
	if id.resp3 {
		hello[1] = "3"
	}
	if id.loggedIn {
		hello = append(hello, "AUTH", id.user, id.password)
	}
	handshake := [][]string{append(hello, "SETNAME", "streamguard-lane")}
	if id.db != 0 {
		handshake = append(handshake, []string{"SELECT", strconv.Itoa(id.db)})
	}
	for _, command := range handshake {
		reply, err := exchange(conn, command...)
		if err == nil && failed(reply) {
			err = fmt.Errorf("%s: %s", command[0], bytes.TrimSpace(reply))
		}
		if err != nil {
			conn.close()
			return nil, err
		}
	}
	return conn, nil
}

// tend keeps Redis's idle timeout off a lane, and closes the lane once it has no members.
func (ls *lanes) tend(l *lane) {
	tick := time.NewTicker(upstream.KeepAliveEvery)
	defer tick.Stop()
	ls.monitor.Lanes.Inc()
	defer ls.monitor.Lanes.Dec()
	for {
		select {
		case <-l.closed:
			ls.monitor.UpstreamErrors.WithLabelValues("lane").Inc()
			ls.remove(l, true)
			return
		case <-tick.C:
		}
		if ls.remove(l, false) {
			l.conn.close()
			return
		}
		l.submit(upstream.KeepAlive, nil)
	}
}

// remove stops l from being joined, if it is broken or unused, and reports whether it is.
func (ls *lanes) remove(l *lane, broken bool) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	gone := broken || l.members == 0
	if gone && ls.open[l.id] == l {
		delete(ls.open, l.id)
	}
	return gone
}

func (ls *lanes) leave(joined []*lane) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range joined {
		l.members--
	}
}

func (ls *lanes) close() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.open {
		if isClosed(l.opened) && l.link != nil {
			l.conn.close()
		}
	}
}

// usableLane returns the lane that the session may use now, or nil.
func (s *session) usableLane() *link {
	if !s.server.config.ShareConnections || !s.accepted || s.tx != nil || s.asked.now || s.pinned.Load() || s.client.unsent.Load() > mostUnsent {
		return nil
	}
	if s.lane == nil || !s.lane.alive() {
		s.lane = s.findLane()
	}
	if s.lane == nil || s.lane.frozen.Load() > 0 {
		return nil
	}
	return s.lane.link
}

func (s *session) findLane() *lane {
	if i := slices.IndexFunc(s.joined, func(l *lane) bool { return l.id.identity == s.identity && l.alive() }); i >= 0 {
		return s.joined[i]
	}
	if len(s.joined) >= mostLanes || s.now < s.noLaneUntil {
		return nil
	}
	l := s.server.lanes.join(laneName{node: s.node, identity: s.identity})
	if l == nil {
		s.noLaneUntil = s.now.Add(laneRetry)
		return nil
	}
	s.joined = append(s.joined, l)
	return l
}
