package resp

import (
	"io"
	"sync"
)

const (
	smallestBuffer = 512
	// usualBuffer is the most that a busy connection gets for its own sake. Only a larger
	// request gets more, and gives it back.
	usualBuffer = 64 << 10
	// Up to largestSpare, what is given back serves the next large request of any connection.
	largestSpare = 8 << 20
)

var spares sync.Pool // of *[]byte

// A Buffer holds what was read and not yet used. It starts small, since most connections
// are idle, and grows only with bytes that have arrived.
type Buffer struct {
	buf   []byte
	used  int
	want  int    // how much is known to be needed, if that is more than has come
	usual []byte // set aside while buf is larger
}

// Bytes returns what is waiting to be used.
func (b *Buffer) Bytes() []byte { return b.buf[b.used:] }

// Discard marks n bytes as used.
func (b *Buffer) Discard(n int) { b.used += n }

// Fill reads once from r, and may overwrite what was used.
func (b *Buffer) Fill(r io.Reader) error {
	b.compact()
	return b.extend(r)
}

// compact drops what was used, and fits the room to what is to come.
func (b *Buffer) compact() {
	rest, size := b.Bytes(), cap(b.buf)
	switch {
	case len(b.buf) == size && size < usualBuffer:
		b.moveTo(make([]byte, 0, max(smallestBuffer, 2*size)))
	case size > usualBuffer && len(rest) < usualBuffer/2:
		large := b.buf
		b.moveTo(b.usual)
		if size <= largestSpare {
			spares.Put(&large)
		}
	case b.used > 0:
		b.moveTo(b.buf)
	}
}

// extend reads once from r, and leaves what was used as it is.
func (b *Buffer) extend(r io.Reader) error {
	if len(b.buf) == cap(b.buf) {
		b.grow()
	}
	n, err := r.Read(b.buf[len(b.buf):cap(b.buf)])
	b.buf = b.buf[:len(b.buf)+n]
	if n > 0 {
		return nil // a reader repeats its error
	}
	return err
}

func (b *Buffer) grow() {
	have := len(b.Bytes())
	size := max(smallestBuffer, 2*have)
	if b.want > have+have/2 { // a large value ends with little room to spare
		size = min(b.want+usualBuffer, size)
	}
	if size > usualBuffer {
		if cap(b.buf) <= usualBuffer {
			b.usual = b.buf
		}
		if spare, _ := spares.Get().(*[]byte); spare != nil && cap(*spare) >= size {
			b.moveTo(*spare)
			return
		}
	}
	b.moveTo(make([]byte, 0, size))
}

func (b *Buffer) moveTo(room []byte) {
	room = append(room[:0], b.Bytes()...)
	b.buf, b.used = room, 0
}
