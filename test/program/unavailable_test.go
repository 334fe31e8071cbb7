package program_test

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// While Redis cannot be asked, a client hears Redis's own reason, which its library knows to retry.

func hearsOnly(t *testing.T, c *redistest.Conn, code string) {
	t.Helper()
	commands := split("DEL s; SET s v; RENAME s x; EXPIRE s 100; XDEL s 1; XTRIM s MAXLEN 100; XGROUP DELCONSUMER s g c; FLUSHDB; XADD s * f v; XLEN s")
	for i, reply := range c.Pipeline(commands...) {
		assert.Regexp(t, "^-"+code+" ", reply, commands[i])
	}
}

func TestBUSYReachesTheClient(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"))
	c, inTransaction, direct, spinner := s.start(), s.client(), s.bypass(), s.bypass()
	s.needed()
	s.must("XADD s:free 1 f v", "CONFIG SET lua-time-limit 100")
	s.accepted(c, "GET k")
	s.queue(inTransaction, "DEL s:free")
	spinner.Send("EVAL while(true)do\tend 0")
	redistest.Eventually(t, "Redis is busy", func() bool { return strings.HasPrefix(direct.Do("PING"), "-BUSY") })

	hearsOnly(t, c, "BUSY")
	exec := inTransaction.Do("EXEC")
	assert.Regexp(t, "^-.*BUSY", exec)
	assert.NotContains(t, exec, "RETENTION")

	s.accepted(direct, "SCRIPT KILL")
	spinner.Reply()
	assert.Equal(t, [2]int{150, 1}, [2]int{s.length("s"), s.length("s:free")})
	assert.Equal(t, "+PONG\r\n", inTransaction.Do("PING"), "the transaction is over")
	assert.Empty(t, s.audited("refuse"))
}

// newSlowLoadingScene is newScene, with a Redis that can be restarted to load fast, or so slowly that it
// takes many seconds to come to anything that the test wrote. It answers clients after each thousand commands.
func newSlowLoadingScene(t *testing.T, config string) (s *scene, restartRedis func(slowly bool)) {
	file := filepath.Join(t.TempDir(), "delay.conf") // Redis 6.2 takes no CONFIG SET while it loads
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	s = newScene(t, config, "--appendonly", "yes", "--appendfsync", "always", "--include", file)
	s.direct("EVAL", "for i = 1, 200000 do redis.call('INCR', 'n') end return 0", 0)
	return s, func(slowly bool) {
		setting, state := "", "\nloading:0"
		if slowly {
			setting, state = "key-load-delay 20", "\nloading:1"
		}
		require.NoError(t, os.WriteFile(file, []byte(setting), 0o600))
		require.NoError(t, s.redis.Restart())
		s.informs("persistence", state)
	}
}

func TestLOADINGReachesTheClient(t *testing.T) {
	s, restartRedis := newSlowLoadingScene(t, ruled("max_len = 100"))
	s.start()
	s.needed()
	s.stop()
	restartRedis(true)
	s.startListening()
	hearsOnly(t, s.client(), "LOADING")
	restartRedis(false)
	assert.Equal(t, 150, s.length("s"))
}

func TestMASTERDOWNReachesTheClient(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"), "--replica-serve-stale-data", "no", "--replica-read-only", "no")
	s.start()
	s.needed()
	s.stop()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	s.must("REPLICAOF " + strings.Replace(silent.Addr().String(), ":", " ", 1))
	s.startListening()
	hearsOnly(t, s.client(), "MASTERDOWN")
	s.must("REPLICAOF NO ONE")
	assert.Equal(t, 150, s.length("s"))
}
