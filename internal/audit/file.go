package audit

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"time"
)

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
