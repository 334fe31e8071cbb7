package proxy_test

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

func script(text string) string { return redistest.Encode(strings.Split(text, "; ")...) }

// Keys that start with "s" are governed, by a rule that these scripts never come up against.
var scripts = map[string]string{
	"data":            script("SET k v; GET k; GET none; INCR k; RPUSH l a b; LRANGE l 0 -1; HSET h a 1; HGETALL h; DEL k l; GET; NOSUCH a b"),
	"RESP3":           script("HELLO 3; HSET h a 1; HGETALL h; ZADD z 1.5 a; ZSCORE z a; SADD t a; SMEMBERS t; GET none; HELLO 2; HGETALL h; HELLO 4; HGETALL h"),
	"streams":         script("XADD s 1 a b; xadd s NOMKSTREAM 2 MAXLEN 0; XADD s2 NOMKSTREAM 1 a b; XADD s 1 a b; XRANGE s - +; XGROUP CREATE s g 0; XREADGROUP GROUP g c STREAMS s >; XACK s g 1; XTRIM s MAXLEN 1000"),
	"ungoverned":      script("XADD u 1 a b; XADD u MAXLEN 1 2 a b; XLEN u; XTRIM u MAXLEN 0; XTRIM u MINID ~ 99999999999999 LIMIT 0"),
	"malformed XADD":  script("XADD s 1 a b; XADD; XADD s; XADD s * f; XADD s 2 a b c; XADD s MAXLEN x 2 a b; XADD s MAXLEN -1 2 a b; XADD s MAXLEN 1 MINID 1 2 a b; XADD s LIMIT 5 2 a b; XADD s NEWER MAXLEN 0 2 a b; XADD s ACKED 3 a b; XADD s 0 a b"),
	"malformed XTRIM": script("XADD s 1 a b; XTRIM; XTRIM s; XTRIM s MAXLEN; XTRIM s MAXLEN +0; XTRIM s MAXLEN 0 LIMIT 1; XTRIM s MINID $; XTRIM s MAXLEN 0 NEWER; XTRIM s LIMIT 0; XLEN s"),
	"wrong type":      script("SET s v; XADD s * a b; XTRIM s MAXLEN 1000; XTRIM s MINID 1; XTRIM snone MINID 1; GET s"),
	"SELECT":          script("SET k 0; SELECT 1; GET k; SET k 1; SELECT 99; GET k; SELECT x; SELECT; SELECT 0; GET k; SELECT 1; RESET; GET k"),
	"MULTI":           script("MULTI; SET k 1; XADD s 1 a b; INCR k; EXEC; GET k; EXEC; DISCARD; MULTI; INCR k; DISCARD; GET k; MULTI; NOSUCH; INCR k; EXEC; MULTI x; GET k"),
	"nested MULTI":    script("MULTI; MULTI; WATCH k; INCR k; EXEC; GET k; MULTI; INCR k; EXEC x; GET k; MULTI; DISCARD x; INCR k; EXEC; MULTI; INCR k; RESET; GET k"),
	"SELECT in MULTI": script("MULTI; SELECT 1; SET k 1; SELECT 99; INCR k; EXEC; GET k; MULTI; SELECT 2; DISCARD; GET k; MULTI; SELECT 2; NOSUCH; EXEC; GET k"),
	"HELLO in MULTI":  script("HSET h a 1; MULTI; HELLO 3; HGETALL h; EXEC; HGETALL h; SELECT 1; HGETALL h"),
	"WATCH":           script("WATCH k; SET k 1; MULTI; GET k; EXEC; WATCH k; GET k; MULTI; INCR k; EXEC"),
	"blocking":        script("RPUSH l a; BLPOP l 0; BLPOP l 0.02; GET k; XADD s 1 a b; XREAD BLOCK 0 STREAMS s 0; XREAD BLOCK 20 STREAMS s $; XTRIM s MINID 1; PING"),
	"pub/sub":         script("SUBSCRIBE a b; PSUBSCRIBE c*; PING; GET k; PING x; SELECT 1; UNSUBSCRIBE; PUNSUBSCRIBE; UNSUBSCRIBE; RPUSH l message a b; LRANGE l 0 -1; XTRIM s MINID 1; SUBSCRIBE; SUBSCRIBE a; RESET; LRANGE l 0 -1"),
	"pub/sub, RESP3":  script("HELLO 3; SUBSCRIBE a b; PUBLISH a x; PING; SET k v; MULTI; PUBLISH a y; GET k; EXEC; XTRIM s MINID 1; UNSUBSCRIBE; SELECT 1; GET k"),
	"SUBSCRIBE in tx": script("MULTI; SELECT 1; SUBSCRIBE a b; EXEC; PING; UNSUBSCRIBE; SET k 1; HELLO 3; MULTI; SUBSCRIBE a b; GET k; EXEC; SELECT 0; GET k"),
	"CLIENT REPLY":    script("CLIENT REPLY OFF; INCR k; NOSUCH; SELECT 1; INCR k; CLIENT REPLY SKIP; CLIENT REPLY ON; GET k; CLIENT REPLY SKIP; INCR k; INCR k; CLIENT REPLY X; CLIENT REPLY OFF; RESET; CLIENT REPLY SKIP") + "\r\n" + script("GET k"),
	"names":           script("CLIENT SETNAME me; GET k; CLIENT GETNAME; CLIENT SETINFO lib-name x; CLIENT NOSUCH; CLIENT; HELLO 2 SETNAME you; CLIENT GETNAME"),
	"ACL":             script("AUTH limited pw; ACL WHOAMI; SET k v; SET a v; XADD s * a b; XTRIM s MAXLEN 0; MULTI; SET a w; EXEC; GET a; CLIENT REPLY OFF; SUBSCRIBE x; GET a; AUTH default x; GET k"),
	"scripts":         script("EVAL return(redis.call('XADD','s','1','a','b')) 0; EVAL return{1,{2,false}} 0; EVAL error('x') 0; XLEN s"),
	"WAIT":            script("SET k v; WAIT 0 0; WAIT 1 10; WAIT x 0; WAIT; WAITAOF 0 0 0; GET k; MULTI; WAIT 0 0; EXEC"),
	"no reply":        script("PING; REPLCONF ACK 0; GET k; SELECT 1; GET k"),
	"large":           script("SET k " + strings.Repeat("v", 300_000) + "; GET k; XADD s 1 f " + strings.Repeat("v", 300_000) + "; XRANGE s - +"),
	"after QUIT":      script("GET k; QUIT; SET k v"),
	"empty requests":  "\r\n\n  \r\n*0\r\n*-1\r\n*-5\r\nPING\r\n",
	"inline":          "ECHO a\nECHO \"\\x41\\a\\n\\q\\xZZ\"\r\nECHO 'a\\n\\'b'\r\n\vECHO\ta\"b c\"\r\nECHO \"\"\r\n$4 PING\r\nECHO a\vb\r\n\"\\x58ADD\" s 1 a b\r\n",
	"open quote":      "PING\r\nECHO \"a\r\n",
	"huge bulk":       "PING\r\n*1\r\n$9223372036854775807\r\n",
	"negative bulk":   "PING\r\n*1\r\n$-2\r\n",
	"padded bulk":     "PING\r\n*1\r\n$04\r\n",
	"huge count":      "PING\r\n*9223372036854775807\r\n",
	"padded count":    "PING\r\n*01\r\n",
	"no dollar":       "GET k\r\n*1\r\n:4\r\n",
	"empty header":    "GET k\r\n*1\r\n\r\n",
	"long line":       "PING\r\n" + strings.Repeat("x", 64<<10+1),
}

var clientID = regexp.MustCompile(`id\r\n:\d+`)

func TestPromise1DropIn(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	const rule = "[[rule]]\nmatch='s*'\nmax_len=1000"
	onLanes, onOwn := proxyFor(t, server, rule), proxyFor(t, server, "share_connections=false\n"+rule)
	onLanes.must("ACL SETUSER limited on >pw ~a* +set +get +acl|whoami +xadd +xtrim")

	play := func(addr, input string, bytewise bool) string {
		onLanes.must("FLUSHALL")
		c := redistest.Dial(t, addr)
		defer c.Close()
		if !strings.HasSuffix(input, "x") {
			input += "QUIT\r\n"
		}
		for bytewise && input != "" {
			n := max(1, len(input)/2000)
			if _, err := io.WriteString(c, input[:n]); err != nil {
				break // closed for a protocol error
			}
			input = input[n:]
			time.Sleep(10 * time.Microsecond)
		}
		if !bytewise {
			c.SendRaw(input)
		}
		return clientID.ReplaceAllString(c.Rest(), "id")
	}
	for name, input := range scripts {
		want := play(server.Addr, input, false)
		require.NotEmpty(t, want, name)
		for path, addr := range map[string]string{"lanes": onLanes.addr, "own connections": onOwn.addr} {
			assert.Equal(t, want, play(addr, input, false), "%s, on %s", name, path)
			assert.Equal(t, want, play(addr, input, true), "%s, on %s, a byte at a time", name, path)
		}
	}
}

func TestMessagesAndInvalidationsReachAnIdleClient(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=10")
	subscriber, tracker, monitor, other := r.dial(), r.dial(), r.dial(), r.dial()
	subscriber.Do("SUBSCRIBE news")
	tracker.Pipeline("HELLO 3", "GET warm", "CLIENT TRACKING ON")
	tracker.Do("GET k")
	monitor.Do("MONITOR")
	other.Pipeline("SET k v", "PUBLISH news hello")
	assert.Contains(t, subscriber.Reply(), "hello")
	assert.Equal(t, ">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n", tracker.Reply())
	for !strings.Contains(monitor.Reply(), `"PUBLISH" "news"`) {
	}
	monitor.Send("RESET", "GET k")
	for monitor.Reply() != "+RESET\r\n" {
	}
	assert.Equal(t, "$1\r\nv\r\n", monitor.Reply())
}

func TestABlockedReaderThatLeavesTakesNoEntry(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=10")
	r.must("XGROUP CREATE s g $ MKSTREAM")
	for _, behind := range []string{"PING", "SELECT 1", "XTRIM s MINID 1"} {
		c := r.dial()
		c.Send("GET k", "XREADGROUP GROUP g c BLOCK 0 STREAMS s >", behind)
		r.awaitBlocked(1)
		assert.Equal(t, "+PONG\r\n", r.dial().Do("PING"), "others are not held up")
		require.NoError(t, c.Close())
		r.awaitBlocked(0)
	}
	r.produce("s", 1)
	assert.Zero(t, r.redis.XPending(t.Context(), "s", "g").Val().Count)
}

func TestCommandsSentBeforeAHalfCloseAllRun(t *testing.T) {
	t.Parallel()
	c := newRig(t, "max_len=10").dial()
	c.Send("INCR k", "SELECT 1", "XADD s 1 a b", "EVAL return(7) 0", "INCR k")
	require.NoError(t, c.CloseWrite())
	assert.Equal(t, ":1\r\n+OK\r\n$3\r\n1-0\r\n:7\r\n:1\r\n", c.Rest())
}

func TestAClientMayWriteALongPipelineBeforeItReads(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=10")
	c, value := r.dial(), strings.Repeat("v", 10_000)
	var commands []string
	for i := range 3000 {
		if commands = append(commands, fmt.Sprint("ECHO ", i, value)); i%1000 == 999 {
			commands = append(commands, "SELECT 0")
		}
	}
	for i, reply := range c.Pipeline(commands...) {
		if echoed, ok := strings.CutPrefix(commands[i], "ECHO "); ok {
			require.True(t, strings.HasSuffix(reply, "\n"+echoed+"\r\n"), "reply %d", i)
		}
	}
}

func TestASnapshotPassesThrough(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=10", "--repl-diskless-sync", "no")
	c := r.dial()
	c.Send("SYNC")
	var got []byte
	eventually(t, "the snapshot and then a write arrive", func() bool {
		r.must("SET replicated v")
		b := make([]byte, 4096)
		require.NoError(t, c.SetReadDeadline(time.Now().Add(redistest.Patience)))
		n, err := c.Read(b)
		require.NoError(t, err)
		got = append(got, b[:n]...)
		return strings.Contains(string(got), "SET\r\n$10\r\nreplicated")
	})
}
