// Package resp frames the Redis protocol as it arrives: requests from clients and
// replies from Redis. Both framers are bounded and resume where they stopped, so time
// and memory follow the bytes received, not the sizes announced.
package resp

import (
	"bytes"
	"io"
	"math"

	"github.com/tidwall/redcon"
)

// The limits on a request are Redis's defaults.
const (
	MaxBulk    = 512 << 20
	MaxRequest = 1 << 30
	maxLine    = 64 << 10

	maxGuestArgs = 10
	maxGuestBulk = 16 << 10
)

// A ProtocolError is what Redis says to a malformed request before it hangs up.
type ProtocolError struct {
	Text string
	// Guest means that the request is too large only for a client that has not logged in.
	// After Trusted is set, Next may be called again.
	Guest bool
}

func (e *ProtocolError) Error() string { return "ERR Protocol error: " + e.Text }

// A Request is one command. It points into the framer's buffer.
type Request struct {
	Args  [][]byte // none for an empty request, which Redis skips
	Raw   []byte   // in canonical form, so that every server reads the same Args from it
	first int      // where the first argument starts
	ends  []int
}

// From returns the part of Raw that starts with argument i, which must not be the first.
func (r *Request) From(i int) []byte { return r.Raw[r.ends[i-1]:] }

// Before returns the part of Raw that holds the arguments before i, which must not be the first.
func (r *Request) Before(i int) []byte { return r.Raw[r.first:r.ends[i-1]] }

// Requests splits what a client sends into commands.
type Requests struct {
	// Trusted lifts the limits that Redis sets before AUTH.
	Trusted bool

	in      Buffer
	request Request
	// Progress through an incomplete request:
	at     int // bytes checked
	owed   int // arguments to come; 0 before the header
	starts []int
}

// Compact ends the life of the last Request, and gives back the room that a large one took.
func (q *Requests) Compact() {
	if q.at == 0 && cap(q.starts) > 1024 {
		q.request, q.starts = Request{}, nil
	}
	clear(q.request.Args[:cap(q.request.Args)]) // or they would keep an outgrown buffer alive
	q.request.Raw = nil
	q.in.compact()
}

// Fill reads once from r, and leaves the last Request valid.
func (q *Requests) Fill(r io.Reader) error { return q.in.extend(r) }

// Buffered returns the number of bytes that were read and not yet returned in a Request.
func (q *Requests) Buffered() int { return len(q.in.Bytes()) }

// Ahead returns a framer over the requests that follow the last one. It must not be filled.
func (q *Requests) Ahead() *Requests { return &Requests{Trusted: q.Trusted, in: q.in} }

// Next returns the next request, or nil if it has not all arrived. The request is valid
// until the next call of Next or Compact.
func (q *Requests) Next() (*Request, *ProtocolError) {
	b := q.in.Bytes()
	if len(b) == 0 {
		return nil, nil
	}
	if b[0] != '*' {
		return q.inline(b)
	}
	r := &q.request
	if q.owed == 0 {
		n, next, err := header(b, 0, "mbulk", "multibulk")
		switch {
		case next == 0:
			return nil, err
		case n > math.MaxInt32:
			return nil, &ProtocolError{Text: "invalid multibulk length"}
		case n > maxGuestArgs && !q.Trusted:
			return nil, &ProtocolError{Text: "unauthenticated multibulk length", Guest: true}
		}
		r.first = next
		q.at, q.owed, q.starts, r.ends = next, int(max(n, 0)), q.starts[:0], r.ends[:0]
	}
	for ; q.owed > 0; q.owed-- {
		// A short argument that is all there is within every limit.
		if n, start := shortHeader(b, q.at); start > 0 && b[q.at] == '$' && start+n+2 <= min(len(b), MaxRequest) && string(b[start+n:start+n+2]) == "\r\n" {
			q.accept(start, start+n+2)
		} else if whole, err := q.bulk(b); !whole {
			return nil, err
		}
	}
	r.Raw, r.Args = b[:q.at], r.Args[:0]
	for i, start := range q.starts {
		r.Args = append(r.Args, b[start:r.ends[i]-2])
	}
	q.in.Discard(q.at)
	q.at, q.in.want = 0, 0
	return r, nil
}

// bulk steps over one argument, if it is all there.
func (q *Requests) bulk(b []byte) (whole bool, _ *ProtocolError) {
	n, start, err := header(b, q.at, "bulk", "bulk")
	switch {
	case start == 0 && err == nil:
		return false, nil
	case b[q.at] != '$':
		return false, &ProtocolError{Text: "expected '$', got '" + string(b[q.at:q.at+1]) + "'"}
	case err != nil:
		return false, err
	case n < 0 || n > MaxBulk:
		return false, &ProtocolError{Text: "invalid bulk length"}
	case n > maxGuestBulk && !q.Trusted:
		return false, &ProtocolError{Text: "unauthenticated bulk length", Guest: true}
	}
	end := start + int(n) + 2
	switch {
	case end > MaxRequest:
		return false, &ProtocolError{Text: "request is larger than 1 GiB"}
	case end > len(b):
		q.in.want = end
		return false, nil
	case b[end-2] != '\r' || b[end-1] != '\n':
		return false, errCRLF
	}
	q.accept(start, end)
	return true, nil
}

func (q *Requests) accept(start, end int) {
	q.starts = append(q.starts, start)
	q.request.ends = append(q.request.ends, end)
	q.at = end
}

// Redis skips the bytes that should be a line's end unseen, and Valkey checks them. A
// wrong length is better refused than stored.
var errCRLF = &ProtocolError{Text: "invalid CRLF in request"}

// shortHeader is header for a number of one digit or two, as most are. For any other, next is 0.
func shortHeader(b []byte, at int) (n, next int) {
	if b = b[at:]; len(b) > 4 && b[1]-'0' <= 9 {
		if n = int(b[1] - '0'); string(b[2:4]) == "\r\n" {
			return n, at + 4
		} else if n > 0 && b[2]-'0' <= 9 && string(b[3:5]) == "\r\n" {
			return 10*n + int(b[2]-'0'), at + 5
		}
	}
	return 0, 0
}

// header reads the number on the line at b[at:], after its type byte. next is the offset
// past the line, or 0 if that is incomplete or wrong.
func header(b []byte, at int, countName, lengthName string) (n int64, next int, _ *ProtocolError) {
	if n, next := shortHeader(b, at); next > 0 && b[at] != '\r' {
		return int64(n), next, nil
	}
	line := b[at:]
	cr := bytes.IndexByte(line, '\r')
	switch {
	case cr > maxLine || cr < 0 && len(line) > maxLine:
		return 0, 0, &ProtocolError{Text: "too big " + countName + " count string"}
	case cr < 0 || cr+1 == len(line):
		return 0, 0, nil
	}
	n, ok := ParseInt(line[min(1, cr):cr])
	switch {
	case !ok:
		return 0, 0, &ProtocolError{Text: "invalid " + lengthName + " length"}
	case line[cr+1] != '\n':
		return 0, 0, errCRLF
	}
	return n, at + cr + 2, nil
}

// inline decodes a command typed as a line, and encodes it anew.
func (q *Requests) inline(b []byte) (*Request, *ProtocolError) {
	// Redis looks for the line's end in a C string, so after a NUL it never finds one.
	n := bytes.IndexAny(b[q.at:min(len(b), 2*maxLine)], "\n\x00")
	if n < 0 || b[q.at+n] == 0 {
		if len(b) > maxLine {
			return nil, &ProtocolError{Text: "too big inline request"}
		}
		if n < 0 {
			q.at = len(b)
		}
		return nil, nil
	}
	line := b[:q.at+n]
	words, ok := splitLine(bytes.TrimSuffix(line, []byte("\r")))
	if !ok {
		return nil, &ProtocolError{Text: "unbalanced quotes in request"}
	}
	r := &q.request
	r.Args, r.Raw, r.ends = words, redcon.AppendArray(nil, len(words)), r.ends[:0]
	r.first = len(r.Raw)
	for _, word := range words {
		r.Raw = redcon.AppendBulk(r.Raw, word)
		r.ends = append(r.ends, len(r.Raw))
	}
	q.in.Discard(len(line) + 1)
	q.at = 0
	return r, nil
}

// Command encodes a request.
func Command[Word string | []byte](words ...Word) []byte {
	b := redcon.AppendArray(nil, len(words))
	for _, word := range words {
		b = redcon.AppendBulk(b, []byte(word))
	}
	return b
}

// Parse decodes a request that Command has encoded.
func Parse(command []byte) *Request {
	r, _ := (&Requests{Trusted: true, in: Buffer{buf: command}}).Next()
	return r
}
