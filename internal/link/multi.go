package link

import (
	"bytes"

	"streamguard/internal/resp"
)

// A multi follows the commands that Redis has queued since MULTI, so that each can be given its
// part of EXEC's reply.
type multi struct {
	queued   int64
	rejected bool
	waiting  []waiter
}

type waiter struct {
	position int64
	done     func([]byte) []byte
	whole    bool
}

func (m *multi) note(e *Expect, line []byte) {
	// These two are answered at once, and most servers go on.
	m.rejected = m.rejected || line[0] == '-' && !resp.HasPrefix(line, "-ERR MULTI calls") && !resp.HasPrefix(line, "-ERR WATCH inside")
	if string(line) != "+QUEUED\r\n" {
		return
	}
	if e.Done != nil && !e.Early {
		if !m.rejected {
			m.waiting = append(m.waiting, waiter{m.queued, e.Done, e.Whole})
		}
		e.Done = nil
	}
	m.queued++
}

// split returns expected, which starts with EXEC, with the parts of its reply after that; or nil if nothing waits for them.
func (m *multi) split(expected []Expect, line []byte) (parts []Expect) {
	exec, waiting, queued := &expected[0], m.waiting, m.queued
	m.waiting = nil
	if n, _ := resp.ParseInt(bytes.TrimSpace(line[1:])); line[0] != '*' || n != queued || len(waiting) == 0 {
		return nil
	}
	position, parts := int64(0), append(make([]Expect, 0, min(int(queued), 2*len(waiting)+1)+len(expected)), *exec)
	exec.client.unanswered += queued
	skipTo := func(next int64) {
		if next > position {
			parts = append(parts, Expect{client: exec.client, Muted: exec.Muted, count: next - position})
		}
		position = next + 1
	}
	for _, w := range waiting {
		skipTo(w.position)
		parts = append(parts, Expect{client: exec.client, Muted: exec.Muted, count: 1, Done: w.done, Whole: w.whole})
	}
	skipTo(queued)
	return append(parts, expected[1:]...)
}

// BeginMulti must be called from the Done of a MULTI that Redis has accepted.
func (c *Client) BeginMulti() { c.multi = multi{} }

// Rejected reports whether Redis has rejected a command since MULTI.
func (c *Client) Rejected() bool { return c.multi.rejected }

// RanUncounted follows an EXEC that ran, and whose reply could not be split: each command that waits is told "+OK".
func (c *Client) RanUncounted() {
	for _, w := range c.multi.waiting {
		w.done([]byte("+OK\r\n"))
	}
	c.multi.waiting = nil
}
