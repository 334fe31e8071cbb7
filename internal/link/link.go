package link

import (
	"bytes"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"

	"streamguard/internal/resp"
)

// An Expect says what to do with the reply to a command.
type Expect struct {
	// Done, if set, gets the reply's first line, or with Whole all of it, and returns what the
	// client gets in its place. It gets nil if no reply will come. Inside MULTI the reply is the
	// command's part of EXEC's, unless it was not queued or Early is set. It must not block.
	Done         func(reply []byte) []byte
	Whole, Early bool
	Muted        bool // the client does not get the reply
	Until        Ending
	Most         int32 // if set, Whole gives only the start of a reply that is longer, and the rest follows as it is

	// inMulti and noArrays mark a command sent after MULTI; while subscribed in RESP2, where an array is a message.
	inMulti, noArrays bool
	optional          bool // its client outlives the link
	client            *Client
	count             int64 // commands; more than one only if Done and Until are not set

	// Counter, if set, is told once the command has run or never will.
	Counter Counter
	Bytes   int64
}

// A Counter counts commands and their Bytes, a run at a time.
type Counter interface{ Answered(commands, bytes int64) }

// An Ending is how the end of a command's replies is recognised.
type Ending uint8

// The endings.
const (
	OneReply Ending = iota
	Exec            // one reply, whose parts are those of the queued commands
	Takeover        // one error, or else the connection stops speaking RESP
	fence           // everything up to the reply to Fence, which is sent later
)

// Fence is unknown to Redis, so its error comes in every mode and under every ACL, and it aborts a transaction.
var (
	fenceName = []byte("streamguard fence " + rand.Text())
	Fence     = resp.Command(fenceName)
)

func (e *Expect) joins(other *Expect) bool {
	return e.client == other.client && e.Counter == other.Counter && e.Muted == other.Muted && e.inMulti == other.inMulti && e.plain() && other.plain()
}

func (e *Expect) plain() bool { return e.Until == OneReply && e.Done == nil && !e.noArrays }

// done keeps one client's panic from ending the loop.
func (e *Expect) done(reply []byte) []byte {
	defer e.client.survive()
	done := e.Done
	e.Done = nil
	return done(reply)
}

// abandon tells e that no reply will come.
func (e *Expect) abandon() {
	if e.Counter != nil {
		e.Counter.Answered(e.count, e.Bytes)
	}
	if e.Done != nil {
		e.done(nil)
	}
}

// A link is one connection to Redis, with the replies that are expected on it.
type link struct {
	socket *Socket
	pool   *pool
	owner  *Client // whose own connection it is; that one gets what Redis sends unasked
	lane   *lane
	dead   bool

	expected []Expect
	next     int   // the first of them that is still open
	seen     int64 // replies to it so far

	frames  resp.Replies
	partial []byte // of a line
	opaque  bool   // Redis has stopped speaking RESP
	// The frame under way:
	inFrame, unasked, isFence bool
	whole                     []byte
	afterFrame                []func() // the proxy's own replies, which wait for its end
}

func (l *link) expect(e *Expect) {
	e.client.unanswered += e.count
	if n := len(l.expected); n > l.next && l.expected[n-1].joins(e) {
		l.expected[n-1].count += e.count
		l.expected[n-1].Bytes += e.Bytes
		return
	}
	if l.next > len(l.expected)/2 {
		l.expected, l.next = slices.Delete(l.expected, 0, l.next), 0
	}
	l.expected = append(l.expected, *e)
}

func (l *link) sent() {
	if l.owner != nil {
		l.owner.wake()
	}
}

func (l *link) readable() {
	for more := true; more && !l.dead; more = l.socket.secure != nil { // TLS may hold further records
		b := l.pool.loop.replies[:]
		n, err := l.socket.Read(b)
		b = b[:n]
		if len(l.partial) > 0 {
			b = append(l.partial, b...)
		}
		rest, broken := l.deliver(b)
		l.partial = append([]byte(nil), rest...)
		switch {
		case broken != nil:
			slog.Error("closing a connection to Redis", "error", broken)
			l.close(true)
		case errors.Is(err, errEmpty):
			return
		case err != nil:
			l.close(true)
		case l.owner != nil && l.owner.behind(): // the rest waits in Redis, as without the proxy
			l.socket.pause(true)
		}
	}
}

// deliver passes replies on, and returns what is left of an incomplete line.
func (l *link) deliver(b []byte) (rest []byte, _ error) {
	for len(b) > 0 && !l.dead {
		if l.opaque {
			l.owner.show(b)
			break
		}
		firstLine := 0
		if !l.inFrame {
			if n := l.skim(b); n > 0 {
				b = b[n:]
				continue
			}
			if firstLine = bytes.IndexByte(b, '\n') + 1; firstLine == 0 {
				return b, nil
			}
			if !l.begin(b[:firstLine]) {
				return nil, errors.New("it sent a reply that nobody asked for")
			}
			if !l.inFrame { // the line was all
				b = b[firstLine:]
				continue
			}
		}
		n, err := l.frames.Scan(b)
		if err != nil || n == 0 {
			return b, err
		}
		l.pass(b[:n], firstLine)
		b = b[n:]
		if l.frames.Between() {
			l.end()
		}
	}
	return nil, nil
}

// skim passes on a run of short, ordinary replies to one client, as nearly all are.
func (l *link) skim(b []byte) (n int) {
	if l.next == len(l.expected) {
		return 0
	}
	e := &l.expected[l.next]
	if !e.plain() || e.inMulti || e.client.Monitors {
		return 0
	}
	n, replies := resp.Skim(b, e.count-l.seen)
	if replies > 0 {
		if !e.Muted {
			e.client.show(b[:n])
		}
		l.answered(replies)
	}
	return n
}

// begin works out, from its first line, whose frame this is. It reports false if it is nobody's.
func (l *link) begin(line []byte) bool {
	kind := line[0]
	pushed := !l.frames.Flat && (kind == '>' || kind == '+' && line[1]-'0' <= 9 && l.owner != nil && l.owner.Monitors)
	l.inFrame, l.unasked = true, pushed || l.next == len(l.expected) || l.expected[l.next].noArrays && kind == '*'
	if l.unasked {
		return l.owner != nil
	}
	e := &l.expected[l.next]
	if l.lane != nil && resp.HasPrefix(line, "-READONLY") { // the address may lead to another server by now
		l.lane.retire()
	}
	if e.inMulti {
		e.client.multi.note(e, line)
	}
	switch e.Until {
	case fence:
		l.frames.Flat, l.isFence = true, kind == '-' && bytes.Contains(line, fenceName)
	case Takeover:
		if kind != '-' {
			l.opaque, l.inFrame = true, false
			e.client.show(line)
			l.answered(1)
		}
	case Exec:
		l.split(line)
	case OneReply:
	}
	return true
}

// split turns EXEC's reply into a line, and an expected reply for each command that waits for its own.
func (l *link) split(line []byte) {
	expected := l.expected[l.next].client.multi.split(l.expected[l.next:], line)
	if expected == nil {
		return
	}
	l.expected, l.next = expected, 0
	l.pass(line, len(line))
	l.inFrame = false
	l.answered(1)
}

// pass takes a piece of the frame under way. The first has the length of its first line.
func (l *link) pass(piece []byte, firstLine int) {
	if l.unasked {
		l.owner.show(piece)
		return
	}
	e := &l.expected[l.next]
	switch {
	case l.isFence:
		return
	case e.Done != nil && e.Whole:
		if l.whole = append(l.whole, piece...); e.Most > 0 && len(l.whole) > int(e.Most) {
			e.show(e.done(l.whole))
			l.whole = nil
		}
		return
	case e.Done != nil && firstLine > 0:
		e.show(e.done(piece[:firstLine]))
		piece = piece[firstLine:]
	case firstLine == 0:
		if !e.Muted {
			e.client.show(piece)
		}
		return
	}
	e.show(piece)
}

// show takes the start of a reply.
func (e *Expect) show(b []byte) {
	switch {
	case e.Muted || len(b) == 0:
	case b[0] == '-' && b[len(b)-1] == '\n' && e.client.redirect(b):
	default:
		e.client.show(b)
	}
}

func (l *link) end() {
	l.inFrame = false
	for _, show := range l.afterFrame {
		show()
	}
	l.afterFrame = nil
	if l.unasked || l.dead || l.expected[l.next].Until == fence && !l.isFence {
		return
	}
	l.frames.Flat, l.isFence = false, false
	if e := &l.expected[l.next]; e.Done != nil {
		e.show(e.done(l.whole))
		l.whole = nil
	}
	l.answered(1)
}

func (l *link) answered(replies int64) {
	if l.dead {
		return
	}
	e := &l.expected[l.next]
	l.seen += replies
	if l.seen < e.count {
		return
	}
	if e.Counter != nil {
		e.Counter.Answered(e.count, e.Bytes)
	}
	e.client.answered(e.count)
	*e, l.seen = Expect{}, 0
	l.next++
	if l.next == len(l.expected) {
		l.expected, l.next = l.expected[:0], 0
		if cap(l.expected) > 4096 {
			l.expected = nil
		}
	}
}

// Lost is the answer to a command on a lane that broke. A client's own connection just closes,
// as it would without the proxy.
const Lost = "-ERR streamguard lost its connection to Redis; the command may or may not have run\r\n"

// close ends the clients whose replies will never come.
func (l *link) close(broke bool) {
	if l.dead {
		return
	}
	l.dead = true
	l.socket.close(true)
	l.pool.forget(l, broke)
	for i := l.next; i < len(l.expected); i++ {
		e := &l.expected[i]
		e.abandon()
		switch {
		case e.optional:
		case l.inFrame && i == l.next: // an error would read as part of the reply
			e.client.muted = true
			e.client.End()
		case l.owner == nil && !e.Muted:
			e.client.show(bytes.Repeat([]byte(Lost), int(e.count-l.seen)))
			fallthrough
		default:
			e.client.End()
		}
		e.client.answered(e.count)
		l.seen = 0
	}
	if l.owner != nil {
		l.owner.End()
	}
}
