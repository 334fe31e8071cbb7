package program_test

import (
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/redcon"

	"streamguard/test/redistest"
)

// A wiretap stands between the proxy and Redis. It notes each command, and lets a test act just
// before one reaches Redis, so that a race need not be left to chance.
type wiretap struct {
	redis       string
	before      atomic.Pointer[func(tapped)]
	editReplies atomic.Pointer[func([]byte) []byte]
	reads       atomic.Int64

	mu   sync.Mutex
	seen []tapped
}

// A tapped is a command on its way to Redis.
type tapped struct {
	words  []string
	own    bool            // the connection has the proxy's own login
	trip   int64           // commands that were sent together have the same
	hungUp <-chan struct{} // closed once the proxy has closed the connection
}

func (c tapped) String() string { return strings.Join(c.words, " ") }

func (c tapped) is(names ...string) bool { return slices.Contains(names, strings.ToUpper(c.words[0])) }

func (c tapped) names(key string) bool { return slices.Contains(c.words[1:], key) }

// newTappedScene is newScene, with a wiretap.
func newTappedScene(t *testing.T, config string, redisOptions ...string) (*scene, *wiretap) {
	s := newScene(t, config, redisOptions...)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	w := &wiretap{redis: s.redis.Addr}
	go func() {
		for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
			go w.carry(conn)
		}
	}()
	s.upstream = strings.Replace(s.upstream, s.redis.Addr, ln.Addr().String(), 1)
	s.configure(config)
	return s, w
}

func (w *wiretap) carry(proxy net.Conn) {
	defer proxy.Close()
	server, err := net.Dial("tcp", w.redis)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		defer proxy.Close()
		eachRead(server, func(replies []byte) {
			if edit := w.editReplies.Load(); edit != nil {
				replies = (*edit)(replies)
			}
			_, _ = proxy.Write(replies) // the reader below notices a broken connection
		})
	}()

	// Reading goes on while a command is held, to notice when the proxy gives up on it.
	chunks, hungUp := make(chan []byte, 1024), make(chan struct{})
	go func() {
		eachRead(proxy, func(chunk []byte) { chunks <- slices.Clone(chunk) })
		close(hungUp)
		close(chunks)
	}()
	var unsent []byte
	own := false
	for chunk := range chunks {
		unsent = append(unsent, chunk...)
		trip := w.reads.Add(1)
		for words, rest, ok := nextCommand(unsent); ok; words, rest, ok = nextCommand(unsent) {
			if c := (tapped{words, own, trip, hungUp}); len(words) > 0 {
				own = own || c.is("AUTH", "HELLO") && c.names(redistest.User)
				w.note(c)
			}
			_, _ = server.Write(unsent[:len(unsent)-len(rest)]) // the reader above notices a broken connection
			unsent = rest
		}
	}
}

func eachRead(conn net.Conn, do func([]byte)) {
	buffer := make([]byte, 64<<10)
	for n, err := conn.Read(buffer); err == nil; n, err = conn.Read(buffer) {
		do(buffer[:n])
	}
}

// nextCommand takes a whole command off the start of data, if there is one.
func nextCommand(data []byte) (words []string, rest []byte, ok bool) {
	ok, args, _, rest, _ := redcon.ReadNextCommand(data, nil)
	for _, arg := range args {
		words = append(words, string(arg))
	}
	return words, rest, ok
}

func (w *wiretap) note(c tapped) {
	w.mu.Lock()
	w.seen = append(w.seen, c)
	w.mu.Unlock()
	if before := w.before.Load(); before != nil {
		(*before)(c)
	}
}

// take returns the commands seen since it was last called.
func (w *wiretap) take() (seen []tapped) {
	w.mu.Lock()
	defer w.mu.Unlock()
	seen, w.seen = w.seen, nil
	return seen
}

// xadds is take, for the XADDs of clients.
func (w *wiretap) xadds() (lines []string) {
	for _, c := range w.take() {
		if c.is("XADD") && !c.own {
			lines = append(lines, c.String())
		}
	}
	return lines
}

// intercept has do called before each command goes on.
func (w *wiretap) intercept(do func(tapped)) { w.before.Store(&do) }

// at has do called before the nth command that matches goes on. happened calls that off, or else
// waits for do to return.
func (w *wiretap) at(nth int, matches func(tapped) bool, do func()) (happened func() bool) {
	var left atomic.Int64
	left.Store(int64(nth))
	done := make(chan struct{})
	w.intercept(func(c tapped) {
		if matches(c) && left.Add(-1) == 0 {
			defer close(done)
			do()
		}
	})
	return func() bool {
		if left.Swap(-1) > 0 {
			return false
		}
		<-done
		return true
	}
}

// A stoppage keeps some commands from Redis.
type stoppage struct {
	release func()
	reached atomic.Bool // by one of them
	givenUp atomic.Bool // the proxy has closed a connection that had one
}

// stop holds the commands that match, until the stoppage is released or the test ends.
func (w *wiretap) stop(t *testing.T, matches func(tapped) bool) *stoppage {
	released := make(chan struct{})
	st := &stoppage{release: sync.OnceFunc(func() { close(released) })}
	t.Cleanup(st.release)
	w.intercept(func(c tapped) {
		if matches(c) {
			st.reached.Store(true)
			select {
			case <-released:
			case <-c.hungUp:
				st.givenUp.Store(true)
			}
		}
	})
	return st
}
