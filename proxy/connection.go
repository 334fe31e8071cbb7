package proxy

import (
	"net"
	"net/netip"
	"time"

	"streamguard/internal/audit"
	"streamguard/internal/clock"
	"streamguard/internal/command"
	"streamguard/internal/guard"
	"streamguard/internal/link"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// A connection is what is known of one client's state at Redis. It believes only what Redis has confirmed.
type connection struct {
	*link.Client
	server *Server
	tx     *transaction
	// loginUnknown means that a login or a protocol was set where its outcome could not be seen.
	loginUnknown bool
	// wroteAside means that the proxy has written for the client on a connection of its own.
	wroteAside bool

	now  clock.Instant // when the commands in hand were read, or last had to wait
	wall time.Time     // the same, for rules

	// For the metrics, of the present command:
	rule      *rules.Rule
	rewritten bool
}

// A transaction is an open MULTI. It is taken as open as soon as MULTI is sent, which
// spares a round trip; what depends on that being true asks inTransaction.
type transaction struct {
	guard.Transaction
	db                 int          // where the next queued command will run
	confirmed, refused bool         // by Redis's reply to MULTI
	doomed             bool         // the proxy has refused one of its commands
	uncounted          bool         // EXEC's reply may not be as long as it says
	wouldAbort         *audit.Event // the first refusal that was only observed
}

func (c *connection) readClock() {
	c.wall = time.Now()
	c.now = clock.At(c.wall)
}

// database returns where the next command will run.
func (c *connection) database() int {
	if c.tx != nil {
		return c.tx.db
	}
	return c.Identity.DB
}

func (c *connection) setTransaction(tx *transaction) { c.tx, c.InMulti = tx, tx != nil }

// inTransaction reports whether Redis will queue the next command.
func (c *connection) inTransaction() bool {
	if c.tx != nil && !c.tx.confirmed {
		c.Settle()
		if c.tx.refused {
			c.setTransaction(nil)
		}
	}
	return c.tx != nil
}

var pingCommand = resp.Command("PING")

// mayCommand reports whether Redis takes this client's commands. For one that has not logged
// in it asks each time, since the password may be lifted, and may return.
func (c *connection) mayCommand() bool {
	if c.Accepted() || c.inTransaction() {
		return true
	}
	reply := c.Ask(command.Own, pingCommand, false)
	may := reply != nil && !resp.HasPrefix(reply, "-NOAUTH")
	if may && !c.NeedsLogin { // the server hides HELLO, so no lane would open
		c.Accept(true)
		c.Pinned = true
	}
	return may
}

// logIn sends AUTH or HELLO by itself: behind a reply that it has yet to send, Redis may not answer one that fails.
func (c *connection) logIn(request []byte, shown bool) []byte {
	c.Settle()
	return c.Ask(command.Private, request, shown)
}

// ruleFor returns the rule that governs a key, or nil, and counts the present command under it.
func (c *connection) ruleFor(key []byte) *rules.Rule {
	c.rule = c.server.Record.Rules().For(c.database(), key)
	return c.rule
}

func (c *connection) user() string {
	if c.Identity.LoggedIn {
		return c.Identity.User
	}
	return "default"
}

// event returns an event that names the client.
func (c *connection) event() audit.Event {
	return audit.Event{Client: c.Socket().Remote.String(), User: c.user()}
}

// record audits what the client did.
func (c *connection) record(e audit.Event) {
	e.Client, e.User = c.Socket().Remote.String(), c.user()
	c.server.Trimmer.Notice(&e)
	c.server.Audit.Record(e)
}

// forward sends a command as it came.
func (c *connection) forward(route command.Route, r *resp.Request) {
	var e link.Expect
	if route == command.Unknown {
		e.Early, e.Done = true, c.pinUnlessFailed
	}
	c.Send(route, r.Raw, e)
}

func (c *connection) pinUnlessFailed(reply []byte) []byte {
	c.Pinned = c.Pinned || !resp.Failed(reply)
	return reply
}

// reject answers the present command with an error. standIn holds its place at Redis, and must
// change nothing. If Redis has an objection of its own, such as the client's ACL, the client
// hears that and learns nothing of the rules. Otherwise shown, if set, is called.
func (c *connection) reject(standIn []byte, message string, shown func()) {
	c.Send(command.Lane, standIn, link.Expect{Whole: true, Early: true, Done: func(reply []byte) []byte {
		if resp.Failed(reply) && !resp.HasPrefix(reply, "-ERR") && !resp.HasPrefix(reply, "-NOGROUP") {
			return reply
		}
		if shown != nil {
			shown()
		}
		return resp.Error(message)
	}})
	if c.tx != nil {
		c.Send(command.Private, link.Fence, link.Expect{Muted: true}) // makes EXEC abort
		c.tx.doomed = true
	}
}

// longestWait bounds each wait for a visit or for another client.
const longestWait = time.Second

// await waits until done is closed, and reports false if that takes too long.
func (c *connection) await(done <-chan struct{}) (closed bool) {
	c.Offload(func() {
		select {
		case <-done:
			closed = true
		case <-time.After(longestWait):
		}
	})
	c.readClock()
	return closed
}

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// ipOf returns an address's IP, and localhost for a Unix socket.
func ipOf(addr net.Addr) netip.Addr {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return localhost
}
