// Package spool writes lines in the background, so that a reader that stalls or a disk that
// hangs holds nobody up.
package spool

import (
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"
)

// Patience is how long a write may take before it counts as stalled.
const Patience = time.Second

// ErrStalled means that a write has not returned. It may yet succeed.
var ErrStalled = errors.New("a write has stalled")

// A Writer keeps each line until it is written, and drops those that do not fit.
type Writer struct {
	name  string
	limit int

	mu      sync.Mutex
	out     io.Writer
	lines   []byte
	dropped int
	current *attempt
}

// An attempt is one write of all the lines that were waiting.
type attempt struct {
	out   io.Writer
	began time.Time
	done  chan struct{}
	err   error
}

// New returns a Writer that keeps about limit bytes. The log reports dropped lines under name.
func New(name string, out io.Writer, limit int) *Writer {
	return &Writer{name: name, out: out, limit: limit}
}

// Write takes one line. It neither blocks nor fails.
func (w *Writer) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.lines) < w.limit {
		w.lines = append(w.lines, line...)
	} else {
		w.dropped++
	}
	w.start()
	return len(line), nil
}

// Redirect sends all that is still unwritten to out, the lines of a stalled write too.
func (w *Writer) Redirect(out io.Writer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.out = out
}

// Flush waits for the lines so far to be written, and makes a write even if there are none.
// Patience counts from when a write began, so Flush fails at once while one stays stalled.
func (w *Writer) Flush(patience time.Duration) error {
	for range 2 { // the first attempt may be older than the last line
		w.mu.Lock()
		a := w.start()
		w.mu.Unlock()
		select {
		case <-a.done:
			if a.err != nil {
				return a.err
			}
		case <-time.After(patience - time.Since(a.began)):
			return ErrStalled
		}
	}
	return nil
}

// start returns the attempt under way, or else a new one. w.mu must be held.
func (w *Writer) start() *attempt {
	if a := w.current; a == nil || a.out != w.out && time.Since(a.began) >= Patience {
		w.current = &attempt{out: w.out, began: time.Now(), done: make(chan struct{})}
		go w.write(w.current, w.lines)
	}
	return w.current
}

func (w *Writer) write(a *attempt, lines []byte) {
	defer close(a.done)
	var n int
	n, a.err = a.out.Write(lines)
	if dropped := w.finish(a, n); dropped > 0 {
		slog.Error("lines were dropped while they could not be written", "from", w.name, "lines", dropped)
	}
}

// finish returns how many lines were dropped, once there is room to say so.
func (w *Writer) finish(a *attempt, written int) (dropped int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if a != w.current { // it stalled, and its lines were redirected
		return 0
	}
	w.current, w.lines = nil, w.lines[written:]
	switch {
	case a.err != nil: // the next line or Flush tries again
	case len(w.lines) > 0:
		w.start()
	default:
		dropped, w.dropped, w.lines = w.dropped, 0, nil
	}
	return dropped
}
