package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
	"github.com/agnivade/levenshtein"

	"streamguard/rules"
)

// Parse reads a config's text, and the files that it includes. Their paths start at path's folder.
func Parse(path, text string) (*Config, error) {
	r := reader{names: map[string]bool{}}
	top, tables, ok := r.open(path, text)
	if !ok {
		return nil, r.mistakes
	}
	c := Default()
	c.Empty = len(top) == 0 && tables == nil
	apply(&r, place{topLevel, ""}, top, c, topSettings)
	for _, need := range [][2]string{
		{"tls_cert", "tls_key"}, {"tls_key", "tls_cert"}, {"tls_client_ca", "tls_cert"},
		{"upstream_cert", "upstream_key"}, {"upstream_key", "upstream_cert"},
	} {
		if _, set := top[need[0]]; set && lacks(top, topSettings, need[1]) {
			r.wrong(place{topLevel, need[0]}, "%s needs %s too, as in %[2]s = %s", need[0], need[1], topSettings[need[1]].example)
		}
	}
	r.include(c)
	r.addRules(c, tables)
	r.checkOrder(c.Rules)
	if len(r.mistakes) > 0 {
		slices.SortStableFunc(r.mistakes, func(a, b Mistake) int { return cmp.Or(cmp.Compare(a.Path, b.Path), a.Line-b.Line) })
		return nil, r.mistakes
	}
	return c, nil
}

type reader struct {
	*source  // that is being read
	mistakes Mistakes
	names    map[string]bool // of the rules so far
	origins  []origin        // of those
}

// An origin is a rule's file, and its place among the rules there.
type origin struct {
	*source
	index int
}

// open starts on a file, and returns its top-level keys and its rules. It is not ok if that is not TOML.
func (r *reader) open(path, text string) (top table, rules []table, ok bool) {
	r.source = &source{path: path, lines: strings.Split(strings.TrimSuffix(text, "\n"), "\n")}
	if _, err := toml.Decode(text, &top); err != nil {
		r.mistakes = append(r.mistakes, r.syntax(err))
		return nil, nil, false
	}
	if rules, ok = top["rule"].tables(); !ok {
		r.wrong(place{topLevel, "rule"}, "start each rule with [[rule]], in double brackets")
	}
	delete(top, "rule")
	return top, rules, true
}

func (r *reader) addRules(c *Config, tables []table) {
	for i, t := range tables {
		c.Rules, r.origins = append(c.Rules, r.rule(i, t)), append(r.origins, origin{r.source, i})
	}
}

func (r *reader) wrong(at place, format string, args ...any) {
	r.mistakes = append(r.mistakes, r.mistake(r.lineOf(at), fmt.Sprintf(format, args...)))
}

// apply sets the keys of t, the table at in, in target.
func apply[T any](r *reader, in place, t table, target *T, settings map[string]setting[T]) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if s, known := settings[key]; !known {
			r.wrong(in.child(key), "unknown key %s; %s", rules.Quote(redact(key)), suggest(key, in, slices.Sorted(maps.Keys(settings))))
		} else if err := s.set(target, t[key]); err != nil {
			r.wrong(in.child(key), "%s %v, as in %[1]s = %[3]s", key, err, s.example)
		}
	}
}

// suggest words the fix for a key that is not among those known in its table.
func suggest(key string, in place, known []string) string {
	switch {
	case topSettings[key].set != nil:
		return "move it above the first [[rule]]"
	case ruleSettings[key].set != nil:
		return "move it right below a [[rule]] line"
	case reclaimSettings[key].set != nil, key == "reclaim":
		return "reclaim settings go below a [rule.reclaim] line, at the end of their rule"
	case archiveSettings[key].set != nil, key == "archive":
		return "archive settings go below a [rule.archive] line, at the end of their rule"
	case in.rule == topLevel:
		known = append(known, "rule")
	case in.key == "":
		known = append(known, "reclaim", "archive")
	}
	if name := nearest(key, known); name != "" {
		return "did you mean " + name + "?"
	}
	return "the keys here are " + strings.Join(known, ", ")
}

// lacks reports whether t has none of keys. One that is misspelt has been reported already.
func lacks[T any](t table, settings map[string]setting[T], keys ...string) bool {
	return !slices.ContainsFunc(slices.Collect(maps.Keys(t)), func(key string) bool {
		return slices.Contains(keys, key) || settings[key].set == nil && nearest(key, keys) != ""
	})
}

// nearest returns the name that key is a likely slip for, or "".
func nearest(key string, names []string) string {
	distance := func(name string) int { return levenshtein.ComputeDistance(strings.ToLower(key), name) }
	if name := slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) }); distance(name) <= len(name)/2 {
		return name
	}
	return ""
}

// rule reads the rule at the given index, and checks it against itself and the earlier names.
func (r *reader) rule(index int, t table) *rules.Rule {
	rule := &rules.Rule{DB: rules.AnyDB, MaxTrim: rules.DefaultMaxTrim}
	before := len(r.mistakes)
	if v, ok := t["reclaim"]; ok {
		rule.Reclaim = r.reclaim(place{index, "reclaim"}, v)
		delete(t, "reclaim")
	}
	if v, ok := t["archive"]; ok {
		rule.Archive = r.archive(place{index, "archive"}, v)
		delete(t, "archive")
	}
	apply(r, place{index, ""}, t, rule, ruleSettings)
	if lacks(t, ruleSettings, "match") {
		r.wrong(place{index, ""}, `this rule has no match; add one, as in match = "orders:*"`)
	}
	if t["delete_acked"].raw == false {
		delete(t, "delete_acked")
	}
	if lacks(t, ruleSettings, "max_len", "max_age", "max_bytes", "max_total_bytes", "max_idle", "delete_acked", "hard_max_age") {
		r.wrong(place{index, ""}, "this rule has no limit; add max_len, max_age or max_bytes, or one of max_total_bytes, max_idle, delete_acked and hard_max_age")
	}
	if rule.MaxLen > 0 && rule.MinLen > rule.MaxLen {
		r.wrong(place{index, "min_len"}, "min_len promises more than max_len, %d, allows; lower it or raise max_len", rule.MaxLen)
	}
	if rule.MaxAge > 0 && rule.MinAge > rule.MaxAge {
		r.wrong(place{index, "min_age"}, "min_age promises more than max_age allows; lower it or raise max_age")
	}
	if rule.HardMaxAge > 0 {
		if rule.MinAge > rule.HardMaxAge {
			r.wrong(place{index, "hard_max_age"}, "hard_max_age would erase what min_age promises; raise it or lower min_age")
		}
		rule.MaxAge = min(cmp.Or(rule.MaxAge, rules.Forever), rule.HardMaxAge)
	}

	patterns := make([]string, len(rule.Match))
	for i, pattern := range rule.Match {
		patterns[i] = pattern.String()
		if rule.Exclude.Covers(pattern) {
			r.wrong(place{index, "exclude"}, "exclude takes away all the keys of %s; narrow it, or take that pattern out of match", rules.Quote(redact(pattern.String())))
		}
	}
	if rule.Name == "" {
		rule.Name = strings.Join(patterns, ",")
	} else if len(r.mistakes) == before && r.names[rule.Name] {
		r.wrong(place{index, "name"}, "an earlier rule has this name; choose another")
	}
	r.names[rule.Name] = true
	return rule
}

func (r *reader) checkOrder(set rules.Set) {
	matcher := set.Matcher()
	for i, rule := range set {
		for _, pattern := range rule.Match {
			if first := matcher.Shadowing(i, rule.DB, pattern); first != nil {
				r.source = r.origins[i].source
				r.wrong(place{r.origins[i].index, "match"}, "%s never applies, because the earlier rule %s takes all its keys; move this rule above that one",
					rules.Quote(redact(pattern.String())), rules.Quote(redact(first.Name)))
			}
		}
	}
}

// subtable reads a table of a rule into target, and returns it, or nil if v is no table.
func subtable[T any](r *reader, at place, v value, target *T, settings map[string]setting[T]) table {
	tables, isArray := v.tables()
	if isArray || len(tables) != 1 {
		r.wrong(at, "%s must be a table; start it with [rule.%[1]s], in single brackets", at.key)
		return nil
	}
	apply(r, at, tables[0], target, settings)
	return tables[0]
}

func (r *reader) reclaim(at place, v value) *rules.Reclaim {
	policy := &rules.Reclaim{MaxDeliveries: 5, MaxDeadLetters: 10_000}
	if t := subtable(r, at, v, policy, reclaimSettings); t != nil && lacks(t, reclaimSettings, "min_idle") {
		r.wrong(at, `reclaim needs min_idle, well above the longest that a consumer holds an entry, as in min_idle = "90s"`)
	}
	return policy
}

func (r *reader) archive(at place, v value) *rules.Archive {
	archive := &rules.Archive{}
	t := subtable(r, at, v, archive, archiveSettings)
	for _, key := range []string{"to", "keep"} {
		if t != nil && lacks(t, archiveSettings, key) {
			r.wrong(at, "an archive needs %s, as in %[1]s = %s", key, archiveSettings[key].example)
		}
	}
	if !strings.HasPrefix(archive.To, "s3://") {
		var err error
		if archive.To, err = filepath.Abs(beside(r.path, archive.To)); err != nil {
			r.wrong(at, "the archive's folder cannot be found: %v", err)
		}
	}
	return archive
}

// syntax reports a file that is not TOML.
func (r *reader) syntax(err error) Mistake {
	var parse toml.ParseError
	if !errors.As(err, &parse) {
		return r.mistake(1, err.Error())
	}
	m := r.mistake(parse.Position.Line, quotedValue.ReplaceAllString(parse.Message, ""))
	key, _, _ := strings.Cut(m.Text, "=")
	key = strings.TrimSpace(key)
	switch example := topSettings[key].example + ruleSettings[key].example + reclaimSettings[key].example + archiveSettings[key].example; {
	case strings.Contains(m.Problem, "escape"):
		m.Problem += "; put text that has a backslash in single quotes"
	case strings.Contains(m.Problem, "already been defined"):
		m.Problem += " Keep one of them, or start the second rule with [[rule]]"
	case example != "":
		m.Problem += fmt.Sprintf("; write it as in %s = %s", key, example)
	}
	return m
}
