package proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"syscall"
	"time"

	"streamguard/internal/resp"
	"streamguard/internal/upstream"
)

// dial opens a connection for clients' commands. It is logged in as nobody, and is cut the
// moment that the node is retired.
func (s *Server) dial(node *upstream.Node) (conn *socket, err error) {
	defer func() {
		if err != nil {
			s.Monitor.UpstreamErrors.WithLabelValues("connect").Inc()
			s.complain.Do(func() { slog.Error("cannot reach Redis", "error", err) })
		}
	}()
	plain, err := node.Dial(node.Life)
	if err != nil {
		return nil, err
	}
	if conn, err = newSocket(plain); err != nil {
		return nil, err
	}
	if conn.secure, err = node.Secure(node.Life, wire{conn}); err == nil && node.ShowsCertificate() {
		err = logOut(conn)
	}
	if err != nil {
		conn.close()
		return nil, err
	}
	conn.forget = context.AfterFunc(node.Life, conn.cut)
	return conn, nil
}

// logOut undoes the login that Redis may have made of the proxy's certificate (tls-auth-clients-user).
func logOut(conn *socket) error {
	reply, err := exchange(conn, "RESET")
	if err != nil || !failed(reply) || hasPrefix(reply, "-NOAUTH") || hasPrefix(reply, "-NOPERM") { // 6.2, which has no such login
		return err
	}
	if reply, err = exchange(conn, "ACL", "WHOAMI"); err != nil || hasPrefix(reply, "-NOAUTH") || hasPrefix(reply, "-ERR unknown") || resp.Text(reply) == "default" {
		return err
	}
	return fmt.Errorf("upstream_cert may be a login, which clients must not inherit, and the server hides RESET, which would undo it (ACL WHOAMI: %q)", bytes.TrimSpace(reply))
}

// exchange runs one command on a connection that has no reader yet.
func exchange(conn *socket, command ...string) ([]byte, error) {
	_ = conn.SetReadDeadline(time.Now().Add(upstream.Timeout))
	conn.send(resp.Command(command...))
	reply, err := new(resp.Buffer).ReadFrame(conn)
	return reply, errors.Join(err, conn.SetReadDeadline(time.Time{}))
}

// handshakeTime is how long a client may take to start TLS.
const handshakeTime = 10 * time.Second

// startTLS reports false if the server takes TLS and the client has not completed it.
func (s *session) startTLS() bool {
	c := s.server.tls.Load()
	if c == nil {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTime)
	defer cancel()
	secure := tls.Server(wire{s.client}, c)
	err := secure.HandshakeContext(ctx)
	if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
		s.client.send([]byte("-ERR streamguard takes only TLS on this port\r\n"))
	}
	if err == nil {
		s.client.secure = secure
	} else if !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) { // those are health checks
		s.server.complain.Do(func() { slog.Warn("a client failed to start TLS", "client", s.client.RemoteAddr(), "error", err) })
	}
	return err == nil
}
