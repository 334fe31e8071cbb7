package rules

import (
	"fmt"
	"strconv"
	"strings"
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
