package proxy

import (
	"bytes"
	"sync"

	"streamguard/internal/resp"
)

// outcomes hands the elements of EXEC's reply to those that wait for them, as it streams past.
type outcomes struct {
	mu        sync.Mutex
	abandoned bool
	waiting   []waiter // by position

	begun    bool
	frames   resp.Replies
	position int
	element  []byte
}

type waiter struct {
	position int
	f        func(reply []byte)
}

// await has f called with the element at a position. Positions must come in order.
func (o *outcomes) await(position int, f func(reply []byte)) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.abandoned {
		f(nil)
	} else {
		o.waiting = append(o.waiting, waiter{position, f})
	}
}

// take reads the next piece of the reply. The first holds its whole first line.
func (o *outcomes) take(piece []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.begun {
		_, piece, _ = bytes.Cut(piece, []byte("\n"))
		o.begun = true
	}
	for len(piece) > 0 && len(o.waiting) > 0 {
		n, err := o.frames.Scan(piece)
		if n == 0 || err != nil {
			return
		}
		wanted := o.waiting[0].position == o.position
		if wanted || len(o.element) == 0 {
			o.element = append(o.element, piece[:n]...)
		}
		if piece = piece[n:]; !o.frames.Between() {
			continue
		}
		if o.element[0] != '>' { // a push is no element
			if o.position++; wanted {
				o.waiting[0].f(o.element)
				o.waiting = o.waiting[1:]
			}
		}
		o.element = o.element[:0]
	}
}

// abandon tells the rest that their replies will never be known.
func (o *outcomes) abandon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, w := range o.waiting {
		w.f(nil)
	}
	o.waiting, o.abandoned = nil, true
}
