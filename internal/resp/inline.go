package resp

import (
	"bytes"
	"encoding/hex"
	"strings"
)

const blanks = " \t\n\v\f\r"

// splitLine splits an inline command by Redis's rules. It fails on unbalanced quotes.
func splitLine(line []byte) (words [][]byte, ok bool) {
	for {
		if line = bytes.TrimLeft(line, blanks); len(line) == 0 {
			return words, true
		}
		// A quote may open in the middle of a word, but must close at its end.
		n := bytes.IndexAny(line, " \t\r\n\"'")
		if n < 0 {
			return append(words, line), true
		}
		word := line[:n:n]
		line = line[n:]
		if line[0] == '"' || line[0] == '\'' {
			if word, line, ok = unquote(word, line[1:], line[0]); !ok {
				return nil, false
			}
		}
		words = append(words, word)
	}
}

// unquote appends to word what stands before the closing quote in b.
func unquote(word, b []byte, quote byte) (_, rest []byte, ok bool) {
	for len(b) > 0 {
		c, n := b[0], 1
		switch {
		case c == quote:
			return word, b[1:], len(b) == 1 || strings.IndexByte(blanks, b[1]) >= 0
		case c != '\\' || len(b) == 1:
		case quote == '"':
			c, n = unescape(b)
		case b[1] == '\'':
			c, n = '\'', 2
		}
		word, b = append(word, c), b[n:]
	}
	return nil, nil, false
}

// unescape decodes the escape that starts b, and returns its length.
func unescape(b []byte) (c byte, n int) {
	if len(b) >= 4 && b[1] == 'x' {
		if decoded, err := hex.AppendDecode(nil, b[2:4]); err == nil {
			return decoded[0], 4
		}
	}
	if i := strings.IndexByte("nrtba", b[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return b[1], 2
}
