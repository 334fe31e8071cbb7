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

// A Family is uncovered streams whose keys look alike, with a rule that would cover them.
type Family struct {
	Match   string `json:"match"`
	Streams int    `json:"streams"`
	Bytes   int64  `json:"bytes"`
	Longest int64  `json:"longest"`
	Rule    string `json:"rule"`
}

type families map[string]*Family

// stem is what a key has in common with its family: its parts up to the first that has a
// digit, or else up to the last.
var stem = regexp.MustCompile(`^(?s)(?:[^:0-9]*:)+|^[^:]*:|^[^0-9]+`)

func patternFor(key string) string {
	common := stem.FindString(key)
	if common == "" {
		common = key
	}
	var pattern strings.Builder
	for rest := common; rest != ""; {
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
	if common != key {
		pattern.WriteByte('*')
	}
	return pattern.String()
}

func (fs families) add(key string, s *Stream) {
	if key == "" {
		return // only "*" would match it
	}
	match := patternFor(key)
	if fs[match] == nil {
		fs[match] = &Family{Match: match}
	}
	f := fs[match]
	f.Streams, f.Bytes, f.Longest = f.Streams+1, f.Bytes+s.Bytes, max(f.Longest, s.Length)
}

// suggest returns rules that remove nothing as they stand, in an order where none shadows another.
func (fs families) suggest() []*Family {
	largest := slices.SortedFunc(maps.Values(fs), func(a, b *Family) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Match, b.Match)) })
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
