package resp

import "io"

const (
	smallestBuffer = 512
	// usualBuffer is the most that a busy connection gets for its own sake. Only a larger
	// request gets more, and gives it back.
	usualBuffer = 64 << 10
)

// A Buffer holds what was read and not yet used. It starts small, since most connections
// are idle, and grows only with bytes that have arrived.
type Buffer struct {
	buf  []byte
	used int
	want int // how much is known to be needed, if that is more than has come
}

// Bytes returns what is waiting to be used.
func (b *Buffer) Bytes() []byte { return b.buf[b.used:] }

// Discard marks n bytes as used.
func (b *Buffer) Discard(n int) { b.used += n }

// Fill reads once from r, and may overwrite what was used.
func (b *Buffer) Fill(r io.Reader) error {
	rest, size := b.Bytes(), cap(b.buf)
	switch {
	case len(b.buf) == size && size < usualBuffer:
		b.resize(max(smallestBuffer, 2*size))
	case size > usualBuffer && len(rest) < usualBuffer/2:
		b.resize(usualBuffer)
	case b.used > 0:
		b.buf, b.used = b.buf[:copy(b.buf, rest)], 0
	}
	return b.extend(r)
}

// extend reads once from r, and leaves what was used as it is.
func (b *Buffer) extend(r io.Reader) error {
	if len(b.buf) == cap(b.buf) {
		// Large steps spare a large value its copies, and it ends with no room to spare.
		have := len(b.Bytes())
		if size := max(smallestBuffer, 2*have); b.want < have+have/2 {
			b.resize(size)
		} else {
			b.resize(min(b.want+usualBuffer, 4*size))
		}
	}
	n, err := r.Read(b.buf[len(b.buf):cap(b.buf)])
	b.buf = b.buf[:len(b.buf)+n]
	if n > 0 {
		return nil // a reader repeats its error
	}
	return err
}

func (b *Buffer) resize(size int) {
	b.buf, b.used = append(make([]byte, 0, size), b.Bytes()...), 0
}
