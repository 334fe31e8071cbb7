package proxy

import (
	"context"

	"streamguard/internal/command"
	"streamguard/internal/link"
	"streamguard/internal/resp"
)

// changeState serves the commands that change who the client is, or how it is answered. They go
// on its own connection, and most one at a time.
func (s *session) changeState(spec *command.Spec, r *resp.Request) {
	switch kind := spec.Kind; {
	case kind == command.Ping && s.Subscribed() && s.tx == nil:
		s.SendUncounted(r.Raw, nil) // its reply may be an array, like a message
	case kind == command.Script && subcommandIs(r, "DEBUG"):
		s.forward(command.Unknown, r)
	case kind == command.Ping || kind == command.Script:
		s.forward(spec.RouteOf(r.Args), r)
	case kind == command.Client:
		s.client(r)
	case kind == command.Reset:
		s.reset(r)
	case s.inTransaction():
		s.queueStateChange(spec, r)
	case kind == command.Auth:
		s.auth(r)
	case kind == command.Hello:
		s.hello(r)
	case kind == command.Select:
		s.selectDB(r)
	case kind == command.Asking:
		s.askNext = !resp.Failed(s.Ask(command.Private, r.Raw, true))
	case kind == command.Sync: // a replica, or redis-cli --rdb
		s.Pinned = true
		s.Settle() // Redis refuses it behind a reply that it has yet to send
		s.Send(command.Blocking, r.Raw, link.Expect{Until: link.Takeover})
	case !s.mayCommand():
		s.forward(command.Private, r) // the one reply is NOAUTH
	case kind == command.Monitor:
		s.monitor(r)
	default:
		s.Pinned = true
		s.SendUncounted(r.Raw, nil)
	}
}

// queueStateChange sends such a command inside MULTI, where its outcome is hidden in EXEC's reply.
func (s *session) queueStateChange(spec *command.Spec, r *resp.Request) {
	if db, ok := command.ParseDB(r.Args[len(r.Args)-1]); spec.Kind == command.Select && ok && len(r.Args) == 2 {
		// If it fails when it runs, the rest goes on in the old database, so which rules apply depends on knowing now.
		var exists bool
		var err error
		s.Offload(func() { exists, err = s.server.Redis.HasDB(context.Background(), db) })
		if err != nil {
			s.reject(link.Fence, "ERR streamguard cannot check SELECT inside MULTI: "+err.Error(), nil)
			return
		}
		if exists {
			s.tx.db = db
		}
	} else if spec.Kind != command.Select && spec.Kind != command.Asking {
		s.Pinned, s.tx.uncounted = true, true
		s.loginUnknown = s.loginUnknown || spec.Kind == command.Auth || spec.Kind == command.Hello
		s.Monitors = s.Monitors || spec.Kind == command.Monitor
	}
	s.forward(command.Private, r)
}

func (s *session) auth(r *resp.Request) {
	if resp.Failed(s.logIn(r.Raw, true)) {
		return
	}
	id := s.Identity
	id.LoggedIn, id.User, id.Password = true, "default", string(r.Args[len(r.Args)-1])
	if len(r.Args) == 3 {
		id.User = string(r.Args[1])
	}
	s.Become(id)
	s.Accept(true)
	s.Identify()
}

func (s *session) hello(r *resp.Request) {
	id, logins := s.Identity, 0
	if len(r.Args) > 1 {
		id.RESP3 = string(r.Args[1]) == "3"
	}
	for i := 2; i < len(r.Args); i += 2 {
		if resp.Is(r.Args[i], "AUTH") && i+2 < len(r.Args) {
			id.LoggedIn, id.User, id.Password = true, string(r.Args[i+1]), string(r.Args[i+2])
			logins++
			i++
		}
	}
	reply := s.logIn(r.Raw, true)
	switch {
	case !resp.Failed(reply):
		s.Become(id)
		s.Accept(true)
		s.LearnID(reply)
	case logins > 1 || logins == 1 && !resp.HasPrefix(reply, "-WRONGPASS") && !resp.HasPrefix(reply, "-NOPROTO"):
		s.Pinned, s.loginUnknown = true, true // before 7.2, the login holds though a later option fails
	}
}

func (s *session) selectDB(r *resp.Request) {
	if !resp.Failed(s.Ask(command.Private, r.Raw, true)) {
		db, _ := command.ParseDB(r.Args[1])
		s.useDB(db)
	}
}

func (s *session) useDB(db int) {
	id := s.Identity
	id.DB = db
	s.Become(id)
}

func (s *session) reset(r *resp.Request) {
	reply := s.Ask(command.Private, r.Raw, false)
	if !resp.Failed(reply) {
		s.setTransaction(nil)
		s.Become(link.Identity{})
		s.Unsubscribed()
		s.replyOff, s.Quiet, s.loginUnknown = false, false, false
	}
	s.Reply(reply)
	if !resp.Failed(reply) {
		s.Greet()
	}
}

func (s *session) monitor(r *resp.Request) {
	was := s.Monitors
	s.Pinned, s.Monitors = true, true
	s.SendUncounted(r.Raw, func(reply []byte) []byte {
		s.Monitors = was || !resp.Failed(reply)
		return reply
	})
}

func (s *session) client(r *resp.Request) {
	switch {
	case len(r.Args) > 1 && s.refuseNUL(r.Args[1]):
	case subcommandIs(r, "REPLY") && len(r.Args) == 3:
		s.clientReply(r)
	case subcommandIs(r, "SETNAME", "SETINFO", "MAINT_NOTIFICATIONS"):
		// Awaited, so that commands pipelined behind a handshake find their lane.
		reply := s.Ask(command.Private, r.Raw, true)
		if subcommandIs(r, "MAINT_NOTIFICATIONS") {
			s.pinUnlessFailed(reply)
		}
	case subcommandIs(r, "ID", "INFO", "LIST", "GETNAME", "KILL", "UNBLOCK", "PAUSE", "UNPAUSE"):
		s.forward(command.Private, r)
	default:
		s.forward(command.Unknown, r)
	}
}

var replyOnCommand = resp.Command("CLIENT", "REPLY", "ON")

func (s *session) clientReply(r *resp.Request) {
	on, off, skip := resp.Is(r.Args[2], "ON"), resp.Is(r.Args[2], "OFF"), resp.Is(r.Args[2], "SKIP")
	switch queued := s.inTransaction(); {
	case queued && (off || skip):
		// Redis would answer EXEC with a broken array. Valkey refuses it too.
		s.reject(link.Fence, "ERR Command not allowed inside a transaction", nil)
		return
	case queued || !on && !off && !skip:
		s.forward(command.Private, r)
		return
	}
	reply := s.Ask(command.Private, replyOnCommand, false) // needs the same permission
	if !resp.Failed(reply) {
		s.replyOff, s.skipNext, s.Quiet = !on && (s.replyOff || off), skip, !on
	}
	s.Reply(reply)
}
