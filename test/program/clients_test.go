//go:build clients

package program_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// make test-clients runs these, after it has installed the clients.

// A driver makes one client with default settings. For each prefix in turn, that client:
//
//   - adds n=1 to n=300 to PREFIXsingle, and to PREFIXbatch in a pipeline or transaction;
//   - blocks in group g until PREFIXjobs gets an entry;
//   - tries to delete PREFIXjobs, and outputs a line if that is an error reply;
//   - acknowledges the entry.
type driver func(ctx context.Context, mode, addr string, prefixes []string) (output string, err error)

const produced = 300

var drivers = map[string]driver{
	"go-redis":   driveGoRedis,
	"rueidis":    driveRueidis,
	"redis-cli":  script("sh", "redis-cli.sh"),
	"redis-py":   script("/usr/bin/python3", "redis-py.py"), // the one that sees Debian's packages
	"ioredis":    script("node", "ioredis.mjs"),
	"node-redis": script("node", "node-redis.mjs"),
}

// With the sweeper idle, a stream is trimmed only if its writes went through the proxy.
const unswept = "sweep_interval = '1h'\n[[rule]]\nmatch = 's*'\nmax_len = 100\n"

func TestRealClients(t *testing.T) {
	for name, drive := range drivers {
		t.Run(name+"/standalone", func(t *testing.T) {
			s := newSite(t, unswept)
			s.serves(drive, "standalone", s.run().Addr, []*redistest.Server{s.redis}, []string{"s:"})
		})
		t.Run(name+"/cluster", func(t *testing.T) {
			c := newCluster(t, unswept)
			c.serves(drive, "cluster", c.proxy.Addr, c.nodes, []string{"s{b}", "s{c}", "s{a}"})
		})
	}
}

// serves runs a driver, and checks the outcome on the nodes. Each holds the keys of one prefix.
func (s *site) serves(drive driver, mode, addr string, nodes []*redistest.Server, prefixes []string) {
	t, ctx := s.t, s.t.Context()
	redistest.Eventually(t, "the sweep at the start is over", func() bool {
		const duration = "\nstreamguard_sweep_duration_seconds "
		return !strings.Contains(s.shows("/metrics", duration), duration+"0\n")
	})
	for i, node := range nodes {
		require.NoError(t, node.XGroupCreateMkStream(ctx, prefixes[i]+"jobs", "g", "$").Err())
	}

	var (
		output string
		err    error
		done   atomic.Bool
	)
	go func() {
		defer done.Store(true)
		output, err = drive(ctx, mode, addr, prefixes)
	}()
	for i, node := range nodes {
		redistest.Eventually(t, "the client blocks on "+prefixes[i]+"jobs", func() bool {
			return done.Load() || strings.Contains(node.Info(ctx, "clients").Val(), "blocked_clients:1")
		})
		require.NoError(t, node.XAdd(ctx, &redis.XAddArgs{Stream: prefixes[i] + "jobs", ID: "1-0", Values: []string{"f", "v"}}).Err())
	}
	redistest.Eventually(t, "the client is done", done.Load)
	require.NoError(t, err, output)
	assert.Regexp(t, fmt.Sprintf(`^(.*RETENTION .*group g .*\n){%d}$`, len(nodes)), output, "a refusal on each node, and no other complaint")

	for i, node := range nodes {
		groups := node.XInfoGroups(ctx, prefixes[i]+"jobs").Val()
		require.Len(t, groups, 1, "the stream outlives the DEL")
		assert.Equal(t, "1-0", groups[0].LastDeliveredID)
		assert.Zero(t, groups[0].Pending)
		holdsTheNewest(t, node, prefixes[i]+"single")
		holdsTheNewest(t, node, prefixes[i]+"batch")
	}
}

// holdsTheNewest checks that a stream comes to its cap, with the last entries once each and in order.
func holdsTheNewest(t *testing.T, node *redistest.Server, key string) {
	redistest.Eventually(t, key+" is at its cap", func() bool { return node.XLen(t.Context(), key).Val() < 200 })
	entries := node.XRevRange(t.Context(), key, "+", "-").Val()
	require.GreaterOrEqual(t, len(entries), 100, key)
	for i, entry := range entries {
		require.Equal(t, strconv.Itoa(produced-i), entry.Values["n"], key)
	}
}

func script(program, file string) driver {
	return func(ctx context.Context, mode, addr string, prefixes []string) (string, error) {
		_, port, _ := net.SplitHostPort(addr)
		args := slices.Concat([]string{"testdata/clients/" + file, mode, port}, prefixes)
		output, err := exec.CommandContext(ctx, program, args...).CombinedOutput()
		return string(output), err
	}
}

func driveGoRedis(ctx context.Context, mode, addr string, prefixes []string) (output string, err error) {
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{addr}, IsClusterMode: mode == "cluster"})
	defer client.Close()
	for _, prefix := range prefixes {
		batch := client.TxPipeline()
		for n := 1; n <= produced; n++ {
			if err := client.XAdd(ctx, &redis.XAddArgs{Stream: prefix + "single", Values: []any{"n", n}}).Err(); err != nil {
				return output, err
			}
			batch.XAdd(ctx, &redis.XAddArgs{Stream: prefix + "batch", Values: []any{"n", n}})
		}
		if _, err := batch.Exec(ctx); err != nil {
			return output, err
		}

		jobs := prefix + "jobs"
		read, err := client.XReadGroup(ctx, &redis.XReadGroupArgs{Group: "g", Consumer: "c", Block: 0, Streams: []string{jobs, ">"}}).Result()
		if err != nil {
			return output, err
		}
		if refusal, ok := errors.AsType[redis.Error](client.Del(ctx, jobs).Err()); ok {
			output += refusal.Error() + "\n"
		}
		if err := client.XAck(ctx, jobs, "g", read[0].Messages[0].ID).Err(); err != nil {
			return output, err
		}
	}
	return output, nil
}

// rueidis finds out by itself whether it talks to a Cluster.
func driveRueidis(ctx context.Context, _, addr string, prefixes []string) (output string, err error) {
	client, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{addr}})
	if err != nil {
		return "", err
	}
	defer client.Close()
	add := func(key string, n int) rueidis.Completed {
		return client.B().Xadd().Key(key).Id("*").FieldValue().FieldValue("n", strconv.Itoa(n)).Build()
	}
	for _, prefix := range prefixes {
		var batch rueidis.Commands
		for n := 1; n <= produced; n++ {
			if err := client.Do(ctx, add(prefix+"single", n)).Error(); err != nil {
				return output, err
			}
			batch = append(batch, add(prefix+"batch", n))
		}
		for _, reply := range client.DoMulti(ctx, batch...) {
			if err := reply.Error(); err != nil {
				return output, err
			}
		}

		jobs := prefix + "jobs"
		read, err := client.Do(ctx, client.B().Xreadgroup().Group("g", "c").Block(0).Streams().Key(jobs).Id(">").Build()).AsXRead()
		if err != nil {
			return output, err
		}
		if refusal, ok := rueidis.IsRedisErr(client.Do(ctx, client.B().Del().Key(jobs).Build()).Error()); ok {
			output += refusal.Error() + "\n"
		}
		if err := client.Do(ctx, client.B().Xack().Key(jobs).Group("g").Id(read[jobs][0].ID).Build()).Error(); err != nil {
			return output, err
		}
	}
	return output, nil
}
