//go:build limits

package program_test

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	psutil "github.com/shirou/gopsutil/v4/process"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/launch"
	"streamguard/test/redistest"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// memoryCap ends a proxy that runs away, before it takes the machine with it.
	memoryCap = 4096 * mib
	// quickly is the time that a refusal may take.
	quickly = 2 * time.Second
)

func TestLimits(t *testing.T) {
	// The race detector multiplies memory, so raceProgram will not do.
	program, err := build(t.TempDir(), "-race=false")
	require.NoError(t, err)

	for _, limit := range []struct {
		name string
		try  func(*rig)
	}{
		{"value size", valueSize},
		{"request size", requestSize},
		{"argument count", argumentCount},
		{"inline length", inlineLength},
		{"reply nesting", replyNesting},
		{"clients", clientCount},
		{"bytes before AUTH", bytesBeforeAuth},
		{"XADDs queued for one key", queued(2_000_000, "XADD s * f %d", buffers)},
		{"XADDs queued for many keys", queued(1_000_000, "XADD s:%d NOMKSTREAM * f v", streamNotes)},
		{"XACKs queued for one key", queued(2_000_000, "XACK s g %d", buffers)},
		{"XACKs queued for many keys", queued(1_000_000, "XACK s:%d g 1", buffers)},
		{"XDELs queued for many keys", queued(150_000, "XDEL s:%d 1", buffers)},
		{"values that are only announced", announcedValues},
		{"many replies that are never read", neverRead(slices.Repeat([]string{"GET big"}, 1500)...)},
		{"one reply that is never read", neverRead(hugeRead)},
		{"a transaction's reply that is never read", neverRead("MULTI", "XDEL s 1", hugeRead, "EXEC")},
		{"a pipeline written before reading", longPipeline},
		{"a large entry", largeEntry},
	} {
		t.Run(limit.name, func(t *testing.T) { limit.try(newRig(t, program)) })
	}
}

// A rig is a proxy under the memory cap, with a gauge on it and on Redis.
type rig struct {
	*site
	proxy                    *launch.Process
	proxyMemory, redisMemory *gauge
}

func newRig(t *testing.T, program string) *rig {
	s := newSiteFor(t, "audit_log = 'audit.jsonl'\n[[rule]]\nmatch = 's*'\nmax_len = 100")
	s.program = program
	s.ulimit(fmt.Sprint("-d ", memoryCap/kib))
	r := &rig{site: s, proxy: s.run()}
	s.shows("/metrics", "streamguard_upstream_up 1")
	r.proxyMemory, r.redisMemory = newGauge(t, "the proxy", r.proxy), newGauge(t, "Redis", s.redis.Process)
	return r
}

func (r *rig) dial() *redistest.Conn { return redistest.Dial(r.t, r.proxy.Addr) }

// A gauge follows a process's resident memory, in MiB.
type gauge struct {
	start     int64
	now, peak atomic.Int64
}

func newGauge(t *testing.T, name string, p *launch.Process) *gauge {
	g, process := new(gauge), psutil.Process{Pid: int32(p.OS().Pid)}
	read := func() {
		if info, err := process.MemoryInfo(); err == nil {
			g.now.Store(int64(info.RSS / mib))
			g.peak.Store(max(g.peak.Load(), g.now.Load()))
		}
	}
	read()
	g.start = g.now.Load()
	require.Positive(t, g.start)
	var reading sync.WaitGroup
	reading.Go(func() {
		for tick := time.Tick(5 * time.Millisecond); t.Context().Err() == nil; <-tick {
			read()
		}
	})
	t.Cleanup(func() {
		reading.Wait()
		t.Logf("%s: %d MiB at first, %d at most, %d at last", name, g.start, g.peak.Load(), g.now.Load())
	})
	return g
}

func (g *gauge) growth() int64 { return g.peak.Load() - g.start }

func (r *rig) staysUnder(mebibytes int64) {
	r.t.Helper()
	require.Less(r.t, r.proxyMemory.peak.Load(), mebibytes, "the proxy's peak, in MiB")
}

func (r *rig) memoryReturns() {
	r.t.Helper()
	assert.Eventually(r.t, func() bool { return r.proxyMemory.now.Load() < r.proxyMemory.start+32 },
		10*time.Second, 10*time.Millisecond, "the proxy gives its memory back")
}

// answersAsRedis sends a request to the proxy and to Redis, and returns the reply that both must give.
func (r *rig) answersAsRedis(request string) string {
	r.t.Helper()
	direct, proxied := redistest.Dial(r.t, r.redis.Addr), r.dial()
	direct.SendRaw(request)
	proxied.SendRaw(request)
	want, got := direct.Reply(), proxied.Reply()
	assert.True(r.t, want == got, "Redis says %.200q, and the proxy %.200q", want, got)
	return got
}

// refuses checks that a request gets a protocol error at once, and the connection is closed.
func (r *rig) refuses(c *redistest.Conn, request, why string) {
	r.t.Helper()
	c.SendRaw(request)
	sent := time.Now()
	assert.Equal(r.t, "-ERR Protocol error: "+why+"\r\n", c.Rest())
	assert.Less(r.t, time.Since(sent), quickly)
}

// announce returns the start of a command, up to the length of one more argument.
func announce(words string, arguments, size int) string {
	_, encoded, _ := strings.Cut(redistest.Encode(words), "\n")
	return fmt.Sprintf("*%d\r\n%s$%d\r\n", arguments, encoded, size)
}

// sendValue sends the rest of an argument that was announced.
func sendValue(c *redistest.Conn, mebibytes int) {
	piece := strings.Repeat("x", mib)
	for range mebibytes {
		c.SendRaw(piece)
	}
	c.SendRaw("\r\n")
}

func valueSize(r *rig) {
	r.refuses(r.dial(), announce("SET k", 3, 512*mib+1), "invalid bulk length")

	c := r.dial()
	c.SendRaw(announce("SET k", 3, 512*mib))
	sendValue(c, 512)
	assert.Equal(r.t, "+OK\r\n", c.Reply())
	assert.Equal(r.t, fmt.Sprintf(":%d\r\n", 512*mib), c.Do("STRLEN k"))
}

func requestSize(r *rig) {
	c := r.dial()
	c.SendRaw(announce("SET", 3, 512*mib))
	sendValue(c, 512)
	c.SendRaw(fmt.Sprintf("$%d\r\n", 512*mib))
	assert.Equal(r.t, "-ERR Protocol error: request is larger than 1 GiB\r\n", c.Rest(), "before the rest is sent")
}

func argumentCount(r *rig) {
	r.refuses(r.dial(), "*2147483648\r\n", "invalid multibulk length")
	r.dial().SendRaw(announce("DEL", 1<<31-1, 1)) // the arguments that never come must cost nothing
	const most = 1 << 20                          // on Redis 6.2
	assert.Equal(r.t, ":0\r\n", r.answersAsRedis(redistest.Encode("EXISTS"+strings.Repeat(" k", most-1))))
	assert.Equal(r.t, "$3\r\n1-0\r\n", r.dial().Do("XADD s 1"+strings.Repeat(" f v", most/2-2)), "the trim clause does not put it over")
	r.staysUnder(300)
}

func inlineLength(r *rig) {
	word := strings.Repeat("x", 64*kib-len("ECHO \r\n"))
	assert.Contains(r.t, r.answersAsRedis("ECHO "+word+"\r\n"), word)
	r.refuses(r.dial(), strings.Repeat("x", 64*kib+1), "too big inline request")
	r.refuses(r.dial(), "*"+strings.Repeat("1", 64*kib), "too big mbulk count string")
	r.refuses(r.dial(), "*1\r\n$"+strings.Repeat("1", 64*kib), "too big bulk count string")
}

func replyNesting(r *rig) {
	nest := func(depth int) string {
		return r.answersAsRedis(fmt.Sprintf("EVAL 'local t = 7 for i = 1, %d do t = {t} end return t' 0\r\n", depth))
	}
	assert.Equal(r.t, strings.Repeat("*1\r\n", 1000)+":7\r\n", nest(1000))
	assert.Contains(r.t, nest(10_000), "stack limit", "the deepest reply that Redis makes")
}

func clientCount(r *rig) {
	const most, proxysOwn = 3000, 20
	r.direct("CONFIG", "SET", "maxclients", most)
	var clients []*redistest.Conn
	for len(clients) <= most {
		c, start := r.dial(), time.Now()
		if reply := c.Do("PING"); reply != "+PONG\r\n" {
			assert.Equal(r.t, "-ERR max number of clients reached\r\n", reply+c.Rest())
			assert.Less(r.t, time.Since(start), quickly)
			break
		}
		clients = append(clients, c)
	}
	require.InDelta(r.t, most-proxysOwn/2, len(clients), proxysOwn/2)
	for _, c := range clients {
		require.Regexp(r.t, `^\$`, c.Do("XADD s * f v"))
	}
	r.staysUnder(150)
	require.NoError(r.t, clients[0].Close())
	redistest.Eventually(r.t, "its place is free", func() bool { return r.dial().Do("PING") == "+PONG\r\n" })
}

func bytesBeforeAuth(r *rig) {
	r.direct("CONFIG", "SET", "requirepass", "secret")
	word := strings.Repeat("x", 16*kib)
	assert.Contains(r.t, r.answersAsRedis(redistest.Encode("EXISTS"+strings.Repeat(" "+word, 9))), "-NOAUTH")
	r.refuses(r.dial(), "*11\r\n", "unauthenticated multibulk length")
	r.refuses(r.dial(), announce("ECHO", 2, 16*kib+1), "unauthenticated bulk length")
	assert.Contains(r.t, r.dial().Pipeline("AUTH secret", "ECHO "+word+word)[1], word+word)

	flood, commands := r.dial(), strings.Repeat(redistest.Encode("ECHO "+word), 64)
	require.NoError(r.t, flood.SetWriteDeadline(time.Now().Add(time.Second)))
	for err := error(nil); err == nil; {
		_, err = io.WriteString(flood, commands)
	}
	r.staysUnder(100)
}

// Allowances, in MiB, for memory that does not grow with a transaction.
const (
	buffers     = 32
	streamNotes = buffers + 2*64 // what is remembered of the streams that are written
)

// queued runs a transaction of n commands, each made from format and its number. Beyond its
// allowance the proxy may grow by twice what Redis does, since Go collects when the heap has doubled.
func queued(n int, format string, allowance int64) func(*rig) {
	return func(r *rig) {
		const batch = 10_000
		inProportion := func(commands int) {
			require.Less(r.t, r.proxyMemory.growth(), 2*r.redisMemory.growth()+allowance, "the proxy's growth in MiB, after %d commands", commands)
		}
		c := r.dial()
		require.Equal(r.t, "+OK\r\n", c.Do("MULTI"))
		lines := bufio.NewScanner(c) // much faster than c.Reply
		commands, outcome := make([]string, batch), fmt.Sprintf("*%d\r\n", n)
		for sent := 0; sent < n && outcome[0] == '*'; sent += batch {
			for i := range commands {
				commands[i] = fmt.Sprintf(format, sent+i+1)
			}
			c.Send(commands...)
			require.NoError(r.t, c.SetReadDeadline(time.Now().Add(redistest.Patience)))
			for range commands {
				if !lines.Scan() || lines.Text() != "+QUEUED" {
					require.NoError(r.t, lines.Err())
					require.Regexp(r.t, `^-.*(MULTI|transaction)`, lines.Text(), "a refusal says what is too large")
					outcome = "-EXECABORT"
				}
			}
			inProportion(sent + batch)
		}
		reply := c.Do("EXEC")
		assert.True(r.t, strings.HasPrefix(reply, outcome), "EXEC got %.100q", reply)
		inProportion(n)
	}
}

func announcedValues(r *rig) {
	const clients = 200
	for range clients {
		c := r.dial()
		// The reply shows that the proxy has read the write that the announcement is in.
		c.SendRaw(redistest.Encode("PING") + announce("XADD s * f", 5, 400_000_000) + "x")
		require.Equal(r.t, "+PONG\r\n", c.Reply())
	}
	r.shows("/metrics", fmt.Sprint("streamguard_client_connections ", clients))
	r.servesOthersUnder(100)
}

var hugeRead = "MGET" + strings.Repeat(" big", 1500)

// neverRead sends commands that ask for 1.5 GB.
func neverRead(commands ...string) func(*rig) {
	return func(r *rig) {
		r.direct("SET", "big", strings.Repeat("x", 1_000_000))
		r.dial().Send(commands...)
		r.informs("commandstats", "get:calls") // GET or MGET
		r.servesOthersUnder(300)
	}
}

// servesOthersUnder keeps another client writing until the proxy has stopped growing.
func (r *rig) servesOthersUnder(mebibytes int64) {
	c, longest := r.dial(), time.Duration(0)
	for peak, grew := int64(0), time.Now(); time.Since(grew) < time.Second; {
		start := time.Now()
		require.Regexp(r.t, `^\$`, c.Do("XADD s:other * f v"))
		longest = max(longest, time.Since(start))
		if now := r.proxyMemory.peak.Load(); now > peak {
			peak, grew = now, time.Now()
			r.staysUnder(mebibytes)
		}
	}
	r.t.Log("the other client's longest wait:", longest)
}

func longPipeline(r *rig) {
	const commands = 60_000
	c, value := r.dial(), func(i int) string { return fmt.Sprintf("%01000d", i) }
	for i := range commands {
		c.Send("ECHO " + value(i))
	}
	for i := range commands {
		require.Equal(r.t, "$1000\r\n"+value(i)+"\r\n", c.Reply())
	}
	r.memoryReturns()
}

func largeEntry(r *rig) {
	c := r.dial()
	c.SendRaw(announce("XADD s 1 f", 5, 100*mib))
	sendValue(c, 100)
	require.Equal(r.t, "$3\r\n1-0\r\n", c.Reply())
	assert.Equal(r.t, 100*mib, strings.Count(c.Do("XRANGE s - +"), "x"))
	r.memoryReturns()
}
