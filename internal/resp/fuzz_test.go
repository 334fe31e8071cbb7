package resp

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// pieces is a reader whose reads are at most one more than each of sizes, in turn.
// With no sizes, it gives all that is asked for.
type pieces struct {
	data, sizes []byte
	reads, sent int
}

func (p *pieces) Read(b []byte) (int, error) {
	if p.sent == len(p.data) {
		return 0, io.EOF
	}
	if len(p.sizes) > 0 {
		b = b[:min(len(b), 1+int(p.sizes[p.reads%len(p.sizes)]))]
	}
	n := copy(b, p.data[p.sent:])
	p.reads, p.sent = p.reads+1, p.sent+n
	return n, nil
}

// FuzzRequests repeats the first "~" of data, which reaches the limits on size from a short input.
func FuzzRequests(f *testing.F) {
	for _, data := range []string{
		"*2\r\n$4\r\nECHO\r\n$12\r\n\r\n*1\r\n$1\r\nx~\r\n*0\r\n*-1\r\nPING\r\n",
		"XADD s \"MAX\\x4cEN\" 'it\\'s' a\"\\n\\q\" \"\"\r\n\n \v\r\nECHO \"a\"b\n",
		"*11\r\n" + strings.Repeat("$0\r\n\r\n", 11) + "*1\r\n$1\r\nab\r\n",
		"*1\r\n$400000000\r\n~", "*2000000000\r\n$1\r\n", "*1\r\n$01\r\nx\r\n", "*1\r\n\r\n", "*1\rx", "PI\x00NG\r\n~",
	} {
		f.Add([]byte(data), []byte{0}, uint32(1))
	}
	f.Add([]byte("*1\r\n$70000\r\n~\r\nPING\n"), []byte{255, 6}, uint32(70_000))
	f.Add([]byte("ECHO ~\r\nPING\n"), []byte{255}, uint32(maxLine-6))
	f.Add([]byte("ECHO ~\r\nPING\n"), []byte{255}, uint32(maxLine+300))
	f.Add([]byte("*~\r\n"), []byte{255}, uint32(maxLine+300))

	f.Fuzz(func(t *testing.T, data, sizes []byte, repeats uint32) {
		data = bytes.Replace(data, []byte("~"), bytes.Repeat([]byte("~"), int(repeats%(4*maxLine))), 1)
		whole, wholeErr := readRequests(t, &pieces{data: data})
		split, splitErr := readRequests(t, &pieces{data: data, sizes: sizes})
		if len(data) > maxLine && strings.Contains(wholeErr+splitErr, "too big") {
			// As in Redis, a line over the limit gets by if the read that crosses the limit ends it.
			n := min(len(whole), len(split))
			if !slices.Equal(whole[:n], split[:n]) {
				t.Fatalf("%q became %q", whole, split)
			}
			return
		}
		if !slices.Equal(whole, split) || wholeErr != splitErr {
			t.Fatalf("%q, %q became %q, %q", whole, wholeErr, split, splitErr)
		}
	})
}

// readRequests returns each request's Raw, and the error that ended them. The client logs in
// when it must.
func readRequests(t *testing.T, source *pieces) (raws []string, failure string) {
	var q Requests
	spares = sync.Pool{} // what other inputs have left is not this one's memory
	for {
		r, err := q.Next()
		if cap(q.in.buf) > max(smallestBuffer, 2*source.sent) {
			t.Fatalf("the buffer outgrew the input: %d for %d bytes", cap(q.in.buf), source.sent)
		}
		if tables := cap(q.starts) + cap(q.request.ends) + cap(q.request.Args); tables > 4*source.sent {
			t.Fatalf("the tables outgrew the input: %d for %d bytes", tables, source.sent)
		}
		switch {
		case err != nil && err.Guest:
			if q.Trusted {
				t.Fatalf("a client that has logged in got %q", err.Text)
			}
			raws, q.Trusted = append(raws, err.Text), true
		case err != nil:
			return raws, err.Text
		case r != nil:
			if source.reads%2 == 0 {
				_ = q.Fill(source) // the next one meets the end again
			}
			requireCanonical(t, r)
			raws = append(raws, string(r.Raw))
		default:
			q.Compact()
			if q.Fill(source) != nil {
				return raws, ""
			}
		}
	}
}

func requireCanonical(t *testing.T, r *Request) {
	q := Requests{Trusted: true, in: Buffer{buf: r.Raw}}
	again, err := q.Next()
	if again == nil {
		t.Fatalf("%q is no request: %v", r.Raw, err)
	}
	if q.Buffered() != 0 {
		t.Fatalf("%q is more than a request", r.Raw)
	}
	if !slices.EqualFunc(r.Args, again.Args, bytes.Equal) {
		t.Fatalf("%q was read as %q, then as %q", r.Raw, r.Args, again.Args)
	}
	if len(r.Args) == 0 {
		return // never sent on
	}
	requireBytes(t, Command(r.Args...), r.Raw)
	i := (len(r.Args) + 1) / 2
	_, before, _ := bytes.Cut(Command(r.Args[:i]...), []byte("\n"))
	_, from, _ := bytes.Cut(Command(r.Args[i:]...), []byte("\n"))
	requireBytes(t, before, r.Before(i))
	requireBytes(t, from, r.From(i))
}

func FuzzReplies(f *testing.F) {
	for _, data := range []string{
		"+OK\r\n$-1\r\n*-1\r\n*0\r\n$0\r\n\r\n$4\r\n\r\n\r\n\r\n_\r\n,1.5\r\n#t\r\n(12\r\n-ERR x\r\n",
		"*3\r\n=7\r\ntxt:a\nb\r\n!3\r\nERR\r\n%1\r\n+k\r\n~2\r\n:1\r\n*1\r\n$1\r\n*\r\n",
		"*2\r\n|1\r\n+k\r\n+v\r\n:1\r\n>2\r\n+inside\r\n$1\r\nx\r\n:2\r\n>1\r\n+after\r\n",
		"*2\r\n$600\r\n" + strings.Repeat("\r\n", 301) + ":1\r\n",
		":1\r\n*2\r\n:1\r\n?1\r\n", "$1099511627777\r\n", "*1\r\n\n",
	} {
		f.Add([]byte(data), []byte{0}, false)
		f.Add([]byte(data), []byte{2, 6}, true)
	}
	f.Fuzz(func(t *testing.T, data, sizes []byte, flat bool) {
		frames, err := scanFrames(&pieces{data: data}, flat)
		split, splitErr := scanFrames(&pieces{data: data, sizes: sizes}, flat)
		requireFrames(t, frames, split)
		requireError(t, err, splitErr)
		if flat {
			return
		}
		var in Buffer
		source := &pieces{data: data, sizes: sizes}
		for _, frame := range frames {
			read, err := in.ReadFrame(source)
			requireError(t, nil, err)
			requireBytes(t, frame, read)
			requireElements(t, frame)
		}
		_, last := in.ReadFrame(source)
		requireError(t, err, last)
	})
}

// scanFrames returns the whole frames in source, and the error that ended them.
func scanFrames(source io.Reader, flat bool) (frames [][]byte, _ error) {
	var in Buffer
	var frame []byte
	for replies := (Replies{Flat: flat}); ; {
		n, err := replies.Scan(in.Bytes())
		frame = append(frame, in.Bytes()[:n]...)
		if in.Discard(n); err == nil && n == 0 {
			err = in.Fill(source)
		}
		if err != nil {
			return frames, err
		}
		if n > 0 && replies.Between() {
			frames, frame = append(frames, frame), nil
		}
	}
}

// requireElements checks that an array or a map has as many elements as it says: the frames after its
// header, less the pushes.
func requireElements(t *testing.T, frame []byte) {
	elements := Elements(frame)
	if frame[0] != '*' && frame[0] != '%' {
		requireFrames(t, nil, elements)
		return
	}
	header, body, _ := bytes.Cut(frame, []byte("\n"))
	size, _ := strconv.Atoi(string(header[1 : len(header)-1]))
	if frame[0] == '%' {
		size *= 2
	}
	if len(elements) != max(0, size) {
		t.Fatalf("%q has the elements %q", frame, elements)
	}
	inner, _ := scanFrames(bytes.NewReader(body), false)
	requireBytes(t, body, bytes.Join(inner, nil))
	requireFrames(t, slices.DeleteFunc(inner, func(b []byte) bool { return b[0] == '>' }), elements)
}

func requireBytes(t *testing.T, want, got []byte) {
	t.Helper()
	if !bytes.Equal(want, got) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func requireFrames(t *testing.T, want, got [][]byte) {
	t.Helper()
	if !slices.EqualFunc(want, got, bytes.Equal) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func requireError(t *testing.T, want, got error) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}
