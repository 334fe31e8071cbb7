package plan

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/BurntSushi/toml"

	"streamguard/rules"
)

// mostFamilies is how many rules are suggested, for the largest families.
const mostFamilies = 30

// mostParts is as many of a key's as are compared with those of others.
const mostParts = 8

// A Family is uncovered streams whose keys look alike, with a rule that would cover them.
type Family struct {
	Match   string `json:"match"`
	Streams int    `json:"streams"`
	Length  int64  `json:"length"`
	Bytes   int64  `json:"bytes"`
	Longest int64  `json:"longest"`
	Rule    string `json:"rule"`
}

// A shape is a key's parts between colons as patterns, with a star for each that varies.
type shape []string

var numbered = regexp.MustCompile(`(?s)[0-9].*`)

func shapeOf(key string) (s shape) {
	for i, part := range strings.Split(key, ":") {
		switch stem := numbered.ReplaceAllString(part, ""); {
		case stem == part || i == 0 && stem == "" && part == key:
			s = append(s, literal(part))
		case i == 0:
			s = append(s, literal(stem)+"*")
		default:
			s = append(s, "*")
		}
	}
	return s
}

// vary returns the pattern that has a star for one part.
func (s shape) vary(i int) string {
	return strings.Join(slices.Concat(s[:i], shape{"*"}, s[i+1:]), ":")
}

// familiesOf sorts streams by their shapes. A part varies if it has a digit, or takes several
// values between the same other parts; a first or last one must take many.
func familiesOf(streams []*Stream) []*Family {
	const several, many = 3, 9
	shapes, longest := map[string]shape{}, 0
	byStream := make([]string, len(streams))
	for i, s := range streams {
		shaped := shapeOf(s.key)
		byStream[i], longest = strings.Join(shaped, ":"), min(max(longest, len(shaped)), mostParts)
		shapes[byStream[i]] = shaped
	}
	for step := range longest {
		i, values := (step+1)%longest, map[string]map[string]bool{} // the first part comes last
		for _, s := range shapes {
			if i < len(s) && len(s) > 1 {
				if values[s.vary(i)] == nil {
					values[s.vary(i)] = map[string]bool{}
				}
				values[s.vary(i)][s[i]] = true
			}
		}
		for _, s := range shapes {
			if i >= len(s) || len(s) == 1 {
				continue
			}
			n, last := len(values[s.vary(i)]), i == len(s)-1
			if n >= many || i > 0 && !last && n >= several || last && !slices.Contains(s, "*") && len(s) == 2 {
				s[i] = "*"
			}
		}
	}
	byMatch := map[string]*Family{}
	for i, s := range streams {
		match := strings.Join(shapes[byStream[i]], ":")
		if byMatch[match] == nil {
			byMatch[match] = &Family{Match: match}
		}
		f := byMatch[match]
		f.Streams, f.Length, f.Bytes, f.Longest = f.Streams+1, f.Length+s.Length, f.Bytes+s.Bytes, max(f.Longest, s.Length)
	}
	delete(byMatch, "") // only "*" would match the empty key
	return slices.SortedFunc(maps.Values(byMatch), largerFamily)
}

func largerFamily(a, b *Family) int {
	return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Match, b.Match))
}

// literal returns the pattern that matches text.
func literal(text string) string {
	var pattern strings.Builder
	for rest := text; rest != ""; {
		r, size := utf8.DecodeRuneInString(rest)
		switch {
		case r == utf8.RuneError || !unicode.IsPrint(r): // a config cannot hold it, or nobody could read it
			pattern.WriteString(strings.Repeat("?", size))
		case strings.ContainsRune(`*?[\, ^$`, r):
			pattern.WriteString(`\` + string(r))
		default:
			pattern.WriteRune(r)
		}
		rest = rest[size:]
	}
	return pattern.String()
}

// suggest returns rules that remove nothing as they stand, in an order where none shadows another.
func suggest(largest []*Family) []*Family {
	all, set := []*Family{}, rules.Set{}
	for _, f := range largest[:min(len(largest), mostFamilies)] {
		pattern, at := rules.NewGlob(f.Match), len(set)
		if broader := set.Matcher().Shadowing(len(set), 0, pattern); broader != nil {
			at = slices.Index(set, broader)
		}
		all, set = slices.Insert(all, at, f), slices.Insert(set, at, &rules.Rule{Match: rules.Globs{pattern}})

		limit := int64(10_000)
		for limit < f.Longest {
			limit *= 10
		}
		match, _ := toml.Marshal(map[string]string{"match": f.Match}) // text always encodes
		f.Rule = fmt.Sprintf("[[rule]]\n%smax_len = %d\nmode = \"observe\"\n", match, limit)
	}
	return all
}
