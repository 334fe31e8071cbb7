package proxy

import (
	"context"
	"net"
	"net/netip"

	"streamguard/internal/resp"
	"streamguard/rules"
)

// The commands here change who the client is. They run one at a time on its own
// connection, and the session believes only what Redis has confirmed.

var pingCommand = resp.Command("PING")

// checkAccepted asks whether Redis takes this client's commands. A no is not remembered,
// since the password may be lifted at any time.
func (s *session) checkAccepted() bool {
	if reply := s.ask(pingCommand, false); reply != nil {
		s.accept(!hasPrefix(reply, "-NOAUTH"))
		if hasPrefix(reply, "-ERR") { // PING is renamed, so this tells nothing
			s.pinned.Store(true)
		}
	}
	return s.accepted
}

func (s *session) accept(accepted bool) { s.accepted, s.in.Trusted = accepted, accepted }

// become changes the identity, and with it the lane.
func (s *session) become(id identity) {
	if id != s.identity {
		s.identity, s.lane = id, nil
	}
}

const denied = "-DENIED Redis is running in protected mode: it has no password, so streamguard, like Redis, takes " +
	"only clients on the loopback interface. Set a password in Redis, or run CONFIG SET protected-mode no\r\n"

// admitted applies Redis's protected mode, which cannot see past the proxy.
func (s *session) admitted() bool {
	from := ipOf(s.client.RemoteAddr())
	if from == localhost || from == netip.IPv6Loopback() {
		return true
	}
	open := s.checkAccepted()
	if s.ended() {
		return false
	}
	if s.node.TurnsAway(context.Background(), from, open, ipOf(s.own.conn.LocalAddr()).IsLoopback()) {
		s.client.send([]byte(denied))
		return false
	}
	return true
}

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// ipOf returns an address's IP, and localhost for a Unix socket.
func ipOf(addr net.Addr) netip.Addr {
	if tcp, ok := addr.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap()
	}
	return localhost
}

func (s *session) auth(r *resp.Request) {
	if s.queuesLogin(r) || failed(s.ask(r.Raw, true)) {
		return
	}
	id := s.identity
	id.loggedIn, id.user, id.password = true, "default", string(r.Args[len(r.Args)-1])
	if len(r.Args) == 3 {
		id.user = string(r.Args[1])
	}
	s.become(id)
	s.accept(true)
}

func (s *session) hello(r *resp.Request) {
	if s.queuesLogin(r) {
		return
	}
	id, logins := s.identity, 0
	if len(r.Args) > 1 {
		id.resp3 = string(r.Args[1]) == "3"
	}
	for i := 2; i < len(r.Args); i += 2 {
		if rules.Is(r.Args[i], "AUTH") && i+2 < len(r.Args) {
			id.loggedIn, id.user, id.password = true, string(r.Args[i+1]), string(r.Args[i+2])
			logins++
			i++
		}
	}
	switch reply := s.ask(r.Raw, true); {
	case !failed(reply):
		s.become(id)
		s.accept(true)
	case logins > 1 || logins == 1 && !hasPrefix(reply, "-WRONGPASS") && !hasPrefix(reply, "-NOPROTO"):
		s.pinned.Store(true) // before 7.2, the login holds though a later option fails
	}
}

// queuesLogin sends AUTH or HELLO if a transaction is open, and reports whether it did.
// The outcome is hidden in EXEC's reply, so the client keeps to its own connection.
func (s *session) queuesLogin(r *resp.Request) bool {
	queued := s.inTransaction()
	if queued {
		s.uncounted(r)
	}
	return queued
}

func (s *session) selectDB(r *resp.Request) {
	if s.inTransaction() {
		s.queueSelect(r)
	} else if !failed(s.ask(r.Raw, true)) {
		db, _ := rules.ParseInt(r.Args[1])
		s.useDB(int(db))
	}
}

func (s *session) useDB(db int) {
	id := s.identity
	id.db = db
	s.become(id)
}

func (s *session) reset(r *resp.Request) {
	reply := s.ask(r.Raw, false)
	if !failed(reply) {
		s.endTransaction()
		s.become(identity{})
		s.accept(false)
		s.subscribed, s.replies = false, replyMode{}
		s.own.monitored.Store(false)
	}
	s.reply(reply)
}

func (s *session) clientCommand(r *resp.Request) {
	switch {
	case len(r.Args) > 1 && s.refuseNUL(r.Args[1]):
	case subcommandIs(r, "REPLY") && len(r.Args) == 3:
		s.clientReply(r)
	case subcommandIs(r, "SETNAME", "SETINFO", "MAINT_NOTIFICATIONS"):
		// Awaited, so that commands pipelined behind a handshake find their lane.
		if reply := s.ask(r.Raw, true); subcommandIs(r, "MAINT_NOTIFICATIONS") {
			s.pinUnlessFailed(reply)
		}
	case subcommandIs(r, "ID", "INFO", "LIST", "GETNAME", "KILL", "UNBLOCK", "PAUSE", "UNPAUSE"):
		s.forward(private, r)
	default:
		s.forward(unknown, r)
	}
}
