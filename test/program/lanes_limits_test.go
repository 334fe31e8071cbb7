//go:build limits

package program_test

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

func TestLimitsOfOneClientAreNotItsLanes(t *testing.T) {
	program, err := build(t.TempDir(), "-race=false")
	require.NoError(t, err)

	for _, limit := range []struct {
		name string
		try  func(*rig)
	}{
		{"a reader that pauses", pausedReader},
		{"a reader that is slow", slowReader},
		{"ten LRANGEs left unread", leftUnread("*100\r\n", "LRANGE list 0 -1")},
		{"ten pipelines of GETs left unread", leftUnread("", slices.Repeat([]string{"GET value"}, 100)...)},
	} {
		t.Run(limit.name, func(t *testing.T) { limit.try(newRig(t, program)) })
	}
}

var (
	largeValue = strings.Repeat("x", mib)
	largeBulk  = fmt.Sprintf("$%d\r\n%s\r\n", mib, largeValue)
)

func (r *rig) pushLargeValues(n int) {
	for range n {
		r.direct("RPUSH", "list", largeValue)
	}
}

// A pieceReader is a client that reads its replies a piece at a time.
type pieceReader struct {
	*redistest.Conn
	t     *testing.T
	in    *bufio.Reader
	piece []byte
	total int
}

// dialPieceReader returns a client that has made a write, and so has a lane.
func (r *rig) dialPieceReader() *pieceReader {
	c := r.dial()
	c.Do("XADD s * f v")
	return &pieceReader{Conn: c, t: r.t, in: bufio.NewReader(c), piece: make([]byte, len(largeBulk))}
}

// awaitReply waits until a reply has begun to arrive.
func (p *pieceReader) awaitReply() {
	p.t.Helper()
	require.NoError(p.t, p.SetReadDeadline(time.Now().Add(redistest.Patience)))
	_, err := p.in.Peek(1)
	require.NoError(p.t, err)
}

func (p *pieceReader) reads(want string) {
	p.t.Helper()
	require.NoError(p.t, p.SetReadDeadline(time.Now().Add(redistest.Patience)))
	n, err := io.ReadFull(p.in, p.piece[:len(want)])
	p.total += n
	require.NoError(p.t, err, "the reader was dropped after %d bytes", p.total)
	require.True(p.t, string(p.piece[:n]) == want, "got %.100q, want %.100q", p.piece[:n], want)
}

// largeList is the length of a list whose LRANGE is more than the proxy would hold.
const largeList = 300

// raceALargeRange has one client ask for a large LRANGE, and another send an XADD right
// behind it. It returns once that is answered, with none of the list read.
func (r *rig) raceALargeRange() (reader *pieceReader, other *redistest.Conn) {
	r.pushLargeValues(largeList)
	reader, other = r.dialPieceReader(), r.dial()
	other.Do("XADD s * f v")

	r.direct("CLIENT", "PAUSE", 60_000, "WRITE")
	reader.Send("XADD s:reader 1 f v", "LRANGE list 0 -1")
	r.informs("clients", "\nblocked_clients:1\r")
	other.Send("XADD s:other 1 f v")
	r.direct("CLIENT", "UNPAUSE")

	require.Equal(r.t, "$3\r\n1-0\r\n", other.Reply())
	reader.reads(fmt.Sprintf("$3\r\n1-0\r\n*%d\r\n", largeList))
	return reader, other
}

func pausedReader(r *rig) {
	reader, _ := r.raceALargeRange()
	r.servesOthersUnder(largeList) // which is the pause
	for range largeList {
		reader.reads(largeBulk)
	}
}

// slowReader reads a value only when the other client has had one more reply.
func slowReader(r *rig) {
	reader, other := r.raceALargeRange()
	for range largeList {
		require.Regexp(r.t, `^\$`, other.Do("XADD s:other * f v"))
		reader.reads(largeBulk)
	}
}

// leftUnread has ten clients send commands whose replies are a header and 100 large values.
// Those must wait in Redis until they are read.
func leftUnread(header string, commands ...string) func(*rig) {
	return func(r *rig) {
		r.pushLargeValues(100)
		r.direct("SET", "value", largeValue)
		readers := make([]*pieceReader, 10)
		for i := range readers {
			readers[i] = r.dialPieceReader()
			readers[i].Send(commands...)
			readers[i].awaitReply()
		}
		r.servesOthersUnder(100)
		for _, reader := range readers {
			reader.reads(header)
			for range 100 {
				reader.reads(largeBulk)
			}
		}
	}
}
