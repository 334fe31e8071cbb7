package resp

import (
	"bytes"
	"fmt"

	"github.com/tidwall/redcon"
)

// This file takes whole replies apart, for the few that the proxy reads or edits.

// Elements splits an array, or a map into names and values in turn, leaving out any pushes.
// Other replies have none.
func Elements(reply []byte) (elements [][]byte) {
	_, rest, _ := bytes.Cut(reply, []byte("\n"))
	for len(rest) > 0 && (reply[0] == '*' || reply[0] == '%') {
		n, err := new(Replies).Scan(rest)
		if n == 0 || err != nil {
			break
		}
		if rest[0] != '>' {
			elements = append(elements, rest[:n])
		}
		rest = rest[n:]
	}
	return elements
}

// Header returns the number in a reply's first line, or 0, and what follows that line.
func Header(reply []byte) (n int64, rest []byte) {
	line, rest, _ := bytes.Cut(reply, []byte("\r\n"))
	if len(line) > 1 {
		n, _ = ParseInt(line[1:])
	}
	return n, rest
}

// Refill returns an array or map like reply, with other elements. Any other reply stays as it is.
func Refill(reply []byte, elements [][]byte) []byte {
	n := len(elements)
	if reply[0] == '%' {
		n /= 2
	} else if reply[0] != '*' || reply[1] == '-' {
		return reply
	}
	return fmt.Appendf(nil, "%c%d\r\n%s", reply[0], n, bytes.Join(elements, nil))
}

// Text returns the content of a bulk or verbatim string, and "" for any other reply.
func Text(reply []byte) string {
	_, content, _ := bytes.Cut(reply, []byte("\n"))
	switch {
	case len(content) >= 2 && reply[0] == '$':
		return string(content[:len(content)-2])
	case len(content) >= len("txt:\r\n") && reply[0] == '=':
		return string(content[len("txt:") : len(content)-2])
	}
	return ""
}

// Failed reports whether a reply is an error, or never came.
func Failed(reply []byte) bool { return len(reply) == 0 || reply[0] == '-' }

// HasPrefix reports whether a reply starts with prefix.
func HasPrefix(reply []byte, prefix string) bool { return bytes.HasPrefix(reply, []byte(prefix)) }

// IsNil reports whether a reply is a nil, in either protocol.
func IsNil(reply []byte) bool {
	return HasPrefix(reply, "*-1") || HasPrefix(reply, "$-1") || HasPrefix(reply, "_")
}

// Integers returns the integers of a reply that is one, or an array of them.
func Integers(reply []byte) (all []int64) {
	for line := range bytes.FieldsSeq(reply) {
		if n, ok := ParseInt(line[1:]); ok && line[0] == ':' {
			all = append(all, n)
		}
	}
	return all
}

// Error encodes an error, on one line.
func Error(text string) []byte { return redcon.AppendError(nil, text) }
