// Package audit keeps the record of what was refused and removed: one JSON object a line.
package audit

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"streamguard/rules"
)

// An Action is the kind of an event. Users store these words.
type Action string

// The actions.
const (
	Refuse       Action = "refuse"        // a client's command was refused
	ClientRemove Action = "client_remove" // a client's command removed entries
	Trim         Action = "trim"          // entries were removed after writes
	Sweep        Action = "sweep"         // a sweep removed entries
	Loss         Action = "loss"          // entries that a group needed were dropped
	Defer        Action = "defer"         // a cut was deferred
	Doubt        Action = "doubt"         // a limit could not be applied
	Release      Action = "release"       // an operator moved a group past its backlog
	Purge        Action = "purge"         // an operator removed entries
	Regroup      Action = "group"         // a client moved a group's position
	Expire       Action = "expire"        // a client set an expiry on a stream
	Rewrite      Action = "rewrite"       // observed only: a client's own trim clause would be replaced
	Abort        Action = "abort"         // observed only: a transaction would have been aborted
	Reclaim      Action = "reclaim"       // stuck entries were handed to a consumer
	Vanish       Action = "vanish"        // pending IDs whose entries are gone were cleared
	DeadLetter   Action = "dead_letter"   // entries became dead letters
	Dismiss      Action = "dismiss"       // consumers past consumer_ttl were removed
	Replay       Action = "replay"        // an operator gave dead letters back
	Withhold     Action = "withhold"      // exhausted entries stay pending, because dead letters are limited
	Reload       Action = "reload"        // the config was read again

	check Action = "check" // the log was shown to be writable
)

// An Event is one line. Zero fields are left out.
type Event struct {
	Action  Action
	DB      int
	Key     string
	Rule    string
	Command string
	Group   string
	Trim    rules.Trim
	Removed int64
	Entries int64 // concerned, but not removed
	// Observed marks what did not happen, because the rule only observes. Removed is then
	// how much would go.
	Observed bool
	Client   string
	User     string
	Error    string
}

// Host returns Client without its port.
func (e *Event) Host() string { return e.Client[:max(0, strings.LastIndexByte(e.Client, ':'))] }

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

// Reopen makes later lines go to path.
func (l *Log) Reopen(path string) {
	_ = l.flush() // what is left goes to the new file
	l.writing.Lock()
	defer l.writing.Unlock()
	l.closeFile()
	l.path = path
}

func (l *Log) closeFile() {
	if l.file != nil && l.path != "" {
		_ = l.file.Close()
	}
	l.file, l.written = nil, time.Time{}
}

// Failing reports whether the last write failed.
func (l *Log) Failing() bool { return l.failing.Load() }

// Writable returns an error unless lines are reaching the file. Ask before removing
// entries. A full disk shows only on a write, so after a quiet minute it writes a line.
func (l *Log) Writable() error {
	if err := l.flush(); err != nil {
		return err
	}
	l.writing.Lock()
	quiet := l.path != "" && time.Since(l.written) > trustFor
	l.writing.Unlock()
	if quiet {
		l.mu.Lock()
		l.line(Event{Action: check}, 1)
		l.mu.Unlock()
	}
	return l.flush()
}

func (l *Log) flush() error {
	l.writing.Lock()
	defer l.writing.Unlock()
	err := l.write()
	if err != nil {
		err = fmt.Errorf("audit_log cannot be written, so sweep, release and purge change nothing: %w", err)
	}
	if failing := err != nil; l.failing.Swap(failing) != failing {
		if failing {
			slog.Error(err.Error())
		} else {
			slog.Info("audit_log can be written again")
		}
	}
	return err
}

// rotated reports whether the open file is no longer the one at the path.
func (l *Log) rotated() bool {
	open, _ := l.file.Stat()
	named, _ := os.Stat(l.path)
	return open == nil || named == nil || !os.SameFile(open, named)
}

func (l *Log) write() (err error) {
	if l.file != nil && l.path != "" && l.rotated() {
		l.closeFile()
	}
	if l.file == nil && l.path == "" {
		l.file = os.Stderr
	} else if l.file == nil {
		if l.file, err = os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640); err != nil {
			return err
		}
	}
	for range 2 { // what an earlier try left, then what is new
		if len(l.taken) == 0 {
			l.taken = l.take()
		}
		if len(l.taken) == 0 {
			break
		}
		n, err := l.file.Write(l.taken)
		if l.taken = l.taken[n:]; err != nil {
			return err
		}
		l.written = time.Now()
	}
	return nil
}

func (l *Log) take() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dropped > 0 {
		slog.Error("audit lines were dropped while audit_log could not be written", "lines", l.dropped)
	}
	lines := l.lines.Bytes()
	l.lines, l.dropped = bytes.Buffer{}, 0
	return lines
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
