package resp

import (
	"io"
	"strings"
	"testing"
)

func TestMemoryFollowsTheBytesReceived(t *testing.T) {
	for _, announced := range []string{"*1\r\n$400000000\r\nx", "*2000000000\r\n$1\r\n"} {
		q := Requests{Trusted: true}
		requireError(t, nil, q.Fill(strings.NewReader(announced)))
		if request, err := q.Next(); request != nil || err != nil {
			t.Fatalf("%q gave %v, %v", announced, request, err)
		}
		if size := cap(q.in.buf) + cap(q.starts); size > 1024 {
			t.Errorf("%q took %d", announced, size)
		}
	}

	q := Requests{Trusted: true}
	source := strings.NewReader(string(Command("ECHO", strings.Repeat("x", 10<<20))))
	for request := (*Request)(nil); request == nil; request, _ = q.Next() {
		requireError(t, nil, q.Fill(source))
	}
	q.Compact()
	requireError(t, io.EOF, q.Fill(source))
	if cap(q.in.buf) > usualBuffer {
		t.Errorf("a large request's buffer of %d was not given back", cap(q.in.buf))
	}
}
