package proxy

import (
	"io"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"

	"streamguard/internal/audit"
	"streamguard/internal/clock"
	"streamguard/internal/resp"
	"streamguard/internal/streams"
	"streamguard/internal/upstream"
	"streamguard/rules"
)

const (
	// lastWords bounds the time that a client gets to read its last replies.
	lastWords = time.Minute
	// linger is how long input is still read after the last reply. Closing a socket with
	// unread input resets it, which can destroy that reply.
	linger = 250 * time.Millisecond
)

// A session serves one client. Other goroutines use only the fields of the first block.
type session struct {
	server     *Server
	client     *socket
	node       *upstream.Node
	unanswered atomic.Int64  // commands submitted on via whose replies the client has not been sent
	wake       chan struct{} // signalled when unanswered comes to 0
	done       chan struct{} // closed when no further command may be sent
	over       atomic.Bool   // the same, and quicker to check
	pinned     atomic.Bool   // the own connection holds state that a lane would lack
	ownConn    atomic.Pointer[socket]
	timed      atomic.Int64 // the Instant when the batch that is being timed was read, or 0
	queued     int          // commands that Redis has queued since MULTI; only the own link's reader uses it

	in   resp.Requests
	now  clock.Instant // when the commands in hand were read, or last had to wait
	wall time.Time     // the same, for rules

	own         *link
	ownID       int64 // Redis's number for it; 0 until asked, and negative if unknown
	ownUsed     clock.Instant
	lane        *lane   // for the present identity
	joined      []*lane // all that it has used, which WAIT must ask
	noLaneUntil clock.Instant
	replicated  map[bool][]int64 // see wait

	via      *link // where the batch goes, and the unanswered commands are
	batch    []byte
	expected []expectation
	load     struct{ commands, bytes int } // put on via since it was last seen idle
	window   int                           // see laneWindow
	mayBlock bool                          // one of those commands may block
	loose    bool                          // their replies cannot be counted: see fence

	identity
	accepted   bool // Redis has shown that it takes this client's commands
	subscribed bool // in RESP2, as of the last fence
	replies    replyMode
	tx         *transaction
	asked      struct{ next, now bool } // ASKING holds for the next command; for the present one

	rewriteSeen clock.Instant // see observeRewrite
	trustsUntil clock.Instant // see doubts

	// For the metrics:
	rule      *rules.Rule // of the present command
	rewritten bool
	tally     tally

	explanation *Explanation // if set, the session sends nothing: see Explain

	// Reused from one command to the next:
	last        lastCommand
	lastKey     lastKey
	lastRemoval *audit.Event
	options     rules.Options
	write       streams.Write
	clause      clause
}

func newSession(server *Server, client *socket, node *upstream.Node) *session {
	s := &session{server: server, client: client, node: node, window: firstWindow, wake: make(chan struct{}, 1), done: make(chan struct{})}
	s.write.Own, s.write.Pause = &s.options.Trim, s.pause
	return s
}

func (s *session) run() {
	defer s.hangUp()
	if !s.startTLS() {
		return
	}
	conn, err := s.server.dial(s.node)
	if err != nil {
		s.apologise()
		return
	}
	s.ownConn.Store(conn)
	s.own = newLink(conn, s)
	s.via, s.ownUsed = s.own, clock.Now()
	defer s.windDown()
	defer func() {
		if fault := recover(); fault != nil {
			slog.Error("a client's session failed", "fault", fault, "stack", string(debug.Stack()))
			s.abort()
		}
	}()
	if s.admitted() {
		s.serve()
	}
}

func (s *session) serve() {
	for served := false; s.fill(served); {
		served = false
		s.readClock()
		for !s.ended() {
			request, err := s.in.Next()
			if err != nil && err.Guest && s.checkAccepted() {
				continue
			}
			if err != nil {
				if s.replies.next(); s.settle() {
					s.reply(redcon.AppendError(nil, err.Error()))
				}
				return
			}
			if request == nil {
				break
			}
			s.dispatch(request)
			served = true
		}
		s.flush()
		s.tally.flush()
	}
}

func (s *session) readClock() {
	s.wall = time.Now()
	s.now = clock.At(s.wall)
}

// apologise answers a client's first commands when Redis cannot be reached. The session
// must not go on: a failed AUTH or SELECT could be followed by a write that succeeds.
func (s *session) apologise() {
	s.in.Trusted = true
	_ = s.client.SetReadDeadline(time.Now().Add(linger))
	_ = s.in.Fill(s.client) // a client that has yet to speak gets one error
	sorry := []byte("-ERR streamguard cannot reach Redis; the command did not run\r\n")
	s.client.send(sorry)
	_, _ = s.in.Next()
	for request, _ := s.in.Next(); request != nil; request, _ = s.in.Next() {
		s.client.send(sorry)
	}
}

// reply answers the present command from here. The session must be settled.
func (s *session) reply(b []byte) {
	if !s.replies.muted {
		s.client.send(b)
	}
}

// windDown lets the replies in flight through. The half-close tells Redis that the
// client has gone, so that it drops a blocked read rather than hand it an entry.
func (s *session) windDown() {
	s.flush()
	for s.via != s.own && s.unanswered.Load() > 0 {
		<-s.wake
	}
	s.server.lanes.leave(s.joined)
	_ = s.client.SetWriteDeadline(time.Now().Add(lastWords))
	s.own.conn.closeWrite()
	<-s.own.closed
	s.endTransaction()
}

func (s *session) hangUp() {
	s.client.closeWrite()
	_ = s.client.SetReadDeadline(time.Now().Add(linger))
	_, _ = io.Copy(io.Discard, s.client)
	s.client.close()
}

// end stops the session taking commands. Replies in flight still reach the client.
func (s *session) end() {
	if s.over.CompareAndSwap(false, true) {
		close(s.done)
		_ = s.client.SetReadDeadline(longAgo)
	}
}

// longAgo is a deadline that interrupts a read.
var longAgo = time.Unix(1, 0)

// abort ends the session without waiting for the client or for Redis.
func (s *session) abort() {
	s.end()
	s.client.close()
	if own := s.ownConn.Load(); own != nil {
		own.close()
	}
}

func (s *session) ended() bool { return s.over.Load() }

// answer counts n commands as answered.
func (s *session) answer(n int64) {
	if s.unanswered.Add(-n) == 0 {
		s.observeLatency()
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}
