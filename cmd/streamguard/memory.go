package main

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"streamguard/internal/clock"
)

// returnMemory gives back what a large value or a slow client has left behind. Go collects
// only as it allocates, and the data path allocates nothing.
func returnMemory(ctx context.Context) {
	const small = 48 << 20
	heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/free:bytes"}}
	size := func() uint64 {
		metrics.Read(heap)
		return heap[0].Value.Uint64() + heap[1].Value.Uint64() - uint64(len(ballast))
	}
	// While the memory proves to be in use, it tries less and less often.
	var left uint64
	var next time.Time
	for rest := time.Second; clock.Sleep(ctx, time.Second); {
		switch now := size(); {
		case now < small:
			left = min(left, now)
			continue
		case now > 2*left+small:
			rest = time.Second
		case time.Now().Before(next):
			continue
		}
		debug.FreeOSMemory()
		left, next, rest = size(), time.Now().Add(rest), min(2*rest, time.Minute)
	}
}

// ballast is never touched, so it takes no memory.
var ballast []byte

// tuneCollector has Go collect less often while the heap is small, and sooner once it is large.
func tuneCollector() {
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, 20<<20)
		debug.SetGCPercent(30)
	}
}
