package link

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Socket is a connection, with or without TLS. It blocks like any other until a loop adopts
// it. From then on a read returns what has come, and a write is queued. After a failure, writes
// are discarded, and the next read finds out why.
type Socket struct {
	Local, Remote net.Addr

	conn   net.Conn // until it is adopted
	secure *tls.Conn
	early  []byte // read before it was made

	loop       *Loop
	user       socketUser
	fd         int
	interest   interest
	paused     bool          // it is not to be read
	mayRead    bool          // it was ready, and has not been read since
	isWritten  bool          // it is in the loop's list
	plain, out *bytes.Buffer // waiting to be encrypted; to be sent
	awaited    bool          // its user waits for all to be sent
	broken     bool
	corked     bool // what is written waits for more
}

type socketUser interface {
	readable()
	sent() // some of a queue that had to wait
}

// buffers are lent for as long as there is something to send, since most connections are idle.
var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func borrow(b **bytes.Buffer) *bytes.Buffer {
	if *b == nil {
		*b = buffers.Get().(*bytes.Buffer)
	}
	return *b
}

func giveBack(b **bytes.Buffer) {
	if *b != nil && (*b).Cap() <= 4*mostUnsent {
		(*b).Reset()
		buffers.Put(*b)
	}
	*b = nil
}

// NewSocket takes conn over.
func NewSocket(conn net.Conn) *Socket {
	return &Socket{conn: conn, Local: conn.LocalAddr(), Remote: conn.RemoteAddr()}
}

// Unread gives back bytes that were read from the connection. It must precede TLS and adoption.
func (s *Socket) Unread(b []byte) { s.early = b }

// StartTLS makes a handshake, as tls.Server or tls.Client does. It must precede adoption.
func (s *Socket) StartTLS(ctx context.Context, side func(net.Conn, *tls.Config) *tls.Conn, c *tls.Config) error {
	s.secure = side(wire{s.conn, s}, c)
	return s.secure.HandshakeContext(ctx)
}

// Secure reports whether the socket has TLS.
func (s *Socket) Secure() bool { return s.secure != nil }

// A wire is a socket's bytes as they travel. TLS runs on top.
type wire struct {
	net.Conn
	socket *Socket
}

// errEmpty is a temporary error, after which TLS can read on.
var errEmpty error = syscall.EAGAIN

// Read makes one system call each time that the socket was ready. A further one would seldom find anything.
func (w wire) Read(p []byte) (int, error) {
	s := w.socket
	if len(s.early) > 0 {
		n := copy(p, s.early)
		s.early = s.early[n:]
		return n, nil
	}
	if s.loop == nil {
		return s.conn.Read(p)
	}
	if !s.mayRead {
		return 0, errEmpty
	}
	n, err := receive(s.fd, p)
	s.mayRead = false
	switch {
	case n > 0:
		return n, nil
	case errors.Is(err, syscall.EINTR):
		return 0, errEmpty
	}
	return 0, cmp.Or(err, io.EOF)
}

func (w wire) Write(p []byte) (int, error) {
	if w.socket.loop == nil {
		return w.socket.conn.Write(p)
	}
	w.socket.markWritten()
	return borrow(&w.socket.out).Write(p)
}

func (s *Socket) Read(p []byte) (int, error) {
	if s.secure != nil {
		return s.secure.Read(p)
	}
	return wire{socket: s}.Read(p)
}

// adopt takes the file out of Go's own poller, which would wake a thread for each of its events.
func (l *Loop) adopt(s *Socket, user socketUser) error {
	defer s.conn.Close()
	raw, err := s.conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return err
	}
	var unduplicated error
	err = raw.Control(func(fd uintptr) { s.fd, unduplicated = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := cmp.Or(err, unduplicated); err != nil {
		return err
	}
	if s.fd >= len(l.sockets) {
		l.sockets = append(l.sockets, make([]*Socket, s.fd+1-len(l.sockets))...)
	}
	l.sockets[s.fd], s.loop, s.user, s.conn = s, l, user, nil
	s.watch()
	return nil
}

// Discard closes a socket that no loop has adopted.
func (s *Socket) Discard() { _ = s.conn.Close() }

func (s *Socket) open() bool { return s.loop.sockets[s.fd] == s }

func (s *Socket) watch() {
	now := interest{read: !s.paused, write: s.out != nil && !s.isWritten && !s.corked}
	if now != s.interest && s.open() {
		if s.loop.poller.watch(s.fd, s.interest, now) != nil { // the kernel is out of memory
			s.broken = true
		}
		s.interest = now
	}
}

func (s *Socket) pause(paused bool) {
	if paused != s.paused {
		s.paused = paused
		s.watch()
	}
}

// queue returns where to append what is to be sent.
func (s *Socket) queue() *bytes.Buffer {
	s.markWritten()
	if s.secure != nil {
		return borrow(&s.plain)
	}
	return borrow(&s.out)
}

// write keeps no reference to p. What is too large to be worth a copy is tried at once.
func (s *Socket) write(p []byte) {
	if len(p) >= 16<<10 && s.unsent() == 0 && s.secure == nil && !s.broken {
		n, _ := transmit(s.fd, p) // flush meets any error again
		p = p[max(0, n):]
	}
	if len(p) > 0 {
		s.queue().Write(p)
	}
}

func (s *Socket) unsent() (n int) {
	if s.plain != nil {
		n = s.plain.Len()
	}
	if s.out != nil {
		n += s.out.Len()
	}
	return n
}

func (s *Socket) markWritten() {
	if !s.isWritten && !s.corked {
		s.isWritten, s.loop.written = true, append(s.loop.written, s)
	}
}

// Cork keeps what is written from now on until uncork is called, so that it goes in one piece.
func (s *Socket) Cork() (uncork func()) {
	s.corked = s.unsent() == 0
	return func() {
		s.corked = false
		s.markWritten()
	}
}

func (s *Socket) flush() {
	waited := s.awaited || s.interest.write || s.unsent() > mostUnsent
	if s.plain != nil && !s.broken {
		_, _ = s.secure.Write(s.plain.Bytes()) // the next read meets any error too
	}
	giveBack(&s.plain)
	if s.out != nil && !s.broken {
		n, err := transmit(s.fd, s.out.Bytes())
		s.out.Next(max(0, n))
		s.broken = err != nil && !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR)
	}
	if s.broken || s.unsent() == 0 {
		giveBack(&s.out)
	}
	s.isWritten = false
	s.watch()
	if waited && s.open() {
		s.user.sent()
	}
}

// emptied reports whether all has been sent. If not, the user is told when more has.
func (s *Socket) emptied() bool {
	s.awaited = s.unsent() > 0
	return !s.awaited
}

// closeWrite sends the end of the stream. Nothing may be unsent.
func (s *Socket) closeWrite() {
	if s.secure != nil {
		_ = s.secure.CloseWrite() // the end of the stream says as much
		s.flush()
	}
	if s.open() {
		_ = unix.Shutdown(s.fd, unix.SHUT_WR)
	}
}

// close drops what is unsent. With reset it also drops what the kernel has yet to send, and leaves no TIME_WAIT.
func (s *Socket) close(reset bool) {
	if !s.open() {
		return
	}
	if reset {
		_ = unix.SetsockoptLinger(s.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	}
	_ = unix.Close(s.fd)
	s.loop.sockets[s.fd], s.broken = nil, true
	giveBack(&s.plain)
	giveBack(&s.out)
}
