package audit_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "streamguard/internal/audit"
	"streamguard/rules"
)

func written(t *testing.T, record func(*Log)) []string {
	return writtenTo(t, filepath.Join(t.TempDir(), "audit.jsonl"), record)
}

func writtenTo(t *testing.T, path string, record func(*Log)) []string {
	log := Open(path)
	record(log)
	log.Close()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return strings.Split(strings.TrimSpace(string(data)), "\n")
}

func TestTheLineFormat(t *testing.T) {
	lines := written(t, func(l *Log) {
		l.Record(Event{
			Action: ClientRemove, Key: "a\n\xff", Rule: "r", Command: "XTRIM", Removed: 3, Client: "127.0.0.1:5", User: "u",
			Trim: rules.Trim{By: rules.ByLen, Len: 10, Approx: true, HasLimit: true, Limit: 100, Refs: rules.DelRef},
		})
	})
	require.Len(t, lines, 1)
	assert.Regexp(t, `^\{"time":"20[0-9T:.-]+Z","action":"client_remove","instance":"[^"]*:\d+",`, lines[0])
	_, rest, _ := strings.Cut(lines[0], `,"db"`)
	assert.Equal(t, `:0,"key":"a\\n\\xff","rule":"r","command":"XTRIM","threshold":"MAXLEN 10","exact":false,"limit":100,`+
		`"refs":"DELREF","removed":3,"client":"127.0.0.1:5","user":"u","count":1}`, rest)
}

func TestRepeatsAreFoldedAndStillAddUp(t *testing.T) {
	lines := written(t, func(l *Log) {
		for i := range 20_000 {
			l.Record(Event{Action: Trim, Key: "busy", Rule: "r", Removed: 2})
			l.Record(Event{Action: Refuse, Key: fmt.Sprint(i), Rule: "r", Client: fmt.Sprint("127.0.0.1:", i)})
		}
	})
	assert.Less(t, len(lines), 1100)
	var count, removed int
	for _, text := range lines {
		var line struct{ Count, Removed int }
		require.NoError(t, json.Unmarshal([]byte(text), &line))
		count, removed = count+line.Count, removed+line.Removed
	}
	assert.Equal(t, 40_000, count)
	assert.Equal(t, 40_000, removed)
}

func TestLinesWaitUntilTheFileCanBeWritten(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "later")
	log := Open(filepath.Join(dir, "audit.jsonl"))
	defer log.Close()
	log.Record(Event{Action: Refuse, Key: "held"})
	require.ErrorContains(t, log.Writable(), "audit_log")
	require.NoError(t, os.Mkdir(dir, 0o700))
	require.NoError(t, log.Writable())
	data, err := os.ReadFile(filepath.Join(dir, "audit.jsonl"))
	require.NoError(t, err)
	assert.Contains(t, string(data), `"key":"held"`)
}

func TestARotatedFileIsReplaced(t *testing.T) {
	path := filepath.Join(t.TempDir(), "audit.jsonl")
	lines := writtenTo(t, path, func(l *Log) {
		require.NoError(t, os.Rename(path, path+".1"))
		l.Record(Event{Action: Refuse, Key: "after"})
	})
	assert.Contains(t, lines[0], "after")
}
