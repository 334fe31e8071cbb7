package program_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// What the tests of TLS, Sentinel, Cluster and several proxies share.

// keepsThePromises checks a proxy with the rule capped. connect returns a client of it, and nodes are the servers.
func keepsThePromises(t *testing.T, connect func(user string) redis.UniversalClient, nodes ...*redistest.Server) {
	ctx, c := t.Context(), connect("")
	acl := func(user string, rules ...string) {
		for _, node := range nodes {
			require.NoError(t, node.ACLSetUser(ctx, user, rules...).Err())
		}
	}
	acl("reader", "on", ">reader", "~*", "+@read", "+@connection", "+cluster", "+command")
	reader := connect("reader")
	for _, key := range []string{"s:a", "s:c", "s:d"} { // on different nodes of a Cluster
		require.NoError(t, c.Set(ctx, "k"+key, "v", 0).Err())
		assert.EqualError(t, c.XLen(ctx, "k"+key).Err(), "WRONGTYPE Operation against a key holding the wrong kind of value", "drop-in")

		write := func(n int) {
			pipe := c.Pipeline()
			for range n {
				pipe.XAdd(ctx, &redis.XAddArgs{Stream: key, MaxLen: 1, Values: []string{"f", "v"}})
			}
			_, err := pipe.Exec(ctx)
			require.NoError(t, err)
		}
		write(500)
		redistest.Eventually(t, "one policy holds", func() bool { return c.XLen(ctx, key).Val() < 200 })
		before := c.XLen(ctx, key).Val()
		assert.GreaterOrEqual(t, before, int64(100))

		require.NoError(t, c.XGroupCreate(ctx, key, "g", "0").Err())
		write(500)
		assert.ErrorContains(t, c.Del(ctx, key).Err(), "RETENTION")
		removed, err := c.XTrimMaxLen(ctx, key, 100).Result()
		require.NoError(t, err)
		assert.Zero(t, removed, "it stops at the floor")
		assert.ErrorContains(t, reader.XTrimMaxLen(ctx, key, 100).Err(), "NOPERM", "no new privilege")
		assert.Equal(t, before+500, reader.XLen(ctx, key).Val(), "nothing lost, and nothing twice")

		acl(redistest.User, "-xinfo")
		require.NoError(t, c.XGroupSetID(ctx, key, "g", "$").Err())
		write(1)
		assert.ErrorContains(t, c.XTrimMaxLen(ctx, key, 100).Err(), "could not be looked up")
		assert.Equal(t, before+501, c.XLen(ctx, key).Val(), "in doubt, keep")
		acl(redistest.User, "+xinfo")
		redistest.Eventually(t, "the sweeper trims it", func() bool { return c.XLen(ctx, key).Val() < 200 })
	}
}

func clientOf(t *testing.T, o redis.Options) func(string) redis.UniversalClient {
	return func(user string) redis.UniversalClient {
		o := o
		o.Username, o.Password = user, user
		return redistest.Client(t, &o)
	}
}

// Producers write values that never repeat, and note which were accepted.
type producers struct {
	t        *testing.T
	stop     func()
	accepted atomic.Int64

	mu      sync.Mutex
	outcome map[string]map[string]error // by stream and value
}

func produce(t *testing.T, c redis.UniversalClient, keys ...string) *producers {
	p := &producers{t: t, outcome: map[string]map[string]error{}}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	for _, key := range keys {
		p.outcome[key] = map[string]error{}
	}
	for i, key := range keys {
		running.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				value := fmt.Sprint(i, "-", n)
				err := c.XAdd(context.Background(), &redis.XAddArgs{Stream: key, Values: []string{"f", value}}).Err()
				p.mu.Lock()
				p.outcome[key][value] = err
				p.mu.Unlock()
				if time.Sleep(2 * time.Millisecond); err == nil { // it leaves time for the tests beside it
					p.accepted.Add(1)
				}
			}
		})
	}
	p.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(p.stop)
	p.goOn(10 * len(keys))
	return p
}

// goOn waits until n more writes have been accepted.
func (p *producers) goOn(n int) {
	p.t.Helper()
	want := p.accepted.Load() + int64(n)
	redistest.Eventually(p.t, "writes are accepted", func() bool { return p.accepted.Load() >= want })
}

// kept stops the producers, and checks that a stream has each accepted value once. It returns how many it has besides.
func (p *producers) kept(c redis.Cmdable, key string) (unconfirmed int) {
	p.stop()
	entries, err := c.XRange(p.t.Context(), key, "-", "+").Result()
	require.NoError(p.t, err)
	times := map[string]int{}
	for _, entry := range entries {
		times[fmt.Sprint(entry.Values["f"])]++
	}
	for value, err := range p.outcome[key] {
		if err == nil || times[value] > 0 {
			require.Equal(p.t, 1, times[value], "%s in %s", value, key)
		}
		if err != nil {
			unconfirmed += times[value]
		}
	}
	return unconfirmed
}

func TestMissingPermissionsAreNamedAtTheStart(t *testing.T) {
	s := newSite(t, "[[rule]]\nmatch = ['o:*', 'q:[a-c]?*']\nmax_age = '1h'\nmax_bytes = '1GB'\n[rule.reclaim]\nmin_idle = '1h'")
	needed := strings.Fields("+info +time +select +scan +type +pttl +xlen +xinfo +xrange +xrevrange +xpending +eval +evalsha +xtrim +hmget +hset +del +xdel +unlink +set " +
		"+xack +xclaim +xgroup +xadd +zadd +zcount +zremrangebyscore +pexpire +memory|usage")
	require.NoError(t, s.redis.ACLSetUser(t.Context(), redistest.User, "-@all", "+ping").Err()) // without PING, it does not start at all
	proxy := s.run()
	redistest.Eventually(t, "it names them all", func() bool { return strings.Contains(proxy.Log(), "needs "+strings.Join(needed, " ")+`"`) })
	s.shows("/", "lacks permissions")

	require.NoError(t, s.redis.ACLSetUser(t.Context(), redistest.User, append(needed, "resetkeys", "~o:*")...).Err())
	redistest.Eventually(t, "it names the keys", func() bool { return strings.Contains(proxy.Log(), `needs ~streamguard:* ~q:[a-c]?*"`) })
	require.NoError(t, s.redis.ACLSetUser(t.Context(), redistest.User, "~q:[a-c]?*", "~streamguard:*").Err())
	s.shows("/", "is healthy")
	assert.Equal(t, []string{"streamguard:policies"}, s.redis.Keys(t.Context(), "*").Val(), "asking changes nothing")
}

func TestAServiceThatHidesItsAdminCommands(t *testing.T) {
	var hidden []string
	for command := range strings.FieldsSeq("CONFIG CLIENT CLUSTER COMMAND DEBUG SCRIPT MONITOR SLOWLOG RESET KEYS") {
		hidden = append(hidden, "--rename-command", command, "")
	}
	s := newSite(t, capped, hidden...)
	proxy := s.run()
	s.shows("/", "is healthy")
	keepsThePromises(t, clientOf(t, redis.Options{Addr: proxy.Addr}), s.redis)

	bare := newSiteFor(t, capped, "--rename-command", "EVAL", "")
	bare.run()
	bare.shows("/", "eval (the server hides it)")
}
