package proxy

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/pires/go-proxyproto"

	"streamguard/internal/link"
	"streamguard/internal/upstream"
)

// This file is what may come before a client's first command: a balancer's header, and TLS.

// handshakeTime is how long those may take.
const handshakeTime = 10 * time.Second

// SetBalancers sets who must send the PROXY protocol from now on. Nobody else is believed.
func (s *Server) SetBalancers(networks []netip.Prefix) { s.balancers.Store(&networks) }

func (s *Server) balanced(conn net.Conn) bool {
	return slices.ContainsFunc(*s.balancers.Load(), func(network netip.Prefix) bool {
		return conn.LocalAddr().Network() == "tcp" && network.Contains(ipOf(conn.RemoteAddr()).WithZone(""))
	})
}

func (s *Server) greet(conn net.Conn, balanced bool, secure *tls.Config, node *upstream.Node) {
	socket := link.NewSocket(conn)
	_ = conn.SetDeadline(time.Now().Add(handshakeTime)) // a loop does without deadlines
	var err error
	var complaint string
	if balanced {
		if err = readHeader(conn, socket); err != nil {
			complaint = "-ERR this address is in streamguard's proxy_protocol_from, so it must send the PROXY protocol\r\n"
		}
	}
	if err == nil && secure != nil {
		err = socket.StartTLS(context.Background(), tls.Server, secure)
		if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
			complaint = "-ERR streamguard takes only TLS on this port\r\n"
		}
	}
	if err == nil {
		s.adopt(socket, node)
		return
	}
	if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) { // those are health checks
		s.complain.Do(func() {
			slog.Warn("a client failed to start TLS or the PROXY protocol", "client", socket.Remote, "error", err)
		})
	}
	_ = conn.SetDeadline(time.Now().Add(link.Linger))
	_, _ = io.WriteString(conn, complaint)
	_, _ = io.Copy(io.Discard, conn)
	socket.Discard()
}

// readHeader gives the socket the client that a balancer names. Its own health checks name none.
func readHeader(conn net.Conn, socket *link.Socket) error {
	in := bufio.NewReader(conn)
	if _, err := in.Peek(1); err != nil {
		return err
	}
	header, err := proxyproto.Read(in)
	if err != nil {
		return err
	}
	if client, _, ok := header.TCPAddrs(); ok && header.Command.IsProxy() {
		socket.Remote = client
	}
	early, err := in.Peek(in.Buffered())
	socket.Unread(early)
	return err
}
