//go:build limits

package program_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

func TestLimitsOfTheArchive(t *testing.T) {
	program, err := build(t.TempDir(), "-race=false")
	require.NoError(t, err)
	start := func(t *testing.T, settings string, prepare func(*scene)) (*scene, *gauge) {
		s := sceneFor(t, redistest.Start(t), settings+ruled("max_len = 1"+archiving))
		s.program = program
		s.verb(0, "sweep") // confirms the rule
		prepare(s)
		s.startListening() // the first sweep can be most of the work
		return s, newGauge(t, "the proxy", s.proxy)
	}
	const patience = 5 * time.Minute

	t.Run("entries of 100 MiB", func(t *testing.T) {
		value := strings.Repeat("0123456789abcdef", 100*mib/16)
		s, memory := start(t, "", func(s *scene) {
			for id := 1; id <= 3; id++ {
				s.direct("XADD", "s", id, "f", value)
			}
			s.must("XADD s 4 f v")
		})
		c := redistest.Client(t, &redis.Options{Addr: s.proxy.Addr})
		require.Eventually(t, func() bool { return s.length("s") == 1 }, patience, 50*time.Millisecond)
		entries, err := c.XRange(t.Context(), "s", "1", "+").Result()
		require.NoError(t, err)
		require.Len(t, entries, 4)
		assert.True(t, entries[0].Values["f"] == value && entries[2].Values["f"] == value)
		info, err := os.Stat(s.archiveFiles()[0])
		require.NoError(t, err)
		assert.Less(t, info.Size(), int64(mib), "it compresses well")
		assert.Less(t, memory.peak.Load(), int64(1000), "a few copies of one entry, in MiB")
	})

	t.Run("100,000 small streams", func(t *testing.T) {
		const streams = 100_000
		s, memory := start(t, "", func(s *scene) {
			for from := 0; from < streams; from += 10_000 {
				s.direct("EVAL", "for i = ARGV[1], ARGV[1] + 9999 do for id = 1, 3 do redis.call('XADD', 's' .. i, id, 'f', i) end end return 0", 0, from)
			}
		})
		began := time.Now()
		require.Eventually(t, func() bool {
			return strings.Contains(s.shows("/metrics"), fmt.Sprintf("streamguard_entries_archived_total{rule=\"r\"} %d\n", 2*streams))
		}, patience, time.Second)
		t.Log("archived in", time.Since(began))
		c := s.client()
		for i := 0; i < streams; i += 997 {
			assert.Equal(t, counting(1, 3), idsIn(c.Do(fmt.Sprint("XRANGE s", i, " 1 +"))))
		}
		assert.Less(t, memory.peak.Load(), int64(256))
	})

	t.Run("a reply of 500 MiB", func(t *testing.T) {
		s, memory := start(t, sweeping, func(*scene) {})
		for i := range 10 {
			s.add("s", 5000, int64(1+5000*i), 10<<10)
			require.Eventually(t, func() bool { return s.length("s") == 1 }, patience, 50*time.Millisecond)
		}
		assert.Len(t, redistest.Client(t, &redis.Options{Addr: s.proxy.Addr}).XRange(t.Context(), "s", "1", "+").Val(), 50_000)
		assert.Less(t, memory.peak.Load(), int64(256))
	})
}
