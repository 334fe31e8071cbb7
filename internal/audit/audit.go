// Package audit keeps the record of what was refused and removed: one JSON object a line.
package audit

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"streamguard/rules"
)

const (
	// mostUnwritten bounds what is held in memory while the file cannot be written.
	mostUnwritten = 8 << 20
	// trustFor is how long a successful write shows that the next will succeed.
	trustFor = time.Minute
)

// A Log takes events without blocking, and writes them in the background.
type Log struct {
	// Listener, if set before the first event, sees each one, with its names escaped.
	Listener func(*Event)

	wake, stop, stopped chan struct{}

	mu      sync.Mutex
	format  slog.Handler // writes to lines
	lines   bytes.Buffer
	folds   folds
	dropped int

	writing sync.Mutex
	path    string
	file    *os.File
	taken   []byte // lines on their way to the file
	written time.Time
	failing atomic.Bool
}

// Open returns a log that appends to path, or to standard error if path is empty. A file
// that cannot be written does not stop it: see Writable.
func Open(path string) *Log {
	l := &Log{path: path, wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{})}
	host, _ := os.Hostname() // the process ID alone still tells instances apart
	l.format = slog.NewJSONHandler(&l.lines, &slog.HandlerOptions{ReplaceAttr: rename}).
		WithAttrs([]slog.Attr{slog.String("instance", fmt.Sprintf("%s:%d", host, os.Getpid()))})
	_ = l.flush() // reports a file that will not open at once, not at the first event
	go l.run()
	return l
}

func rename(_ []string, a slog.Attr) slog.Attr {
	switch a.Key {
	case slog.LevelKey:
		return slog.Attr{}
	case slog.MessageKey:
		a.Key = "action"
	}
	return a
}

// Record adds an event.
func (l *Log) Record(e Event) {
	e.Key, e.Group, e.User = rules.Escape(e.Key), rules.Escape(e.Group), rules.Escape(e.User)
	if l.Listener != nil {
		l.Listener(&e)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.folds.absorb(e, time.Now()) {
		return
	}
	l.line(e, 1)
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Log) line(e Event, count int64) {
	if l.lines.Len() > mostUnwritten {
		l.dropped++
		return
	}
	r := slog.NewRecord(time.Now().UTC(), slog.LevelInfo, string(e.Action), 0)
	add := func(applies bool, attrs ...slog.Attr) {
		if applies {
			r.AddAttrs(attrs...)
		}
	}
	text := func(name, value string) { add(value != "", slog.String(name, value)) }
	add(e.Action != check && e.Action != Reload, slog.Int("db", e.DB))
	text("key", e.Key)
	text("rule", e.Rule)
	text("command", e.Command)
	text("group", e.Group)
	add(e.Trim.By != rules.NoTrim, slog.String("threshold", e.Trim.Threshold()), slog.Bool("exact", !e.Trim.Approx))
	add(e.Trim.HasLimit, slog.Int64("limit", e.Trim.Limit))
	text("refs", e.Trim.Refs.String())
	add(e.Observed, slog.Bool("observed", true))
	add(e.Observed && e.Removed > 0, slog.Int64("would_remove", e.Removed))
	add(!e.Observed && (e.Removed > 0 || e.Action == Purge || e.Action == ClientRemove && e.Trim.By != rules.NoTrim), slog.Int64("removed", e.Removed))
	add(e.Entries > 0 && e.Action != Dismiss, slog.Int64("entries", e.Entries))
	add(e.Action == Dismiss, slog.Int64("consumers", e.Entries))
	text("client", e.Client)
	text("user", e.User)
	text("error", e.Error)
	add(true, slog.Int64("count", count))
	_ = l.format.Handle(context.Background(), r) // a bytes.Buffer does not fail
}

func (l *Log) run() {
	defer close(l.stopped)
	tick := time.NewTicker(firstWindow / 2)
	defer tick.Stop()
	for {
		select {
		case <-l.stop:
			return
		case <-l.wake:
		case now := <-tick.C:
			l.mu.Lock()
			l.folds.release(now, l.line)
			l.mu.Unlock()
		}
		_ = l.flush() // it reports, and keeps the lines for the next try
	}
}

// Close writes all that is held, folded repeats included. What the file will not take
// goes to standard error.
func (l *Log) Close() {
	close(l.stop)
	<-l.stopped
	l.mu.Lock()
	l.folds.release(time.Now().Add(longestWindow), l.line)
	l.mu.Unlock()
	if l.flush() != nil {
		_, _ = os.Stderr.Write(append(l.taken, l.take()...))
	}
	l.closeFile()
}
