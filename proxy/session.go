package proxy

import (
	"bytes"
	"context"
	"net/netip"

	"streamguard/internal/command"
	"streamguard/internal/guard"
	"streamguard/internal/link"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// A session serves one client: it reads its commands, keeps its connection's state, and hands
// those that a rule may concern to the enforcer.
type session struct {
	connection
	enforcer enforcer
	loop     *loop
	started  bool
	askNext  bool // ASKING holds for the next command
	// CLIENT REPLY is carried out here. Redis keeps answering, so that replies can still be counted.
	replyOff, skipNext bool
	tally              tally
	replaying          *part // what would follow the last read, if that came to the archive
	noProbes           bool  // the client may not run XRANGE
}

func newSession(server *Server, l *loop, client *link.Client) *session {
	s := &session{connection: connection{Client: client, server: server}, loop: l}
	s.enforcer.connection, s.Pinned = &s.connection, !server.config.ShareConnections
	server.Monitor.Clients.Inc()
	if server.draining.Load() {
		s.Drain()
	}
	return s
}

// Closed implements link.Session.
func (s *session) Closed() {
	s.loop.clients.Add(-1)
	s.server.Monitor.Clients.Dec()
}

// Answered implements link.Session.
func (s *session) Answered() { s.tally.observeLatency(s.server.Monitor) }

// Redirect implements link.Session.
func (s *session) Redirect(line []byte) func() []byte {
	s.server.Monitor.ErrorReply(line)
	return addresses{&s.connection}.redirect(line)
}

// Serve implements link.Session. While the server drains, it goes on only to finish a
// transaction, or a command that has begun to arrive.
func (s *session) Serve() {
	if !s.started {
		s.started = true
		s.start()
	}
	s.readClock()
	served := s.serveRequests()
	s.enforcer.ahead = nil
	if served && s.server.counts {
		s.tally.endBatch(s.now, !s.Idle() && !s.MayBlock() && !s.Subscribed())
	}
	if s.Draining() && s.tx == nil && (served || s.In.Buffered() == 0) {
		if !s.Subscribed() {
			s.Settle()
		}
		s.End()
	} else if s.HungUp() {
		s.End()
	}
}

// serveRequests dispatches those that have come whole, and reports whether there were any.
func (s *session) serveRequests() (served bool) {
	for !s.Ended() {
		request, err := s.In.Next()
		switch {
		case request != nil:
			s.dispatch(request)
			served = true
		case err == nil:
			return served
		case err.Guest && s.mayCommand():
			s.In.Trusted = true
		default:
			s.nextReply()
			if s.Settle() {
				s.Reply(resp.Error(err.Error()))
			}
			s.End()
		}
	}
	return served
}

const (
	unreachable = "-ERR streamguard cannot reach Redis; the command did not run\r\n"
	denied      = "-DENIED Redis is running in protected mode: it has no password, so streamguard, like Redis, takes " +
		"only clients on the loopback interface. Set a password in Redis, or run CONFIG SET protected-mode no\r\n"
)

// start connects the client, and applies Redis's protected mode, which cannot see past the proxy.
func (s *session) start() {
	if err := s.Connect(); err != nil {
		s.replyUnreachable()
		return
	}
	from := ipOf(s.Socket().Remote)
	if from == localhost || from == netip.IPv6Loopback() {
		return
	}
	open, away := s.mayCommand(), false
	if s.Ended() {
		return
	}
	hidden := ipOf(s.OwnSocket().Local).IsLoopback()
	s.Offload(func() { away = s.Node().TurnsAway(context.Background(), from, open, hidden) })
	if away {
		s.Reply([]byte(denied))
		s.End()
	}
}

// replyUnreachable answers a client's first commands, or one that has yet to speak once. The
// session must not go on: a failed AUTH or SELECT could be followed by a write that succeeds.
func (s *session) replyUnreachable() {
	s.In.Trusted = true
	s.Await(link.Linger, func() bool { return s.In.Buffered() > 0 || s.HungUp() })
	s.Reply([]byte(unreachable))
	_, _ = s.In.Next()
	for request, _ := s.In.Next(); request != nil; request, _ = s.In.Next() {
		s.Reply([]byte(unreachable))
	}
	s.End()
}

func (s *session) nextReply() { s.Quiet, s.skipNext = s.replyOff || s.skipNext, false }

func (s *session) dispatch(r *resp.Request) {
	s.nextReply()
	if len(r.Args) == 0 {
		return
	}
	s.rule, s.rewritten, s.Asking, s.askNext = nil, false, s.askNext, false
	if s.tx != nil && s.tx.refused {
		s.setTransaction(nil)
	}
	if s.tx != nil && s.aborts(s.tx) { // Redis keeps none of its commands either
		s.tx.Transaction = guard.Transaction{}
	}
	spec := command.Named(r.Args[0])
	s.enforcer.advance(spec)
	s.run(spec, r)
	if s.server.counts {
		s.tally.count(s.server.Monitor, s.rule, s.rewritten)
	}
}

func (s *session) run(spec *command.Spec, r *resp.Request) {
	switch spec.Kind {
	case command.XAdd:
		s.enforcer.xadd(spec, r)
	case command.XTrim:
		s.enforcer.xtrim(spec, r)
	case command.ShowsLength:
		s.enforcer.awaitTrim(spec, r)
		s.forward(spec.Route, r)
	case command.Read:
		s.read(spec, r)
	case command.XReadGroup:
		s.readGroup(spec, r)
	case command.Ordinary:
		if spec.Name != "" || !s.refuseNUL(r.Args[0]) {
			s.enforcer.guard(spec, r)
		}
	case command.Cluster:
		if !(addresses{&s.connection}).list(r) {
			s.enforcer.guard(spec, r)
		}
	case command.Wait:
		durability{&s.connection}.wait(spec, r)
	case command.Eval:
		durability{&s.connection}.beforeScript(r)
		s.forward(spec.Route, r)
	case command.Multi:
		s.multi(r)
	case command.Exec:
		s.exec(r)
	case command.Discard:
		s.discard(r)
	default:
		s.changeState(spec, r)
	}
}

// refuseNUL refuses a command or subcommand name that has a NUL, and reports whether it
// did. Redis runs such a name now and then, as the part before the NUL.
func (s *session) refuseNUL(name []byte) bool {
	if bytes.IndexByte(name, 0) < 0 || !s.server.Record.Rules().Enforces() {
		return false
	}
	s.reject(link.Fence, "ERR unknown command '"+rules.Escape(string(name))+"'", nil)
	return true
}

// subcommandIs reports whether r's second word is one of names.
func subcommandIs(r *resp.Request, names ...string) bool {
	return len(r.Args) > 1 && resp.Has(r.Args[1:2], names...)
}
