package rules

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Is reports whether Redis takes word for the option name, which is given in upper case.
// It folds ASCII only, and ignores all from a NUL on.
func Is(word []byte, name string) bool {
	if len(word) < len(name) || len(word) > len(name) && word[len(name)] != 0 {
		return false
	}
	for i := range len(name) {
		if Upper(word[i]) != name[i] {
			return false
		}
	}
	return true
}

// Upper folds an ASCII letter to upper case.
func Upper(c byte) byte {
	if 'a' <= c && c <= 'z' {
		return c - 'a' + 'A'
	}
	return c
}

func cString(word []byte) []byte {
	word, _, _ = bytes.Cut(word, []byte{0})
	return word
}

// ParseInt reads an integer as strictly as Redis does: no plus sign, blank or leading zero.
func ParseInt(b []byte) (int64, bool) {
	negative := len(b) > 0 && b[0] == '-'
	if negative {
		b = b[1:]
	}
	if len(b) == 0 || len(b) > 19 || b[0] == '0' && (negative || len(b) > 1) {
		return 0, false
	}
	var n uint64
	for _, c := range b {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	if negative {
		return -int64(n), n <= 1<<63
	}
	return int64(n), n <= math.MaxInt64
}

// longestName bounds how much of a user's name a message repeats.
const longestName = 512

// Escape makes a user's name safe to print: what is not printable becomes a Go escape,
// and a very long name is cut and ends in "...".
func Escape(name string) string { return EscapeWhole(shorten(name)) }

// EscapeWhole is Escape without the cut.
func EscapeWhole(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}

// Quote returns a user's name as one word that is safe to print and to paste into a shell.
func Quote(name string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789:_-./@"
	name = shorten(name)
	switch {
	case name != "" && strings.Trim(name, plain) == "":
		return name
	case Escape(name) == name && !strings.Contains(name, "'"):
		return "'" + name + "'"
	}
	word := []byte("$'")
	for _, c := range []byte(name) {
		if strings.IndexByte(plain, c) >= 0 {
			word = append(word, c)
		} else {
			word = fmt.Appendf(word, `\x%02x`, c)
		}
	}
	return string(word) + "'"
}

func shorten(name string) string {
	if len(name) > longestName {
		return name[:longestName-3] + "..."
	}
	return name
}
