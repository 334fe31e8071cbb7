package program_test

import (
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	psutil "github.com/shirou/gopsutil/v4/process"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// Each test here is a way in which a client might notice that it shares a lane.

func TestRedisLimitsOutputForEachClientAndNotForTheirLane(t *testing.T) {
	s := newSite(t, capped)
	value := strings.Repeat("v", 200_000)
	s.direct("SET", "k", value)
	s.direct("CONFIG", "SET", "client-output-buffer-limit", "normal 2mb 0 0")
	// Valkey does not count a large value that it sends without a copy. Redis has no such setting.
	_ = s.redis.ConfigSet(t.Context(), "min-string-size-avoid-copy-reply", "0")
	for _, addr := range []string{s.redis.Addr, s.run().Addr} {
		clients := make([]*redistest.Conn, 40)
		for i := range clients {
			clients[i] = redistest.Dial(t, addr)
			clients[i].Do("XADD s * f v")
		}
		s.direct("CLIENT", "PAUSE", 200) // so that Redis runs all the GETs at once
		for _, c := range clients {
			c.Send("GET k")
		}
		for i, c := range clients {
			reply := c.Reply()
			require.True(t, reply == "$200000\r\n"+value+"\r\n", "client %d of %s got %.100q", i, addr, reply)
		}
	}
}

// A laggingSite has a proxy, and a replica that confirms no write until it is thawed.
type laggingSite struct {
	*site
	proxyAddr string
	replica   *redistest.Server
	keys      int
}

func newLaggingSite(t *testing.T) *laggingSite {
	s := &laggingSite{site: newSite(t, capped, "--repl-diskless-sync-delay", "0")}
	s.proxyAddr = s.run().Addr
	s.replica = redistest.Start(t, "--replicaof", "127.0.0.1", s.redis.Port(), "--appendfsync", "always")
	c := redistest.Dial(t, s.redis.Addr)
	redistest.Eventually(t, "the replica is in step", func() bool { return c.Pipeline("SET k v", "WAIT 1 100")[1] == ":1\r\n" })
	if s.redis.Knows("WAITAOF") {
		require.NoError(t, s.replica.ConfigSet(t.Context(), "appendonly", "yes").Err())
		redistest.Eventually(t, "the replica writes to disk", func() bool { return c.Pipeline("SET k v", "WAITAOF 0 1 100")[1] == "*2\r\n:0\r\n:1\r\n" })
	}

	require.NoError(t, s.replica.OS().Signal(syscall.SIGSTOP))
	redistest.Eventually(t, "the replica is frozen", func() bool {
		status, _ := (&psutil.Process{Pid: int32(s.replica.OS().Pid)}).Status()
		return slices.Contains(status, psutil.Stop)
	})
	return s
}

func (s *laggingSite) thaw() { require.NoError(s.t, s.replica.OS().Signal(syscall.SIGCONT)) }

// replies runs pipelines in turn as a new client of addr, and returns all the replies. A
// pipeline is commands with "; " between. KEY is a new governed stream that holds 1-0.
func (s *laggingSite) replies(t *testing.T, addr string, pipelines ...string) (all []string) {
	s.keys++
	key, c := fmt.Sprint("s", s.keys), redistest.Dial(t, addr)
	require.NoError(t, s.redis.Do(t.Context(), "XADD", key, 1, "f", "v").Err())
	for _, pipeline := range pipelines {
		all = append(all, c.Pipeline(strings.Split(strings.ReplaceAll(pipeline, "KEY", key), "; ")...)...)
	}
	return all
}

// waitsAsRedis follows a write with each form of WAIT, and expects what a direct client gets.
// That differs between servers: older ones have no WAITAOF, or no WAIT in a script.
func (s *laggingSite) waitsAsRedis(write string) {
	direct := s.replies(s.t, s.redis.Addr, write, "WAIT 1 10")
	require.Equal(s.t, ":0\r\n", direct[len(direct)-1], "the replica lacks the write")
	for _, wait := range []struct{ name, commands string }{
		{"WAIT", "WAIT 1 10"},
		{"WAITAOF", "WAITAOF 0 1 10"},
		{"WAIT in MULTI", "MULTI; WAIT 1 10; EXEC"},
		{"WAITAOF in MULTI", "MULTI; WAITAOF 0 1 10; EXEC"},
		{"WAIT in a script", "EVAL return(redis.call('WAIT',1,10)) 0"},
		{"WAITAOF in a script", "EVAL return(redis.call('WAITAOF',0,1,10)) 0"},
	} {
		s.t.Run(wait.name, func(t *testing.T) {
			want := s.replies(t, s.redis.Addr, write, wait.commands)
			assert.Equal(t, want, s.replies(t, s.proxyAddr, write, wait.commands), "after the write's reply")
			assert.Equal(t, want, s.replies(t, s.proxyAddr, write+"; "+wait.commands), "in one pipeline")
		})
	}
}

func TestNoFormOfWAITConfirmsAnXADDThatTheReplicaLacks(t *testing.T) {
	newLaggingSite(t).waitsAsRedis("XADD KEY 2 f v")
}

func TestNoFormOfWAITNeedsMorePermissionsThanInRedis(t *testing.T) {
	s := newLaggingSite(t)
	rights := []string{"on", ">pw", "~s*", "+xadd", "+multi", "+exec", "+wait", "+eval"}
	if s.redis.Knows("WAITAOF") {
		rights = append(rights, "+waitaof")
	}
	require.NoError(t, s.redis.ACLSetUser(t.Context(), "narrow", rights...).Err())
	s.waitsAsRedis("AUTH narrow pw; XADD KEY 2 f v")
}

func TestNoFormOfWAITConfirmsADELThatTheReplicaLacks(t *testing.T) {
	newLaggingSite(t).waitsAsRedis("DEL KEY")
}

func TestNoFormOfWAITConfirmsAnXDELThatTheReplicaLacks(t *testing.T) {
	newLaggingSite(t).waitsAsRedis("XDEL KEY 1")
}

func TestWAITInMULTIConfirmsAWriteOnceTheReplicaHasIt(t *testing.T) {
	s := newLaggingSite(t)
	c := redistest.Dial(t, s.proxyAddr)
	count := func() string { return c.Pipeline("MULTI", "WAIT 1 0", "EXEC")[2] }
	c.Do("XADD s 1 f v")
	require.Equal(t, "*1\r\n:0\r\n", count())
	s.thaw()
	redistest.Eventually(t, "the write is confirmed", func() bool { return count() == "*1\r\n:1\r\n" })
	assert.EqualValues(t, 1, s.replica.XLen(t.Context(), "s").Val())
}

func TestWAITCountsTheWritesOfAnEarlierLoginThatMayNotWait(t *testing.T) {
	s := newLaggingSite(t)
	s.direct("ACL", "SETUSER", "a", "on", ">pw", "~*", "+xadd")
	s.direct("ACL", "SETUSER", "b", "on", ">pw", "+wait")
	c := redistest.Dial(t, s.proxyAddr)
	require.Equal(t, []string{"+OK\r\n", "$3\r\n1-0\r\n", "+OK\r\n"}, c.Pipeline("AUTH a pw", "XADD s 1 f v", "AUTH b pw"))
	require.Equal(t, ":0\r\n", c.Do("WAIT 1 10"))
	s.thaw()
	assert.Equal(t, ":1\r\n", c.Do("WAIT 1 0"))
	assert.EqualValues(t, 1, s.replica.XLen(t.Context(), "s").Val())
}

func TestLoginsWithFreshTokensLeaveNoLanesBehind(t *testing.T) {
	s := newSite(t, capped)
	addr, clients := s.run().Addr, make([]*redistest.Conn, 10)
	for i := range clients {
		clients[i] = redistest.Dial(t, addr)
		for round := range 20 {
			user, token := fmt.Sprint("app", i), fmt.Sprint("token", round)
			s.direct("ACL", "SETUSER", user, "on", "resetpass", ">"+token, "~*", "+@all")
			require.Equal(t, "+OK\r\n", clients[i].Do("AUTH "+user+" "+token))
			require.Regexp(t, `^\$`, clients[i].Do("XADD s * f v"))
		}
	}

	var lanes []string
	defer func() { t.Log(len(lanes), "lanes are open") }()
	redistest.Eventually(t, "each client uses a lane, and no other lane is open", func() bool {
		for _, c := range clients {
			c.Do("XLEN s") // which no earlier lane has carried
		}
		lanes = regexp.MustCompile(`name=streamguard-lane .*`).FindAllString(s.redis.ClientList(t.Context()).Val(), -1)
		return len(lanes) == len(clients) && strings.Count(strings.Join(lanes, "\n"), " cmd=xlen ") == len(clients)
	})
}

func TestAClientWithNoLoginIsShutOutWhenThePasswordReturns(t *testing.T) {
	s := newSite(t, capped)
	operator := redistest.Dial(t, s.redis.Addr)
	setPassword := func(rule string) { require.Equal(t, "+OK\r\n", operator.Do("ACL SETUSER default "+rule)) }
	setPassword(">pw")
	for key, addr := range map[string]string{"s-direct": s.redis.Addr, "s-proxied": s.run().Addr} {
		c, write := redistest.Dial(t, addr), "XADD "+key+" * f v"
		require.Regexp(t, "^-NOAUTH", c.Do(write), key)
		setPassword("nopass")
		for range 10 {
			require.Regexp(t, `^\$`, c.Do(write), key)
		}
		setPassword(">pw")
		assert.Regexp(t, "^-NOAUTH", c.Do(write), key)
		assert.Equal(t, ":10\r\n", operator.Do("XLEN "+key), key)
		assert.Regexp(t, `^\$`, c.Pipeline("AUTH pw", write)[1], key)
	}
}

// A replyGate is a relay to Redis. While it is locked, commands get through and replies do not.
type replyGate struct {
	sync.RWMutex
	addr string
}

func newReplyGate(t *testing.T, redisAddr string) *replyGate {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	g := &replyGate{addr: ln.Addr().String()}
	go func() {
		for front, err := ln.Accept(); err == nil; front, err = ln.Accept() {
			go g.relay(front, redisAddr)
		}
	}()
	return g
}

func (g *replyGate) relay(front net.Conn, redisAddr string) {
	defer front.Close()
	back, err := net.Dial("tcp", redisAddr)
	if err != nil {
		return
	}
	go func() {
		defer back.Close()
		_, _ = io.Copy(back, front)
	}()
	for replies := make([]byte, 4096); err == nil; {
		var n int
		n, err = back.Read(replies)
		g.RLock()
		_, _ = front.Write(replies[:n]) // if front has gone, the copy closes back
		g.RUnlock()
	}
}

func TestAFirstBlockingCommandWaitsForNoReplyBeforeItIsSent(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ name, earlier, blocking, wake string }{
		{"BLPOP", "XADD s 1 f v", "BLPOP l 0", "RPUSH l news"},
		{"XREAD", "XADD s 1 f v", "XREAD BLOCK 0 STREAMS s $", "XADD s 2 f news"},
		{"XREADGROUP", "XGROUP CREATE s g $ MKSTREAM", "XREADGROUP GROUP g c BLOCK 0 STREAMS s >", "XADD s 2 f news"},
		{"BLPOP as the first command of all", "", "BLPOP l 0", "RPUSH l news"},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newSite(t, capped)
			gate := newReplyGate(t, s.redis.Addr)
			proxy := s.run("--upstream", strings.Replace(s.upstream, s.redis.Addr, gate.addr, 1))
			s.shows("/metrics", "streamguard_upstream_up 1")
			c := redistest.Dial(t, proxy.Addr)
			if test.earlier != "" {
				require.NotRegexp(t, "^-", c.Do(test.earlier))
			}
			func() {
				gate.Lock()
				defer gate.Unlock()
				c.Send(test.blocking)
				s.informs("clients", "\nblocked_clients:1\r")
			}()
			redistest.Dial(t, s.redis.Addr).Do(test.wake)
			assert.Contains(t, c.Reply(), "news")
		})
	}
}

func TestARefusalIsJudgedInTheClientsDatabase(t *testing.T) {
	s := newSite(t, capped)
	s.redis.Grant("optional")
	direct := redistest.Dial(t, s.redis.Addr)
	direct.Pipeline("SELECT 1", "XADD s 1 f v", "XGROUP CREATE s billing 0")
	s.direct("ACL", "SETUSER", "insider", "on", ">pw", "~*", "+@all")
	s.direct("ACL", "SETUSER", "outsider", "on", ">pw", "~*", "+@all")
	// Only Valkey can hold a user to some databases. Elsewhere the outsider lacks the key.
	if direct.Do("ACL SETUSER insider db=1") == "+OK\r\n" {
		s.direct("ACL", "SETUSER", "outsider", "db=0")
	} else {
		s.direct("ACL", "SETUSER", "outsider", "resetkeys", "~other")
	}
	addr := s.run().Addr
	deleteAs := func(user string) string {
		replies := redistest.Dial(t, addr).Pipeline("SELECT 1", "AUTH "+user+" pw", "DEL s")
		require.Equal(t, []string{"+OK\r\n", "+OK\r\n"}, replies[:2])
		return replies[2]
	}

	toInsider, toOutsider := deleteAs("insider"), deleteAs("outsider")
	assert.Regexp(t, "^-RETENTION", toInsider)
	assert.NotContains(t, toOutsider, "billing")
	if canAsk := direct.Do("ACL DRYRUN default PING") == "+OK\r\n"; canAsk {
		assert.Contains(t, toInsider, "billing")
		assert.Regexp(t, "^-NOPERM", toOutsider)
	}
	assert.Equal(t, ":1\r\n", direct.Do("XLEN s"))
}

func TestWAITCountsAHealthyReplicaAtOnceWhereNobodyMayWriteToCatchUp(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"), "--repl-diskless-sync-delay", "0")
	s.must("ACL SETUSER narrow on >pw ~s* +xadd +wait")
	s.underFirstACL()
	s.start()
	replica, direct := redistest.Start(t, "--replicaof", "127.0.0.1", s.redis.Port()), s.bypass()
	redistest.Eventually(t, "the replica is in step", func() bool {
		return replica.Exists(t.Context(), "k").Val()+int64(s.integer(lastReply(direct, "SET k v", "WAIT 1 100"))) == 2
	})
	for range 8 { // unasked, a replica reports once a second
		assert.Equal(t, ":1\r\n", lastReply(s.client(), "AUTH narrow pw", "XADD s * f v", "WAIT 1 600"))
	}
}
