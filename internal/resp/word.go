package resp

import "math"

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

// Has reports whether any of words is one of the option names.
func Has(words [][]byte, names ...string) bool {
	for _, word := range words {
		for _, name := range names {
			if Is(word, name) {
				return true
			}
		}
	}
	return false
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
