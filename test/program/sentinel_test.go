package program_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/launch"
	"streamguard/test/redistest"
)

func startSentinel(t *testing.T, primary *redistest.Server, more string) *launch.Process {
	program, err := launch.Find("redis-server", "valkey-server")
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "sentinel.conf")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, "sentinel monitor main 127.0.0.1 %s 1\n%s", primary.Port(), more), 0o600))
	p, err := launch.Start(func(port string) *exec.Cmd {
		return exec.Command(program, file, "--sentinel", "--port", port, "--bind", "127.0.0.1")
	})
	require.NoError(t, err)
	return redistest.EndsWith(t, p)
}

func newReplicatedSite(t *testing.T) (s *site, replica *redistest.Server) {
	s = newSite(t, "", "--repl-diskless-sync-delay", "0")
	replica = redistest.Start(t, "--replicaof", "127.0.0.1", s.redis.Port())
	redistest.Eventually(t, "the replica is in step", func() bool { return strings.Contains(s.redis.Info(t.Context(), "replication").Val(), "state=online") })
	return s, replica
}

func TestAFailoverAfterAPauseLosesNoAcceptedEntry(t *testing.T) {
	s, replica := newReplicatedSite(t)
	sentinel := redistest.Dial(t, startSentinel(t, s.redis, "").Addr)
	s.upstream = "redis+sentinel://streamguard:PASSWORD@" + sentinel.RemoteAddr().String() + "/main"
	s.write("config.toml", capped)
	writers := produce(t, redistest.Client(t, &redis.Options{Addr: s.run().Addr}), "plain", "plain")
	redistest.Eventually(t, "the replica has writes", func() bool { return replica.XLen(t.Context(), "plain").Val() > 0 })
	redistest.Eventually(t, "a failover begins", func() bool {
		return s.redis.Do(t.Context(), "CLIENT", "PAUSE", 5000, "WRITE").Err() == nil && sentinel.Do("SENTINEL FAILOVER main") == "+OK\r\n"
	})
	writers.goOn(100)
	assert.Zero(t, writers.kept(replica, "plain"))
}

func TestASentinelFailover(t *testing.T) {
	s, replica := newReplicatedSite(t)
	old, ctx := s.redis, t.Context()

	live, frozen := startSentinel(t, old, ""), startSentinel(t, redistest.Start(t), "")
	require.NoError(t, frozen.OS().Signal(syscall.SIGSTOP))
	s.upstream = "redis+sentinel://streamguard:PASSWORD@" + frozen.Addr + "," + live.Addr + "/main"
	s.write("config.toml", strings.Replace(capped, "50ms", "1h", 1))
	proxy := s.run()
	s.shows("/-/ready", "ready")

	c, blocked := redistest.Client(t, &redis.Options{Addr: proxy.Addr}), redistest.Dial(t, proxy.Addr)
	blocked.Send("BLPOP l 0")
	writers := produce(t, c, "plain", "plain")
	for range 150 {
		require.NoError(t, c.XAdd(ctx, &redis.XAddArgs{Stream: "s", Values: []string{"f", "v"}}).Err())
	}
	sentinel := redistest.Dial(t, live.Addr)
	redistest.Eventually(t, "a failover begins", func() bool { return sentinel.Do("SENTINEL FAILOVER main") == "+OK\r\n" })
	redistest.Eventually(t, "it is announced", func() bool {
		return strings.Contains(sentinel.Do("SENTINEL GET-MASTER-ADDR-BY-NAME main"), replica.Port())
	})
	announced := time.Now()
	assert.Empty(t, blocked.Rest(), "in flight, it fails")
	assert.Less(t, time.Since(announced), time.Second)

	// The old primary takes writes for some seconds yet, and a frozen Sentinel is still listed.
	writers.goOn(10)
	leftBehind := old.XLen(ctx, "plain").Val()
	writers.goOn(200)
	assert.Equal(t, leftBehind, old.XLen(ctx, "plain").Val())
	writers.stop()
	values := map[string]bool{}
	for _, entry := range replica.XRange(ctx, "plain", "-", "+").Val() {
		value := fmt.Sprint(entry.Values["f"])
		assert.False(t, values[value], "%s was sent twice", value)
		values[value] = true
	}

	s.redis = replica
	s.reload(proxy, capped)
	keepsThePromises(t, clientOf(t, redis.Options{Addr: proxy.Addr}), replica)
}

// Here the Sentinels are pointed elsewhere by hand, so that the two servers can differ.
func TestNothingThatWasKnownOutlivesAFailover(t *testing.T) {
	s, ctx := newSite(t, ""), t.Context()
	next, sentinel := redistest.Start(t), startSentinel(t, s.redis, "requirepass secret\nuser asker on >pw +sentinel|master +sentinel|get-master-addr-by-name")
	require.NoError(t, redistest.Fill(next.Client, "s", 500, nil))
	redistest.Dial(t, next.Addr).Pipeline("XGROUP CREATE s g 0", "COPY s s:unseen")
	s.upstream = "redis+sentinel://streamguard:PASSWORD@" + sentinel.Addr + "/main"
	quiet := strings.Replace(capped, "50ms", "1h", 1)
	s.write("config.toml", quiet)
	assert.Contains(t, s.verb(1, "sweep"), "set sentinel_user and sentinel_password")
	s.write("config.toml", "sentinel_user = 'asker'\nsentinel_password = 'pw'\n"+quiet)
	assert.Contains(t, s.verb(1, "sweep --upstream redis+sentinel://"+sentinel.Addr+"/other"), "No such master")
	assert.Contains(t, s.verb(1, "sweep --upstream redis://:secret@"+sentinel.Addr), "is a Sentinel; write")

	proxy := s.run()
	s.shows("/", "Showing")
	before := redistest.Dial(t, proxy.Addr)
	before.Do("XADD s * f v") // under a lease
	redistest.Dial(t, sentinel.Addr).Pipeline("AUTH secret", "SENTINEL REMOVE main", "SENTINEL MONITOR main 127.0.0.1 "+next.Port()+" 1")
	assert.Empty(t, before.Rest())
	c := redistest.Client(t, &redis.Options{Addr: proxy.Addr})
	redistest.Eventually(t, "it follows", func() bool { return c.XLen(ctx, "s").Val() == 500 })
	require.NoError(t, c.XAdd(ctx, &redis.XAddArgs{Stream: "s", Values: []string{"f", "v"}}).Err())
	assert.ErrorContains(t, c.Del(ctx, "s:unseen").Err(), "RETENTION")
	assert.EqualValues(t, 501, next.XLen(ctx, "s").Val())
}

func TestASentinelThatIsBehindNeverLeadsBack(t *testing.T) {
	s := newSite(t, "")
	next := redistest.Start(t)
	behind, ahead := startSentinel(t, s.redis, "sentinel config-epoch main 1"), startSentinel(t, next, "sentinel config-epoch main 2")
	s.upstream = "redis+sentinel://streamguard:PASSWORD@" + behind.Addr + "," + ahead.Addr + "/main"
	s.write("config.toml", capped)
	proxy := s.run()
	redistest.Dial(t, proxy.Addr).Do("XADD s * f v")
	assert.EqualValues(t, 1, next.XLen(t.Context(), "s").Val())

	ahead.Kill()
	next.Kill()
	redistest.Eventually(t, "it has noticed", func() bool { return strings.Contains(proxy.Log(), "a Sentinel is not answering") })
	for range 3 {
		assert.Contains(t, redistest.Dial(t, proxy.Addr).Do("XADD s * f v"), "cannot reach Redis")
		time.Sleep(100 * time.Millisecond) // for another round of questions
	}
}
