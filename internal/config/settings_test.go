package config

import (
	"maps"
	"os"
	"regexp"
	"slices"
	"testing"
)

func TestTheManualHasEverySettingAndTheShippedConfigLoads(t *testing.T) {
	if _, err := Load("../../config.toml"); err != nil {
		t.Fatal(err)
	}
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range slices.Concat(slices.Collect(maps.Keys(topSettings)), slices.Collect(maps.Keys(ruleSettings)), slices.Collect(maps.Keys(reclaimSettings)),
		slices.Collect(maps.Keys(archiveSettings))) {
		if !regexp.MustCompile("(?m)^\\| (`\\w+`, )?`" + key + "`(, `\\w+`)? \\|").Match(manual) {
			t.Errorf("docs/configuration.md has no row for %s", key)
		}
	}
}
