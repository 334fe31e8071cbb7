package program_test

import (
	"crypto/tls"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/launch"
	"streamguard/test/redistest"
)

const (
	toClients = "tls_cert = 'proxy.crt'\ntls_key = 'proxy.key'\ntls_client_ca = 'ca.crt'\n"
	toRedis   = "upstream_ca = 'ca.crt'\nupstream_cert = 'streamguard.crt'\nupstream_key = 'streamguard.key'\n"
)

// issue makes a CA and everyone's certificates in dir, and returns what a client needs.
func issue(t *testing.T, dir string) *tls.Config {
	ca, err := launch.NewCA(dir, "ca")
	require.NoError(t, err)
	var last tls.Certificate
	for _, name := range []string{"redis", "proxy", redistest.User, "client"} {
		last, err = ca.Issue(name)
		require.NoError(t, err)
	}
	return &tls.Config{RootCAs: ca.Pool, Certificates: []tls.Certificate{last}}
}

// newTLSSite has Redis demand a certificate on a port of its own, which is the site's upstream.
func newTLSSite(t *testing.T, options ...string) (*site, *tls.Config) {
	s := newSite(t, "")
	client := issue(t, s.dir)
	port, err := launch.FreePort()
	require.NoError(t, err)
	s.redis = redistest.Start(t, append(options, "--tls-port", port, "--tls-cert-file", s.dir+"/redis.crt", "--tls-key-file", s.dir+"/redis.key", "--tls-ca-cert-file", s.dir+"/ca.crt")...)
	s.upstream = "rediss://streamguard:PASSWORD@127.0.0.1:" + port
	s.write("config.toml", toClients+toRedis+capped)
	return s, client
}

func TestTLSOnBothSides(t *testing.T) {
	s, client := newTLSSite(t)
	proxy := s.run()
	keepsThePromises(t, clientOf(t, redis.Options{Addr: proxy.Addr, TLSConfig: client}), s.redis)

	c, large := redistest.Client(t, &redis.Options{Addr: proxy.Addr, TLSConfig: client}), strings.Repeat("x", 5<<20)
	require.NoError(t, c.Set(t.Context(), "large", large, 0).Err())
	assert.True(t, c.Get(t.Context(), "large").Val() == large)
	assert.Contains(t, s.verb(0, "plan"), "s:a")

	assert.Equal(t, "-ERR streamguard takes only TLS on this port\r\n", redistest.Dial(t, proxy.Addr).Do("PING"))
	for name, wrong := range map[string]*tls.Config{
		"no certificate": {RootCAs: client.RootCAs},
		"another CA's":   {RootCAs: client.RootCAs, Certificates: issue(t, t.TempDir()).Certificates},
	} {
		assert.Error(t, redistest.Client(t, &redis.Options{Addr: proxy.Addr, TLSConfig: wrong}).Ping(t.Context()).Err(), name)
	}
}

func TestRedisIsVerifiedByDefault(t *testing.T) {
	s, _ := newTLSSite(t)
	for config, says := range map[string]string{
		"":                                       "set upstream_ca",
		toRedis + "upstream_name = 'other.test'": "not other.test",
		"upstream_ca = 'proxy.key'":              "holds no PEM certificate",
		"upstream_cert = 'streamguard.crt'":      "needs upstream_key too",
	} {
		s.write("config.toml", config)
		assert.Contains(t, s.verb(1, "sweep"), says)
	}
	s.write("config.toml", toRedis+"upstream_name = 'redis.test'")
	s.verb(0, "sweep")
	assert.Contains(t, s.verb(1, "check --upstream "+s.redis.Addr), "start upstream with rediss://")
}

func TestAReloadRenewsTheCertificatesAndDropsNoClient(t *testing.T) {
	s, before := newTLSSite(t)
	proxy := s.run("--watch")
	connected := redistest.Client(t, &redis.Options{Addr: proxy.Addr, TLSConfig: before}).Conn()
	id := connected.ClientID(t.Context()).Val()
	serves := func(c *tls.Config) bool {
		return redistest.Client(t, &redis.Options{Addr: proxy.Addr, TLSConfig: c}).Ping(t.Context()).Err() == nil
	}

	after := issue(t, s.dir)
	require.NoError(t, s.redis.ConfigSet(t.Context(), "tls-session-caching", "no").Err()) // so that Redis reads its files again
	redistest.Eventually(t, "the new CA is in force on both sides", func() bool { return serves(after) })
	assert.False(t, serves(before))
	assert.Equal(t, id, connected.ClientID(t.Context()).Val())

	s.reload(proxy, strings.Replace(toClients, "proxy.key", "redis.key", 1)+toRedis+capped)
	assert.Contains(t, proxy.Log(), "cannot load tls_cert and tls_key")
	assert.True(t, serves(after))
}

func TestTheProxysCertificateIsNoClientsLogin(t *testing.T) {
	s, client := newTLSSite(t)
	if s.redis.ConfigSet(t.Context(), "tls-auth-clients-user", "CN").Err() == nil { // older servers have no such login
		s.upstream = strings.Replace(s.upstream, "streamguard:PASSWORD@", "", 1)
		s.write("config.toml", toClients+toRedis+capped)
	}
	s.fill("s", 1000)
	require.NoError(t, s.redis.ConfigSet(t.Context(), "requirepass", "secret").Err())
	proxy := s.run()
	redistest.Eventually(t, "the proxy is logged in", func() bool { return s.length("s") < 200 })

	stranger := redistest.Client(t, &redis.Options{Addr: proxy.Addr, TLSConfig: client})
	assert.ErrorContains(t, stranger.XLen(t.Context(), "s").Err(), "NOAUTH")

	require.NoError(t, s.redis.ConfigSet(t.Context(), "requirepass", "").Err())
	guest := redistest.Client(t, &redis.Options{Addr: proxy.Addr, TLSConfig: client})
	assert.Equal(t, "default", guest.Do(t.Context(), "ACL", "WHOAMI").Val())
	assert.NoError(t, guest.Set(t.Context(), "k", "on a lane, where the proxy's user could not", 0).Err())
}

func TestWithoutRESETClientsAreServedOnlyIfTheCertificateIsNoLogin(t *testing.T) {
	s, client := newTLSSite(t, "--rename-command", "RESET", "", "--rename-command", "ACL", "")
	require.NoError(t, s.redis.ConfigSet(t.Context(), "requirepass", "secret").Err())
	proxy := s.run()
	ask := func(password string) error {
		return redistest.Client(t, &redis.Options{Addr: proxy.Addr, TLSConfig: client, Password: password}).XLen(t.Context(), "s").Err()
	}
	assert.NoError(t, ask("secret"))
	assert.ErrorContains(t, ask(""), "NOAUTH")
	_ = s.redis.ConfigSet(t.Context(), "tls-auth-clients-user", "CN") // older servers have no such login
	assert.Error(t, ask(""))
}
