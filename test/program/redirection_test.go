package program_test

import (
	"net"
	"os/exec"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/launch"
	"streamguard/internal/upstream"
	"streamguard/test/redistest"
)

// newClusterOnOnePort has three primaries that only their addresses tell apart.
func newClusterOnOnePort(t *testing.T, endpointType string) *cluster {
	c := &cluster{site: newSite(t, "")}
	var hostless []string // before Redis 7, redirections always have a host
	if c.redis.ConfigSet(t.Context(), "cluster-preferred-endpoint-type", endpointType).Err() == nil {
		hostless = []string{"--cluster-preferred-endpoint-type", endpointType}
	}
	program, err := launch.Find("redis-server", "valkey-server")
	require.NoError(t, err)
	port := c.redis.Port() // while that server has it on 127.0.0.1, no other test takes it
	var clients []*redis.Client
	for _, host := range []string{"127.0.0.2", "127.0.0.3", "127.0.0.4"} {
		addr := net.JoinHostPort(host, port)
		ln, err := net.Listen("tcp", addr)
		require.NoError(t, err, "the loopback interface needs this address")
		require.NoError(t, ln.Close())
		cmd := exec.Command(program, slices.Concat(launch.ClusterOptions, []string{
			"--port", port, "--bind", host, "--cluster-announce-ip", host, "--save", "", "--dir", t.TempDir(),
		}, hostless, []string{"--user", redistest.User}, redistest.Permissions("always"), redistest.Permissions("cluster"))...)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		redistest.Eventually(t, "it listens", func() bool {
			conn, err := net.Dial("tcp", addr)
			return err == nil && conn.Close() == nil
		})
		clients = append(clients, redistest.Client(t, &redis.Options{Addr: addr}))
		c.nodes = append(c.nodes, &redistest.Server{Process: &launch.Process{Addr: addr}, Client: clients[len(clients)-1]})
	}
	require.NoError(t, launch.Join(t.Context(), 3, clients...))
	c.upstream = "redis://streamguard:PASSWORD@" + c.nodes[0].Addr
	c.write("config.toml", "node_port = 0\n"+sweptOnce)
	c.proxy = c.run()
	return c
}

func TestARedirectionWithNoHostLeadsToTheSlot(t *testing.T) {
	for _, endpointType := range []string{"unknown-endpoint", "hostname"} {
		t.Run(endpointType, func(t *testing.T) {
			c := newClusterOnOnePort(t, endpointType)
			follows := func(command, want string, most int) string {
				t.Helper()
				reply := redistest.Dial(t, c.proxy.Addr).Do(command)
				for range most {
					if to, ok := upstream.ParseRedirection(reply[1:]); ok {
						reply = redistest.Dial(t, to.Endpoint).Pipeline("ASKING", command)[1]
					}
				}
				require.Contains(t, reply, want, command)
				return reply
			}
			for _, key := range []string{"s:a", "s:c", "s:d"} {
				follows("XADD "+key+" 1 f v", "1-0", 1)
				follows("XGROUP CREATE "+key+" g 0", "+OK", 1)
			}

			// Each node imports once, so that no order of the nodes is right by chance.
			verdict := follows("DEL s:a", "-RETENTION", 1)
			for range c.nodes {
				finish := c.migrate("s:a", c.nodes[(slices.Index(c.nodes, c.owner("s:a"))+1)%3])
				follows("XLEN s:a", ":1", 3)
				assert.Equal(t, verdict, follows("DEL s:a", "-RETENTION", 3), "a look-up follows ASK")
				finish()
				assert.Equal(t, verdict, follows("DEL s:a", "-RETENTION", 2), "a look-up follows MOVED")
				follows("XLEN s:a", ":1", 2)
			}
		})
	}
}
