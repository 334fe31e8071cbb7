package launch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// ClusterOptions make a server a Cluster node that notices a failure within a second or two.
var ClusterOptions = []string{"--cluster-enabled", "yes", "--cluster-node-timeout", "1500", "--repl-diskless-sync-delay", "0"}

// Join makes one Cluster of nodes, and returns once they all agree. The first primaries of
// them share the slots, unless primaries is 0.
func Join(ctx context.Context, primaries int, nodes ...*redis.Client) (err error) {
	host, port, _ := net.SplitHostPort(nodes[0].Options().Addr)
	for i, node := range nodes {
		if i < primaries {
			err = errors.Join(err, node.Do(ctx, "CLUSTER", "SET-CONFIG-EPOCH", i+1).Err(),
				node.ClusterAddSlotsRange(ctx, i*16384/primaries, (i+1)*16384/primaries-1).Err())
		}
	}
	for _, node := range nodes[1:] {
		err = errors.Join(err, node.ClusterMeet(ctx, host, port).Err())
	}
	for i, deadline := 0, time.Now().Add(20*time.Second); i < len(nodes) && err == nil; time.Sleep(5 * time.Millisecond) {
		view := nodes[i].ClusterNodes(ctx).Val()
		if strings.Contains(nodes[i].ClusterInfo(ctx).Val(), "cluster_state:ok") && strings.Count(view, " connected") >= len(nodes) && !strings.Contains(view, "handshake") {
			i++
		} else if time.Now().After(deadline) {
			err = fmt.Errorf("node %d has not joined:\n%s", i, view)
		}
	}
	return err
}
