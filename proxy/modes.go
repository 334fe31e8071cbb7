package proxy

import (
	"streamguard/internal/resp"
	"streamguard/rules"
)

// The commands here break the rule of one reply to each request. Guards depend on
// counting replies, so each has a way back to a true count.

// uncounted sends a command whose replies cannot be counted. They all pass until the
// session next needs the count, and sends a fence.
func (s *session) uncounted(r *resp.Request) {
	if !s.accepted {
		s.forward(private, r) // the one reply is NOAUTH
		return
	}
	s.pinned.Store(true)
	if s.inTransaction() {
		s.tx.uncounted = true
		s.forward(private, r)
		return
	}
	s.sendLoose(r.Raw, nil)
}

func (s *session) sendLoose(command []byte, answered func(head []byte)) {
	if !s.loose {
		s.steer(private, len(command))
		s.expect(&expectation{until: fence, answered: answered})
		s.loose = true
	}
	s.put(command)
}

// subscribedProbe always fails, and needs no permission. Its error tells whether the
// connection is subscribed in RESP2.
var subscribedProbe = resp.Command("HELLO", "0")

// checkSubscribed follows a fence.
func (s *session) checkSubscribed() {
	s.subscribed = true // messages may come before the answer
	s.subscribed = hasPrefix(s.ask(subscribedProbe, false), "-ERR Can't execute")
}

func (s *session) ping(r *resp.Request) {
	if s.loose || s.subscribed {
		s.sendLoose(r.Raw, nil) // its reply may be an array, like a message
	} else {
		s.forward(shared, r)
	}
}

func (s *session) monitor(r *resp.Request) {
	s.own.monitored.Store(true)
	s.uncounted(r)
}

// sync lets a replica, or redis-cli --rdb, through.
func (s *session) sync(r *resp.Request) {
	s.pinned.Store(true)
	if s.inTransaction() {
		s.forward(private, r)
	} else {
		s.send(blocking, r.Raw, expectation{until: takeover})
	}
}

// A replyMode is CLIENT REPLY, carried out here. Redis keeps answering, so that replies
// can still be counted, and the proxy drops them.
type replyMode struct {
	off, skipNext bool
	muted         bool // for the present command
}

func (m *replyMode) next() { m.muted, m.skipNext = m.off || m.skipNext, false }

var replyOnCommand = resp.Command("CLIENT", "REPLY", "ON")

func (s *session) clientReply(r *resp.Request) {
	on, off, skip := rules.Is(r.Args[2], "ON"), rules.Is(r.Args[2], "OFF"), rules.Is(r.Args[2], "SKIP")
	switch queued := s.inTransaction(); {
	case queued && (off || skip):
		// Redis would answer EXEC with a broken array. Valkey refuses it too.
		s.refuse(fenceCommand, "ERR Command not allowed inside a transaction", nil)
		return
	case queued || !on && !off && !skip:
		s.forward(private, r)
		return
	}
	reply := s.ask(replyOnCommand, false) // needs the same permission
	switch {
	case failed(reply):
	case on:
		s.replies = replyMode{}
	default:
		s.replies = replyMode{off: s.replies.off || off, skipNext: skip, muted: true}
	}
	s.reply(reply)
}
