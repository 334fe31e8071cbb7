// Package link is the transport: sockets, the connections to Redis, lanes, and matching replies
// to commands. It knows nothing of rules.
//
// A Loop owns some clients, their connections to Redis, and its own lanes. One goroutine runs it,
// so none of these has a lock. A client's code runs on that goroutine as a coroutine, which it
// borrows for one batch of commands and keeps only while it waits.
package link

import (
	"errors"
	"iter"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"streamguard/internal/upstream"
)

// Events tells of what happens to connections. The functions must not block.
type Events struct {
	DialFailed func(*upstream.Node, error)
	LaneOpened func()
	LaneClosed func(broke bool)
}

// A Loop serves connections as they become ready. Only Post may be called from other goroutines.
type Loop struct {
	events  Events
	poller  poller
	sockets []*Socket // by file descriptor
	pools   map[*upstream.Node]*pool
	clients map[*Client]struct{}

	woken   []*Client
	written []*Socket // they are flushed once all that was ready has been read
	tasks   []*task   // idle
	replies [64 << 10]byte
	stopped bool

	bell   [2]int // a socket pair that interrupts the poller
	mu     sync.Mutex
	posted []func()
	closed bool
}

type interest struct{ read, write bool }

// NewLoop returns a loop, which must then be run.
func NewLoop(events Events) (l *Loop, err error) {
	l = &Loop{events: events, pools: map[*upstream.Node]*pool{}, clients: map[*Client]struct{}{}}
	if err := l.poller.open(); err != nil {
		return nil, err
	}
	if l.bell, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0); err != nil {
		return nil, err
	}
	return l, errors.Join(unix.SetNonblock(l.bell[0], true), l.poller.watch(l.bell[0], interest{}, interest{read: true}))
}

// Post has do run on the loop, and reports false if that has ended.
func (l *Loop) Post(do func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return false
	}
	l.posted = append(l.posted, do)
	if len(l.posted) == 1 {
		_, _ = transmit(l.bell[1], []byte{0}) // there is never more than a byte in it
	}
	return true
}

// Run serves until Stop has been called and no client is left.
func (l *Loop) Run() {
	var tick func()
	tick = func() {
		for _, p := range l.pools {
			p.tick()
		}
		l.stopIdleTasks()
		time.AfterFunc(upstream.KeepAliveEvery, func() { l.Post(tick) })
	}
	tick()
	for ready := l.ready; !l.stopped || len(l.clients) > 0; {
		l.poller.wait(len(l.woken) == 0, ready)
		for i := 0; i < len(l.woken); i++ { // it may grow
			l.woken[i].woken = false
			l.resume(l.woken[i])
		}
		clear(l.woken)
		l.woken = l.woken[:0]
		// One write for many clients is what saves Redis its system calls.
		for i := 0; i < len(l.written); i++ {
			l.written[i].flush()
		}
		clear(l.written)
		l.written = l.written[:0]
	}
	l.close()
}

func (l *Loop) ready(fd int, is interest) {
	if fd == l.bell[0] {
		l.runPosted()
		return
	}
	s := l.sockets[fd]
	if s != nil && is.write {
		s.markWritten()
	}
	if s != nil && is.read && s.interest.read {
		s.mayRead = true
		s.user.readable()
	}
}

func (l *Loop) runPosted() {
	l.mu.Lock()
	_, _ = receive(l.bell[0], l.replies[:1])
	posted := l.posted
	l.posted = nil
	l.mu.Unlock()
	for _, do := range posted {
		do()
	}
}

// Stop ends the loop once its clients have gone.
func (l *Loop) Stop() { l.Post(func() { l.stopped = true }) }

// Each calls do for every client, on the loop.
func (l *Loop) Each(do func(*Client)) {
	l.Post(func() {
		for c := range l.clients {
			do(c)
		}
	})
}

func (l *Loop) close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.runPosted()
	for _, p := range l.pools {
		p.cut()
	}
	l.stopIdleTasks()
	_, _, _ = unix.Close(l.bell[0]), unix.Close(l.bell[1]), unix.Close(l.poller.fd)
}

// A task is a coroutine that runs one client after another.
type task struct {
	client *Client
	next   func() (struct{}, bool)
	yield  func(struct{}) bool
	stop   func()
}

const mostIdleTasks = 64

// resume runs a client until it has nothing to do, or must wait.
func (l *Loop) resume(c *Client) {
	if c.closed {
		return
	}
	if c.task == nil {
		c.task = l.idleTask()
		c.task.client = c
	}
	t := c.task
	t.next()
	switch {
	case t.client != nil:
	case len(l.tasks) < mostIdleTasks:
		l.tasks = append(l.tasks, t)
	default:
		t.stop()
	}
}

func (l *Loop) stopIdleTasks() {
	for _, t := range l.tasks {
		t.stop()
	}
	l.tasks = nil
}

func (l *Loop) idleTask() *task {
	if n := len(l.tasks); n > 0 {
		t := l.tasks[n-1]
		l.tasks = l.tasks[:n-1]
		return t
	}
	t := &task{}
	t.next, t.stop = iter.Pull(func(yield func(struct{}) bool) {
		t.yield = yield
		for more := true; more; more = yield(struct{}{}) {
			t.client.run()
			t.client.task, t.client = nil, nil
		}
	})
	return t
}
