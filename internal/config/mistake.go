package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/BurntSushi/toml"
)

// A Mistake is one thing wrong in a config file.
type Mistake struct {
	Path    string `json:"file"`
	Line    int    `json:"line"`
	Text    string `json:"text"`    // the line at fault, without any password
	Problem string `json:"problem"` // what is wrong, and the fix
}

// Mistakes is all that is wrong in a config file, in the order of its lines.
type Mistakes []Mistake

func (ms Mistakes) Error() string {
	lines := make([]string, len(ms))
	for i, m := range ms {
		lines[i] = fmt.Sprintf("%s:%d: %s\n    %s", m.Path, m.Line, m.Problem, m.Text)
	}
	return strings.Join(lines, "\n")
}

// A place is a key in one rule, or at the top level. The empty key is the rule's header.
type place struct {
	rule int
	key  string
}

const topLevel = -1

func (p place) child(key string) place { return place{p.rule, strings.TrimPrefix(p.key+"."+key, ".")} }

// A source is a config's text.
type source struct {
	path   string
	lines  []string
	places map[place]int
}

// secrets matches, after its first group, what may be a login.
var secrets = regexp.MustCompile(`(?i)(://|^upstream\W+)[^/].*@|((?:pass(?:word|wd)?|secret|auth)[\s=:]+).*`)

// quotedValue matches where the TOML library repeats the start of a text, which may hold a password.
var quotedValue = regexp.MustCompile(`, but got ".*" instead`)

func redact(text string) string { return secrets.ReplaceAllString(text, "$1$2***") }

func (s *source) mistake(line int, problem string) Mistake {
	line = max(1, min(line, len(s.lines)))
	text := redact(strings.TrimSpace(s.lines[line-1]))
	return Mistake{s.path, line, strings.Map(printable, text), strings.Map(printable, problem)}
}

func printable(r rune) rune {
	if unicode.IsControl(r) && r != '\t' {
		return unicode.ReplacementChar
	}
	return r
}

// lineOf returns the line of a key, or else of the nearest thing that encloses it.
func (s *source) lineOf(at place) int {
	if s.places == nil {
		s.locate()
	}
	parent, _, _ := strings.Cut(at.key, ".")
	for _, p := range []place{at, {at.rule, parent}, {at.rule, ""}, {topLevel, "rule"}} {
		if line, ok := s.places[p]; ok {
			return line
		}
	}
	return 1
}

// locate finds each key's line, which the TOML library does not tell, by decoding the
// file one statement at a time.
func (s *source) locate() {
	s.places = map[place]int{}
	rule, start := topLevel, 0
	var section toml.Key
	for end := range s.lines {
		statement := strings.Join(s.lines[start:end+1], "\n") + "\n"
		meta, err := toml.Decode(statement, &table{})
		if err != nil {
			continue // a value that goes on in the next line
		}
		if keys := meta.Keys(); len(keys) > 0 {
			key := slices.Concat(section, keys[0])
			if strings.HasPrefix(strings.TrimSpace(statement), "[") {
				section, key = keys[0], keys[0]
				if section.String() == "rule" {
					rule++
					s.note(place{rule, ""}, start+1)
				}
			}
			if s.note(place{topLevel, key[0]}, start+1); key[0] == "rule" && len(key) > 1 {
				s.note(place{rule, key[1]}, start+1)
				s.note(place{rule, strings.Join(key[1:], ".")}, start+1)
			}
		}
		start = end + 1
	}
}

func (s *source) note(at place, line int) {
	if _, seen := s.places[at]; !seen {
		s.places[at] = line
	}
}
