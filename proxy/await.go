package proxy

import (
	"errors"
	"os"
	"syscall"
	"time"

	"streamguard/internal/resp"
)

const (
	// patience lets quick commands be answered before a half-close is taken for leaving.
	patience = 10 * time.Millisecond
	// afterHangUp is how long a session goes on waiting for a client that has gone, unless
	// it is waiting for a command that may be blocked.
	afterHangUp = 10 * time.Second
)

// awaitAnswers waits for all that was submitted, and reports false if the session ended. On
// its own connection, it watches the client once the wait has lasted for patience.
func (s *session) awaitAnswers() bool {
	var stalled, giveUp, blocked <-chan time.Time
	var gone, draining <-chan struct{}
	if s.mayBlock {
		draining = s.server.draining
	}
	if s.via == s.own && s.unanswered.Load() > 0 {
		stalled = time.After(patience)
	}
	for s.unanswered.Load() > 0 {
		select {
		case <-s.wake:
		case <-s.done:
			return false
		case <-stalled:
			var stop func()
			gone, stop = s.watch()
			defer stop()
		case <-gone:
			if gone, giveUp = nil, time.After(afterHangUp); s.mayBlock {
				s.end()
			}
		case <-giveUp:
			s.end()
		case <-draining:
			draining, blocked = nil, time.After(blockedAfter)
		case <-blocked:
			s.unblock()
			blocked = time.After(blockedAfter)
		}
	}
	return !s.ended()
}

// watch reads ahead from the client until stop is called, as Redis would. Otherwise a
// client that writes a long pipeline before it reads could deadlock, and one that leaves
// during a blocked read would go unnoticed.
func (s *session) watch() (hungUp <-chan struct{}, stop func()) {
	gone, stopped := make(chan struct{}), make(chan struct{})
	most := resp.MaxRequest
	if !s.accepted {
		most = mostUnsent
	}
	go func() {
		defer close(stopped)
		var err error
		for err == nil && s.in.Buffered() < most {
			err = s.in.ReadAhead(s.client)
		}
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			close(gone)
		}
	}()
	return gone, func() {
		_ = s.client.SetReadDeadline(longAgo)
		<-stopped
		_ = s.client.SetReadDeadline(time.Time{}) // serve checks for an end before it reads
	}
}

// hungUp reports whether the client has left, with nothing more to say.
func (s *session) hungUp() bool {
	s.client.read.impatient = true
	defer func() { s.client.read.impatient = false }()
	if s.in.Buffered() > 0 {
		return false
	}
	err := s.in.ReadAhead(s.client)
	return err != nil && !errors.Is(err, syscall.EAGAIN)
}
