package proxy

import (
	"errors"
	"os"
	"time"
)

// blockedAfter is how long Redis must be silent before a draining session takes a command
// that may block to be blocked.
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

// emptyReply is what a blocked command gets when its time is up.
func emptyReply(resp3 bool) string {
	if resp3 {
		return "_\r\n"
	}
	return "*-1\r\n"
}
