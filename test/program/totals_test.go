package program_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// kilobytes returns writes of 1 KiB each.
func kilobytes(key string, n int) []string {
	return slices.Repeat([]string{"XADD " + key + " * f " + strings.Repeat("v", 1024)}, n)
}

// floods writes to a stream until that is refused, and returns the refusal.
func (s *scene) floods(c *redistest.Conn, key string, mostKiB int, between func()) string {
	s.t.Helper()
	for range mostKiB / 100 {
		for _, reply := range c.Pipeline(kilobytes(key, 100)...) {
			if reply[0] == '-' {
				return reply
			}
		}
		between()
	}
	return "no refusal"
}

func TestANoisyTenantTakesNeitherRedisNorAQuietOneDown(t *testing.T) {
	for _, policy := range []string{"noeviction", "allkeys-lru"} {
		t.Run(policy, func(t *testing.T) {
			s := newScene(t, ruled("max_len = 100"), "--maxmemory", "24mb", "--maxmemory-policy", policy)
			s.must("XGROUP CREATE s-noisy stopped 0 MKSTREAM", "XGROUP CREATE s-next stopped 0 MKSTREAM", "XGROUP CREATE s-quiet g 0 MKSTREAM", "SET cached v")
			noisy, quiet := s.start(), s.client()
			keepsUp := func() {
				s.accepted(quiet, append(kilobytes("s-quiet", 20), "XREADGROUP GROUP g c NOACK STREAMS s-quiet >")...)
			}
			refusal := s.floods(noisy, "s-noisy", 40_000, keepsUp)
			assert.Regexp(t, "^-STREAMFULL .*max_total_backlog.*group stopped", refusal)
			assert.Contains(t, s.floods(noisy, "s-next", 40_000, keepsUp), streamFull, "a second backlog has no fresh allowance")
			for range 20 {
				keepsUp()
			}
			assert.Equal(t, "0", s.redis.InfoMap(t.Context(), "stats").Item("Stats", "evicted_keys"))
			assert.NotContains(t, s.redis.Info(t.Context(), "errorstats").Val(), "OOM")
			assert.Greater(t, s.length("s-noisy"), 8000, "nothing is dropped, and the limit waits until memory is short")
			s.shows("/", "needs attention", "max_total_backlog")
			assert.Contains(t, s.verb(0, "plan"), "raise max_total_backlog")
			assert.Contains(t, s.verb(0, "explain XADD s-noisy * f v"), "Refused: STREAMFULL")

			s.must("XGROUP SETID s-noisy stopped $")
			redistest.Eventually(t, "writes resume", func() bool { return noisy.Do("XADD s-noisy * f v")[0] == '$' })
		})
	}
}

func TestManyShortBacklogsTakeRedisNoFurther(t *testing.T) {
	const streams = 600
	s := newScene(t, ruled("max_len = 2"), "--maxmemory", "40mb", "--maxmemory-policy", "allkeys-lru")
	var writes []string
	for i := range streams {
		s.direct("XGROUP", "CREATE", fmt.Sprint("s", i), "stopped", 0, "MKSTREAM")
		writes = append(writes, fmt.Sprint("XADD s", i, " * f ", strings.Repeat("v", 5000)))
	}
	s.must("XGROUP CREATE s-quiet g 0 MKSTREAM")
	noisy, quiet := s.start(), s.client()
	for range 16 {
		noisy.Pipeline(writes...)
		s.accepted(quiet, slices.Concat([]string{"XREADGROUP GROUP g c NOACK STREAMS s-quiet >", "XADD s-quiet * f v", "XREADGROUP GROUP g c NOACK STREAMS s-quiet >"},
			kilobytes("s-quiet", 30), []string{"XREADGROUP GROUP g c NOACK STREAMS s-quiet >"})...)
	}
	assert.Equal(t, "0", s.redis.InfoMap(t.Context(), "stats").Item("Stats", "evicted_keys"))
	s.restart()
	s.awaitFull(s.client(), "s0") // a sweep counts them too
}

func TestACacheThatFillsRedisStopsNoSmallBacklog(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"), "--maxmemory", "24mb")
	s.must("SETRANGE cache 19000000 v", "XGROUP CREATE s stopped 0 MKSTREAM")
	assert.Equal(t, "no refusal", s.floods(s.start(), "s", 1000, func() {}))
}

func TestATotalBacklogAsASizeNeedsNoMaxmemoryAndHoldsAcrossProxies(t *testing.T) {
	config := sweeping + "max_total_backlog = '2MiB'\n" + ruled("max_len = 100\nwhen_full = 'drop'")
	s := newScene(t, config)
	s.must("XGROUP CREATE s1 stopped 0 MKSTREAM", "XGROUP CREATE s2 stopped 0 MKSTREAM")
	first, other := s.start(), s.another(config)
	second := other.start()
	s.accepted(first, kilobytes("s1", 1200)...)
	other.sweeps(1)
	assert.Contains(t, other.floods(second, "s2", 3000, func() {}), "max_total_backlog")
	assert.Less(t, s.length("s1")+s.length("s2"), 2700)
	assert.Equal(t, 1200, s.length("s1"), "it only refuses")
}

func TestAFirstStartHoldsTheDefaultTotalBacklog(t *testing.T) {
	s := newScene(t, ruled("max_len = 15_000"), "--maxmemory", "32mb")
	s.add("s", 25_500, 0, 1000)
	s.must("XGROUP CREATE s stopped 0")
	c := s.start()
	s.holds(25_500)
	s.accepted(c, xadds("s", 10)...)
	s.verb(0, "confirm r --yes")
	s.awaitFull(c, "s")
}

func TestABudgetTakesFromTheLargestFirst(t *testing.T) {
	s := newScene(t, ruled("max_total_bytes = '1MiB'"))
	s.verb(0, "sweep")
	for key, n := range map[string]int{"s-large": 2000, "s-medium": 800, "s-small": 100} {
		s.add(key, n, 0, 1000)
	}
	assert.Regexp(t, `r +3 +2,900 .* 1,[89]\d\d `, s.verb(0, "plan"))
	assert.Regexp(t, `r +1,[56]\d\d `, s.verb(0, "explain s-large"))
	s.verb(0, "sweep")
	fits := func() bool { return s.bytesOf("s-large")+s.bytesOf("s-medium")+s.bytesOf("s-small") < 1150<<10 }
	assert.True(t, fits())
	assert.Equal(t, 100, s.length("s-small"))
	assert.InDelta(t, s.length("s-medium"), s.length("s-large"), 40)
	assert.Greater(t, s.length("s-large"), 300)

	c := s.start()
	s.accepted(c, kilobytes("s-large", 3000)...)
	redistest.Eventually(t, "writes alone bring the trim", fits)
	assert.Equal(t, 100, s.length("s-small"))

	s.must("XGROUP CREATE s-large stopped 0")
	kept := s.length("s-large")
	assert.Regexp(t, "^-STREAMFULL .*max_total_bytes.*group stopped", s.floods(c, "s-large", 3000, func() {}))
	assert.Greater(t, s.length("s-large"), kept)
	s.accepted(c, kilobytes("s-small", 5)...)

	s.redis.Grant("verbs")
	s.verb(0, "release s-large stopped --yes")
	redistest.Eventually(t, "writes resume", func() bool { return c.Do(kilobytes("s-large", 1)[0])[0] == '$' })
	s.floods(c, "s-large", 3000, func() {})
	s.must("XGROUP DESTROY s-large stopped")
	redistest.Eventually(t, "writes resume", func() bool { return c.Do("XADD s-large * f v")[0] == '$' })
	assert.Greater(t, s.length("s-large"), 400, "a stream that is free again keeps its share")
}

func TestPlanAndSweepApplyABudgetToShortStreams(t *testing.T) {
	s := newScene(t, ruled("max_total_bytes = '450KiB'"))
	s.family(80, 30, 300)
	s.verb(1, "plan --fail-on-removal")
	assert.Greater(t, s.sweepOnce("--yes").Removed, 200) // on Redis 7.0 that is over half of them, which is held
}

func TestADrasticBudgetIsHeld(t *testing.T) {
	s := newScene(t, sweeping+ruled("max_total_bytes = '100KiB'"))
	s.family(4, 1000, 1000)
	s.start()
	s.holds(4000)
}

func TestABudgetSpansAClustersNodes(t *testing.T) {
	c := newCluster(t, sweeping+ruled("max_total_bytes = '600KiB'"))
	client, keys := c.client(""), []string{"s:a", "s:c", "s:d"}
	for i := range 1500 {
		require.NoError(t, client.Do(t.Context(), "XADD", keys[i%3], "*", "f", strings.Repeat("v", 1000)).Err())
	}
	for _, key := range keys {
		redistest.Eventually(t, key+" has its share", func() bool { return client.XLen(t.Context(), key).Val() < 240 })
		assert.Greater(t, client.XLen(t.Context(), key).Val(), int64(120))
	}
}

// stuck makes s a stream whose group has acknowledged all that c writes, but the first entry.
func (s *scene) stuck(c *redistest.Conn, batches int) (refusal string) {
	s.must("XGROUP CREATE s g 0 MKSTREAM", "XADD s 1 f stuck", "XREADGROUP GROUP g c STREAMS s >")
	for range batches {
		for _, reply := range c.Pipeline(append(xadds("s", 50), "XREADGROUP GROUP g c NOACK STREAMS s >")...) {
			if reply[0] == '-' {
				return reply
			}
		}
	}
	return ""
}

func TestOneStuckEntryStopsNoProducer(t *testing.T) {
	s := newScene(t, ruled("max_len = 100\nmax_backlog = 1000"))
	assert.Empty(t, s.stuck(s.start(), 100))
	assert.Contains(t, s.must("XRANGE s - + COUNT 1"), "stuck")
	assert.Less(t, s.length("s"), 1200)
	assert.GreaterOrEqual(t, s.length("s"), 101)

	roomy := sceneFor(t, redistest.Start(t), ruled("max_len = 100"))
	assert.Empty(t, roomy.stuck(roomy.start(), 20))
	assert.Equal(t, 1001, roomy.length("s"), "no holes are made unless writes would be refused")

	denied := sceneFor(t, redistest.Start(t), ruled("max_len = 100\nmax_backlog = 1000"))
	denied.must("ACL SETUSER streamguard -xdel")
	assert.Regexp(t, `^-STREAMFULL .*\+xdel`, denied.stuck(denied.start(), 100))
}

func TestAPromiseThatOutgrowsItsLimitsIsReported(t *testing.T) {
	s := newScene(t, sweeping+ruled("max_bytes = '20KiB'\nmin_age = '90d'"))
	s.accepted(s.start(), kilobytes("s", 200)...)
	s.shows("/", "needs attention", "min_age keeps more than the limits allow")
	assert.Contains(t, s.verb(0, "plan"), "min_age keeps more")
}

func TestReclaimIsolatesPoison(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000\n[rule.reclaim]\nmin_idle = '300ms'\nmax_deliveries = 3"))
	c := s.start()
	s.must("XGROUP CREATE s g 0 MKSTREAM")
	for i := 1; i <= 50; i++ {
		s.must(fmt.Sprint("XADD s ", i, " f ", map[bool]string{true: "poison", false: "sound"}[i == 20]))
	}
	done := 0
	redistest.Eventually(t, "nothing is pending", func() bool {
		if reply := c.Do("XREADGROUP GROUP g c COUNT 50 BLOCK 20 STREAMS s >"); !strings.Contains(reply, "poison") { // which crashes the consumer
			for _, id := range idsIn(reply) {
				done += s.integer(c.Do("XACK s g " + id))
			}
		}
		return s.redis.XPending(t.Context(), "s", "g").Val().Count == 0
	})
	assert.Equal(t, [2]int{49, 1}, [2]int{done, s.length("streamguard:dead:{s}")})
}
