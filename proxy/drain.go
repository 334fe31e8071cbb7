package proxy

import (
	"context"
	"errors"
	"os"
	"regexp"
	"time"

	"streamguard/internal/resp"
	"streamguard/rules"
)

// blockedAfter is how long a draining session waits for a command that may block, before it unblocks it.
const blockedAfter = 100 * time.Millisecond

// Drain ends every session between commands, and cuts off those that outlast timeout.
func (s *Server) Drain(timeout time.Duration) {
	close(s.draining)
	s.each(func(session *session) { _ = session.client.SetReadDeadline(longAgo) })
	cutOff := time.AfterFunc(timeout, func() {
		s.each((*session).abort)
		s.lanes.close()
	})
	s.running.Wait()
	cutOff.Stop()
	s.lanes.close()
}

// fill reads more from the client, and reports false if the session is over. While the
// server drains, it reads on only to finish a transaction, or a command that has begun to
// arrive. served says that the last read held a whole command.
func (s *session) fill(served bool) bool {
	for !s.ended() {
		if isClosed(s.server.draining) && s.tx == nil && (served || s.in.Buffered() == 0) {
			if !s.loose {
				s.settle()
			}
			return false
		}
		err := s.in.Fill(s.client)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err == nil
		}
		served = false
		_ = s.client.SetReadDeadline(time.Time{}) // it was an end or the drain, and both are checked above
	}
	return false
}

var (
	helloCommand = resp.Command("HELLO")
	helloID      = regexp.MustCompile(`\r\nid\r\n:(\d+)\r\n`)
)

// learnID precedes a command that may block, since the connection cannot be asked afterwards.
// HELLO tells it under any ACL.
func (s *session) learnID() {
	if s.ownID == 0 && s.accepted && s.tx == nil {
		s.ownID = -1
		if found := helloID.FindSubmatch(s.ask(helloCommand, false)); found != nil {
			s.ownID, _ = rules.ParseInt(found[1])
		}
	}
}

// unblock has Redis end the session's wait, as if its time were up. The proxy must not make
// up the empty reply itself: Redis may have served the client in the same instant. Where it
// cannot ask, the client is only disconnected.
func (s *session) unblock() {
	if s.ownID <= 0 || s.node.DB(0).ClientUnblock(context.Background(), s.ownID).Err() != nil {
		s.end()
	}
}
