package upstream

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
)

type repeatable struct{}

// Repeatable marks the commands that run under a context as ones that change nothing. They
// are sent once more, on a new connection, if theirs turns out to be dead.
func Repeatable(ctx context.Context) context.Context {
	return context.WithValue(ctx, repeatable{}, true)
}

func broken(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// A pooledConn is one of go-redis's connections.
type pooledConn struct {
	net.Conn
	socket syscall.Conn
	node   *Node
	losses int64 // the node's, when it opened
}

func (n *Node) dialPooled(ctx context.Context, _, _ string) (net.Conn, error) {
	conn, socket, err := n.connect(ctx)
	if err != nil {
		return nil, err
	}
	return &pooledConn{conn, socket.(syscall.Conn), n, n.losses.Load()}, nil
}

// SyscallConn is how go-redis tests a connection before it uses it again, and a tls.Conn has
// none. Once one connection is lost, all that are as old fail the test: a firewall that has
// forgotten them says so only after a write.
func (c *pooledConn) SyscallConn() (syscall.RawConn, error) {
	if c.losses != c.node.losses.Load() {
		return nil, net.ErrClosed
	}
	return c.socket.SyscallConn()
}
