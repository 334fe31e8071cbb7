// Package audit keeps the record of what was refused and removed: one JSON object a line.
package audit

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"streamguard/internal/clock"
	"streamguard/internal/spool"
	"streamguard/rules"
)

const (
	// mostUnwritten bounds what is held in memory while the file cannot be written.
	mostUnwritten = 8 << 20
	// trustFor is how long a successful write shows that the next will succeed.
	trustFor = time.Minute
)

// A Log takes events without blocking, and writes them in the background. Its other methods
// wait only until a write counts as stalled, unless BePatient was called.
type Log struct {
	// Listener, if set before the first event, sees each one, with its names as they are.
	Listener func(*Event)
	// User, if set before the first event, stands for those that have none.
	User string

	format           slog.Handler // writes to lines
	lines            *spool.Writer
	file             atomic.Pointer[file]
	failing, patient atomic.Bool
	stop             context.CancelFunc

	mu    sync.Mutex
	folds folds
}

// Open returns a log that appends to path, or to standard error if path is empty. A file
// that cannot be written does not stop it: see Writable.
func Open(path string) *Log {
	ctx, stop := context.WithCancel(context.Background())
	l := &Log{stop: stop, folds: folds{}}
	l.file.Store(&file{path: path})
	l.lines = spool.New("the audit", l.file.Load(), mostUnwritten)
	host, _ := os.Hostname() // the process ID alone still tells instances apart
	l.format = slog.NewJSONHandler(l.lines, &slog.HandlerOptions{ReplaceAttr: rename}).
		WithAttrs([]slog.Attr{slog.String("instance", fmt.Sprintf("%s:%d", host, os.Getpid()))})
	_ = l.flush() // reports a file that will not open at once, not at the first event
	go func() {
		for clock.Sleep(ctx, firstWindow/2) {
			_ = l.flushFolds(time.Now()) // it reports, and keeps the lines for the next try
		}
	}()
	return l
}

// BePatient makes the log wait for the reader of standard error however long it takes, as a
// verb's other output does.
func (l *Log) BePatient() { l.patient.Store(true) }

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
	if l.Listener != nil {
		l.Listener(&e)
	}
	e.Key, e.Group, e.User = rules.Escape(e.Key), rules.Escape(e.Group), rules.Escape(cmp.Or(e.User, l.User))
	l.mu.Lock()
	defer l.mu.Unlock()
	folded := l.folds.absorb(e, time.Now())
	if !folded {
		l.line(e, 1)
	}
}

func (l *Log) line(e Event, count int64) {
	r := slog.NewRecord(time.Now().UTC(), slog.LevelInfo, string(e.Action), 0)
	add := func(applies bool, attrs ...slog.Attr) {
		if applies {
			r.AddAttrs(attrs...)
		}
	}
	text := func(name, value string) { add(value != "", slog.String(name, value)) }
	add(e.Action != check && e.Action != Reload && e.Action != Defer && e.Action != Confirm && e.Action != Adopt, slog.Int("db", e.DB))
	text("key", e.Key)
	text("rule", e.Rule)
	text("command", e.Command)
	text("group", e.Group)
	text("where", rules.Escape(e.Where))
	text("promise", e.Promise)
	text("rules", e.Hash)
	add(e.Trim.By != rules.NoTrim, slog.String("threshold", e.Trim.Threshold()), slog.Bool("exact", !e.Trim.Approx))
	add(e.Trim.HasLimit, slog.Int64("limit", e.Trim.Limit))
	text("refs", e.Trim.Refs.String())
	add(e.Observed, slog.Bool("observed", true))
	add(e.Observed && e.Removed > 0, slog.Int64("would_remove", e.Removed))
	add(!e.Observed && (e.Removed > 0 || e.Action == Purge || e.Action == Retire || e.Action == ClientRemove && e.Trim.By != rules.NoTrim), slog.Int64("removed", e.Removed))
	add(e.From != rules.ID{}, slog.String("from_id", e.From.String()))
	add(e.Before != rules.ID{}, slog.String("before_id", e.Before.String()))
	add(e.Archived, slog.Bool("archived", true))
	add(e.Allowed, slog.Bool("allowed", true))
	add(e.Entries > 0 && e.Action != Dismiss, slog.Int64("entries", e.Entries))
	add(e.Action == Dismiss, slog.Int64("consumers", e.Entries))
	text("client", e.Client)
	text("user", e.User)
	text("error", e.Error)
	add(true, slog.Int64("count", count))
	_ = l.format.Handle(context.Background(), r) // a spool does not fail
}

func (l *Log) flushFolds(due time.Time) error {
	l.mu.Lock()
	l.folds.release(due, l.line)
	l.mu.Unlock()
	return l.flush()
}

func (l *Log) flush() error {
	patience := spool.Patience
	if l.patient.Load() && l.file.Load().path == "" {
		patience = math.MaxInt64
	}
	err := l.lines.Flush(patience)
	wasFailing := l.failing.Swap(err != nil)
	if err != nil {
		err = fmt.Errorf("audit_log cannot be written, so sweep, release and purge change nothing: %w", err)
		if !wasFailing {
			slog.Error(err.Error())
		}
	} else if wasFailing {
		slog.Info("audit_log can be written again")
	}
	return err
}

// Failing reports whether the last write failed or has stalled.
func (l *Log) Failing() bool { return l.failing.Load() }

// Writable returns an error unless lines are reaching the file. Ask before removing entries.
// A full disk or a reader that has gone shows only on a write, so after a quiet minute it writes a line.
func (l *Log) Writable() error {
	if err := l.flush(); err != nil {
		return err
	}
	if written := clock.Instant(l.file.Load().written.Load()); clock.Now().Sub(written) < trustFor {
		return nil
	}
	l.line(Event{Action: check}, 1)
	return l.flush()
}

// Reopen makes later lines go to path, and those that the old file will not take.
func (l *Log) Reopen(path string) {
	old := l.file.Load()
	if path == old.path { // each write looks for a rotation
		return
	}
	_ = l.lines.Flush(spool.Patience)
	l.file.Store(&file{path: path})
	l.lines.Redirect(l.file.Load())
	go old.close()
}

// Close writes all that is left, folded repeats included. What the file will not take
// goes to standard error.
func (l *Log) Close() {
	l.stop()
	err := l.flushFolds(time.Now().Add(longestWindow))
	if err != nil {
		l.Reopen("")
		l.failing.Store(false) // or flush would report that audit_log works again
		_ = l.flush()
	}
	go l.file.Load().close()
}
