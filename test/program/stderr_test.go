package program_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/launch"
	"streamguard/test/redistest"
)

// fullPipe returns a pipe that takes no more until it is read. What it holds is empty lines.
func fullPipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	require.NoError(t, w.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
	_, err = w.WriteString(strings.Repeat("\n", 4<<20))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	return r, w
}

const auditOnStderr = "drain_timeout = '2s'\nsweep_interval = '50ms'\n[[rule]]\nmatch = 's*'\nmax_len = 100\n"

// servesWithoutItsAudit runs a proxy whose audit cannot be written, calls meanwhile, and drains it.
func (s *site) servesWithoutItsAudit(stderr io.Writer, meanwhile func(*os.Process)) {
	t := s.t
	s.fill("s:quiet", 1000)
	port, err := launch.FreePort()
	require.NoError(t, err)
	cmd := s.command("run", "--listen", "127.0.0.1:"+port)
	cmd.Stderr = stderr
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	s.shows("/", "audit_log cannot be written")

	c := redistest.Dial(t, "127.0.0.1:"+port)
	for round := range 3 {
		key := fmt.Sprint("s", round)
		c.Do("XGROUP CREATE " + key + " g $ MKSTREAM")
		for range 500 {
			c.Do("XADD " + key + " * f v")
		}
		assert.Contains(t, c.Do("DEL "+key), "-RETENTION")
		c.Pipeline("XGROUP SETID "+key+" g $", "XADD "+key+" * f v")
		redistest.Eventually(t, "it is trimmed after writes", func() bool { return s.length(key) < 200 })
		require.NoError(t, cmd.Process.Signal(syscall.SIGHUP))
	}
	assert.Equal(t, 1000, s.length("s:quiet"), "sweeps remove nothing")
	meanwhile(cmd.Process)

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	defer time.AfterFunc(2*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
	assert.NoError(t, cmd.Wait(), "it exits with 0 within drain_timeout")
}

func (s *site) sweepsAgain() {
	redistest.Eventually(s.t, "sweeps go on", func() bool { return s.length("s:quiet") == 100 })
}

func TestTheReaderOfStandardErrorExits(t *testing.T) {
	s := newSite(t, auditOnStderr)
	r, w := fullPipe(t)
	require.NoError(t, r.Close())
	s.servesWithoutItsAudit(w, func(*os.Process) {})
}

func TestTheReaderOfStandardErrorStalls(t *testing.T) {
	s := newSite(t, auditOnStderr)
	_, w := fullPipe(t)
	s.servesWithoutItsAudit(w, func(*os.Process) {})
}

func TestTheReaderOfStandardErrorComesBack(t *testing.T) {
	s := newSite(t, auditOnStderr)
	r, w := fullPipe(t)
	var read launch.Process
	s.servesWithoutItsAudit(w, func(*os.Process) {
		go func() { _, _ = io.Copy(&read, r) }()
		s.sweepsAgain()
	})
	for _, text := range []string{"streamguard is running", `"action":"refuse"`, `"action":"sweep"`, "draining"} {
		redistest.Eventually(t, "it has read "+text, func() bool { return strings.Contains(read.Log(), text) })
	}
}

func TestAnAuditFileThatHangs(t *testing.T) {
	hung := func(t *testing.T) *site {
		s := newSite(t, "audit_log = 'fifo'\n"+auditOnStderr)
		require.NoError(t, syscall.Mkfifo(filepath.Join(s.dir, "fifo"), 0o600))
		return s
	}
	t.Run("leaves its lines to standard error", func(t *testing.T) {
		s := hung(t)
		var stderr strings.Builder
		s.servesWithoutItsAudit(&stderr, func(*os.Process) {})
		assert.Equal(t, 3, strings.Count(stderr.String(), `"action":"refuse"`))
		assert.Contains(t, s.verb(1, "purge s:quiet --yes"), "audit_log cannot be written")
	})
	t.Run("is replaced by a reload", func(t *testing.T) {
		s := hung(t)
		s.servesWithoutItsAudit(io.Discard, func(proxy *os.Process) {
			s.write("config.toml", "audit_log = 'audit.jsonl'\n"+auditOnStderr)
			require.NoError(t, proxy.Signal(syscall.SIGHUP))
			s.sweepsAgain()
		})
		assert.Equal(t, 3, strings.Count(s.audit(), `"action":"refuse"`))
	})
}

func TestAVerbWaitsForTheReaderOfStandardError(t *testing.T) {
	s := newSite(t, auditOnStderr)
	s.fill("s", 1000)
	r, w := fullPipe(t)
	cmd := s.command("sweep")
	cmd.Stderr = w
	require.NoError(t, cmd.Start())
	require.NoError(t, w.Close())
	time.Sleep(3 * time.Second) // longer than run would wait
	out, err := io.ReadAll(r)
	require.NoError(t, err)
	assert.NoError(t, cmd.Wait())
	assert.Contains(t, strings.TrimSpace(string(out)), `"removed":900`)
}
