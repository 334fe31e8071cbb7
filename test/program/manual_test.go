package program_test

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"streamguard/internal/config"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheManualAndTheHelpHaveEveryVerb(t *testing.T) {
	s := newSite(t, "")
	manual, err := os.ReadFile("../../docs/operating.md")
	require.NoError(t, err)
	verbs := regexp.MustCompile(`(?m)^  ([a-z]+(?: [a-z]+)?) [-<\[]`).FindAllStringSubmatch(s.verb(0, "--help"), -1)
	require.Len(t, verbs, 16)
	for _, verb := range verbs {
		assert.Contains(t, string(manual), "`"+verb[1])
		if verb[1] != "version" {
			assert.Contains(t, s.verb(0, verb[1]+" --help"), "Example")
		}
	}
}

func TestEveryExampleConfigLoadsAndEveryLinkLeadsSomewhere(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	top, _ := filepath.Glob("../../*.md")
	read := func(path string) string {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(data)
	}
	examples := []string{read("../../config.toml"), read("../../deploy/config.toml"),
		regexp.MustCompile(`(?s)config.toml: \|\n(.*?)\n---`).FindStringSubmatch(read("../../deploy/kubernetes.yaml"))[1]}
	for _, page := range append(pages, top...) {
		for _, block := range regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllStringSubmatch(read(page), -1) {
			examples = append(examples, block[1])
		}
		for _, link := range regexp.MustCompile(`\]\(([\w./]*)#?([\w-]*)\)`).FindAllStringSubmatch(read(page), -1) {
			target := read(filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page))))
			if link[2] != "" {
				assert.True(t, strings.Contains(strings.NewReplacer("'", "", ",", "", "-", " ").Replace(strings.ToLower(target)), "# "+strings.ReplaceAll(link[2], "-", " ")+"\n"), "%s: %s", page, link[0])
			}
		}
	}
	assert.Greater(t, len(examples), 6)
	for _, example := range examples {
		_, err := config.Parse("example", example)
		assert.NoError(t, err)
	}
}
