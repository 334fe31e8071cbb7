package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"streamguard/internal/clock"
)

// A file is where lines go: a path, whatever is there at the time, or standard error if that is empty.
type file struct {
	path    string
	written atomic.Int64 // a clock.Instant

	mu   sync.Mutex
	open *os.File
}

func (f *file) Write(lines []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	out, err := f.current()
	if err != nil {
		return 0, err
	}
	n, err := out.Write(lines)
	if n > 0 {
		f.written.Store(int64(clock.Now()))
	}
	return n, err
}

func (f *file) current() (_ *os.File, err error) {
	if f.path == "" {
		return os.Stderr, nil
	}
	open, _ := f.open.Stat()
	named, _ := os.Stat(f.path)
	if !os.SameFile(open, named) {
		_ = f.open.Close() // it was rotated, or is nil
		f.written.Store(0)
		f.open, err = os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	}
	return f.open, err
}

// close blocks for as long as a write does.
func (f *file) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = f.open.Close()
}

// CheckPath returns why lines could not be written to path, without making a file there.
func CheckPath(path string) error {
	info, err := os.Stat(path)
	switch {
	case path == "":
		return nil
	case err == nil && info.IsDir():
		err = unix.EISDIR
	case err == nil:
		err = unix.Access(path, unix.W_OK)
	case errors.Is(err, fs.ErrNotExist):
		err = unix.Access(filepath.Dir(path), unix.W_OK|unix.X_OK)
	}
	if err != nil {
		return fmt.Errorf("audit_log %s cannot be written (%w), so sweeps would remove nothing; it needs a folder that is there, and that streamguard's user may write", path, err)
	}
	return nil
}
