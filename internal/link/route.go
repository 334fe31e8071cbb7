package link

import (
	"bytes"
	"context"
	"regexp"
	"time"

	"streamguard/internal/command"
	"streamguard/internal/resp"
	"streamguard/internal/upstream"
)

const (
	// A client has at most laneWindow commands and about laneBytes on a lane at a time, and sends
	// a request over largeRequest on its own connection.
	laneWindow   = 1024
	laneBytes    = 1 << 20
	largeRequest = 32 << 10
	// After a lane would not open for a client, or was retired under it, the client stays on its own for a while.
	afterFailure, afterRetirement = 30 * time.Second, time.Second

	// patience lets quick commands be answered before a half-close is taken for leaving, and
	// afterHangUp is as long for those that cannot block.
	patience, afterHangUp = 10 * time.Millisecond, 10 * time.Second
	// blockedAfter is how long a draining client waits for a command that may block, before it is unblocked.
	blockedAfter = 100 * time.Millisecond
)

// A route is a client's way to Redis. Replies stay in order because it has unanswered commands
// on one link at a time.
type route struct {
	Identity Identity // change it with Become
	// Pinned keeps the client on its own connection, which holds state that a lane would lack.
	Pinned bool
	// NeedsLogin is what Redis said to the greeting.
	NeedsLogin bool
	// UsedLane is set whenever a command goes by a lane.
	UsedLane bool
	// The session sets these for the commands that it sends next.
	InMulti  bool
	Asking   bool // ASKING was sent, and holds for this command
	Quiet    bool // the client wants no reply
	Monitors bool // MONITOR may have been accepted

	pool        *pool
	own, via    *link
	lane        *lane
	noLaneUntil time.Time
	id          int64 // Redis's number for the own connection, or 0
	accepted    bool  // Redis counts the own connection as logged in, and so does not ask again
	greeting    bool  // it has yet to say
	marked      bool  // the own connection may carry a trace of this client
	laneTicked  bool  // a lane was used since the last tick
	aborted     bool

	unanswered int64
	load       struct{ commands, bytes int } // sent since the client was last seen idle
	mayBlock   bool                          // one of those may block
	uncounted  bool                          // their replies cannot be counted until a fence
	subscribed bool                          // in RESP2, as of the last fence
	multi      multi
}

var (
	helloCommand  = resp.Command("HELLO")
	askingCommand = resp.Command("ASKING")
	resetCommand  = resp.Command("RESET")
	helloID       = regexp.MustCompile(`\r\nid\r\n:(\d+)\r\n`)
)

// Connect gives the client its own connection.
func (c *Client) Connect() (err error) {
	p := c.pool
	own := p.takeSpare()
	spare := own != nil
	if !spare {
		var socket *Socket
		c.Offload(func() { socket, err = p.dial() })
		if err == nil {
			own, err = p.add(socket)
		}
	}
	if err != nil {
		p.loop.events.DialFailed(p.node, err)
		return err
	}
	c.own, c.via, own.owner = own, own, c
	if spare {
		c.Send(command.Own, resetCommand, Expect{Muted: true, Done: func(reply []byte) []byte {
			if reply != nil && !wasReset(reply) {
				p.resets, p.hides, c.muted, c.marked = false, true, true, true
				c.End()
			}
			return nil
		}})
	}
	c.Greet()
	return nil
}

// Greet asks Redis for the connection's number, and whether it counts as logged in. HELLO tells
// both under any ACL, and unlike PING is not fooled while the password is lifted. It does not wait.
func (c *Client) Greet() {
	c.Accept(false)
	c.greeting = true
	c.Send(command.Own, helloCommand, Expect{Muted: true, Whole: true, Done: func(reply []byte) []byte {
		if resp.HasPrefix(reply, "-DENIED") || resp.HasPrefix(reply, "-ERR max number of clients") {
			c.show(reply)
			c.marked = true
			c.End()
		}
		c.Accept(!resp.Failed(reply))
		c.greeting = false
		c.wake()
		c.NeedsLogin = resp.HasPrefix(reply, "-NOAUTH")
		c.LearnID(reply)
		return nil
	}})
}

// Identify follows a login. It asks for the connection's number, if the greeting was not told it.
func (c *Client) Identify() {
	if c.id == 0 {
		c.LearnID(c.Ask(command.Own, helloCommand, false))
	}
}

// LearnID takes the connection's number from a reply to HELLO.
func (c *Client) LearnID(hello []byte) {
	if c.id == 0 {
		if found := helloID.FindSubmatch(hello); found != nil {
			c.id, _ = resp.ParseInt(found[1])
		}
	}
}

// Accept says whether Redis counts the client as logged in.
func (c *Client) Accept(accepted bool) { c.accepted, c.In.Trusted = accepted, accepted }

// Accepted reports whether Redis counts the client as logged in. It waits for the greeting.
func (c *Client) Accepted() bool {
	for c.greeting && !c.ended {
		c.park(0)
	}
	return c.accepted
}

// Become changes the identity, and with it the lane. The client must be settled.
func (c *Client) Become(id Identity) {
	if id != c.Identity {
		c.Identity = id
		c.leaveLane()
	}
}

func (c *Client) leaveLane() {
	if c.lane != nil {
		c.lane.members--
		c.lane, c.via = nil, c.own
	}
}

func (c *Client) busyOnLane() bool {
	busy := c.laneTicked && c.via != c.own
	c.laneTicked = false
	return busy
}

// Node returns the server that the client's commands go to.
func (c *Client) Node() *upstream.Node { return c.pool.node }

// OwnSocket returns the client's own connection.
func (c *Client) OwnSocket() *Socket { return c.own.socket }

// MayBlock reports whether a command in flight may be blocked.
func (c *Client) MayBlock() bool { return c.mayBlock && c.unanswered > 0 }

// Idle reports whether no reply is outstanding.
func (c *Client) Idle() bool { return c.unanswered == 0 }

// Subscribed reports whether the connection may be in a mode where Redis runs few commands.
func (c *Client) Subscribed() bool { return c.uncounted || c.subscribed }

// Pick chooses the link for the next command, and waits until it may be sent there. Put must
// follow, with no wait in between.
func (c *Client) Pick(to command.Route, size int) {
	onLane := c.via != c.own
	wantsLane := to == command.Lane && size <= largeRequest && c.accepted && !c.Pinned && !c.InMulti && !c.Asking && c.socket.unsent() <= mostUnsent
	if c.uncounted || onLane && (!wantsLane || !c.lane.usable() || c.load.commands >= laneWindow || c.load.bytes >= laneBytes) {
		c.Settle()
	}
	if c.unanswered == 0 { // going back to a lane is never worth a wait
		c.load.commands, c.load.bytes, c.mayBlock = 0, 0, false
		c.via = c.own
		if wantsLane && c.joinLane() {
			c.via, c.UsedLane = c.lane.link, true
		}
	}
	for c.via == c.own && c.own.socket.unsent() > mostUnsent && !c.ended {
		c.park(0)
	}
	c.load.commands++
	c.load.bytes += size
	c.laneTicked = true
	c.mayBlock = c.mayBlock || to == command.Blocking || to == command.Unknown
	c.marked = c.marked || to != command.Lane && to != command.Own
}

func (c *Client) joinLane() bool {
	if c.lane != nil && c.lane.usable() {
		return true
	}
	if c.lane != nil && !c.lane.link.dead {
		c.noLaneUntil = time.Now().Add(afterRetirement)
	}
	c.leaveLane()
	if c.ended || time.Now().Before(c.noLaneUntil) {
		return false
	}
	c.lane = c.pool.join(c, laneName{Identity: c.Identity})
	if c.lane == nil {
		c.noLaneUntil = time.Now().Add(afterFailure)
	}
	return c.lane != nil
}

// Put sends a command: what start, if set, appends, and then rest. Once the client has ended it
// is dropped, since a wait that it depended on may have been cut short.
func (c *Client) Put(e *Expect, start func([]byte) []byte, rest []byte) {
	e.client, e.count, e.inMulti = c, 1, c.InMulti
	if c.ended || c.via.dead {
		e.abandon()
		c.End()
		return
	}
	if c.Asking && !c.InMulti { // the proxy's own commands must not use it up
		c.via.expect(&Expect{client: c, count: 1, Muted: true, noArrays: c.subscribed})
		c.via.socket.write(askingCommand)
	}
	if e.Until == OneReply || e.Until == Exec {
		e.noArrays, e.Muted = c.subscribed, e.Muted || c.Quiet
	}
	c.via.expect(e)
	socket := c.via.socket
	if start != nil {
		queue := socket.queue()
		queue.Write(start(queue.AvailableBuffer()))
	}
	for len(rest) > mostUnsent && !c.ended { // in pieces, so that it is never held twice
		socket.write(rest[:mostUnsent])
		rest = rest[mostUnsent:]
		for socket.unsent() > mostUnsent && !c.ended {
			c.park(0)
		}
	}
	if !c.ended {
		socket.write(rest)
	}
}

// Send is Pick and Put.
func (c *Client) Send(to command.Route, request []byte, e Expect) {
	c.Pick(to, len(request))
	c.Put(&e, nil, request)
}

// SendUncounted sends a command whose replies cannot be counted. They all pass until the client
// next needs the count, and sends a fence.
func (c *Client) SendUncounted(request []byte, done func(firstLine []byte) []byte) {
	if c.uncounted && done == nil && !c.ended && c.own.socket.unsent() <= mostUnsent {
		c.own.socket.write(request)
		return
	}
	c.Send(command.Private, request, Expect{Until: fence, Done: done})
	c.uncounted = true
}

// Ask runs a command after all earlier ones, and returns its reply, or nil if the client ended.
// The client gets the reply too if it is shown.
func (c *Client) Ask(to command.Route, request []byte, shown bool) (reply []byte) {
	c.Send(to, request, Expect{Muted: !shown, Whole: true, Early: true, Done: func(b []byte) []byte {
		reply = b
		return b
	}})
	c.Settle()
	return reply
}

// subscribedProbe always fails, and needs no permission. Its error tells whether the
// connection is subscribed in RESP2.
var subscribedProbe = resp.Command("HELLO", "0")

// Settle waits until all commands so far are answered, so that what is known of the connection
// is true. It reports false if the client ended.
func (c *Client) Settle() bool {
	fenced := c.uncounted
	if fenced {
		c.uncounted = false
		c.own.socket.write(Fence)
	}
	idle := func() bool { return c.unanswered == 0 || c.ended }
	for !idle() {
		switch {
		case c.hungUp && c.mayBlock && !c.Await(patience, idle), c.hungUp && !c.Await(afterHangUp, idle):
			c.End()
		case c.draining && c.mayBlock && !c.Await(blockedAfter, idle):
			c.unblock()
		case !idle():
			c.park(0)
		}
	}
	if fenced && !c.InMulti {
		c.subscribed = true // messages may come before the answer
		c.subscribed = resp.HasPrefix(c.Ask(command.Private, subscribedProbe, false), "-ERR Can't execute")
	}
	return !c.ended
}

// Unsubscribed follows RESET.
func (c *Client) Unsubscribed() { c.subscribed, c.Monitors = false, false }

// AwaitReader waits until the client has read enough for its next reply to be passed on at once.
func (c *Client) AwaitReader() {
	for c.socket.unsent() > mostUnsent && !c.ended {
		c.park(0)
	}
}

// unblock has Redis end the client's wait, as if its time were up. The proxy must not make up
// the empty reply itself: Redis may have served the client in the same instant. Where it cannot
// ask, the client is only disconnected.
func (c *Client) unblock() {
	id, unblocked := c.id, false
	c.Offload(func() { unblocked = id > 0 && c.pool.node.DB(0).ClientUnblock(context.Background(), id).Err() == nil })
	if !unblocked {
		c.End()
	}
}

// DryRun returns the first error that Redis has for the commands from a client of this identity,
// without running them. It is not known if such a client may not use MULTI.
func (c *Client) DryRun(requests ...[]byte) (objection []byte, known bool) {
	if !c.Settle() {
		return nil, false
	}
	l := c.pool.join(c, laneName{c.Identity, true})
	if l == nil {
		return nil, false
	}
	defer func() { l.members-- }()
	known = true
	for _, request := range requests {
		l.link.expect(&Expect{client: c, count: 1, Muted: true, optional: true, Done: func(reply []byte) []byte {
			known = known && reply != nil
			// At maxmemory, Redis queues nothing. It checks that last.
			if objection == nil && resp.Failed(reply) && !resp.HasPrefix(reply, "-OOM") {
				objection = bytes.Clone(reply)
			}
			return nil
		}})
		l.link.socket.write(request)
	}
	return objection, c.Settle() && known
}

// leave gives up the client's links, once the replies in flight have come.
func (c *Client) leave() {
	own := c.own
	if own == nil {
		return
	}
	c.Await(lastWords, func() bool { return c.via == own || c.unanswered == 0 || c.aborted })
	c.leaveLane()
	if c.unanswered > 0 && !own.dead {
		// The half-close tells Redis that the client has gone, so that it drops a blocked read rather than hand it an entry.
		c.marked = true
		c.Await(lastWords, own.socket.emptied)
		own.socket.closeWrite()
		c.Await(lastWords, func() bool { return own.dead })
	}
	if p := c.pool; !c.marked && !own.dead && p.resets && len(p.spare) < mostSpare {
		own.owner, p.spare = nil, append(p.spare, own)
		own.socket.pause(false)
	} else {
		own.close(false)
	}
	c.own = nil
}
