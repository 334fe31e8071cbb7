package link

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"streamguard/internal/resp"
	"streamguard/internal/upstream"
)

// A pool is one loop's connections to one node. They are cut the moment that it is retired.
type pool struct {
	loop  *Loop
	node  *upstream.Node
	links map[*link]struct{}
	lanes map[laneName]*lane
	stop  func() bool

	// spare is connections that wait for a client. Each gets RESET first, which also makes Redis
	// decide anew whether it needs a password, so a server that hides RESET has none.
	spare          []*link
	dialing, taken int // taken is since the last tick
	resets, hides  bool
}

const (
	// Connections are dialled ahead while fewer than dialAhead are spare. Between bursts one stays.
	dialAhead = 8
	mostSpare = 256
)

func (l *Loop) pool(node *upstream.Node) *pool {
	p := l.pools[node]
	if p == nil {
		p = &pool{loop: l, node: node, links: map[*link]struct{}{}, lanes: map[laneName]*lane{}}
		p.stop = context.AfterFunc(node.Life, func() { l.Post(p.cut) })
		l.pools[node] = p
	}
	return p
}

// Warm has a connection to a node ready for the next client.
func (l *Loop) Warm(node *upstream.Node) { l.Post(func() { l.pool(node).dialSpare() }) }

func (p *pool) cut() {
	p.stop()
	for l := range p.links {
		l.close(true)
	}
	if p.loop.pools[p.node] == p {
		delete(p.loop.pools, p.node)
	}
}

// tick keeps Redis's idle timeout off the connections that are wanted, and closes the others.
func (p *pool) tick() {
	for len(p.spare) > max(1, p.taken) {
		p.spare[0].close(false)
	}
	p.taken = 0
	for _, l := range p.spare {
		l.socket.write(upstream.KeepAlive)
	}
	for l := range p.links {
		switch {
		case l.lane != nil && l.lane.members == 0:
			l.close(false)
		case l.lane != nil, l.owner != nil && l.owner.busyOnLane():
			l.socket.write(upstream.KeepAlive)
		}
	}
}

func (p *pool) add(socket *Socket) (*link, error) {
	l := &link{socket: socket, pool: p}
	if p.loop.pools[p.node] != p || p.node.Life.Err() != nil || p.loop.closed {
		socket.Discard()
		return nil, errors.New("the node is no longer in use")
	}
	if err := p.loop.adopt(socket, l); err != nil {
		return nil, err
	}
	p.links[l] = struct{}{}
	return l, nil
}

func (p *pool) forget(l *link, broke bool) {
	delete(p.links, l)
	if l.lane != nil {
		l.lane.retire()
		p.loop.events.LaneClosed(broke)
	} else if l.owner == nil {
		p.spare = slices.DeleteFunc(p.spare, func(spare *link) bool { return spare == l })
	}
}

// takeSpare returns a connection that is ready, or nil.
func (p *pool) takeSpare() (l *link) {
	p.taken++
	if n := len(p.spare); n > 0 {
		l, p.spare = p.spare[n-1], p.spare[:n-1]
	}
	if len(p.spare)+p.dialing < min(p.taken, dialAhead) {
		p.dialSpare()
	}
	return l
}

func (p *pool) dialSpare() {
	if p.hides {
		return
	}
	p.dialing++
	go func() {
		var reply []byte
		socket, err := p.dial()
		if err == nil {
			reply, _ = socket.exchange("RESET")
		}
		if !p.loop.Post(func() { p.addSpare(socket, reply) }) && err == nil {
			socket.Discard()
		}
	}()
}

func (p *pool) addSpare(socket *Socket, reset []byte) {
	p.dialing--
	p.resets = p.resets || wasReset(reset)
	p.hides = resp.HasPrefix(reset, "-ERR unknown") || resp.HasPrefix(reset, "-NOPERM")
	switch {
	case wasReset(reset):
		if l, err := p.add(socket); err == nil {
			p.spare = append(p.spare, l)
		}
	case socket != nil:
		socket.Discard()
	}
}

// wasReset allows for Redis 6.2, which does not reset a connection that has not logged in.
func wasReset(reply []byte) bool {
	return resp.HasPrefix(reply, "+RESET") || resp.HasPrefix(reply, "-NOAUTH")
}

// dial opens a connection for clients' commands, logged in as nobody. It blocks.
func (p *pool) dial() (*Socket, error) {
	conn, secure, err := p.node.Dial(p.node.Life)
	if err != nil {
		return nil, err
	}
	socket := NewSocket(conn)
	if secure != nil {
		ctx, cancel := context.WithTimeout(p.node.Life, upstream.Timeout)
		defer cancel()
		err = socket.StartTLS(ctx, tls.Client, secure)
	}
	if err == nil && secure != nil && secure.Certificates != nil {
		err = socket.logOut(secure.Certificates[0].Leaf.Subject.CommonName)
	}
	if err != nil {
		socket.Discard()
		return nil, err
	}
	return socket, nil
}

// exchange runs one command on a socket that no loop has adopted.
func (s *Socket) exchange(command ...string) ([]byte, error) {
	var to io.Writer = s.conn
	if s.secure != nil {
		to = s.secure
	}
	_ = s.conn.SetDeadline(time.Now().Add(upstream.Timeout))
	_, _ = to.Write(resp.Command(command...)) // the read fails too
	return new(resp.Buffer).ReadFrame(s)
}

// logOut undoes the login that Redis may have made of the proxy's certificate (tls-auth-clients-user).
func (s *Socket) logOut(commonName string) error {
	reply, err := s.exchange("RESET")
	if err != nil || wasReset(reply) || resp.HasPrefix(reply, "-NOPERM") { // 6.2, which has no such login
		return err
	}
	// Without RESET, it takes proof that there was no login.
	if reply, err := s.exchange("PING"); err != nil || resp.HasPrefix(reply, "-NOAUTH") {
		return err
	}
	if reply, err := s.exchange("ACL", "WHOAMI"); err != nil || resp.Text(reply) == "default" && commonName != "default" {
		return err
	}
	return errors.New("upstream_cert may be a login, which clients must not inherit, and the server hides RESET, which would undo it; " +
		"allow RESET, or have the server ask for a password and not log in by certificate")
}

// An Identity is all the state of a connection that commands on a lane depend on.
type Identity struct {
	LoggedIn       bool
	User, Password string
	DB             int
	RESP3          bool
}

// A laneName is who may share a lane.
type laneName struct {
	Identity
	// dryRun makes a lane that stays inside a MULTI that can only abort. Redis checks each command
	// there as it would the client's own, and runs none.
	dryRun bool
}

// A lane is a link that the clients of one identity share.
type lane struct {
	name    laneName
	pool    *pool
	link    *link // nil while it opens, and if it would not
	opening bool
	retired bool
	waiting []*Client
	members int
}

// retire keeps the lane from being joined or used again. It closes once its members have left.
func (l *lane) retire() {
	if l.usable() {
		l.retired = true
		delete(l.pool.lanes, l.name)
	}
}

func (l *lane) usable() bool { return !l.retired }

// join returns a lane, opening it if need be, or nil. Redis must have accepted c as that identity.
func (p *pool) join(c *Client, name laneName) *lane {
	l := p.lanes[name]
	if l == nil {
		l = &lane{name: name, pool: p, opening: true}
		p.lanes[name] = l
		l.open(c)
	}
	for l.opening && !c.ended {
		l.waiting = append(l.waiting, c)
		c.park(0)
	}
	if l.link == nil || !l.usable() {
		return nil
	}
	l.members++
	return l
}

func (l *lane) open(c *Client) {
	var socket *Socket
	var err error
	c.Offload(func() { socket, err = l.pool.logIn(l.name) })
	if err == nil {
		l.link, err = l.pool.add(socket)
	}
	if err == nil {
		l.link.lane = l
		l.pool.loop.events.LaneOpened()
	} else {
		slog.Debug("a lane would not open", "error", err)
		l.retire()
	}
	for _, waiting := range l.waiting {
		waiting.wake()
	}
	l.opening, l.waiting = false, nil
}

// logIn opens a connection with a client's credentials, never the proxy's. It blocks.
func (p *pool) logIn(name laneName) (*Socket, error) {
	socket, err := p.dial()
	if err != nil {
		return nil, err
	}
	hello := []string{"HELLO", "2"}
	if name.RESP3 {
		hello[1] = "3"
	}
	if name.LoggedIn {
		hello = append(hello, "AUTH", name.User, name.Password)
	}
	handshake := [][]string{append(hello, "SETNAME", map[bool]string{false: "streamguard-lane", true: "streamguard-dry-run"}[name.dryRun])}
	if name.DB != 0 {
		handshake = append(handshake, []string{"SELECT", strconv.Itoa(name.DB)})
	}
	if name.dryRun {
		handshake = append(handshake, []string{"MULTI"})
	}
	for _, command := range handshake {
		reply, err := socket.exchange(command...)
		if err == nil && resp.Failed(reply) {
			err = fmt.Errorf("%s: %s", command[0], bytes.TrimSpace(reply))
		}
		if err != nil {
			socket.Discard()
			return nil, err
		}
	}
	if name.dryRun { // from its error on, Redis keeps none of the commands
		_, _ = socket.exchange(string(fenceName)) // the next read meets any error too
	}
	return socket, nil
}
