package program_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"streamguard/test/redistest"
)

func TestAReplicaThatSentinelNamesIsNotUsed(t *testing.T) {
	for name, options := range map[string][]string{"by HELLO": nil, "by INFO": {"--rename-command", "HELLO", ""}} {
		t.Run(name, func(t *testing.T) {
			s, other := newSite(t, "", options...), redistest.Start(t)
			s.direct("REPLICAOF", "127.0.0.1", other.Port())
			s.upstream = "redis+sentinel://streamguard:PASSWORD@" + startSentinel(t, s.redis, "").Addr + "/main"
			s.write("config.toml", sweptOnce)
			assert.Contains(t, s.verb(1, "sweep"), "it is a replica")
			proxy := s.run()
			for range 2 {
				s.shows("/-/ready", "it is a replica")
				s.shows("/metrics", "streamguard_upstream_up 0")
				assert.Contains(t, redistest.Dial(t, proxy.Addr).Do("XADD s * f v"), unreachable)

				s.direct("REPLICAOF", "NO", "ONE")
				redistest.Eventually(t, "it is ready", func() bool { return s.readiness() == http.StatusOK })
				c := redistest.Dial(t, proxy.Addr)
				assert.Regexp(t, `^\$`, c.Do("XADD s * f v"))

				s.direct("REPLICAOF", "127.0.0.1", other.Port())
				assert.Empty(t, c.Rest())
			}
			assert.Empty(t, s.redis.ACLLog(t.Context(), 1).Val())
		})
	}
}

func TestAFailoverToAReplicaOrToAPrimaryThatLacksTheProxysUser(t *testing.T) {
	s, replica := newReplicatedSite(t)
	sentinel := startSentinel(t, s.redis, "")
	name := func(server *redistest.Server) {
		redistest.Dial(t, sentinel.Addr).Pipeline("SENTINEL REMOVE main", "SENTINEL MONITOR main 127.0.0.1 "+server.Port()+" 1")
	}
	s.upstream = "redis+sentinel://streamguard:PASSWORD@" + sentinel.Addr + "/main"
	s.write("config.toml", sweptOnce)
	proxy := s.run()
	c := redistest.Dial(t, proxy.Addr)
	c.Do("PING")
	name(replica)
	assert.Empty(t, c.Rest())
	s.shows("/-/ready", "it is a replica")

	next := redistest.Start(t)
	next.ChangePassword("another")
	name(next)
	s.shows("/-/ready", "WRONGPASS")
	assert.Equal(t, "+OK\r\n", redistest.Dial(t, proxy.Addr).Do("SET k v"))
}
