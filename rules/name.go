package rules

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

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
func Quote(name string) string { return quote(shorten(name)) }

// LongestPasted is the longest name that a command is given whole.
const LongestPasted = 4096

// QuoteWhole is for a command, which a cut name would spoil. Only a name too long to paste is cut.
func QuoteWhole(name string) string {
	if len(name) > LongestPasted {
		return Quote(name)
	}
	return quote(name)
}

func quote(name string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789:_-./@"
	switch {
	case name != "" && strings.Trim(name, plain) == "":
		return name
	case utf8.ValidString(name) && !strings.ContainsFunc(name, func(r rune) bool { return r == '\'' || !unicode.IsPrint(r) }):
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
