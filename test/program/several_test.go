package program_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/launch"
	"streamguard/test/redistest"
)

// several starts a proxy for each config, all before one Redis.
func several(t *testing.T, configs ...string) (sites []*site, proxies []*launch.Process) {
	t.Parallel()
	server := redistest.Start(t)
	for _, config := range configs {
		s := siteFor(t, server, config)
		sites, proxies = append(sites, s), append(proxies, s.run())
	}
	return sites, proxies
}

func TestSeveralProxiesTrimAndSweepSideBySide(t *testing.T) {
	config := strings.Replace(capped, "50ms", "5ms", 1) + "[[rule]]\nmatch = 'promised'\nmax_age = '1ms'\nmin_len = 300"
	sites, proxies := several(t, config, config, config)
	s, ctx := sites[0], t.Context()
	keepsThePromises(t, clientOf(t, redis.Options{Addr: proxies[0].Addr}), s.redis)
	for _, key := range []string{"s:free", "promised"} {
		require.NoError(t, redistest.Fill(s.redis.Client, key, 300, nil))
	}
	require.NoError(t, s.redis.XGroupCreateMkStream(ctx, "s:worked", "g", "0").Err())
	var writers []*producers
	for _, proxy := range proxies {
		writers = append(writers, produce(t, redistest.Client(t, &redis.Options{Addr: proxy.Addr}), "s:free", "promised", "s:worked"))
	}

	read := 0
	work := func() {
		for _, stream := range s.redis.XReadGroup(ctx, &redis.XReadGroupArgs{Group: "g", Consumer: "c", Streams: []string{"s:worked", ">"}, NoAck: true, Block: -1}).Val() {
			read += len(stream.Messages)
		}
	}
	for round := 0; read < 1500; round++ {
		require.GreaterOrEqual(t, s.length("s:free"), 100)
		require.GreaterOrEqual(t, s.length("promised"), 300)
		if writers[0].goOn(3); round%100 == 0 { // the group falls far past the cap in between
			work()
		}
	}
	written := 0
	for _, w := range writers {
		w.stop()
		written += len(w.outcome["s:worked"])
	}
	work()
	assert.Equal(t, written, read)
	redistest.Eventually(t, "all are at their limits", func() bool {
		return s.length("s:free") < 200 && s.length("s:worked") < 200 && s.length("promised") < 400
	})
}

func TestEachProxyOvershootsMaxBacklogOnlyByItsOwnShare(t *testing.T) {
	config := strings.Replace(capped, "50ms", "1h", 1) + "max_backlog = 8000"
	sites, proxies := several(t, config, config, config)
	s := sites[0]
	require.NoError(t, s.redis.XGroupCreateMkStream(t.Context(), "s", "g", "0").Err())
	var conns []*redistest.Conn
	for _, proxy := range proxies { // each sees all the room, and then they fill it in turn
		conns = append(conns, redistest.Dial(t, proxy.Addr))
		conns[len(conns)-1].Do("XADD s * f v")
	}
	batch := strings.Split(strings.Repeat("\nXADD s * f v", 9000)[1:], "\n")
	for _, c := range conns {
		assert.Contains(t, c.Pipeline(batch...)[len(batch)-1], "-STREAMFULL")
	}
	assert.GreaterOrEqual(t, s.length("s"), 100+8000)
	assert.LessOrEqual(t, s.length("s"), 100+8000+len(proxies)*1000)
}

func TestAnotherProxySeesANewGroupWithinASecondOrMaxLenWrites(t *testing.T) {
	config := strings.Replace(capped, "50ms", "1h", 1)
	sites, proxies := several(t, config, config)
	s, a, b := sites[0], redistest.Dial(t, proxies[0].Addr), redistest.Dial(t, proxies[1].Addr)
	write := func(c *redistest.Conn, key string, n int) {
		c.Pipeline(strings.Split(strings.Repeat("\nXADD "+key+" * f v", n)[1:], "\n")...)
	}
	for _, key := range []string{"s:busy", "s:slow"} {
		write(b, key, 1) // b now has a lease
		a.Do("XGROUP CREATE " + key + " g 0")
	}
	write(b, "s:busy", 500)
	write(a, "s:slow", 500)
	time.Sleep(1100 * time.Millisecond) // the bound is a time
	write(b, "s:slow", 1)
	assert.Equal(t, [2]int{501, 502}, [2]int{s.length("s:busy"), s.length("s:slow")})
}

func TestAStreamMadeThroughOneProxyIsGuardedByAnotherAtOnce(t *testing.T) {
	config := strings.Replace(capped, "50ms", "1h", 1)
	sites, proxies := several(t, config, config)
	sites[1].shows("/", "Showing")
	redistest.Dial(t, proxies[0].Addr).Pipeline("XGROUP CREATE s g 0 MKSTREAM", "XADD s * f v")
	other := redistest.Dial(t, proxies[1].Addr)
	for range 10 {
		for _, reply := range other.Pipeline("DEL s", "SET s v", "EXPIRE s 10", "RENAME s x") {
			assert.Contains(t, reply, "-RETENTION")
		}
	}
}

func TestDriftShowsInTheHashAndTheTightestLimitWins(t *testing.T) {
	loose := strings.Replace(capped, "100", "5000", 1)
	sites, proxies := several(t, loose, "# the same rules\n"+strings.Replace(loose, "5000", "5_000", 1), capped)
	var hashes []string
	for _, s := range sites {
		hashes = append(hashes, regexp.MustCompile(`streamguard_rules_info\{hash="(\w+)"\} 1`).FindStringSubmatch(s.shows("/metrics", "rules_info"))[1])
		s.shows("/", hashes[len(hashes)-1])
	}
	assert.Equal(t, hashes[0], hashes[1])
	assert.NotEqual(t, hashes[0], hashes[2])
	require.NoError(t, redistest.Fill(redistest.Client(t, &redis.Options{Addr: proxies[0].Addr}), "s", 1000, nil))
	redistest.Eventually(t, "the tighter proxy trims", func() bool { return sites[0].length("s") < 200 })

	sites[2].reload(proxies[2], loose)
	assert.NotContains(t, sites[2].shows("/metrics", hashes[0]), hashes[2])
}

func TestARollingRestartBehindHAProxyLosesNoAcceptedEntry(t *testing.T) {
	config := "drain_delay = '500ms'\nproxy_protocol_from = ['127.0.0.1']\n" + capped
	sites, proxies := several(t, config, config)
	manual, err := os.ReadFile("../../docs/deployment.md")
	require.NoError(t, err)
	balancing := strings.Replace(string(regexp.MustCompile(`(?s)listen redis\n.*?fall 1 send-proxy-v2\n`).Find(manual)), "inter 1s", "inter 50ms", 1)
	for i, s := range sites {
		balancing += fmt.Sprintf("  server p%d %s port %s\n", i, proxies[i].Addr, s.admin[len("127.0.0.1:"):])
	}
	file := filepath.Join(t.TempDir(), "haproxy.cfg")
	balancer, err := launch.Start(func(port string) *exec.Cmd {
		require.NoError(t, os.WriteFile(file, []byte(strings.Replace(balancing, ":6379", "127.0.0.1:"+port, 1)), 0o600))
		return exec.Command("haproxy", "-db", "-f", file)
	})
	require.NoError(t, err)
	redistest.EndsWith(t, balancer)

	s := sites[0]
	require.NoError(t, s.redis.XGroupCreateMkStream(t.Context(), "s", "g", "0").Err())
	writers := produce(t, redistest.Client(t, &redis.Options{Addr: balancer.Addr}), "s", "s", "s", "s", "s", "s")
	for i, proxy := range proxies {
		require.NoError(t, proxy.OS().Signal(syscall.SIGTERM))
		var meanwhile sync.WaitGroup
		meanwhile.Go(func() { assert.Zero(t, proxy.Wait()) })
		writers.goOn(100)
		meanwhile.Wait()
		writers.goOn(100)
		require.NoError(t, proxy.Restart())
		sites[i].shows("/-/ready", "ready")
		writers.goOn(500)
	}
	assert.Zero(t, writers.kept(s.redis, "s"), "a write that got no reply did not run")
}
