package proxy

import (
	"context"
	"crypto/tls"
	"errors"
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
	plain, secure, err := node.Dial(node.Life)
	if err != nil {
		s.doors.shut(node)
		return nil, err
	}
	if conn, err = newSocket(plain); err != nil {
		return nil, err
	}
	if secure != nil {
		if conn.secure, err = upstream.Secure(node.Life, wire{conn}, secure); err == nil && secure.Certificates != nil {
			err = logOut(conn, secure.Certificates[0].Leaf.Subject.CommonName)
		}
	}
	if err != nil {
		conn.close()
		return nil, err
	}
	conn.forget = context.AfterFunc(node.Life, conn.cut)
	return conn, nil
}

// logOut undoes the login that Redis may have made of the proxy's certificate (tls-auth-clients-user).
func logOut(conn *socket, commonName string) error {
	reply, err := exchange(conn, "RESET")
	if err != nil || !failed(reply) || hasPrefix(reply, "-NOAUTH") || hasPrefix(reply, "-NOPERM") { // 6.2, which has no such login
		return err
	}
	// Without RESET, it takes proof that there was no login.
	if reply, err = exchange(conn, "PING"); err != nil || hasPrefix(reply, "-NOAUTH") {
		return err
	}
	if reply, err = exchange(conn, "ACL", "WHOAMI"); err != nil || resp.Text(reply) == "default" && commonName != "default" {
		return err
	}
	return errors.New("upstream_cert may be a login, which clients must not inherit, and the server hides RESET, which would undo it; " +
		"allow RESET, or have the server ask for a password and not log in by certificate")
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
