package resp

import (
	"bytes"
	"fmt"
	"io"
)

// Replies finds where RESP2 and RESP3 frames end. It keeps two counters and no data, so
// a reply of any size or depth passes through in pieces.
type Replies struct {
	// Flat makes a frame of each line and each bulk string, for use where Redis may send
	// arrays that are not as long as they say.
	Flat bool

	owed int64 // values still to come in this frame
	bulk int64 // bytes still to come in this bulk string
}

// Between reports whether the next byte starts a frame.
func (r *Replies) Between() bool { return r.owed == 0 && r.bulk == 0 }

// Scan steps through b, at most to the end of the current frame, and returns how far it
// got. It does not enter an incomplete line.
func (r *Replies) Scan(b []byte) (n int, err error) {
	for {
		if r.bulk > 0 {
			step := min(r.bulk, int64(len(b)-n))
			n += int(step)
			if r.bulk -= step; r.bulk > 0 || r.owed == 0 {
				return n, nil
			}
		}
		if n = r.skim(b, n); n > 0 && r.Between() {
			return n, nil
		}
		lf := bytes.IndexByte(b[n:], '\n')
		if lf < 0 {
			return n, nil
		}
		if err := r.line(b[n : n+lf]); err != nil {
			return n, err
		}
		if n += lf + 1; r.Between() {
			return n, nil
		}
	}
}

// Skim steps over up to most whole replies that are a status, an integer or a short string, and
// returns their length and number.
func Skim(b []byte, most int64) (n int, replies int64) {
	for ; replies < most && n < len(b); replies++ {
		end := 0
		switch b[n] {
		case '$':
			if size, next := shortHeader(b, n); next > 0 {
				end = next + size + 2
			}
		case '+', ':':
			end = n + bytes.IndexByte(b[n:], '\n') + 1
		}
		if end <= n || end > len(b) {
			break
		}
		n = end
	}
	return n, replies
}

// skim steps over short strings and arrays, which most of a large reply is made of.
func (r *Replies) skim(b []byte, at int) int {
	owed := r.owed
	for !r.Flat {
		size, next := shortHeader(b, at)
		if next == 0 || b[at] != '*' && (b[at] != '$' || next+size+2 > len(b)) {
			break
		}
		if owed = max(0, owed-1); b[at] == '$' {
			at = next + size + 2
		} else {
			at, owed = next, owed+int64(size)
		}
		if owed == 0 {
			break
		}
	}
	r.owed = owed
	return at
}

func (r *Replies) line(line []byte) error {
	if len(line) < 2 {
		return fmt.Errorf("not a RESP reply: %q", line)
	}
	kind, nested := line[0], r.owed > 0
	// Redis 6.2 and 7.0 put pushes inside an EXEC reply, where they are not an element.
	if nested && kind != '>' {
		r.owed--
	}
	switch kind {
	case '+', '-', ':', '_', ',', '#', '(':
		return nil
	}
	size, ok := ParseInt(line[1 : len(line)-1])
	if !ok || size > 1<<40 {
		return fmt.Errorf("not a RESP reply: %.40q", line)
	}
	switch kind {
	case '$', '=', '!':
		if size >= 0 {
			r.bulk = size + 2
		}
		return nil
	case '*', '~', '>':
	case '%':
		size *= 2
	case '|':
		size = 2*size + 1 // attributes, then the value that they describe
	default:
		return fmt.Errorf("not a RESP reply: %.40q", line)
	}
	if !r.Flat {
		r.owed += max(0, size)
	}
	return nil
}

// ReadFrame takes one whole frame, reading from r as needed. It is valid until b is next filled.
func (b *Buffer) ReadFrame(r io.Reader) ([]byte, error) {
	var frames Replies
	for scanned := 0; ; {
		n, err := frames.Scan(b.Bytes()[scanned:])
		if scanned += n; err == nil && scanned > 0 && frames.Between() {
			frame := b.Bytes()[:scanned]
			b.Discard(scanned)
			return frame, nil
		}
		if err == nil {
			err = b.Fill(r)
		}
		if err != nil {
			return nil, err
		}
	}
}
