package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"streamguard/internal/config"
)

// A Node is one server.
type Node struct {
	config.Address
	upstream *Upstream
	login    *login
	// Life ends when nothing more may be sent to the node.
	Life context.Context
	end  context.CancelCauseFunc

	seed    bool                     // it is at a configured address
	name    atomic.Pointer[string]   // the hostname that it announces in a Cluster
	watched atomic.Pointer[net.Conn] // see keepOpen
	stalled atomic.Bool              // a command has timed out, and no PING has been answered since
	losses  atomic.Int64             // how often a pooled connection has broken or timed out
	listed  time.Time                // when the Cluster last named it; guarded by the upstream's mutex
	leaving atomic.Pointer[migrations]

	// These are for watchAddress.
	runID   string                // of the server that its connections lead to, if known
	hungUp  atomic.Bool           // the server has closed the watched connection
	dialErr atomic.Pointer[error] // of the last probe

	mu            sync.Mutex
	clients       map[int]*redis.Client
	databases     map[int]bool // that are known to exist
	volatileUntil time.Time    // see Durable
	lockedUntil   time.Time    // see TurnsAway
}

func (u *Upstream) newNode(at config.Address, login *login) *Node {
	n := &Node{Address: at, upstream: u, login: login, clients: map[int]*redis.Client{}, databases: map[int]bool{}}
	n.name.Store(new(string))
	n.leaving.Store(new(migrations))
	n.dialErr.Store(new(error))
	n.Life, n.end = context.WithCancelCause(context.Background())
	return n
}

func (n *Node) retire(why error) {
	n.end(why)
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.clients {
		_ = c.Close() // nothing is waiting to be written
	}
}

func (n *Node) host() string {
	if n.Network == "unix" {
		return "127.0.0.1"
	}
	host, _, _ := net.SplitHostPort(n.Addr)
	return host
}

// Dial opens a connection. If it returns a TLS config too, a handshake must follow.
func (n *Node) Dial(ctx context.Context) (net.Conn, *tls.Config, error) {
	if err := context.Cause(n.Life); err != nil {
		return nil, nil, err
	}
	c := n.upstream.tls.Load().Clone()
	if c != nil {
		c.ServerName = cmp.Or(c.ServerName, *n.name.Load(), n.host())
	}
	conn, err := (&net.Dialer{Timeout: Timeout}).DialContext(ctx, n.Network, n.Addr)
	return conn, c, err
}

// startTLS starts TLS on conn, and closes it if that fails.
func startTLS(ctx context.Context, conn net.Conn, c *tls.Config) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	secure := tls.Client(conn, c)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return secure, nil
}

// connect also returns the socket that is under any TLS, if it got as far as one.
func (n *Node) connect(ctx context.Context) (conn, socket net.Conn, err error) {
	socket, c, err := n.Dial(ctx)
	if err != nil || c == nil {
		return socket, socket, err
	}
	conn, err = startTLS(ctx, socket, c)
	return conn, socket, err
}

// DB returns the proxy's own client for one of the node's databases.
func (n *Node) DB(db int) *redis.Client {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.clients[db] == nil {
		n.clients[db] = n.newClient(db)
		if n.Life.Err() != nil {
			_ = n.clients[db].Close()
		}
	}
	return n.clients[db]
}

func (n *Node) newClient(db int) *redis.Client {
	c := redis.NewClient(&redis.Options{
		Network: n.Network, Addr: n.Addr, Dialer: n.dialPooled, DB: db,
		CredentialsProvider: n.login.credentials, AuthEmptyPassword: n.login.get().User != "",
		Protocol: 2, DisableIdentity: true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		// A retried trim would lose its count, and every caller comes back by itself.
		MaxRetries: -1, DialerRetries: 1, DialerRetryTimeout: time.Millisecond,
		DialTimeout: Timeout, ReadTimeout: Timeout, PoolSize: 16,
	})
	c.AddHook(router{n, db})
	return c
}

// HasDB reports whether SELECT db succeeds. Ask before looking in a database that a client
// has only named, so that no client is kept for one that does not exist.
func (n *Node) HasDB(ctx context.Context, db int) (bool, error) {
	n.mu.Lock()
	known := db == 0 || n.databases[db]
	n.mu.Unlock()
	if known {
		return true, nil
	}
	c := n.newClient(db)
	defer c.Close()
	err := c.ScanType(ctx, 0, "", 1, "stream").Err() // a read-only user may lack PING
	if redis.HasErrorPrefix(err, "DB index") || redis.HasErrorPrefix(err, "SELECT is not allowed") {
		return false, nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err == nil {
		n.databases[db] = true
	}
	return err == nil, err
}
