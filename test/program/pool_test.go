package program_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/config"
	"streamguard/internal/upstream"
	"streamguard/test/redistest"
)

// outlivesItsPool has the proxy pool several connections, ends them, and expects a true verdict.
func (s *site) outlivesItsPool(end func()) {
	s.fill("s", 10)
	s.direct("XGROUP", "CREATE", "s", "g", 0)
	proxy := s.run()
	var clients []*redistest.Conn
	for range 5 {
		c := redistest.Dial(s.t, proxy.Addr)
		c.Do("PING")
		clients = append(clients, c)
	}
	s.direct("CLIENT", "PAUSE", 500)
	for _, c := range clients {
		c.Send("DEL s")
		time.Sleep(30 * time.Millisecond) // or the look-ups would share a connection
	}
	verdict := clients[0].Reply()
	require.Contains(s.t, verdict, "-RETENTION")
	require.NotContains(s.t, verdict, "looked up")
	for _, c := range clients[1:] {
		c.Reply()
	}
	for _, c := range clients {
		require.NoError(s.t, c.Close())
	}
	end()
	var next *redistest.Conn
	redistest.Eventually(s.t, "a client has a live connection", func() bool { // those that were dialled ahead may be dead too
		next = redistest.Dial(s.t, proxy.Addr)
		next.Send("PING")
		_, err := next.Read(make([]byte, len("+PONG\r\n")))
		return err == nil
	})
	assert.Equal(s.t, verdict, next.Do("DEL s"))
}

func TestALookUpOutlivesTLSConnectionsThatRedisClosed(t *testing.T) {
	s, _ := newTLSSite(t)
	s.write("config.toml", toRedis+sweptOnce)
	s.outlivesItsPool(func() { s.direct("CLIENT", "KILL", "USER", redistest.User) })
}

func TestALookUpOutlivesConnectionsThatAFirewallForgot(t *testing.T) {
	s := newSite(t, "")
	e := s.behindEndpoint(s.redis)
	s.write("config.toml", "share_connections = false\n"+sweptOnce) // a lane would be forgotten too
	s.outlivesItsPool(e.forget)
}

func TestACommandThatIsNotRepeatableAvoidsAClosedConnectionAndIsNeverSentAgain(t *testing.T) {
	s, _ := newTLSSite(t)
	open := func() func() error {
		c, err := config.Load(filepath.Join(s.dir, "config.toml"))
		require.NoError(t, err)
		u, err := upstream.New(c)
		require.NoError(t, err)
		t.Cleanup(u.Close)
		trim := func() error { return u.For(0, "s").XTrimMaxLen(t.Context(), "s", 1).Err() }
		require.NoError(t, trim())
		return trim
	}
	trim := open()
	s.direct("CLIENT", "KILL", "USER", redistest.User)
	assert.NoError(t, trim())

	e := s.behindEndpoint(s.redis)
	trim = open()
	e.forget()
	assert.Error(t, trim())
	assert.NoError(t, trim())
}
