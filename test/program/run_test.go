package program_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/launch"
	"streamguard/internal/resp"
	"streamguard/test/redistest"
)

func (s *site) reload(proxy *launch.Process, config string) {
	reloads := func() int { return strings.Count(proxy.Log(), "reloaded") }
	before := reloads()
	s.write("config.toml", config)
	require.NoError(s.t, proxy.OS().Signal(syscall.SIGHUP))
	redistest.Eventually(s.t, "it has reloaded", func() bool { return reloads() > before })
}

func TestReloadSwapsTheRulesAndDropsNoConnection(t *testing.T) {
	s := newSite(t, capped)
	proxy := s.run()
	c, subscriber := redistest.Dial(t, proxy.Addr), redistest.Dial(t, proxy.Addr)
	subscriber.Do("SUBSCRIBE news")
	c.Do("XADD s * f v")
	assert.Contains(t, c.Do("XTRIM s MAXLEN 50"), "-RETENTION")

	s.reload(proxy, "share_connections = false\naudit_log = 'second.jsonl'\n[[rule]]\nmatch = 's*'\nmax_len = 2\nexact = true")
	assert.Equal(t, ":2\r\n", c.Pipeline("XADD s * f v", "XADD s * f v", "XTRIM s MAXLEN 2", "XLEN s")[3])
	assert.Contains(t, proxy.Log(), "takes a restart\" setting=share_connections")

	for _, bad := range []string{"[[rule]]\nmatch = 's*'\nmax_len = 'many'", "[[rule"} {
		s.reload(proxy, bad)
		s.shows("/metrics", "streamguard_config_last_reload_successful 0")
		assert.Contains(t, c.Do("XTRIM s MAXLEN 1"), "use MAXLEN 2")
	}
	s.shows("/", "needs attention", "was not reloaded")
	s.reload(proxy, "")
	s.shows("/metrics", "streamguard_config_last_reload_successful 1")
	assert.Equal(t, []string{":2\r\n", ":1\r\n"}, c.Pipeline("XTRIM s MAXLEN 0", "PUBLISH news still-here"))
	assert.Contains(t, subscriber.Reply(), "still-here")
	second, err := os.ReadFile(filepath.Join(s.dir, "second.jsonl"))
	require.NoError(t, err)
	assert.Equal(t, 3, strings.Count(string(second), `"action":"reload"`))
}

func TestAMistypedReloadIsDeferredAndItsCorrectionApplies(t *testing.T) {
	limit := func(n int) string { return strings.Replace(capped, "100", fmt.Sprint(n), 1) }
	s := newSite(t, limit(100_000))
	proxy := s.run()
	require.NoError(t, redistest.Fill(s.redis.Client, "s", 30_000, nil))
	c := redistest.Dial(t, proxy.Addr)
	c.Do("XADD s * f v")
	for range 2 { // reading the same file again confirms nothing
		s.reload(proxy, limit(100))
		c.Do("XADD s * f v")
		s.shows("/metrics", `streamguard_deferred_cuts{rule="s*"} 1`)
		assert.GreaterOrEqual(t, s.length("s"), 30_000)
	}
	s.reload(proxy, limit(20_000))
	redistest.Eventually(t, "the corrected limit applies", func() bool { return s.length("s") < 20_100 })
}

func TestAnUnrelatedReloadConfirmsNoDeferredCut(t *testing.T) {
	s := newSite(t, capped)
	s.fill("s", 30_000)
	proxy := s.run()
	s.shows("/metrics", `streamguard_deferred_cuts{rule="s*"} 1`)
	s.redis.XGroupCreate(t.Context(), "s", "g", "11000") // now under half could go
	s.reload(proxy, capped+"name = 'renamed'\nmax_trim = 50_000")
	s.shows("/metrics", `streamguard_deferred_cuts{rule="renamed"} 1`)
	assert.Equal(t, 30_000, s.length("s"))
}

func TestTakingReclaimOutStopsClaimsForABlockedReader(t *testing.T) {
	s := newSite(t, capped+"[rule.reclaim]\nmin_idle = '1h'")
	s.fill("s", 1)
	direct := redistest.Dial(t, s.redis.Addr)
	direct.Pipeline("XGROUP CREATE s g 0", "XREADGROUP GROUP g crashed STREAMS s >")
	proxy := s.run()
	c := redistest.Dial(t, proxy.Addr)
	c.Send("XREADGROUP GROUP g live BLOCK 2500 STREAMS s >")
	s.reload(proxy, capped)
	direct.Do("XCLAIM s g crashed 0 1 IDLE 7200000 JUSTID")
	assert.Equal(t, "*-1\r\n", c.Reply())
}

func TestWatchFollowsAConfigMapsSymlinkSwap(t *testing.T) {
	s := newSite(t, "")
	publish := func(version, config string) {
		require.NoError(t, os.Mkdir(filepath.Join(s.dir, version), 0o700))
		s.write(version+"/map.toml", config)
		require.NoError(t, os.Symlink(version, filepath.Join(s.dir, "..next")))
		require.NoError(t, os.Rename(filepath.Join(s.dir, "..next"), filepath.Join(s.dir, "..data")))
	}
	publish("v1", "")
	require.NoError(t, os.Symlink("..data/map.toml", filepath.Join(s.dir, "map.toml")))
	proxy := s.run("--watch", "--config", "map.toml")
	c := redistest.Dial(t, proxy.Addr)
	assert.Equal(t, ":0\r\n", c.Do("XTRIM s MAXLEN 0"))
	publish("v2", capped)
	redistest.Eventually(t, "the rule applies", func() bool { return c.Do("XTRIM s MAXLEN 0")[0] == '-' })
}

func TestDrain(t *testing.T) {
	s := newSite(t, "drain_delay = '1s'\n"+capped+"[rule.reclaim]\nmin_idle = '1h'")
	s.redis.Grant("optional")
	proxy := s.run()
	dial := func() *redistest.Conn { return redistest.Dial(t, proxy.Addr) }
	idle, subscriber, inMulti, halfSent, reader, reader3, reclaiming := dial(), dial(), dial(), dial(), dial(), dial(), dial()
	idle.Do("XGROUP CREATE s g 0 MKSTREAM")
	subscriber.Do("SUBSCRIBE news")
	inMulti.Pipeline("MULTI", "INCR n")
	halfSent.SendRaw("*2\r\n$4\r\nECHO\r\n$4\r\nha")
	reader.Send("BLPOP l 0")
	reader3.Do("HELLO 3")
	reader3.Send("XREAD BLOCK 0 STREAMS s $")
	reclaiming.Send("XREADGROUP GROUP g c BLOCK 0 STREAMS s >")

	require.NoError(t, proxy.OS().Signal(syscall.SIGTERM))
	s.shows("/-/ready", "shutting down")
	assert.Equal(t, "+PONG\r\n", dial().Do("PING"), "it serves during drain_delay")
	assert.Empty(t, idle.Rest())
	assert.Empty(t, subscriber.Rest())
	assert.Equal(t, []string{"*-1\r\n", "_\r\n", "*-1\r\n"}, []string{reader.Rest(), reader3.Rest(), reclaiming.Rest()})
	_, err := net.Dial("tcp", proxy.Addr)
	require.Error(t, err, "no new clients")

	halfSent.SendRaw("lf\r\n")
	assert.Equal(t, "$4\r\nhalf\r\n", halfSent.Rest())
	assert.Equal(t, "+QUEUED\r\n", inMulti.Do("INCR n"))
	assert.Equal(t, "*2\r\n:1\r\n:2\r\n", inMulti.Do("EXEC"))
	assert.Empty(t, inMulti.Rest())
	assert.Zero(t, proxy.Wait())
}

func TestDrainNeverTellsAReaderThatWasServedThatItWasNot(t *testing.T) {
	s := newSite(t, "")
	s.redis.Grant("optional")
	proxy := s.run()
	reader := redistest.Dial(t, proxy.Addr)
	reader.Send("BLPOP l 0")
	redistest.Eventually(t, "it is blocked", func() bool { return strings.Contains(s.redis.ClientList(t.Context()).Val(), "cmd=blpop") })
	pusher := redistest.Dial(t, s.redis.Addr)
	pusher.SendRaw(string(resp.Command("EVAL", "for _ = 1, 2e8 do end return redis.call('RPUSH', 'l', 'served')", "0")))
	require.NoError(t, proxy.OS().Signal(syscall.SIGTERM))
	got := reader.Rest()
	pusher.Reply()
	assert.Contains(t, got+pusher.Do("LRANGE l 0 -1"), "served", "it is in the reply or still in the list")
	assert.Zero(t, proxy.Wait())
}

func TestEveryWriteOfADrainedProducerIsAnsweredOrNotRun(t *testing.T) {
	s := newSite(t, "drain_timeout = '1s'\n[[rule]]\nmatch = 's'\nmax_len = 10_000_000")
	proxy := s.run()
	redistest.Dial(t, proxy.Addr).Do("MULTI") // never finished, so the timeout must end it
	c := redistest.Dial(t, proxy.Addr)
	go func() {
		for batch := []byte(strings.Repeat(redistest.Encode("XADD s * f v"), 7)); ; {
			if _, err := c.Write(batch); err != nil {
				return
			}
		}
	}()
	c.Reply()
	require.NoError(t, proxy.OS().Signal(syscall.SIGTERM))
	answered := 1 + strings.Count(c.Rest(), "$")
	assert.Zero(t, proxy.Wait())
	assert.Equal(t, answered, s.length("s"))
}

// busy starts a proxy, and gives its page and metrics something to show.
func (s *site) busy() {
	s.write("config.toml", capped+"name = 'orders'\nmax_backlog = 1000")
	s.fill("s:pinned", 900)
	s.fill("s:<script>\xff", 40)
	redistest.Dial(s.t, s.redis.Addr).Pipeline("XGROUP CREATE s:pinned <b>slow 0", "XREADGROUP GROUP <b>slow c COUNT 300 STREAMS s:pinned >", "XGROUP CREATE s:pinned fast $")
	redistest.Dial(s.t, s.run().Addr).Pipeline("XADD s:capped MAXLEN 5 * secret-field secret-value", "DEL s:pinned", "DEL s:pinned", "GET k")
	s.shows("/", "s:capped")
}

func TestMetrics(t *testing.T) {
	s := newSite(t, "")
	s.busy()
	stream := `rule="orders",stream="s:pinned"}`
	s.shows("/metrics",
		`streamguard_commands_total{rule="orders"} 3`, `streamguard_commands_total{rule=""} 1`, `streamguard_rewrites_total{rule="orders"} 1`,
		`streamguard_refusals_total{reason="delete",rule="orders"} 2`, `streamguard_entries_lost_total{rule="orders"} 0`,
		"streamguard_client_connections 1", "streamguard_lanes 1", "streamguard_upstream_up 1", "streamguard_latency_seconds_count 1", `streamguard_streams{rule="orders"} 3`,
		`streamguard_stream_length{db="0",`+stream+" 900", `streamguard_stream_backlog_ratio{db="0",`+stream+" 0.8",
		`streamguard_group_unread{db="0",group="<b>slow",`+stream+" 600", `streamguard_group_pending{db="0",group="<b>slow",`+stream+" 300",
		`stream="s:<script>\\xff"} 40`)
}

func TestThePageShowsNamesAsTextAndCostsRedisNothing(t *testing.T) {
	s := newSite(t, "")
	s.busy()
	page := s.shows("/", "is healthy", "Pinned by group <code>&lt;b&gt;slow", `s:&lt;script&gt;\xff`, "× 2", "127.0.0.1:") +
		s.shows("/stream?key=s:pinned", "0 acknowledged, 300 pending, 600 unread") + s.shows("/stream?key=s:capped", "1 entry") +
		s.shows("/streams?q=<script>", "Showing 1 of 1") + s.shows("/rule?name=orders", "3 streams") + s.shows("/refusals?q=DEL", "× 2")
	for _, hidden := range []string{"<script>", "<b>slow", "secret"} {
		assert.NotContains(t, page, hidden)
	}

	quiet := newSiteFor(t, "sweep_interval = '1h'\n[[rule]]\nmatch = '*'\nmax_len = 100")
	for i := range 3000 {
		quiet.fill(fmt.Sprint("s", i), 1)
	}
	quiet.run()
	quiet.shows("/", "Showing 8 of 3,000")
	start := time.Now()
	quiet.redis.ConfigResetStat(t.Context())
	for _, path := range slices.Repeat([]string{"/", "/streams?q=s2&page=3", "/rules", "/rule?name=*", "/refusals", "/metrics", "/-/healthy"}, 10) {
		code, body := quiet.get(path)
		assert.Equal(t, http.StatusOK, code)
		assert.Less(t, len(body), 50_000)
	}
	calls := map[string]int{}
	for command, stats := range quiet.redis.InfoMap(t.Context(), "commandstats").Val()["Commandstats"] {
		assert.Regexp(t, `^cmdstat_(config.*|auth|info|hmget)$`, command, "only the reset itself, and following the address and the record")
		var n int
		_, _ = fmt.Sscanf(stats, "calls=%d", &n)
		calls[command] = n
	}
	assert.LessOrEqual(t, calls["cmdstat_info"]-2*calls["cmdstat_auth"], 2+int(time.Since(start).Seconds()), "each INFO is a probe's, or reads the memory once a second")
}

func TestThePasswordComesFromAnywhereAndShowsNowhere(t *testing.T) {
	s := newSite(t, "", "--requirepass", "hunter2")
	s.upstream = s.redis.Addr
	s.write("config.toml", "password_file = 'password'\n"+capped)
	assert.Contains(t, s.verb(1, "sweep"), "cannot read password_file")
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "password"), []byte("hunter2\r\n"), 0o600))
	s.verb(0, "sweep")

	s.write("config.toml", capped)
	proxy := s.run("--upstream", "redis://:hunter2@"+s.redis.Addr)
	listed, err := exec.Command("ps", "-ww", "-o", "args=", "-p", fmt.Sprint(proxy.OS().Pid)).Output()
	require.NoError(t, err)
	assert.Contains(t, string(listed), "redis://:*******@")
	assert.NotContains(t, proxy.Log()+s.shows("/", "is healthy")+s.shows("/metrics", "upstream_up 1")+s.verb(2, "run redis://:hunter2@host"), "hunter2")
}
