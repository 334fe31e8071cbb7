package rules

import (
	"bytes"
	"cmp"
	"math"
	"strconv"
	"time"

	"streamguard/internal/resp"
)

// An ID is a stream entry's ID. The zero ID is older than any entry.
type ID struct{ Ms, Seq uint64 }

// End is later than every ID but itself. It bounds reads, and is never sent as a threshold.
var End = ID{math.MaxUint64, math.MaxUint64}

// FirstDated is in September 2001. It parts Unix milliseconds from counters and seconds.
var FirstDated = ID{Ms: 1e12}

// IDAt returns the first ID of the millisecond t, or the zero ID for a time before 1970.
func IDAt(t time.Time) ID { return ID{Ms: uint64(max(0, t.UnixMilli()))} }

// Time returns the time in an ID, if it plausibly holds one.
func (id ID) Time() (time.Time, bool) {
	return time.UnixMilli(int64(id.Ms)), FirstDated.Ms <= id.Ms && id.Ms < 10*FirstDated.Ms
}

// Before reports whether id is older than other.
func (id ID) Before(other ID) bool {
	return id.Ms < other.Ms || id.Ms == other.Ms && id.Seq < other.Seq
}

// Compare orders IDs for sorting.
func (id ID) Compare(other ID) int {
	return cmp.Or(cmp.Compare(id.Ms, other.Ms), cmp.Compare(id.Seq, other.Seq))
}

// MaxID returns the later of two IDs.
func MaxID(a, b ID) ID {
	if a.Before(b) {
		return b
	}
	return a
}

// MinID returns the earlier of two IDs.
func MinID(a, b ID) ID {
	if a.Before(b) {
		return a
	}
	return b
}

// Next returns the ID that follows id. End has none, and is returned as it is.
func (id ID) Next() ID {
	switch {
	case id == End:
		return id
	case id.Seq == math.MaxUint64:
		return ID{Ms: id.Ms + 1}
	}
	return ID{id.Ms, id.Seq + 1}
}

// Previous returns the ID before id, which must not be the zero ID.
func (id ID) Previous() ID {
	if id.Seq == 0 {
		return ID{id.Ms - 1, math.MaxUint64}
	}
	return ID{id.Ms, id.Seq - 1}
}

func (id ID) String() string { return string(id.AppendTo(nil)) }

// AppendTo appends the ID as Redis writes it.
func (id ID) AppendTo(b []byte) []byte {
	return strconv.AppendUint(append(strconv.AppendUint(b, id.Ms, 10), '-'), id.Seq, 10)
}

// ParseID reads an ID as leniently as Redis does: "5", "+05-1" and "5\x00junk" are all IDs.
func ParseID(word []byte) (ID, bool) { return parseID(word, false) }

// IsNewID reports whether word is an ID for XADD, which may also be "5-*".
func IsNewID(word []byte) bool {
	_, ok := parseID(word, true)
	return ok
}

func parseID(word []byte, autoSeq bool) (id ID, ok bool) {
	const longest = 127
	if len(word) > longest {
		return id, false
	}
	word, _, _ = bytes.Cut(word, []byte{0})
	ms, seq, hasSeq := bytes.Cut(word, []byte("-"))
	id.Ms, ok = idPart(ms)
	if !ok || !hasSeq || autoSeq && string(seq) == "*" {
		return id, ok
	}
	id.Seq, ok = idPart(seq)
	return id, ok
}

// idPart follows C's strtoull, which skips blanks and wraps a negative number around.
// Redis catches only the negative numbers that are written canonically.
func idPart(b []byte) (uint64, bool) {
	if n, ok := resp.ParseInt(b); ok {
		return uint64(n), n >= 0
	}
	b = bytes.TrimLeft(b, " \t\n\v\f\r")
	negative := len(b) > 0 && b[0] == '-'
	if negative || len(b) > 0 && b[0] == '+' {
		b = b[1:]
	}
	n, err := strconv.ParseUint(string(b), 10, 64)
	if negative {
		n = -n
	}
	return n, err == nil
}
