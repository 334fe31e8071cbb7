package proxy

import (
	"runtime"
	"sync"
	"sync/atomic"

	"streamguard/internal/streams"
	"streamguard/rules"
)

// A link is one connection to Redis, with the queue of replies expected on it.
type link struct {
	conn *socket
	// owner is the session whose own connection this is, and nil for a lane. It gets what
	// Redis sends unasked.
	owner *session
	// monitored is set once MONITOR may have been accepted.
	monitored atomic.Bool
	// frozen counts the reasons why sessions must keep off this lane for now.
	frozen atomic.Int32
	dead   atomic.Bool // set under mu
	closed chan struct{}

	mu       sync.Mutex
	queue    []expectation
	out      []byte
	flushing bool // some goroutine will write out

	writing sync.Mutex
	spare   []byte
}

// An expectation says what to do with the next replies on a link.
type expectation struct {
	session    *session
	count      int32 // commands; more than one only if nothing below but ticket and muted is set
	until      ending
	muted      bool // the client does not get the reply
	mutedIfNil bool
	// noArrays marks a command sent while subscribed in RESP2, where an array is a message.
	noArrays bool
	ticket   streams.Ticket

	// edit, if set, gets the whole reply and returns what the client gets in its place.
	edit func(reply []byte) []byte
	// tap, if set, sees the reply in pieces.
	tap func(piece []byte)
	// answered, if set, gets the start of the reply's first line once all of it has
	// arrived, or nothing if it never will. It must not block.
	answered func(head []byte)
}

// An ending is how the end of a command's replies is recognised.
type ending uint8

const (
	oneReply ending = iota
	fence           // everything up to the reply to fenceCommand, which the session sends later
	takeover        // one error, or else the connection stops speaking RESP
)

// join adds other to e if they can share an entry, and reports whether they could.
func (e *expectation) join(other *expectation) bool {
	if !e.plain() || !other.plain() || e.muted != other.muted || !e.ticket.Join(&other.ticket) {
		return false
	}
	e.count += other.count
	return true
}

func (e *expectation) plain() bool {
	return e.until == oneReply && !e.noArrays && e.edit == nil && e.tap == nil && e.answered == nil
}

// finish runs what waits for e's replies, other than the session itself.
func (e *expectation) finish(head []byte) {
	if e.ticket.Valid() {
		e.session.server.Keeper.Answered(&e.ticket, rules.Trim{})
	}
	if e.answered != nil {
		e.answered(head)
	}
}

func newLink(conn *socket, owner *session) *link {
	l := &link{conn: conn, owner: owner, closed: make(chan struct{})}
	go (&reader{link: l}).run()
	return l
}

// submit sends commands, and keeps neither slice. It does not wait for Redis.
func (l *link) submit(commands []byte, expected []expectation) {
	l.mu.Lock()
	if l.dead.Load() {
		l.mu.Unlock()
		l.fail(expected)
		return
	}
	l.queue = append(l.queue, expected...)
	if l.owner != nil {
		l.mu.Unlock()
		l.conn.send(commands)
		return
	}
	l.out = append(l.out, commands...)
	first := !l.flushing
	l.flushing = true
	l.mu.Unlock()
	if first {
		l.flushLane()
	}
}

// flushLane writes for every session that is ready to run. One write for many clients is
// what saves Redis its system calls.
func (l *link) flushLane() {
	runtime.Gosched()
	l.writing.Lock()
	defer l.writing.Unlock()
	l.mu.Lock()
	batch := l.out
	l.out, l.flushing = l.spare, false
	l.mu.Unlock()
	l.conn.send(batch)
	l.spare = reuse(batch, 4*laneBytes)
}

// reuse empties b, and gives it up if a burst has grown it past most.
func reuse[T any](b []T, most int) []T {
	if cap(b) > most {
		return nil
	}
	return b[:0]
}

// lost is the answer to a command on a lane that broke. A client's own connection just
// closes, as it would without the proxy.
const lost = "-ERR streamguard lost its connection to Redis; the command may or may not have run\r\n"

// fail ends the sessions whose replies will never come.
func (l *link) fail(expected []expectation) {
	for i := range expected {
		e := &expected[i]
		e.finish(nil)
		for range e.count {
			if l.owner == nil && !e.muted {
				e.session.client.send([]byte(lost))
			}
		}
		e.session.end()
		e.session.answer(int64(e.count))
	}
}

func (l *link) alive() bool { return !l.dead.Load() }

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
