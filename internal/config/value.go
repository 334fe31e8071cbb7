package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/common/model"

	"streamguard/rules"
)

// A value is whatever TOML stood to the right of a key. The file is not decoded into a
// struct, because that stops at the first mistake and matches keys in any letter case.
type value struct{ raw any }

type table map[string]value

// UnmarshalTOML implements toml.Unmarshaler.
func (v *value) UnmarshalTOML(raw any) error {
	v.raw = raw
	return nil
}

// tables returns an array of tables. It is not ok if v is something else, though a lone
// table is still returned, so that its mistakes are found too.
func (v value) tables() (all []table, ok bool) {
	switch raw := v.raw.(type) {
	case map[string]any:
		t := table{}
		for key, item := range raw {
			t[key] = value{item}
		}
		return []table{t}, false
	case []map[string]any:
		return tablesOf(raw)
	case []any:
		return tablesOf(raw)
	}
	return nil, v.raw == nil
}

func tablesOf[T any](items []T) (all []table, ok bool) {
	for _, item := range items {
		one, nested := value{item}.tables()
		if nested || len(one) != 1 {
			return nil, false
		}
		all = append(all, one[0])
	}
	return all, true
}

func (v value) text() (string, error) {
	if s, ok := v.raw.(string); ok {
		return s, nil
	}
	return "", errors.New("must be text in quotes")
}

// file takes no empty name: a template that lost its value must not turn verification off.
func (v value) file() (string, error) {
	if s, _ := v.raw.(string); s != "" && s[0] != '~' {
		return s, nil
	}
	return "", errors.New("must be a file's path in quotes, with no ~ for a home folder")
}

func (v value) optionalFile() (string, error) {
	if v.raw == "" {
		return "", nil
	}
	return v.file()
}

func (v value) files() ([]string, error) {
	paths, err := v.list()
	for i := 0; i < len(paths) && err == nil; i++ {
		_, err = value{paths[i]}.file()
	}
	return paths, err
}

var bucketURL, otherURL = regexp.MustCompile(`^s3://[a-z0-9][\w.-]+(/[^/?#]+)*$`), regexp.MustCompile(`^(?i:s3:|[a-z][a-z0-9+]*:/)`)

// location reads where an archive is.
func (v value) location() (string, error) {
	s, _ := v.raw.(string)
	s = strings.TrimSpace(s)
	if url := strings.TrimRight(s, "/"); bucketURL.MatchString(url) {
		return url, nil
	}
	if _, err := (value{s}).file(); err != nil || otherURL.MatchString(s) {
		return "", errors.New("must be a folder's path, with no ~ for a home folder, or s3://bucket/prefix in lower case")
	}
	return s, nil
}

func (v value) keep() (time.Duration, error) {
	if s, _ := v.raw.(string); strings.TrimSpace(s) == "forever" {
		return rules.Forever, nil
	}
	d, err := v.duration()
	if errors.Is(err, errNotPositive) {
		err = errors.New("must be above zero")
	}
	return d, err
}

var percentage = regexp.MustCompile(`^\s*(\d+(?:\.\d{1,2})?)\s*%\s*$`)

func (v value) totalBacklog() (t rules.TotalBacklog, err error) {
	s, _ := v.raw.(string)
	if !strings.Contains(s, "%") {
		t.Bytes, err = v.size()
		return t, err
	}
	if match := percentage.FindStringSubmatch(s); match != nil {
		t.Percent, _ = strconv.ParseFloat(match[1], 64)
	}
	if t.Percent <= 0 || t.Percent > 100 {
		err = errors.New("must be a share of maxmemory above 0% and up to 100%, or a size")
	}
	return t, err
}

func (v value) boolean() (bool, error) {
	if b, ok := v.raw.(bool); ok {
		return b, nil
	}
	return false, errors.New("must be true or false, without quotes")
}

// either reads a choice of two words, as whether it is the second.
func either(first, second string) func(value) (bool, error) {
	return func(v value) (bool, error) {
		if v.raw != first && v.raw != second {
			return false, fmt.Errorf("must be %q or %q", first, second)
		}
		return v.raw == second, nil
	}
}

// integer also takes digits in quotes, as templates produce. It takes no float: 100.000
// is a hundred to TOML and a hundred thousand to half of Europe.
func (v value) integer() (int64, bool) {
	if s, ok := v.raw.(string); ok {
		n, err := strconv.ParseInt(strings.ReplaceAll(strings.TrimSpace(s), "_", ""), 10, 64)
		return n, err == nil
	}
	n, ok := v.raw.(int64)
	return n, ok
}

var errNotPositive = errors.New("must be above zero (leave the key out to do without it)")

func (v value) count() (int64, error) {
	n, ok := v.integer()
	switch {
	case !ok:
		return 0, errors.New("must be a whole number, with no unit, point or comma")
	case n <= 0:
		return 0, errNotPositive
	}
	return min(n, rules.Unlimited/4), nil
}

func (v value) database() (int, error) {
	if n, ok := v.integer(); ok && 0 <= n && n <= math.MaxInt32 {
		return int(n), nil
	}
	return 0, errors.New("must be a database's number (leave the key out for every database)")
}

func (v value) duration() (time.Duration, error) {
	s, _ := v.raw.(string)
	d, err := model.ParseDuration(strings.TrimSpace(s))
	n, bare := v.integer()
	switch {
	case bare && n <= 0, err == nil && d == 0, strings.HasPrefix(s, "-"):
		return 0, errNotPositive
	case bare:
		return 0, errors.New("needs a unit (ms, s, m, h, d, w or y)")
	case err != nil:
		return 0, errors.New("must be a whole number followed by a unit in lower case (ms, s, m, h, d, w or y), and under 290y")
	}
	return time.Duration(d), nil
}

func (v value) durationOrZero() (time.Duration, error) {
	d, err := v.duration()
	if n, _ := v.integer(); errors.Is(err, errNotPositive) && n == 0 && !strings.HasPrefix(fmt.Sprint(v.raw), "-") {
		return 0, nil
	}
	return d, err
}

var thousands = regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}\D`)

func (v value) size() (int64, error) {
	s, _ := v.raw.(string)
	s = strings.TrimSpace(s)
	size, err := humanize.ParseBytes(s)
	n, bare := v.integer()
	switch {
	case strings.Contains(s, ","):
		return 0, errors.New("is ambiguous with a comma; use a point for fractions and nothing between thousands")
	case thousands.MatchString(s):
		return 0, errors.New("is ambiguous with three digits after a point; write fewer, or use a smaller unit")
	case bare && n <= 0, err == nil && size == 0, strings.HasPrefix(s, "-"):
		return 0, errNotPositive
	case err != nil || !strings.HasSuffix(strings.ToUpper(s), "B"):
		return 0, errors.New("needs a number and a unit (B, kB, MB, GB, KiB, MiB or GiB)")
	}
	return int64(min(size, rules.Unlimited/4)), nil
}

// amount reads a number of entries or a size.
func (v value) amount() (rules.Amount, error) {
	if s, _ := v.raw.(string); strings.HasSuffix(strings.ToUpper(strings.TrimSpace(s)), "B") {
		n, err := v.size()
		return rules.Amount{Entries: rules.Unlimited, Bytes: n}, err
	}
	n, err := v.count()
	if err != nil && !errors.Is(err, errNotPositive) {
		err = errors.New("must be a whole number of entries, or a size with its unit")
	}
	return rules.Amount{Entries: n, Bytes: rules.Unlimited}, err
}

// list reads a list of texts, or one text.
func (v value) list() ([]string, error) {
	items, ok := v.raw.([]any)
	if !ok {
		items = []any{v.raw}
	}
	texts := make([]string, len(items))
	for i, item := range items {
		if texts[i], ok = item.(string); !ok {
			return nil, errors.New("must be text in quotes, or a list of such")
		}
	}
	return texts, nil
}

var escaped, notAGlob = regexp.MustCompile(`(?s)\\.`), regexp.MustCompile(`,|^[\s^]|[\s$]$`)

func (v value) globs() (globs rules.Globs, err error) {
	patterns, err := v.list()
	if slices.Contains(patterns, "") {
		return nil, errors.New("has an empty pattern")
	}
	for _, pattern := range patterns {
		if notAGlob.MatchString(escaped.ReplaceAllString(pattern, "x")) {
			return nil, errors.New(`has a comma, a blank at one end, or a regular expression's ^ or $, which a glob takes literally; ` +
				`if that is meant, put a backslash before it, in single quotes. Several patterns go in a list: ["a*", "b*"]. One is plain`)
		}
		globs = append(globs, rules.NewGlob(pattern))
	}
	return globs, err
}

func (v value) someGlobs() (rules.Globs, error) {
	globs, err := v.globs()
	if err == nil && len(globs) == 0 {
		err = errors.New("needs at least one pattern")
	}
	return globs, err
}
