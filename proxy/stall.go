package proxy

import (
	"log/slog"
	"time"
)

const (
	// mostUnsent is how far a client may fall behind before its own connection stops being
	// read, which leaves Redis to buffer as it would without the proxy.
	mostUnsent = 1 << 20
	// A lane cannot stop for one client, so it buffers up to mostUnsentOnLane. Past that,
	// a client that holds others up and reads nothing for laneStall is dropped.
	mostUnsentOnLane = 128 << 20
	laneStall        = 250 * time.Millisecond
)

// stall holds a lane until s has read some of its replies, and sends new commands elsewhere.
func (r *reader) stall(s *session) {
	r.frozen.Add(1)
	defer r.frozen.Add(-1)
	for start := time.Now(); s.client.unsent.Load() > mostUnsentOnLane; time.Sleep(time.Millisecond) {
		if time.Since(start) > laneStall && r.othersWait(s) {
			slog.Warn("dropping a client that does not read its replies", "client", s.client.RemoteAddr())
			s.abort()
			s.client.awaitRoom(0)
		}
	}
}

func (r *reader) othersWait(s *session) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, queue := range [][]expectation{r.taken[r.next:], r.queue} {
		for i := range queue {
			if queue[i].session != s {
				return true
			}
		}
	}
	return false
}
