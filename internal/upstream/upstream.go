// Package upstream knows where Redis is: at one address, behind Sentinel, or spread over a
// Cluster. It opens connections, and routes the proxy's own commands. A client's command goes
// to the node that the client connected to, and is never routed here.
package upstream

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/config"
)

// Timeout bounds each exchange that the proxy has with Redis on its own account.
const Timeout = 2 * time.Second

// An Upstream is the Redis that the config names.
type Upstream struct {
	config   config.Upstream
	login    login
	tls      atomic.Pointer[tls.Config]
	layout   atomic.Pointer[Layout]
	onChange atomic.Pointer[func()] // see Watch

	sentinels []*sentinel

	mu    sync.Mutex // held while the layout is replaced
	seeds []*Node    // at the configured addresses, without Sentinel
	nodes map[string]*Node
}

// A Layout is what is known of the nodes at one time. It never changes.
type Layout struct {
	// Known is false until Redis has said what it is. Till then it is taken to be one server.
	Known   bool
	Cluster bool
	// Primaries are the nodes that hold keys. There is at least one.
	Primaries []*Node
	// Members are a Cluster's nodes, by address.
	Members []Member
	// Replaced is closed when a newer layout is in force.
	Replaced chan struct{}

	owners *[slots]*Node
}

func init() { redis.SetLogger(debugLog{}) }

// debugLog quiets go-redis, whose errors all reach a caller that reports them.
type debugLog struct{}

func (debugLog) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, fmt.Sprintf(format, args...))
}

// New returns c's upstream. Connections open when they are needed.
func New(c *config.Config) (*Upstream, error) {
	u := &Upstream{config: c.Upstream, nodes: map[string]*Node{}}
	u.login.current.User = c.Upstream.Username
	u.SetPassword(c)
	for addr := range strings.SplitSeq(c.Upstream.Addr, ",") {
		if c.Upstream.Primary != "" {
			u.sentinels = append(u.sentinels, &sentinel{Node: u.newNode(tcp(addr), &login{current: c.Sentinel})})
		} else {
			seed := u.newNode(config.Address{Network: c.Upstream.Network, Addr: addr}, &u.login)
			seed.seed = true
			u.seeds = append(u.seeds, seed)
		}
	}
	first := u.newNode(c.Upstream.Address, &u.login)
	first.retire(errUnknown)
	if len(u.seeds) == 1 {
		first = u.seeds[0]
	}
	u.layout.Store(&Layout{Primaries: []*Node{first}, Replaced: make(chan struct{})})
	secure, err := c.TLSForRedis()
	u.SetTLS(secure)
	return u, err
}

func tcp(addr string) config.Address { return config.Address{Network: "tcp", Addr: addr} }

// SetTLS sets the certificates for the connections that open from now on.
func (u *Upstream) SetTLS(c *tls.Config) { u.tls.Store(c) }

// Layout returns what is known now, without asking.
func (u *Upstream) Layout() *Layout { return u.layout.Load() }

// Locate is Layout, but first asks if nothing is known.
func (u *Upstream) Locate(ctx context.Context) (l *Layout, err error) {
	switch {
	case u.Layout().Known:
	case u.sentinels != nil:
		err = u.askSentinels(ctx)
	default:
		err = u.identify(ctx)
	}
	return u.Layout(), err
}

// node returns the one live Node at an address. u.mu must be held.
func (u *Upstream) node(addr string) *Node {
	if n := u.nodes[addr]; n == nil || n.Life.Err() != nil {
		u.nodes[addr] = u.newNode(tcp(addr), &u.login)
	}
	return u.nodes[addr]
}

// replace puts a layout in force. u.mu must be held.
func (u *Upstream) replace(next *Layout) {
	old := u.Layout()
	moved := !slices.Equal(old.Primaries, next.Primaries) || old.Cluster && next.Cluster && *old.owners != *next.owners
	if moved { // before, so that no write to a new owner leans on the old one's look-up
		u.changed()
	}
	next.Replaced = make(chan struct{})
	u.layout.Store(next)
	if moved { // and after, for the look-ups that were under way
		u.changed()
	}
	close(old.Replaced)
}

func (u *Upstream) changed() {
	if onChange := u.onChange.Load(); onChange != nil {
		(*onChange)()
	}
}

// Entry returns the node for a client that has asked for none in particular.
func (u *Upstream) Entry() *Node {
	all := u.Layout().Primaries
	return all[max(0, slices.IndexFunc(all, (*Node).Up))]
}

// Owner returns the primary that holds a key, as far as is known.
func (u *Upstream) Owner(key string) *Node {
	if l := u.Layout(); l.Cluster {
		if owner := l.owners[Slot(key)]; owner != nil {
			return owner
		}
	}
	return u.Entry()
}

// For returns the proxy's own client for a key. It follows a key that has moved.
func (u *Upstream) For(db int, key string) *redis.Client { return u.Owner(key).DB(db) }

// Close ends all connections.
func (u *Upstream) Close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, n := range u.nodes {
		n.retire(redis.ErrClosed)
	}
	for _, s := range u.sentinels {
		s.retire(redis.ErrClosed)
	}
	for _, n := range u.seeds {
		n.retire(redis.ErrClosed)
	}
}
