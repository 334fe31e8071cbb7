package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sigurn/crc16"
)

const (
	slots = 16384
	// forgetAfter is how long a node stays a member after it was last listed. Views differ
	// while news of a node spreads.
	forgetAfter = time.Minute
)

var slotTable = crc16.MakeTable(crc16.CRC16_XMODEM)

// HashTag returns the part of a key in braces that decides its slot, or "".
func HashTag(key string) string {
	_, afterBrace, _ := strings.Cut(key, "{")
	return afterBrace[:max(0, strings.IndexByte(afterBrace, '}'))]
}

// Slot returns a key's Cluster slot.
func Slot(key string) uint16 {
	return crc16.Checksum([]byte(cmp.Or(HashTag(key), key)), slotTable) % slots
}

// Beside returns a key for something that belongs to the stream at key. It is in the same slot,
// and no two streams share one. Users store data under it: it must never change.
func Beside(prefix, key string) string {
	switch {
	case HashTag(key) != "":
		return prefix + ":" + key
	case key != "" && !strings.Contains(key, "}"):
		return prefix + "{" + key + "}"
	}
	tag := 0
	for want := Slot(key); Slot(strconv.Itoa(tag)) != want; {
		tag++
	}
	return fmt.Sprintf("%s{%d}:%s", prefix, tag, key)
}

// A Member is a node of a Cluster.
type Member struct {
	*Node
	ID string
}

var (
	errStranger  = errors.New("the node has left the Cluster")
	errForgotten = errors.New("the Cluster has forgotten this node")
)

// askCluster makes one node's view the layout.
func (u *Upstream) askCluster(ctx context.Context, from *Node) error {
	view, err := list(ctx, from)
	if err != nil {
		return fmt.Errorf("CLUSTER NODES: %w", err)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	old := u.Layout()
	// A node that was reset has no slots in view, and one that took over an address knows no member.
	if old.Cluster && (!slices.ContainsFunc(view, func(l listing) bool { return l.ranges != nil }) ||
		!from.seed && !slices.ContainsFunc(view, func(l listing) bool { return old.byID(l.id) != nil })) {
		return errStranger
	}
	next := &Layout{Known: true, Cluster: true, owners: new([slots]*Node)}
	for _, l := range view {
		n := u.node(l.addr)
		n.name.Store(&l.hostname)
		if l.myself {
			from.leaving.Store(&migrations{l.leaving, time.Now()})
		}
		n.listed, next.Members = time.Now(), append(next.Members, Member{n, l.id})
		for _, span := range l.ranges {
			for slot := span[0]; slot <= span[1]; slot++ {
				next.owners[slot] = n
			}
		}
	}
	for addr, n := range u.nodes {
		if time.Since(n.listed) > forgetAfter {
			n.retire(errForgotten)
			delete(u.nodes, addr)
		}
	}
	for _, m := range old.Members {
		if m.Life.Err() == nil && !slices.ContainsFunc(next.Members, func(listed Member) bool { return listed.Node == m.Node || listed.ID == m.ID }) {
			next.Members = append(next.Members, m)
		}
	}
	slices.SortFunc(next.Members, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Addr, b.Addr), cmp.Compare(a.ID, b.ID)) })
	for _, n := range slices.Compact(slices.Clone(next.owners[:])) {
		if n != nil && !slices.Contains(next.Primaries, n) {
			next.Primaries = append(next.Primaries, n)
		}
	}
	if next.Primaries == nil { // it is still being set up
		next.Primaries = []*Node{from}
	}
	if !old.Cluster || *old.owners != *next.owners || !slices.Equal(old.Members, next.Members) {
		u.replace(next)
	}
	return nil
}

// refreshCluster asks members at random, those that are up first, until one answers. The
// configured addresses come last: their names may lead to nodes that no member knows yet.
func (u *Upstream) refreshCluster(ctx context.Context) {
	members := slices.Clone(u.Layout().Members)
	rand.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	for _, up := range []bool{true, false} {
		for _, m := range members {
			if m.Up() != up {
				continue
			}
			if err := u.askCluster(ctx, m.Node); err == nil {
				return
			}
		}
	}
	_ = u.identify(ctx) // look-ups report that Redis is away
}

func (l *Layout) byID(id string) *Node {
	if i := slices.IndexFunc(l.Members, func(m Member) bool { return m.ID == id }); i >= 0 {
		return l.Members[i].Node
	}
	return nil
}

// Find returns the member that the node from means by a redirection, or nil.
func (u *Upstream) Find(ctx context.Context, from *Node, to Redirection) *Node {
	host, port := splitEndpoint(to.Endpoint)
	return u.find(ctx, from, func(l *Layout) *Node {
		for _, m := range l.Members {
			if !strings.HasSuffix(m.Addr, ":"+port) {
				continue
			}
			switch host {
			case "", "?": // nodes may share a port, so only the slot tells them apart
				if m.Node == l.nextFor(to, from) {
					return m.Node
				}
			case m.host(), *m.name.Load():
				return m.Node
			}
		}
		return nil
	})
}

// migrations are the slots that a node has said it is giving away. No other node lists them.
type migrations struct {
	importers map[string]string // IDs, by slot
	asked     time.Time
}

// nextFor returns who serves a slot that from has redirected, or nil if from must be asked.
func (l *Layout) nextFor(to Redirection, from *Node) *Node {
	slot, err := strconv.ParseUint(to.Slot, 10, 16)
	if err != nil || slot >= slots {
		return nil
	}
	next := l.owners[slot]
	if to.Kind == "ASK" {
		leaving := from.leaving.Load()
		if time.Since(leaving.asked) > KeepAliveEvery {
			return nil
		}
		next = cmp.Or(l.byID(leaving.importers[to.Slot]), next) // the migration may have ended
	}
	if next == from {
		return nil
	}
	return next
}

// FindID returns the member with an ID that the node from has named, or nil.
func (u *Upstream) FindID(ctx context.Context, from *Node, id string) *Node {
	return u.find(ctx, from, func(l *Layout) *Node { return l.byID(id) })
}

// find takes members only from the proxy's own questions, since a script can forge any reply.
func (u *Upstream) find(ctx context.Context, from *Node, in func(*Layout) *Node) *Node {
	if n := in(u.Layout()); n != nil {
		return n
	}
	_ = u.askCluster(ctx, from) // if it fails, nothing is found
	return in(u.Layout())
}
