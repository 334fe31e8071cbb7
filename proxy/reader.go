package proxy

import (
	"bytes"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"

	"streamguard/internal/resp"
)

// headSize is how much of a reply an expectation's answered gets.
const headSize = 32

// fenceCommand is unknown to Redis, so its error reaches the client in every mode and
// under every ACL, and it aborts a transaction.
var (
	fenceName    = []byte("streamguard fence " + rand.Text())
	fenceCommand = resp.Command(fenceName)
)

// A reader is the goroutine that takes a link's replies to their clients.
type reader struct {
	*link
	in      resp.Buffer
	frames  resp.Replies
	greeted bool // a frame has come
	opaque  bool // Redis has stopped speaking RESP

	taken []expectation // from the link's queue; next is the first still open
	next  int
	seen  int32 // replies to it so far

	// The frame under way:
	inFrame bool
	expect  *expectation // nil if Redis sent it unasked
	isFence bool
	head    []byte
	whole   []byte

	// What is gathered for one session, to go out in one write:
	to       *session
	gathered []byte
	answers  int64
}

func (r *reader) run() {
	for r.in.Fill(r.conn) == nil {
		if err := r.deliver(); err != nil {
			slog.Error("closing a connection to Redis", "error", err)
			break
		}
		// Redis often answers a client's run of XADDs in two parts, the second close behind.
		if r.seen == 0 || r.answers > 0 || r.owner != nil || !r.taken[r.next].ticket.Valid() {
			r.flush()
		}
	}
	r.flush()
	r.conn.close()
	if r.inFrame && r.expect != nil {
		r.expect.session.client.mute() // an error would read as part of the reply
	}
	if r.next < len(r.taken) {
		r.taken[r.next].count -= r.seen
		r.taken[r.next].session.answer(int64(r.seen))
	}
	r.mu.Lock()
	r.dead.Store(true)
	open := slices.Concat(r.taken[r.next:], r.queue)
	r.mu.Unlock()
	if r.owner != nil {
		r.owner.end()
	}
	r.fail(open)
	close(r.closed)
}

func (r *reader) deliver() error {
	for b := r.in.Bytes(); len(b) > 0; b = r.in.Bytes() {
		if !r.inFrame && !r.opaque {
			lf := bytes.IndexByte(b, '\n')
			if lf < 0 {
				return nil
			}
			if r.begin(b[:lf+1]); r.expect == nil && r.owner == nil {
				return errors.New("a lane got a reply that nobody asked for")
			}
		}
		n, isError := len(b), !r.opaque && b[0] == '-' && r.frames.Between()
		if !r.opaque {
			var err error
			if n, err = r.frames.Scan(b); err != nil {
				return err
			}
		}
		if isError {
			r.pass(r.recipient().redirect(b[:n]))
		} else {
			r.pass(b[:n])
		}
		if r.in.Discard(n); r.opaque || !r.frames.Between() {
			return nil
		}
		r.end()
	}
	return nil
}

// begin works out, from its first line, whose frame this is.
func (r *reader) begin(line []byte) {
	r.inFrame, r.expect, r.isFence = true, nil, false
	kind := line[0]
	if !r.frames.Flat && (kind == '>' || kind == '+' && line[1]-'0' <= 9 && r.monitored.Load()) {
		return
	}
	if !r.greeted {
		if r.greeted = true; hasPrefix(line, "-DENIED") || hasPrefix(line, "-ERR max number of clients") {
			return // Redis turns the connection away, whatever it has sent
		}
	}
	e := r.oldest()
	if e == nil || e.noArrays && kind == '*' {
		return
	}
	r.expect, e.muted = e, e.muted || e.mutedIfNil && isNil(line)
	if r.owner != nil && string(line) == queuedReply {
		r.owner.queued++
	}
	if e.answered != nil && !r.frames.Flat {
		r.head = append(r.head[:0], line[:min(len(line), headSize)]...)
	}
	switch e.until {
	case oneReply:
	case fence:
		r.frames.Flat, r.isFence = true, kind == '-' && bytes.Contains(line, fenceName)
	case takeover:
		if r.opaque = kind != '-'; r.opaque {
			r.end()
			r.expect = nil
		}
	}
}

func (r *reader) oldest() *expectation {
	if r.next == len(r.taken) {
		clear(r.taken)
		r.mu.Lock()
		r.taken, r.queue, r.next = r.queue, reuse(r.taken, 16*laneWindow), 0
		r.mu.Unlock()
		if len(r.taken) == 0 {
			return nil
		}
	}
	return &r.taken[r.next]
}

func (r *reader) recipient() *session {
	if r.expect != nil {
		return r.expect.session
	}
	return r.owner
}

// pass takes a piece of the frame under way.
func (r *reader) pass(piece []byte) {
	if e := r.expect; e != nil && e.tap != nil {
		e.tap(piece)
	}
	switch e := r.expect; {
	case e == nil:
		r.gather(r.owner, piece)
	case e.edit != nil:
		r.whole = append(r.whole, piece...)
	case !e.muted && !r.isFence:
		r.gather(e.session, piece)
	}
}

func (r *reader) end() {
	r.inFrame = false
	e := r.expect
	if e == nil || e.until == fence && !r.isFence {
		return
	}
	if r.frames.Flat = false; e.edit != nil {
		if reply := e.edit(r.whole); !e.muted {
			r.gather(e.session, reply)
		}
		r.whole = nil
	}
	if r.seen++; r.seen == e.count {
		e.finish(r.head)
		r.gather(e.session, nil)
		r.answers += int64(e.count)
		r.next, r.seen = r.next+1, 0
	}
}

func (r *reader) gather(to *session, b []byte) {
	if to != r.to {
		r.flush()
		r.to = to
	}
	if len(r.gathered) == 0 && len(b) >= chunkSize/4 { // not worth a copy
		to.client.send(b)
	} else {
		r.gathered = append(r.gathered, b...)
	}
}

// flush hands what is gathered to its client. Only then does the session count it as
// answered, and so become free to use another link.
func (r *reader) flush() {
	s := r.to
	if s == nil {
		return
	}
	s.client.send(r.gathered)
	if r.answers > 0 {
		s.answer(r.answers)
	}
	r.to, r.gathered, r.answers = nil, reuse(r.gathered, 2*chunkSize), 0
	if r.owner != nil {
		s.client.awaitRoom(mostUnsent)
	} else if s.client.unsent.Load() > mostUnsentOnLane {
		r.stall(s)
	}
}
