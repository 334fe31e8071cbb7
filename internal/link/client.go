package link

import (
	"errors"
	"log/slog"
	"runtime/debug"
	"slices"
	"time"

	"streamguard/internal/resp"
	"streamguard/internal/upstream"
)

const (
	// mostUnsent is how far a reader may fall behind before what feeds it stops.
	mostUnsent = 1 << 20
	// readAhead is how much is read from a client whose commands are waiting their turn.
	readAhead = 256 << 10

	// lastWords bounds the time that a client gets to read its last replies.
	lastWords = time.Minute
	// Linger is how long input is still read after the last reply. Closing a socket with
	// unread input resets it, which can destroy that reply.
	Linger = 250 * time.Millisecond
)

// A Session is the code that serves a client.
type Session interface {
	// Serve deals with the requests that have come, and with a hang-up or a drain. It may wait.
	Serve()
	// Redirect returns nil, or a function that makes what the client gets for an error. That one may block.
	Redirect(line []byte) func() []byte
	// Answered is called when no reply is outstanding. It must not wait.
	Answered()
	// Closed is called last.
	Closed()
}

// A Client is one client's connection, with its way to Redis. All its methods are for its loop,
// and those that wait are for its session's Serve.
type Client struct {
	In resp.Requests
	route

	loop    *Loop
	socket  *Socket
	session Session
	task    *task // while it runs or waits
	woken   bool

	ended, hungUp, draining, closed bool
	muted                           bool // nothing more is to be sent
	delayedBytes                    int
	inParts                         bool      // see ReplyInParts
	delayed                         []*[]byte // replies from the first that is still being made, which is nil
}

// Adopt makes a client of a socket, to be served by a node. It is for the loop's goroutine.
func (l *Loop) Adopt(socket *Socket, node *upstream.Node, open func(*Client) Session) error {
	c := &Client{loop: l, socket: socket, route: route{pool: l.pool(node)}}
	if err := l.adopt(socket, c); err != nil {
		return err
	}
	l.clients[c] = struct{}{}
	c.session = open(c)
	c.readable() // TLS may have read past its handshake
	return nil
}

// Socket returns the client's socket.
func (c *Client) Socket() *Socket { return c.socket }

func (c *Client) readable() {
	for more := true; more; more = c.socket.secure != nil || len(c.socket.early) > 0 {
		err := c.In.Fill(c.socket)
		if errors.Is(err, errEmpty) {
			break
		}
		if err != nil {
			c.hungUp = true
			break
		}
	}
	c.loop.resume(c)
}

// listen decides whether to read on. Redis would read a client that writes a long pipeline before
// it reads a reply, and would notice one that leaves while it is blocked.
func (c *Client) listen(waiting bool) {
	most := readAhead
	if c.In.Trusted && (c.mayBlock || c.socket.unsent() > mostUnsent) {
		most = resp.MaxRequest
	}
	c.socket.pause(c.hungUp || waiting && (c.In.Buffered() >= most || c.draining && !c.ended && c.In.Buffered() > 0))
}

// behind reports whether what Redis has for the client should wait there.
func (c *Client) behind() bool { return c.socket.unsent()+c.delayedBytes > mostUnsent || c.inParts }

func (c *Client) sent() {
	if c.own != nil && !c.behind() {
		c.own.socket.pause(false)
	}
	c.wake()
}

func (c *Client) run() {
	c.serve()
	if c.ended {
		c.close()
		return
	}
	c.In.Compact()
	c.listen(false)
}

func (c *Client) serve() {
	defer c.survive()
	c.session.Serve()
}

// survive ends only this client on a panic.
func (c *Client) survive() {
	if fault := recover(); fault != nil {
		slog.Error("a client's session failed", "fault", fault, "stack", string(debug.Stack()))
		c.muted = true
		c.End()
	}
}

// wake makes a client look again at what it waits for. It is the one way to interrupt it.
func (c *Client) wake() {
	if !c.woken && (c.task != nil || c.ended || c.draining) {
		c.woken, c.loop.woken = true, append(c.loop.woken, c)
	}
}

// park waits for a wake-up, or for a time if that is not 0.
func (c *Client) park(timeout time.Duration) {
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() { c.loop.Post(c.wake) }).Stop()
	}
	c.listen(true)
	c.task.yield(struct{}{})
}

// Await waits until ready reports true, and reports false if that takes longer than timeout.
func (c *Client) Await(timeout time.Duration, ready func() bool) bool {
	for end := time.Now().Add(timeout); !ready(); {
		left := time.Until(end)
		if left <= 0 {
			return false
		}
		c.park(left)
	}
	return true
}

// Offload runs what may block on a goroutine of its own, and waits for it. It must end by itself.
func (c *Client) Offload(do func()) {
	var fault any
	done := false
	go func() {
		defer func() {
			fault = recover()
			c.loop.Post(func() {
				done = true
				c.wake()
			})
		}()
		do()
	}()
	for !done {
		c.park(0)
	}
	if fault != nil {
		panic(fault)
	}
}

// HungUp reports whether the client has sent all that it will.
func (c *Client) HungUp() bool { return c.hungUp }

// Ended reports whether the client may send no further command.
func (c *Client) Ended() bool { return c.ended }

// End stops the client's commands, and closes it once the replies in flight have reached it.
func (c *Client) End() {
	c.ended = true
	c.wake()
}

// Abort ends the client without waiting for it or for Redis.
func (c *Client) Abort() {
	c.hungUp, c.aborted = true, true
	c.socket.close(false)
	if c.own != nil {
		c.own.close(false)
	}
	c.End()
}

// Drain asks the session to end between commands. A command that is blocked is woken.
func (c *Client) Drain() {
	c.draining = true
	c.wake()
}

// Draining reports whether Drain was called.
func (c *Client) Draining() bool { return c.draining }

// Reply answers the present command from here. The client must be settled.
func (c *Client) Reply(b []byte) {
	reply := Expect{client: c, Muted: c.Quiet}
	if c.own != nil && c.own.inFrame { // a push is half-way through
		c.own.afterFrame = append(c.own.afterFrame, func() { reply.show(b) })
		return
	}
	reply.show(b)
}

func (c *Client) show(b []byte) {
	switch {
	case c.muted:
	case len(c.delayed) > 0:
		c.delayed, c.delayedBytes = append(c.delayed, new(append([]byte{}, b...))), c.delayedBytes+len(b)
	default:
		c.socket.write(b)
	}
}

// redirect reports whether the session rewords an error.
func (c *Client) redirect(line []byte) bool {
	defer c.survive()
	reword := c.session.Redirect(line)
	if reword != nil {
		c.Delay(reword)
	}
	return reword != nil
}

// Delay sends what a function that may block returns. Later replies wait for it, but other
// clients do not. It may be called from an Expect's Done.
func (c *Client) Delay(produce func() []byte) {
	reply := c.hold()
	go func() {
		produced := produce()
		c.loop.Post(func() { c.release(reply, produced) })
	}()
}

// Cut disconnects the client, and sends it nothing more. It may be called off the loop, by what Delay runs.
func (c *Client) Cut() { c.loop.Post(c.cut) }

func (c *Client) cut() {
	c.muted, c.delayed = true, nil
	c.End()
}

// hold keeps a place for a reply.
func (c *Client) hold() *[]byte {
	place := new([]byte)
	c.delayed, c.unanswered = append(c.delayed, place), c.unanswered+1
	return place
}

func (c *Client) release(place *[]byte, reply []byte) {
	if *place = reply; reply == nil {
		*place = []byte{}
	}
	for len(c.delayed) > 0 && *c.delayed[0] != nil {
		c.socket.write(*c.delayed[0])
		c.delayed, c.delayedBytes = c.delayed[1:], max(0, c.delayedBytes-len(*c.delayed[0]))
	}
	if len(c.delayed) == 0 {
		c.delayedBytes = 0
	}
	c.answered(1)
	c.sent()
}

// ReplyInParts is Reply for one that produce hands over in parts, at the pace of the client.
// write reports false once that has gone. Pushes wait meanwhile. If produce cannot finish the
// reply, it reports false, and the client is disconnected.
func (c *Client) ReplyInParts(produce func(write func([]byte) bool) bool) {
	for c.own.inFrame && !c.ended {
		c.own.afterFrame = append(c.own.afterFrame, c.wake)
		c.park(0)
	}
	place := c.hold()
	c.inParts = true
	c.own.socket.pause(true)
	whole := produce(func(part []byte) bool {
		for piece := range slices.Chunk(part, mostUnsent) {
			if c.AwaitReader(); !c.ended {
				c.socket.write(piece)
			}
		}
		return !c.ended && !c.socket.broken
	})
	c.inParts = false
	if !whole {
		c.cut()
	}
	c.release(place, nil)
}

func (c *Client) answered(commands int64) {
	c.unanswered -= commands
	if c.unanswered == 0 {
		c.session.Answered()
		c.wake()
	}
}

// close lets the replies in flight through, and then hangs up.
func (c *Client) close() {
	c.leave()
	c.Await(lastWords, c.socket.emptied)
	if !c.hungUp {
		c.socket.closeWrite()
		c.Await(Linger, func() bool {
			c.In = resp.Requests{}
			return c.hungUp
		})
	}
	c.socket.close(false)
	c.closed = true
	delete(c.loop.clients, c)
	c.session.Closed()
}
