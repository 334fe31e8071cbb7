// Package clock is the proxy's own time: cheap readings of it, and waits that end with a context.
package clock

import (
	"context"
	"time"
)

// An Instant is a reading of the monotonic clock. Each write compares several, which with
// time.Time costs as much as parsing it. The zero Instant is long ago.
type Instant time.Duration

var epoch = time.Now().Add(-time.Hour)

// Now returns the present Instant.
func Now() Instant { return Instant(time.Since(epoch)) }

// At returns the Instant of a time that was read from this process's clock.
func At(t time.Time) Instant { return Instant(t.Sub(epoch)) }

// Add returns i + d.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Sub returns i - earlier.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Sleep waits for d, and reports false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Wake ends a wait on a buffered channel, unless it is full of such calls already. It never blocks.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
