package config

import (
	"regexp"
	"strings"
	"unsafe"
)

var urlPassword = regexp.MustCompile(`(://[^:/]*:).*@`)

// Masked covers the password of any URL in text, and keeps the length.
func Masked(text string) string {
	if at := urlPassword.FindStringSubmatchIndex(text); at != nil {
		return text[:at[3]] + strings.Repeat("*", at[1]-1-at[3]) + text[at[1]-1:]
	}
	return text
}

// WithoutPassword takes the password out of a URL.
func WithoutPassword(url string) string {
	if !strings.Contains(url, "://") {
		url = "redis://" + url
	}
	return urlPassword.ReplaceAllString(url, "$1@")
}

// HideArguments returns a copy of os.Args, and masks the originals: those strings are the
// memory that the process list is read from.
func HideArguments(args []string) (copies []string) {
	for _, arg := range args {
		copies = append(copies, strings.Clone(arg))
		copy(unsafe.Slice(unsafe.StringData(arg), len(arg)), Masked(arg))
	}
	return copies
}
