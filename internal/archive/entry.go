package archive

import (
	"bytes"
	"iter"

	"streamguard/internal/resp"
	"streamguard/rules"
)

// An Entry is one of a stream's.
type Entry struct {
	ID  rules.ID
	Raw []byte // as Redis encodes it in a reply, in either protocol
}

// header reads the number in the line that starts b.
func header(b []byte) (n int, rest []byte) {
	end := bytes.IndexByte(b, '\n')
	size, _ := resp.ParseInt(b[1 : end-1])
	return int(size), b[end+1:]
}

func bulk(b []byte) (content, rest []byte) {
	n, rest := header(b)
	return rest[:n], rest[n+2:]
}

// start reads an entry up to its fields, and returns its ID and their number.
func start(b []byte) (id []byte, fields int, rest []byte) {
	_, rest = header(b)
	id, rest = bulk(rest)
	words, rest := header(rest)
	return id, words / 2, rest
}

// ParseEntries splits a reply to XRANGE that is no error.
func ParseEntries(reply []byte) []Entry {
	n, b := header(reply)
	entries := make([]Entry, max(0, n))
	for i := range entries {
		id, fields, rest := start(b)
		for range 2 * fields {
			_, rest = bulk(rest)
		}
		entries[i].ID, _ = rules.ParseID(id)
		entries[i].Raw, b = b[:len(b)-len(rest)], rest
	}
	return entries
}

// Fields yields the entry's names and values, in order.
func (e *Entry) Fields() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		_, fields, rest := start(e.Raw)
		for range fields {
			var name, value []byte
			name, rest = bulk(rest)
			if value, rest = bulk(rest); !yield(name, value) {
				return
			}
		}
	}
}

// Size returns the bytes that entries take in a reply.
func Size(entries []Entry) (n int64) {
	for i := range entries {
		n += int64(len(entries[i].Raw))
	}
	return n
}
