package rules

import (
	"slices"
	"strings"
)

// A Glob is a compiled Redis pattern. Like KEYS, it matches bytes, not characters.
type Glob struct {
	text  string
	steps []step
	runs  []string // of literal bytes
	// Most patterns are a literal prefix and a star, which needs no steps.
	prefix   string
	isPrefix bool
}

// A step is a star, or the set of bytes that one position accepts.
type step struct {
	star    bool
	accepts [4]uint64
}

func (s *step) add(c byte)      { s.accepts[c/64] |= 1 << (c % 64) }
func (s *step) has(c byte) bool { return s.accepts[c/64]&(1<<(c%64)) != 0 }

func (s *step) invert() {
	for i := range s.accepts {
		s.accepts[i] = ^s.accepts[i]
	}
}

// includes reports whether s accepts all that the one position t does.
func (s *step) includes(t *step) bool {
	for i := range s.accepts {
		if t.accepts[i]&^s.accepts[i] != 0 {
			return false
		}
	}
	return !t.star
}

// NewGlob compiles a pattern. Every string is one, as in Redis.
func NewGlob(pattern string) Glob {
	g := Glob{text: pattern}
	g.prefix, g.isPrefix = strings.CutSuffix(pattern, "*")
	g.isPrefix = g.isPrefix && !strings.ContainsAny(g.prefix, `*?[\`)
	for p, inRun := pattern, false; p != ""; {
		var s step
		goesOn := inRun
		inRun = false
		c := p[0]
		p = p[1:]
		switch {
		case c == '*':
			s.star = true
		case c == '?':
			s.invert()
		case c == '[':
			s, p = class(p)
		case c == '\\' && p != "":
			c, p = p[0], p[1:]
			fallthrough
		default:
			s.add(c)
			if !goesOn {
				g.runs = append(g.runs, "")
			}
			g.runs[len(g.runs)-1] += string([]byte{c})
			inRun = true
		}
		g.steps = append(g.steps, s)
	}
	return g
}

// class compiles what follows a '['. One that is never closed runs to the end of the pattern.
func class(p string) (s step, rest string) {
	negated := p != "" && p[0] == '^'
	if negated {
		p = p[1:]
	}
	for p != "" && p[0] != ']' {
		switch {
		case p[0] == '\\' && len(p) >= 2:
			s.add(p[1])
			p = p[2:]
		case len(p) >= 3 && p[1] == '-':
			for c := int(min(p[0], p[2])); c <= int(max(p[0], p[2])); c++ {
				s.add(byte(c))
			}
			p = p[3:]
		default:
			s.add(p[0])
			p = p[1:]
		}
	}
	if negated {
		s.invert()
	}
	return s, p[min(1, len(p)):]
}

func (g *Glob) String() string { return g.text }

// MarshalText implements encoding.TextMarshaler.
func (g *Glob) MarshalText() ([]byte, error) { return []byte(g.text), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (g *Glob) UnmarshalText(text []byte) error {
	*g = NewGlob(string(text))
	return nil
}

// Example returns a name that the pattern matches, if there is any, with fill for each star.
func (g *Glob) Example(fill string) (name []byte) {
	for _, s := range g.steps {
		c := byte('0')
		for tries := 0; tries < 256 && !s.has(c); tries++ {
			c++
		}
		if s.star {
			name = append(name, fill...)
		} else {
			name = append(name, c)
		}
	}
	return name
}

// Match reports whether the pattern matches all of name.
func (g *Glob) Match(name []byte) bool {
	if g.isPrefix {
		return len(name) >= len(g.prefix) && string(name[:len(g.prefix)]) == g.prefix
	}
	return g.spans(len(name), func(s *step, i int) bool { return s.has(name[i]) })
}

// covers reports whether g plainly matches every name that other does.
func (g *Glob) covers(other Glob) bool {
	return g.spans(len(other.steps), func(s *step, i int) bool { return s.includes(&other.steps[i]) })
}

// spans lays the pattern over n positions. Only the latest star is ever retried, so the
// time is at most n times the pattern's length.
func (g *Glob) spans(n int, fits func(s *step, i int) bool) bool {
	at, afterStar, starEnd := 0, -1, 0
	for i := 0; i < n; {
		switch {
		case at < len(g.steps) && g.steps[at].star:
			at++
			if at == len(g.steps) {
				return true
			}
			afterStar, starEnd = at, i
		case at < len(g.steps) && fits(&g.steps[at], i):
			at++
			i++
		case afterStar >= 0:
			starEnd++
			at, i = afterStar, starEnd
		default:
			return false
		}
	}
	return !slices.ContainsFunc(g.steps[at:], func(s step) bool { return !s.star })
}

// Globs matches what any of its patterns does.
type Globs []Glob

// Match reports whether any pattern matches name.
func (gs Globs) Match(name []byte) bool {
	for i := range gs {
		if gs[i].Match(name) {
			return true
		}
	}
	return false
}

// sharedWith returns the patterns that others has too.
func (gs Globs) sharedWith(others Globs) Globs {
	return slices.DeleteFunc(slices.Clone(gs), func(g Glob) bool {
		return !slices.ContainsFunc(others, func(other Glob) bool { return g.text == other.text })
	})
}

// Covers reports whether one of the patterns plainly matches every name that other does.
func (gs Globs) Covers(other Glob) bool {
	return slices.ContainsFunc(gs, func(g Glob) bool { return g.covers(other) })
}

// common returns a name that both patterns match, if there is one.
func (g *Glob) common(other *Glob) (name []byte, ok bool) {
	a, b := g.steps, other.steps
	var failed map[[2]int]bool
	var from func(i, j int) bool
	take := func(x, y *step, i, j int) bool {
		for c := range 256 {
			if c := byte(c + '0'); (x.star || x.has(c)) && (y.star || y.has(c)) {
				if name = append(name, c); from(i, j) {
					return true
				}
				name = name[:len(name)-1]
				break
			}
		}
		return false
	}
	from = func(i, j int) bool {
		starA, starB := i < len(a) && a[i].star, j < len(b) && b[j].star
		switch {
		case !starA && !starB:
			return i == len(a) && j == len(b) || i < len(a) && j < len(b) && take(&a[i], &b[j], i+1, j+1)
		case failed[[2]int{i, j}]:
			return false
		case starA && from(i+1, j), starB && from(i, j+1),
			!starB && j < len(b) && take(&a[i], &b[j], i, j+1), !starA && i < len(a) && take(&a[i], &b[j], i+1, j):
			return true
		case failed == nil:
			failed = map[[2]int]bool{}
		}
		failed[[2]int{i, j}] = true
		return false
	}
	ok = from(0, 0)
	return name, ok
}
