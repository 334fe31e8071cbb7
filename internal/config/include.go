package config

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"streamguard/rules"
)

var globSigns = regexp.MustCompile(`[*?[\\]`)

// Literal returns the pattern that matches a path.
func Literal(path string) string { return globSigns.ReplaceAllString(path, `\$0`) }

// Files returns patterns for those that a reload reads, beside the config itself.
func (c *Config) Files() []string {
	patterns := slices.Clone(c.Include)
	for _, file := range slices.Concat([]*string{&c.PasswordFile}, c.ListenTLS.files(), c.UpstreamTLS.files()) {
		if *file != "" {
			patterns = append(patterns, Literal(*file))
		}
	}
	return patterns
}

// Matching returns the files that patterns name, each once: in the order of the patterns, and then
// of their names. As in a shell, a star passes over hidden files, which editors leave.
func Matching(patterns ...string) (paths []string) {
	seen := map[string]bool{}
	for _, pattern := range patterns {
		found, _ := filepath.Glob(pattern) // a malformed one matches nothing, which include reports
		for _, path := range found {
			if !seen[path] && (filepath.Base(path)[0] != '.' || filepath.Base(pattern)[0] == '.') {
				paths, seen[path] = append(paths, path), true
			}
		}
	}
	return paths
}

// include adds the rules of the included files.
func (r *reader) include(c *Config) {
	main, at := r.source, place{topLevel, "include"}
	for i, pattern := range c.Include {
		c.Include[i] = beside(Literal(main.path), pattern)
		if Matching(c.Include[i]) == nil { // a slip or a missing mount would leave streams with no rule
			r.wrong(at, "include finds no file for %s; correct it, or add a file there that holds only a comment", rules.Quote(pattern))
		}
	}
	own, _ := os.Stat(main.path)
	for _, path := range Matching(c.Include...) {
		info, _ := os.Stat(path)
		text, err := readText(path)
		switch {
		case os.SameFile(info, own):
		case err != nil:
			r.wrong(at, "cannot read an included file: %v", err)
		case strings.TrimSpace(text) == "":
			r.wrong(at, "the included file %s is empty, as if it were cut off; put a comment in it, or remove it", rules.Quote(path))
		default:
			top, tables, _ := r.open(path, text)
			for _, key := range slices.Sorted(maps.Keys(top)) {
				r.wrong(place{topLevel, key}, "an included file holds only rules; put %s below a [[rule]] line, or in %s", rules.Quote(redact(key)), main.path)
			}
			r.addRules(c, tables)
			r.source = main
		}
	}
}
