package program_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/launch"
	"streamguard/internal/upstream"
	"streamguard/test/redistest"
)

// A cluster starts with three primaries, which hold s:a, s:c and s:d between them.
type cluster struct {
	*site
	nodes []*redistest.Server
	proxy *launch.Process
}

func newCluster(t *testing.T, config string) *cluster {
	t.Parallel()
	return startCluster(t, config)
}

func startCluster(t *testing.T, config string) *cluster {
	c := &cluster{site: &site{t: t}}
	c.add(3, 3)
	c.site = siteFor(t, c.nodes[1], "node_port = 0\n"+config)
	c.proxy = c.run()
	return c
}

func (c *cluster) add(n, primaries int) *redistest.Server {
	var all []*redis.Client
	for range n {
		c.nodes = append(c.nodes, redistest.Start(c.t, launch.ClusterOptions...))
	}
	for _, node := range c.nodes {
		node.Grant("cluster", "reclaim")
		all = append(all, node.Client)
	}
	require.NoError(c.t, launch.Join(c.t.Context(), primaries, all...))
	return c.nodes[len(c.nodes)-1]
}

func (c *cluster) clientAt(addr, user string) *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{addr}, Username: user, Password: user, MaxRedirects: 8, DialerRetries: 1})
	c.t.Cleanup(func() { _ = client.Close() })
	return client
}

func (c *cluster) client(user string) redis.UniversalClient { return c.clientAt(c.proxy.Addr, user) }

func (c *cluster) owner(key string) *redistest.Server {
	return c.nodes[slices.IndexFunc(c.nodes, func(n *redistest.Server) bool { return n.Exists(c.t.Context(), key).Err() == nil })]
}

func id(node *redistest.Server) string {
	return fmt.Sprint(node.Do(context.Background(), "CLUSTER", "MYID").Val())
}

func knowsReplica(node, of *redistest.Server) bool {
	return strings.Contains(node.ClusterNodes(context.Background()).Val(), "slave "+id(of))
}

// migrate moves a key to another node, and leaves its slot half-way until finish is called.
func (c *cluster) migrate(key string, to *redistest.Server) (finish func()) {
	ctx, from, slot := c.t.Context(), c.owner(key), upstream.Slot(key)
	require.NoError(c.t, to.Do(ctx, "CLUSTER", "SETSLOT", slot, "IMPORTING", id(from)).Err())
	require.NoError(c.t, from.Do(ctx, "CLUSTER", "SETSLOT", slot, "MIGRATING", id(to)).Err())
	for _, key := range from.ClusterGetKeysInSlot(ctx, int(slot), 100).Val() {
		require.NoError(c.t, from.Do(ctx, "MIGRATE", strings.TrimSuffix(to.Addr, ":"+to.Port()), to.Port(), key, 0, 5000).Err())
	}
	return func() {
		for _, node := range append([]*redistest.Server{to}, c.nodes...) {
			node.Do(ctx, "CLUSTER", "SETSLOT", slot, "NODE", id(to)) // a replica refuses
		}
	}
}

// follow sends a command as redis-cli -c does, and returns its reply and the redirections on the way.
func (c *cluster) follow(command string) (reply, redirections string) {
	reply = redistest.Dial(c.t, c.proxy.Addr).Do(command)
	for to, ok := upstream.ParseRedirection(reply[1:]); ok; to, ok = upstream.ParseRedirection(reply[1:]) {
		c.namesNoNode(reply)
		conn := redistest.Dial(c.t, to.Endpoint)
		if redirections += to.Kind + " "; to.Kind == "ASK" {
			conn.Do("ASKING")
		}
		reply = conn.Do(command)
	}
	return reply, redirections
}

func (c *cluster) namesNoNode(reply string) {
	c.t.Helper()
	assert.NotContains(c.t, reply, "hidden.test")
	for _, node := range c.nodes {
		assert.NotRegexp(c.t, `[:@]`+node.Port()+`\b`, reply)
	}
}

func TestAClusterKeepsThePromisesOnEveryPrimary(t *testing.T) {
	c := newCluster(t, capped+"[rule.reclaim]\nmin_idle = '1h'\nmax_deliveries = 2")
	keepsThePromises(t, c.client, c.nodes...)

	ctx, client, direct, owners := t.Context(), c.client(""), c.clientAt(c.redis.Addr, ""), map[*redistest.Server]bool{}
	for _, key := range []string{"s:a", "s:c", "s:d"} {
		owners[c.owner(key)] = true
		assert.Contains(t, c.verb(0, "plan"), key)
		entry := direct.XAdd(ctx, &redis.XAddArgs{Stream: key, Values: []string{"stuck", "yes"}}).Val()
		read := &redis.XReadGroupArgs{Group: "g", Consumer: "c", Streams: []string{key, ">"}}
		age := func() {
			require.NoError(t, c.owner(key).Do(ctx, "XCLAIM", key, "g", "c", 0, entry, "IDLE", 7200000, "JUSTID").Err())
		}
		require.NoError(t, direct.XReadGroup(ctx, read).Err())
		age()
		assert.Equal(t, entry, client.XReadGroup(ctx, read).Val()[0].Messages[0].ID, "reclaimed")
		age()
		redistest.Eventually(t, "it is a dead letter", func() bool { return strings.Contains(c.verb(0, "dead list "+key), "stuck=yes") })
	}
	assert.Len(t, owners, 3)

	// A flush is judged by the node that gets it.
	require.NoError(t, direct.XGroupDestroy(ctx, "s:c", "g").Err())
	for key, refused := range map[string]bool{"s:a": true, "s:c": false} {
		node, err := c.clientAt(c.proxy.Addr, "").MasterForKey(ctx, key)
		require.NoError(t, err)
		assert.Equal(t, refused, redis.HasErrorPrefix(node.FlushAll(ctx).Err(), "RETENTION"), key)
		err = node.Do(ctx, "CLUSTER", "FLUSHSLOT", upstream.Slot(key)).Err()
		assert.Equal(t, refused, redis.HasErrorPrefix(err, "RETENTION") || refused && redis.HasErrorPrefix(err, "unknown subcommand"), "%s: %v", key, err)
	}
}

func TestClientsNeverLearnANodesAddress(t *testing.T) {
	c := newCluster(t, "advertise = 'localhost'\n"+capped)
	replica := c.add(1, 0)
	require.NoError(t, replica.ClusterReplicate(t.Context(), id(c.nodes[0])).Err())
	for _, node := range c.nodes { // one that has yet to hear takes it for a shard of its own
		redistest.Eventually(t, "the replica is known", func() bool { return knowsReplica(node, c.nodes[0]) })
	}
	for _, endpoints := range []string{"ip", "hostname", "unknown-endpoint"} {
		for _, node := range c.nodes { // 6.2 has neither setting
			node.ConfigSet(t.Context(), "cluster-announce-hostname", "hidden.test")
			node.ConfigSet(t.Context(), "cluster-preferred-endpoint-type", endpoints)
		}
		for _, hello := range []string{"HELLO 2", "HELLO 3"} {
			conn, direct := redistest.Dial(t, c.proxy.Addr), redistest.Dial(t, c.nodes[0].Addr)
			conn.Do(hello)
			direct.Do(hello)
			for _, command := range []string{"CLUSTER SLOTS", "cluster shards", "CLUSTER NODES", "CLUSTER REPLICAS " + id(c.nodes[0])} {
				reply, original := conn.Do(command), direct.Do(command)
				c.namesNoNode(reply)
				assert.Equal(t, original[:1], reply[:1], command)
				assert.True(t, reply[0] == '-' || strings.Contains(reply, "localhost") && !strings.Contains(reply, "127.0.0.1"), reply)
			}
			c.namesNoNode(strings.Join(conn.Pipeline("MULTI", "CLUSTER SLOTS", "GET s:a", "GET s:c", "EXEC", "SSUBSCRIBE s:a"), ""))
		}
		for _, key := range []string{"s:a", "s:c", "s:d"} {
			reply, _ := c.follow("XLEN " + key)
			assert.Equal(t, ":0\r\n", reply)
		}
	}
	shards, err := c.client("").ClusterShards(t.Context()).Result()
	assert.True(t, len(shards) == 3 || redis.HasErrorPrefix(err, "Unknown subcommand"), err)

	forged := redistest.Dial(t, c.proxy.Addr).Do("EVAL return({err='MOVED\\0321\\032" + c.admin + "'}) 0")
	assert.Contains(t, forged, "-TRYAGAIN", "only a member gets a listener")
}

func TestAStreamOnItsWayBetweenNodesIsStillGoverned(t *testing.T) {
	c := newCluster(t, capped+"[rule.reclaim]\nmin_idle = '1h'")
	from := c.owner("s:a")
	require.NoError(t, redistest.Fill(from.Client, "s:a", 50, func(i int) string { return fmt.Sprint(i) }))
	redistest.Dial(t, from.Addr).Pipeline("XGROUP CREATE s:a g 0", "XREADGROUP GROUP g c COUNT 1 STREAMS s:a >", "XCLAIM s:a g c 0 1 IDLE 7200000 JUSTID")
	c.migrate("s:a", c.add(1, 0))
	for _, step := range [][2]string{
		{"XREADGROUP GROUP g live BLOCK 5000 STREAMS s:a >", "\n1-0\r"},
		{"XREADGROUP GROUP g live BLOCK 5000 COUNT 1 STREAMS s:a >", "\n2-0\r"},
		{"XDEL s:a 30", "group g"},
		{"XACK s:a g 1", ":1"},
		{"XDEL s:a 1", ":1"},
		{"XADD s:a MAXLEN 0 51 f v", "51-0"},
		{"XLEN s:a", ":50"},
	} {
		reply, redirections := c.follow(step[0])
		assert.Contains(t, reply, step[1], step[0])
		assert.Contains(t, redirections, "ASK", step[0])
	}
	reply, _ := c.follow("DEL s:a")
	assert.Contains(t, reply, "-RETENTION")
}

func TestAClusterUnderLoadMigratesGrowsAndFailsOver(t *testing.T) {
	c, ctx := newCluster(t, capped), t.Context()
	client := c.client("")
	var free, pinned []string
	for _, tag := range []string{"s:a", "s:c", "s:d"} {
		free, pinned = append(free, "s{"+tag+"}free"), append(pinned, "s{"+tag+"}pinned")
		require.NoError(t, client.XGroupCreateMkStream(ctx, pinned[len(pinned)-1], "g", "0").Err())
	}
	writers := produce(t, client, slices.Concat(free, pinned)...)

	for key, to := range map[string]*redistest.Server{"s:a": c.owner("s:c"), "s:d": c.add(1, 0)} {
		finish := c.migrate(key, to)
		writers.goOn(300)
		finish()
		writers.goOn(300)
	}
	old, replica := c.owner("s:c"), c.add(1, 0)
	require.NoError(t, replica.ClusterReplicate(ctx, id(old)).Err())
	redistest.Eventually(t, "the replica is in step and known", func() bool {
		return strings.Contains(replica.Info(ctx, "replication").Val(), "master_link_status:up") &&
			!slices.ContainsFunc(c.nodes, func(n *redistest.Server) bool { return !knowsReplica(n, old) })
	})
	require.NoError(t, replica.ClusterFailover(ctx).Err()) // planned, so that Redis itself loses nothing
	redistest.Eventually(t, "it has taken over", func() bool { return replica.Exists(ctx, "s:c").Err() == nil })
	writers.goOn(600)

	for _, key := range pinned {
		assert.Zero(t, writers.kept(client, key))
		require.NoError(t, client.XGroupDestroy(ctx, key, "g").Err())
	}
	old.Kill()
	for _, key := range slices.Concat(free, pinned) {
		redistest.Eventually(t, key+" is at its cap", func() bool { return client.XLen(ctx, key).Val() < 200 })
		assert.GreaterOrEqual(t, client.XLen(ctx, key).Val(), int64(100), key)
	}
	c.shows("/", "is healthy")
}

func TestADeadPrimaryStopsNothingElse(t *testing.T) {
	c := newCluster(t, capped)
	for _, node := range c.nodes {
		require.NoError(t, node.ConfigSet(t.Context(), "cluster-require-full-coverage", "no").Err())
	}
	c.shows("/metrics", "streamguard_upstream_up 1")
	const key = "s:c"
	live := c.owner(key)
	c.owner("s:d").Kill()
	c.shows("/metrics", "streamguard_upstream_up 0")
	require.NoError(t, redistest.Fill(live.Client, key, 1000, nil))
	redistest.Eventually(t, "it is swept", func() bool { return live.XLen(t.Context(), key).Val() < 200 })

	// Its port is shut until it is back, and a proxy can start without it.
	dead, door := c.nodes[0], regexp.MustCompile(`node=` + c.nodes[0].Addr + ` listen=(\S+)`).FindStringSubmatch(c.proxy.Log())[1]
	ping := func(addr string) error {
		return redistest.Client(t, &redis.Options{Addr: addr}).Ping(t.Context()).Err()
	}
	redistest.Eventually(t, "its port is shut", func() bool { return errors.Is(ping(door), syscall.ECONNREFUSED) })
	assert.NoError(t, ping(c.proxy.Addr))
	second := siteFor(t, live, "node_port = 0\n"+capped).run("--upstream", dead.URL()+","+live.Addr)
	redistest.Eventually(t, "another proxy serves", func() bool { return ping(second.Addr) == nil })
	require.NoError(t, dead.Restart())
	redistest.Eventually(t, "its port is open again", func() bool { return ping(door) == nil })
}

// It runs alone, since its proxy takes the ports after that node's, which other tests may have been given.
func TestNoListenerTakesThePortOfANodeThatIsDown(t *testing.T) {
	c := startCluster(t, capped)
	down := c.nodes[2]
	down.Kill()
	second := siteFor(t, c.nodes[0], "node_port = "+down.Port()+"\n"+capped).run()
	c.namesNoNode(redistest.Dial(t, second.Addr).Do("CLUSTER NODES"))
	assert.NoError(t, down.Restart())
}
