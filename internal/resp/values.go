package resp

import (
	"bytes"
	"fmt"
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
