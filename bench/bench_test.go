package main

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

func TestABorrowedServerIsLeftAsItWas(t *testing.T) {
	const password = "hunter2"
	// The user may do anything, so that only the benchmark's own restraint protects the server.
	server := redistest.Start(t, "--user", "app", "on", ">"+password, "~*", "&*", "+@all")
	theirs := []string{streamKey, "key:000000000001", "orders:" + streamKey}
	for _, key := range theirs {
		require.NoError(t, server.Set(t.Context(), key, "theirs", 0).Err())
	}
	adminCalls := func() []string { // Valkey makes some itself as it starts
		return regexp.MustCompile("cmdstat_(flush|config|acl).*").FindAllString(server.Info(t.Context(), "commandstats").Val(), -1)
	}
	atFirst := adminCalls()
	untouched := func(t *testing.T) {
		assert.ElementsMatch(t, theirs, server.Keys(t.Context(), "*").Val())
		for _, key := range theirs {
			assert.Equal(t, "theirs", server.Get(t.Context(), key).Val())
		}
		assert.Equal(t, atFirst, adminCalls())
	}
	url, dir := "redis://app:"+password+"@"+server.Addr, t.TempDir()
	base := options{Redis: url, Proxy: url, Prefix: "orders:", Rounds: 1, Scale: 0.001, Only: []string{"xadd-50"}}

	t.Run("after a run, which writes JSON and a chart", func(t *testing.T) {
		o := base
		o.Only = []string{"xadd-50*", "go-redis", "multi", "rule*", "group*", "xrange", "pubsub", "set", "idle", "sweep", "plan"}
		o.JSON, o.Chart = filepath.Join(dir, "run.json"), filepath.Join(dir, "run.svg")
		var table strings.Builder
		require.NoError(t, o.run(t.Context(), &table))
		untouched(t)
		assert.Contains(t, table.String(), "go-redis: skipped")
		assert.NotContains(t, table.String()+string(read(t, o.JSON))+string(read(t, o.Chart)), password)

		var saved report
		require.NoError(t, json.Unmarshal(read(t, o.JSON), &saved))
		assert.Positive(t, saved.Loads[0].Sides[0].Speed)
		var svg struct {
			Titles []string `xml:"g>text"`
		}
		require.NoError(t, xml.Unmarshal(read(t, o.Chart), &svg))
		assert.Contains(t, svg.Titles, saved.Loads[0].Title)

		again := options{Only: []string{"*"}, From: o.JSON, Chart: filepath.Join(dir, "again.svg")}
		require.NoError(t, again.run(t.Context(), io.Discard))
		assert.Equal(t, read(t, o.Chart), read(t, again.Chart))
	})

	// midRun starts a load that would not end, and breaks it once it has written.
	midRun := func(t *testing.T, disturb func(stream string, interrupt func())) error {
		o := base
		o.Scale = 1e4
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		ended := make(chan error, 1)
		go func() { ended <- o.run(ctx, io.Discard) }()
		var streams []string
		redistest.Eventually(t, "the load writes", func() bool {
			streams = server.Keys(ctx, "orders:*:"+streamKey).Val()
			return len(streams) > 0
		})
		disturb(streams[0], interrupt)
		return <-ended
	}
	t.Run("after an interrupt", func(t *testing.T) {
		assert.EqualError(t, midRun(t, func(_ string, interrupt func()) { interrupt() }), "interrupted")
		untouched(t)
	})
	t.Run("after a failure", func(t *testing.T) {
		assert.ErrorContains(t, midRun(t, func(stream string, _ func()) { server.Set(t.Context(), stream, "a string", 0) }), "WRONGTYPE")
		untouched(t)
	})
	t.Run("when the proxy leads elsewhere", func(t *testing.T) {
		o := base
		o.Proxy += "/1"
		assert.ErrorContains(t, o.run(t.Context(), io.Discard), "does not lead to")
		untouched(t)
	})
}

func read(t *testing.T, path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return content
}
