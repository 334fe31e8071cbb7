package proxy

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
)

const chunkSize = 64 << 10

// A socket is a connection whose send never waits: what the kernel will not take at once
// is queued, and a goroutine that exists only for that long sends it. Writers bound the
// queue with awaitRoom. After a failure, writes are discarded; the reader finds out why.
type socket struct {
	net.Conn
	raw    syscall.RawConn
	unsent atomic.Int64
	secure *tls.Conn   // over the wire, if there is TLS
	forget func() bool // if set, runs when it is closed

	mu      sync.Mutex
	sent    sync.Cond
	queue   [][]byte
	muted   bool
	pending []byte // the argument and result of attempt
	attempt func(fd uintptr) bool

	read receiver
}

// A receiver holds the arguments and results of a read, so that making one allocates nothing.
type receiver struct {
	into  []byte
	n     int
	errno syscall.Errno
	call  func(fd uintptr) bool
	// impatient makes a read return EAGAIN in place of waiting.
	impatient bool
}

func (r *receiver) receive(fd uintptr) bool {
	for r.errno = syscall.EINTR; r.errno == syscall.EINTR; {
		r.n, r.errno = sysRead(fd, r.into)
	}
	return r.errno != syscall.EAGAIN || r.impatient
}

// A wire is a socket's bytes as they travel. TLS runs on top, so it too never waits to write.
type wire struct{ *socket }

// Read is for one goroutine at a time.
func (s *socket) Read(p []byte) (int, error) {
	if s.secure != nil {
		return s.secure.Read(p)
	}
	return wire{s}.Read(p)
}

func (s wire) Read(p []byte) (int, error) {
	r := &s.read
	r.into = p
	err := s.raw.Read(r.call)
	switch r.into = nil; {
	case err != nil:
		return 0, err
	case r.errno != 0:
		return 0, r.errno
	case r.n == 0:
		return 0, io.EOF
	}
	return r.n, nil
}

func newSocket(conn net.Conn) (*socket, error) {
	s := &socket{Conn: conn}
	s.sent.L, s.read.call = &s.mu, s.read.receive
	s.attempt = func(fd uintptr) bool {
		if n, errno := sysWrite(fd, s.pending); errno == 0 {
			s.pending = s.pending[n:]
		}
		return true
	}
	err := errors.ErrUnsupported
	if c, ok := conn.(syscall.Conn); ok {
		s.raw, err = c.SyscallConn()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return s, nil
}

// send sends or queues all of p, and keeps no reference to it.
func (s *socket) send(p []byte) {
	if s.secure != nil {
		_, _ = s.secure.Write(p) // the reader meets any error too
	} else {
		s.transmit(p)
	}
}

func (s wire) Write(p []byte) (int, error) {
	s.transmit(p)
	return len(p), nil
}

func (s *socket) transmit(p []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.muted || len(p) == 0 {
		return
	}
	if s.unsent.Load() == 0 {
		s.pending = p
		_ = s.raw.Write(s.attempt) // drain meets any error again
		if p, s.pending = s.pending, nil; len(p) == 0 {
			return
		}
		go s.drain()
	}
	s.unsent.Add(int64(len(p)))
	for len(p) > 0 {
		if len(s.queue) == 0 || len(s.queue[len(s.queue)-1]) == chunkSize {
			s.queue = append(s.queue, make([]byte, 0, chunkSize))
		}
		last := &s.queue[len(s.queue)-1]
		n := min(len(p), chunkSize-len(*last))
		*last, p = append(*last, p[:n]...), p[n:]
	}
}

func (s *socket) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue) > 0 {
		chunk := s.queue[0]
		s.queue[0], s.queue = nil, s.queue[1:]
		s.mu.Unlock()
		_, err := s.Write(chunk)
		s.mu.Lock()
		if s.unsent.Add(-int64(len(chunk))); err != nil {
			s.muted, s.queue = true, nil
			s.unsent.Store(0)
		}
		s.sent.Broadcast()
	}
}

// awaitRoom waits until no more than most bytes are queued.
func (s *socket) awaitRoom(most int64) {
	if s.unsent.Load() <= most {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.unsent.Load() > most {
		s.sent.Wait()
	}
}

// mute discards all later writes.
func (s *socket) mute() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.muted = true
}

// closeWrite sends what is queued, then the end of the stream.
func (s *socket) closeWrite() {
	if s.awaitRoom(0); s.secure != nil {
		_ = s.secure.CloseWrite() // the end of the stream says as much
	}
	if half, ok := s.Conn.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		s.close()
	}
}

func (s *socket) close() {
	if _ = s.Close(); s.forget != nil {
		s.forget()
	}
}

// cut closes the socket, and drops what the kernel has yet to send.
func (s *socket) cut() {
	if tcp, ok := s.Conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	_ = s.Close()
}
