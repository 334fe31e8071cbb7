package upstream

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
)

// A listing is a line of CLUSTER NODES.
type listing struct {
	id, addr, hostname string
	myself, migrating  bool
	leaving            map[string]string // by slot, the ID of the node that imports it
	ranges             [][2]int
}

// list returns a node's view of the members that can be reached.
func list(ctx context.Context, from *Node) (all []listing, err error) {
	text, err := from.DB(0).ClusterNodes(ctx).Result()
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 8 || strings.Contains(fields[2], "handshake") || strings.Contains(fields[2], "noaddr") {
			continue
		}
		endpoint, rest, _ := strings.Cut(fields[1], "@")
		host, port := splitEndpoint(endpoint)
		l := listing{id: fields[0], addr: net.JoinHostPort(cmp.Or(host, from.host()), port), myself: strings.Contains(fields[2], "myself"), leaving: map[string]string{}}
		if l.myself && !from.seed { // a node that has moved can be wrong about its own address
			l.addr = from.Addr
		}
		if names := strings.Split(rest, ","); len(names) > 1 {
			l.hostname = names[1]
		}
		for _, span := range fields[8:] {
			if slot, id, ok := strings.Cut(strings.Trim(span, "[]"), "->-"); ok {
				l.leaving[slot] = id
			}
			l.migrating = l.migrating || span[0] == '['
			first, last, _ := strings.Cut(span, "-")
			low, err1 := strconv.Atoi(first)
			high, err2 := strconv.Atoi(cmp.Or(last, first))
			if err1 == nil && err2 == nil && high < slots {
				l.ranges = append(l.ranges, [2]int{low, high})
			}
		}
		all = append(all, l)
	}
	return all, err
}

// splitEndpoint reads host:port as a Cluster writes it, with no brackets around IPv6.
func splitEndpoint(endpoint string) (host, port string) {
	colon := strings.LastIndexByte(endpoint, ':')
	return strings.Trim(endpoint[:max(0, colon)], "[]"), endpoint[colon+1:]
}

// Placement returns a text that changes when slots change hands. It is not steady while keys
// may be on their way between nodes, where a scan of one node after another can miss them.
func (u *Upstream) Placement(ctx context.Context) (placement string, steady bool) {
	layout, err := u.Locate(ctx)
	if !layout.Cluster {
		return "", err == nil
	}
	owned, assigned := 0, 0
	for _, n := range layout.Primaries {
		view, err := list(ctx, n)
		if err != nil {
			return "", false
		}
		assigned = 0
		for _, l := range view {
			for _, span := range l.ranges {
				assigned += span[1] - span[0] + 1
				if l.myself {
					owned += span[1] - span[0] + 1
				}
			}
			if l.migrating {
				return "", false
			} else if l.myself {
				placement += fmt.Sprint(l.id, l.ranges)
			}
		}
	}
	return placement, owned == assigned
}
