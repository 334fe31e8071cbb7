package program_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// An endpoint forwards each new connection to the next of its targets, and leaves old ones where they are.
type endpoint struct {
	net.Listener
	targets           atomic.Pointer[[]*redistest.Server]
	accepted, forgets atomic.Int64
}

var sweptOnce = strings.Replace(capped, "50ms", "1h", 1)

// behindEndpoint makes an endpoint the site's upstream.
func (s *site) behindEndpoint(targets ...*redistest.Server) *endpoint {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = ln.Close() })
	e := &endpoint{Listener: ln}
	e.leadTo(targets...)
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			targets := *e.targets.Load()
			go e.forward(conn.(*net.TCPConn), targets[int(e.accepted.Add(1))%len(targets)].Addr)
		}
	}()
	s.upstream = "redis://streamguard:PASSWORD@" + ln.Addr().String()
	s.write("config.toml", sweptOnce)
	return e
}

func (e *endpoint) leadTo(targets ...*redistest.Server) { e.targets.Store(&targets) }

// forget does what a firewall does to idle connections: each seems open until it is written to.
func (e *endpoint) forget() { e.forgets.Add(1) }

func (e *endpoint) forward(client *net.TCPConn, to string) {
	defer client.Close()
	forgets := e.forgets.Load()
	server, err := net.Dial("tcp", to)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(client, server)
		_ = client.Close()
	}()
	for buf := make([]byte, 4096); ; {
		n, err := client.Read(buf)
		if err != nil || forgets != e.forgets.Load() {
			_ = client.SetLinger(0)
			return
		}
		_, _ = server.Write(buf[:n])
	}
}

// probed waits for n more connections, which from an idle proxy are probes.
func (e *endpoint) probed(t *testing.T, n int64) {
	t.Helper()
	n += e.accepted.Load()
	redistest.Eventually(t, "the proxy has tried new connections", func() bool { return e.accepted.Load() >= n })
}

func (s *site) readiness() int {
	status, _ := s.get("/-/ready")
	return status
}

func TestTheAddressMovesToANewPrimary(t *testing.T) {
	for name, leave := range map[string]func(*site){
		"the old one goes on":       func(*site) {},
		"the old one is demoted":    func(s *site) { s.direct("REPLICAOF", "127.0.0.1", redistest.Start(s.t).Port()) },
		"the old one has just hung": func(s *site) { require.NoError(s.t, s.redis.OS().Signal(syscall.SIGSTOP)) },
		"the old one hung long ago": func(s *site) {
			require.NoError(s.t, s.redis.OS().Signal(syscall.SIGSTOP))
			s.shows("/-/ready", "not answering")
			time.Sleep(11 * time.Second) // until the proxy has given up the connection that it watches
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, next := newSite(t, ""), redistest.Start(t)
			redistest.Dial(t, next.Addr).Pipeline("XADD s:new 1 f v", "XGROUP CREATE s:new g 0")
			e := s.behindEndpoint(s.redis)
			proxy := s.run()
			idle := redistest.Dial(t, proxy.Addr)
			idle.Pipeline("XADD s * f v", "DEL s:new")
			e.probed(t, 2)

			leave(s)
			e.leadTo(next)
			moved := time.Now()
			assert.Empty(t, idle.Rest())
			assert.Less(t, time.Since(moved), time.Second)

			s.redis = next
			assert.Equal(t, http.StatusOK, s.readiness())
			c := redistest.Dial(t, proxy.Addr)
			assert.Contains(t, c.Do("DEL s:new"), "-RETENTION")
			c.Do("XGROUP CREATE s g $ MKSTREAM")
			for range 500 {
				require.Regexp(t, `^\$`, c.Do("XADD s * f v"))
			}
			assert.Equal(t, 500, s.length("s"))
			c.Pipeline("XGROUP SETID s g $", "XADD s * f v")
			redistest.Eventually(t, "it is trimmed", func() bool { return s.length("s") < 200 })
		})
	}
}

func TestAnAddressThatTakesNoNewConnectionIsNotReady(t *testing.T) {
	s := newSite(t, "")
	e := s.behindEndpoint(s.redis)
	s.run()
	redistest.Eventually(t, "it is ready", func() bool { return s.readiness() == http.StatusOK })
	require.NoError(t, e.Close())
	s.shows("/-/ready", "connection refused")
}

func TestARestartCutsNoClientThatHasComeBack(t *testing.T) {
	s := newSite(t, "")
	e := s.behindEndpoint(s.redis)
	proxy := s.run()
	e.probed(t, 3)
	for range 2 {
		require.NoError(t, s.redis.Restart())
		c := redistest.Dial(t, proxy.Addr)
		c.Do("PING")
		e.probed(t, 8)
		assert.Equal(t, "+PONG\r\n", c.Do("PING"))
	}
}

func TestAnAddressThatLeadsToSeveralServersCutsNoClient(t *testing.T) {
	s, replica := newReplicatedSite(t)
	other := redistest.Start(t, "--replicaof", "127.0.0.1", s.redis.Port())
	e := s.behindEndpoint(replica)
	c := redistest.Dial(t, s.run().Addr)
	c.Do("PING")
	e.probed(t, 2)
	for _, targets := range [][]*redistest.Server{{other, other, replica}, {s.redis, replica, replica}} {
		e.leadTo(targets...)
		e.probed(t, 7)
		assert.Equal(t, "+PONG\r\n", c.Do("PING"))
	}
}

func TestProbesDoNoHarm(t *testing.T) {
	s := newSite(t, sweptOnce)
	c := redistest.Dial(t, s.run().Addr)
	c.Do("XADD s * f v")
	rises := func(stat string, by int) {
		read := func() int {
			n, _ := strconv.Atoi(s.redis.InfoMap(t.Context(), "stats").Item("Stats", stat))
			return n
		}
		from := read()
		redistest.Eventually(t, stat+" rises", func() bool { return read() >= from+by })
	}
	timeWaits := func() int {
		sockets, _ := os.ReadFile("/proc/net/tcp") // only Linux has it
		port, _ := strconv.Atoi(s.redis.Port())
		return strings.Count(string(sockets), fmt.Sprintf(":%04X 06 ", port))
	}
	before := timeWaits()
	rises("total_connections_received", 4)
	assert.LessOrEqual(t, timeWaits(), before)

	assert.Equal(t, http.StatusOK, s.readiness())
	s.direct("CONFIG", "SET", "maxclients", 1)
	rises("rejected_connections", 4)
	assert.Equal(t, http.StatusOK, s.readiness())
	s.direct("CONFIG", "SET", "maxclients", 100)

	s.direct("ACL", "SETUSER", redistest.User, "-info")
	denials := func() (n int64) {
		for _, entry := range s.redis.ACLLog(t.Context(), 128).Val() {
			n += entry.Count
		}
		return n
	}
	redistest.Eventually(t, "a probe is denied", func() bool { return denials() > 0 })
	time.Sleep(time.Second) // for probes that must not come
	assert.LessOrEqual(t, denials(), int64(4))
	assert.Equal(t, http.StatusOK, s.readiness())
	assert.Regexp(t, `^\$`, c.Do("XADD s * f v"))
}
