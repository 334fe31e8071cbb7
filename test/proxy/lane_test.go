package proxy_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

func TestClientsShareALaneAfterTheirHandshake(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=1000")
	r.must("ACL SETUSER app on >pw ~* +@all")
	for range 5 {
		r.dial().Pipeline("HELLO 3 AUTH app pw", "CLIENT SETINFO lib-name x", "CLIENT SETNAME me", "SELECT 1", "XADD s * f v")
		c := redistest.Client(t, &redis.Options{Addr: r.addr, Username: "app", Password: "pw", DB: 1})
		require.NoError(t, redistest.Fill(c, "s", 1, nil))
	}
	lanes := r.lanes()
	require.Len(t, lanes, 1)
	assert.Regexp(t, ` db=1 .* cmd=xadd user=app `, lanes[0])
	assert.Equal(t, 1, strings.Count(r.redis.ClientList(t.Context()).Val(), "cmd=xadd"), "no XADD went on an own connection")
}

func TestAClientComesBackToItsLane(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=1000")
	c := r.dial()
	for _, visit := range [][]string{{"MULTI", "GET k", "EXEC"}, {"BLPOP l 0.01"}, {"NOSUCH"}, {"INFO"}} {
		c.Pipeline(visit...)
		c.Do("GET k")
		eventually(t, "the client is back after "+visit[0], func() bool {
			c.Do("STRLEN k")
			return len(r.lanes()) == 1 && strings.Contains(r.lanes()[0], "cmd=strlen")
		})
		c.Do("GET k")
	}
	require.NoError(t, c.Close())
	eventually(t, "the unused lane closes", func() bool { return len(r.lanes()) == 0 })
}

func TestRepliesReachTheirOwnClientInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100")
	var clients sync.WaitGroup
	for id := range 20 {
		c := r.dial()
		clients.Go(func() {
			for round := range 50 {
				word := fmt.Sprint(id, "-", round, strings.Repeat("x", round*round*id))
				other := []string{"XADD s * f v", "EVAL return(1) 0", "XTRIM s MAXLEN 0", "XTRIM s MAXLEN 100"}[(id+round)%4]
				replies := c.Pipeline("ECHO a"+word, other, "ECHO b"+word)
				assert.Contains(t, replies[0], "\na"+word+"\r")
				assert.Equal(t, "$:-:"[(id+round)%4], replies[1][0])
				assert.Contains(t, replies[2], "\nb"+word+"\r")
			}
		})
	}
	clients.Wait()
}

func TestRedisIdleTimeoutSparesAClientOnALane(t *testing.T) {
	t.Parallel()
	c := newRig(t, "max_len=100", "--timeout", "1").dial()
	for range 30 {
		require.Equal(t, "+PONG\r\n", c.Do("PING"))
		time.Sleep(100 * time.Millisecond)
	}
	assert.Empty(t, c.Rest(), "an idle client is still dropped")
}

func TestPromise4NeverTwiceNeverFaked(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100")
	c, idle := r.dial(), r.dial()
	c.Do("XADD s 1 f v")
	idle.Do("PING")
	r.must("CLIENT PAUSE 60000 WRITE")
	c.Send("XADD s 2 f v", "XADD s 3 f v")
	r.awaitBlocked(1)
	r.must("CLIENT KILL ID "+strings.TrimPrefix(strings.Fields(r.lanes()[0])[0], "id="), "CLIENT UNPAUSE")
	assert.Equal(t, lost+lost, c.Rest())
	assert.Equal(t, ":1\r\n", idle.Do("XLEN s"), "nothing was sent again, and a client with nothing in flight goes on")
}

func TestWAITCountsWritesThatWentByALane(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100", "--repl-diskless-sync", "no")
	replica := redistest.Start(t, "--replicaof", "127.0.0.1", r.redis.Port())
	direct := r.direct()
	eventually(t, "the replica is in step", func() bool { return direct.Pipeline("SET k v", "WAIT 1 100")[1] == ":1\r\n" })

	healthy, c := r.dial(), r.dial()
	assert.Equal(t, ":1\r\n", healthy.Pipeline("XADD s 1 f v", "WAIT 1 0")[1])
	require.NoError(t, replica.OS().Signal(syscall.SIGSTOP))
	assert.Equal(t, ":0\r\n", c.Pipeline("XADD s 2 f v", "WAIT 1 100")[1])
	assert.Equal(t, ":0\r\n", c.Do("WAIT 1 100"))
	c.Send("WAIT 1 0")
	assert.Equal(t, "+PONG\r\n", r.dial().Do("PING"), "others are not held up")
	require.NoError(t, replica.OS().Signal(syscall.SIGCONT))
	assert.Equal(t, ":1\r\n", c.Reply())
	assert.EqualValues(t, 2, replica.XLen(t.Context(), "s").Val())
}

func TestPromise5NoNewPrivilege(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=10\nallow=['trim']")
	r.fill("s", 5)
	early := r.dial()
	early.Do("GET k") // opens a lane, which stays logged in
	r.must("ACL SETUSER guard on >secret ~* +@all", "ACL SETUSER reader on >pw ~* +xlen", "CONFIG SET requirepass pw")

	stranger := r.dial()
	for _, command := range []string{"GET k", "XADD s * a 1 b 2 c 3", "XTRIM s MAXLEN ~ 0 LIMIT 0", "XTRIM s MAXLEN 0", "XGROUP CREATE s g 0", "SUBSCRIBE a"} {
		assert.Equal(t, "-"+noAuth+"\r\n", stranger.Do(command), command)
	}
	assert.Contains(t, stranger.Do("AUTH wrong"), "WRONGPASS")
	assert.Equal(t, "-"+noAuth+"\r\n", stranger.Do("GET k"))
	stranger.SendRaw("*11\r\n")
	assert.Equal(t, "-ERR Protocol error: unauthenticated multibulk length\r\n", stranger.Rest())
	assert.Equal(t, ":5\r\n", early.Do("XLEN s"))

	r.config.Upstream.Username, r.config.Upstream.Password = "guard", "secret"
	r.restart()
	assert.Equal(t, "-"+noAuth+"\r\n", r.dial().Do("XLEN s"), "the proxy's login is not the client's")
	replies := r.dial().Pipeline("AUTH reader pw", "XADD s MAXLEN 0 * f v", "XTRIM s MAXLEN ~ 0 LIMIT 0", "XTRIM s MAXLEN 0")
	for _, reply := range replies[1:] {
		assert.Contains(t, reply, "-NOPERM")
	}
	r.sweep()
	assert.Equal(t, []string{"+OK\r\n", ":5\r\n", "+RESET\r\n", "-" + noAuth + "\r\n"}, r.dial().Pipeline("AUTH pw", "XLEN s", "RESET", "XLEN s"))
}

// remote makes loopback clients look as if they came from elsewhere.
type remote struct{ net.Listener }

type remoteConn struct{ *net.TCPConn }

func (l remote) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return remoteConn{c.(*net.TCPConn)}, nil
}

func (remoteConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1} }

func TestProtectedModeTurnsRemoteClientsAway(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=10")
	r.redis.Grant("optional")
	r.wrap = func(ln net.Listener) net.Listener { return remote{ln} }
	r.restart()
	if strings.HasPrefix(r.redis.InfoMap(t.Context(), "server").Item("Server", "redis_version"), "6.") {
		assert.Equal(t, "+PONG\r\n", r.dial().Do("PING"), "on 6.2 an explicit bind lifts the mode")
	} else {
		assert.Equal(t, denied, r.dial().Do("PING"))
	}
	r.must("CONFIG SET protected-mode no")
	assert.Equal(t, "+PONG\r\n", r.dial().Do("PING"))
	r.must("ACL SETUSER streamguard -config")
	assert.Equal(t, denied, r.dial().Do("PING"), "in doubt")
	r.must("ACL SETUSER default >pw")
	assert.Equal(t, "+PONG\r\n", r.dial().Pipeline("AUTH pw", "PING")[1])
}

func TestRedisRefusingAConnectionIsPassedOn(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=10")
	eventually(t, "a connection is ready for a client", func() bool { return strings.Contains(r.redis.ClientList(t.Context()).Val(), "cmd=reset") })
	require.NoError(t, r.redis.ConfigSet(t.Context(), "maxclients", "1").Err())
	first := r.dial()
	assert.Equal(t, "+PONG\r\n", first.Do("PING"), "one client gets in, though no lane can")
	assert.Contains(t, r.dial().Do("PING"), "max number of clients")
	assert.Equal(t, "+PONG\r\n", first.Do("PING"))
}

func TestACrowdedLaneGetsATwinForEachThread(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=10")
	for clients := 1; clients <= 3*crowded; clients++ {
		r.dial().Do("XADD s * f v")
		require.Len(t, r.lanes(), min(threads, (clients+crowded-1)/crowded))
	}
}

func TestAClientThatDoesNotReadHoldsNobodyUp(t *testing.T) {
	r := newRig(t, "max_len=100")
	require.NoError(t, r.redis.Set(t.Context(), "big", strings.Repeat("v", 1<<20), 0).Err())
	deaf, other := r.dial(), r.dial()
	deaf.Send(append(repeat(200, "GET big"), "XADD s 1 f v", "XGROUP CREATE s g $")...)
	eventually(t, "Redis has answered", func() bool { return r.length("s") == 1 })
	assert.Equal(t, "+PONG\r\n", other.Do("PING"))
	assert.Regexp(t, `omem=[12]\d{8} `, r.redis.ClientList(t.Context()).Val(), "the replies wait in Redis")
	assert.Regexp(t, "^-EXECABORT .*try again", other.Pipeline("MULTI", "DEL s", "EXEC")[2], "its write is not known to have run")
	assert.Equal(t, ":1\r\n", other.Do("DEL s"), "one step needs no such knowledge")
}

func TestAnXADDIsParsedDecidedAndRewrittenWithoutAllocating(t *testing.T) {
	const writes = 20_000
	for _, rule := range []string{"", "unacked='drop'"} {
		c := newRig(t, "max_len=10_000_000\n"+rule).dial()
		c.Do("XADD s 9000000000000-1000000 f v") // so that all replies are as long
		pipeline := []byte(strings.Repeat(redistest.Encode("XADD s NOMKSTREAM MAXLEN ~ 5 * f "+strings.Repeat("v", 64)), writes))
		replies := make([]byte, writes*len("$21\r\n9000000000000-1000001\r\n"))
		allocations := testing.AllocsPerRun(3, func() {
			_, _ = c.Write(pipeline) // the read fails too
			_, err := io.ReadFull(c, replies)
			require.NoError(t, err)
		})
		assert.Less(t, allocations, writes/10.0, "all that the process allocated meanwhile")
	}
}
