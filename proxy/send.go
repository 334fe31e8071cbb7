package proxy

import (
	"bytes"

	"streamguard/internal/upstream"
)

// A route is where a command may go.
type route uint8

const (
	unknown  route = iota // own connection: it may block, and may leave state there
	shared                // a lane, if the session may use one
	private               // own connection
	blocking              // own connection: it may block
)

// steer chooses the link for the next command, and waits until it may be sent there.
func (s *session) steer(r route, size int) {
	if r == blocking {
		s.learnID()
	}
	if s.loose {
		s.settle()
	}
	idle := len(s.expected) == 0 && s.unanswered.Load() == 0
	if idle {
		s.load.commands, s.load.bytes, s.mayBlock = 0, 0, false
	}
	to := s.own
	// Going back to a lane is never worth a wait.
	if r == shared && size <= largeRequest && (idle || s.via != s.own) {
		if lane := s.usableLane(); lane != nil {
			to = lane
		}
	}
	if s.via != s.own && !idle && (to != s.via || s.load.commands >= s.window || s.load.bytes >= laneBytes) {
		s.window = min(max(s.window, 2*s.load.commands), laneWindow)
		if s.settle(); s.client.unsent.Load() > mostUnsent {
			to = s.own
		}
	}
	if !s.ended() {
		s.via = to
	}
	s.load.commands++
	s.load.bytes += size
	s.mayBlock = s.mayBlock || r == blocking || r == unknown
}

// send forwards one command.
func (s *session) send(r route, command []byte, e expectation) {
	s.steer(r, len(command))
	s.expect(&e)
	s.put(command)
}

// expect queues e for the command that is about to be put.
func (s *session) expect(e *expectation) {
	if s.asked.now && s.via == s.own && s.tx == nil {
		s.expected = append(s.expected, expectation{session: s, count: 1, muted: true, noArrays: s.subscribed})
		s.batch = append(s.batch, askingCommand...)
	}
	e.session, e.count, e.noArrays = s, 1, s.subscribed && e.until == oneReply
	e.muted = e.muted || s.replies.muted && e.until == oneReply
	if n := len(s.expected); n == 0 || !s.expected[n-1].join(e) {
		s.expected = append(s.expected, *e)
	}
}

// put adds the last bytes of a command to the batch. A large one goes straight out, in
// pieces, so that it is never held twice.
func (s *session) put(b []byte) {
	if s.via == s.own && len(b) > largeRequest && s.explanation == nil {
		for s.flush(); len(b) > 0 && !s.ended(); b = b[min(len(b), mostUnsent):] {
			s.own.conn.send(b[:min(len(b), mostUnsent)])
			s.own.conn.awaitRoom(mostUnsent)
		}
	} else if s.batch = append(s.batch, b...); len(s.batch) >= chunkSize {
		s.flush()
	}
}

// flush submits the batch. Once the session has ended it is dropped, since a wait that
// it depended on may have been cut short.
func (s *session) flush() {
	if len(s.batch) == 0 && len(s.expected) == 0 || s.explanation != nil {
		return
	}
	if s.ended() {
		for i := range s.expected {
			s.expected[i].finish(nil)
		}
	} else {
		var commands int64
		for i := range s.expected {
			commands += int64(s.expected[i].count)
		}
		s.sampleLatency()
		s.unanswered.Add(commands)
		s.via.submit(s.batch, s.expected)
		s.touchOwn()
	}
	clear(s.expected)
	s.batch, s.expected = reuse(s.batch, 2*chunkSize), reuse(s.expected, laneWindow)
}

// touchOwn follows a flush. Redis's idle timeout must see a client that is busy on a lane.
func (s *session) touchOwn() {
	switch {
	case s.via == s.own:
		s.ownUsed = s.now
		s.own.conn.awaitRoom(mostUnsent)
	case s.now.Sub(s.ownUsed) >= upstream.KeepAliveEvery:
		s.ownUsed = s.now
		s.own.submit(upstream.KeepAlive, nil)
	}
}

// ask runs a command on the client's own connection, after all earlier ones, and returns
// its reply, or nil if the session ended. The client gets the reply too if it is shown.
func (s *session) ask(command []byte, shown bool) []byte {
	if !s.settle() {
		return nil
	}
	return s.askOn(s.own, command, shown)
}

// askOn is ask on any link, for a session that is settled.
func (s *session) askOn(l *link, command []byte, shown bool) []byte {
	var reply []byte
	s.via = l
	s.expect(&expectation{muted: !shown, edit: func(b []byte) []byte {
		reply = b
		return b
	}})
	if s.put(command); !s.settle() {
		return nil
	}
	return reply
}

func failed(reply []byte) bool { return len(reply) == 0 || reply[0] == '-' }

func hasPrefix(reply []byte, prefix string) bool { return bytes.HasPrefix(reply, []byte(prefix)) }

// settle waits until all commands so far are answered, so that what the session knows of
// its connection is true. It reports false if the session ended.
func (s *session) settle() bool {
	loose := s.loose
	if s.loose = false; loose {
		s.put(fenceCommand)
	}
	s.flush()
	if !s.awaitAnswers() {
		return false
	}
	s.readClock() // leases age by it
	s.load.commands, s.load.bytes, s.mayBlock = 0, 0, false
	if s.tx != nil && s.tx.refused.Load() {
		s.endTransaction()
	}
	if loose {
		s.checkSubscribed()
	}
	return !s.ended()
}
