package program_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// When a rule is held, and what applies meanwhile.

// family makes the streams s0:x, s1:x and so on, with entries that are an hour old.
func (s *scene) family(streams, length, size int) {
	s.add("s0:x", length, ago(time.Hour), size)
	for i := 1; i < streams; i++ {
		s.direct("COPY", "s0:x", fmt.Sprintf("s%d:x", i))
	}
}

// total is the length of all streams.
func (s *scene) total() int {
	const summing = `
		local n = 0
		for _, key in ipairs(redis.call('SCAN', 0, 'COUNT', 10000, 'TYPE', 'stream')[2]) do n = n + redis.call('XLEN', key) end
		return n`
	n, err := s.redis.Eval(s.t.Context(), summing, nil).Int()
	require.NoError(s.t, err)
	return n
}

func (s *scene) isHeld(rule string) bool {
	_, metrics := s.get("/metrics")
	return strings.Contains(metrics, `streamguard_rule_held{rule="`+rule+`"} 1`)
}

// holds waits until rule r is held, and checks that the streams still have their total length.
func (s *scene) holds(total int) {
	s.t.Helper()
	redistest.Eventually(s.t, "the rule is held", func() bool {
		held := s.isHeld("r")
		require.Equal(s.t, total, s.total(), "the streams were cut")
		return held
	})
}

func (s *scene) awaitRelease(rule string) {
	s.t.Helper()
	redistest.Eventually(s.t, "the rule is no longer held", func() bool { return !s.isHeld(rule) })
}

type sweepTotals struct{ Removed, Deferred int }

func (s *scene) sweepOnce(flags string) (totals sweepTotals) {
	s.t.Helper()
	cmd := s.command(strings.Fields("sweep --json " + flags)...)
	out, err := cmd.Output()
	require.NoError(s.t, err, "%s", out)
	require.NoError(s.t, json.Unmarshal(out, &totals))
	return totals
}

// mistype starts under max_len 1000 with four streams of 900, and reloads to max_len 10, which is held.
func (s *scene) mistype(settings string) *redistest.Conn {
	s.t.Helper()
	s.configure(ruled("max_len = 1000" + settings))
	c := s.start()
	s.family(4, 900, 1)
	s.reloadTo(ruled("max_len = 10" + settings))
	s.holds(3600)
	return c
}

func TestAReloadThatWouldCutMostOfARulesStreamsIsHeld(t *testing.T) {
	tight, loose := ruled("max_len = 10"), ruleFor("loose", "*:x", "max_len = 1000")
	unrelated := ruleFor("unrelated", "other", "max_len = 10")
	four := func(s *scene) { s.family(4, 900, 1) }
	for name, reload := range map[string]struct {
		from, to string
		streams  func(*scene)
	}{
		"10 for 1000":         {ruled("max_len = 1000"), tight, func(s *scene) { s.family(40, 900, 1) }},
		"7m for 7d":           {ruled("max_age = '7d'"), ruled("max_age = '7m'"), four},
		"1MB for 1GB":         {ruled("max_bytes = '1GB'"), ruled("max_bytes = '1MB'"), func(s *scene) { s.family(3, 900, 3500) }},
		"few, but over 10MiB": {ruled("max_len = 1000"), ruled("max_len = 10\nexact = true"), func(s *scene) { s.family(2, 40, 250_000) }},
		"just over 1,000":     {ruled("max_len = 1000"), tight, func(s *scene) { s.family(2, 620, 1) }},
		"a group is 60% behind": {ruled("max_len = 1000"), tight, func(s *scene) {
			four(s)
			read := s.redis.XRangeN(s.t.Context(), "s0:x", "-", "+", 360).Val()[359].ID
			for i := range 4 {
				s.must(fmt.Sprintf("XGROUP CREATE s%d:x g %s", i, read))
			}
		}},
		"one stream among many": {ruled("max_len = 100_000"), ruled("max_len = 5000"), func(s *scene) {
			s.family(4, 5000, 1)
			s.add("s:long", 16_000, 1, 1)
		}},
		"a wider pattern, beside streams that lose nothing": {ruleFor("r", "s*:y", "max_len = 100"), ruled("max_len = 100"), func(s *scene) {
			four(s)
			for i := range 50 {
				s.add(fmt.Sprintf("s%d:y", i), 100, 1, 1)
			}
		}},
		"a new rule":           {unrelated, unrelated + tight, four},
		"another order":        {loose + tight, tight + loose, four},
		"an earlier rule gone": {loose + tight, tight, four},
		"an exclusion gone":    {ruled("max_len = 10\nexclude = ['*:x']"), tight, four},
		"a promise gone":       {ruled("max_len = 10\nmin_age = '7d'"), tight, four},
		"every database":       {ruled("max_len = 10\ndb = 1"), tight, four},
		"no longer observing":  {unrelated + ruled("max_len = 10\nmode = 'observe'"), unrelated + tight, four},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, reload.from)
			s.start()
			reload.streams(s)
			total := s.total()
			s.reloadTo(reload.to)
			s.holds(total)
			assert.Positive(t, s.sweepOnce("").Deferred)
			assert.Equal(t, total, s.total())
		})
	}
}

func TestAMilderReloadIsConfirmedByItself(t *testing.T) {
	for name, cut := range map[string]struct{ others, othersLength, length, limit int }{
		"under half of all":           {39, 900, 900, 500},
		"under 1,000 entries":         {1, 10, 990, 10},
		"under half of one":           {1, 10, 25_000, 13_000},
		"under 10,000 entries of one": {3, 4000, 12_000, 4000},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, sweeping+ruled("max_len = 100_000"))
			s.start()
			s.family(cut.others, cut.othersLength, 1)
			s.add("s", cut.length, 1, 1)
			s.reloadTo(sweeping + ruled(fmt.Sprint("max_len = ", cut.limit)))
			s.settlesAt("s", cut.limit)
			assert.False(t, s.isHeld("r"))
			assert.Empty(t, s.audited("defer"))
		})
	}
}

func TestAHoldIsReportedAndEndsWithTheMistake(t *testing.T) {
	s := newScene(t, "")
	s.mistype("")
	s.logsOneOf("held")
	s.shows("/", "needs attention", "held")
	assert.Contains(t, s.verb(0, "plan"), "held")
	assert.Equal(t, 4, strings.Count(s.verb(0, "plan --json"), `"deferred":true`))
	assert.Equal(t, sweepTotals{Deferred: 4}, s.sweepOnce(""))
	require.NotEmpty(t, s.audited("defer"))
	assert.Equal(t, "r", s.audited("defer")[0].Rule)
	alerts, err := os.ReadFile("../../deploy/alerts.yml")
	require.NoError(t, err)
	assert.Contains(t, string(alerts), `streamguard_problem{kind="rule_held"}`)

	s.reloadTo(sweeping + ruled("max_len = 800"))
	s.awaitRelease("r")
	s.settlesAt("s0:x", 800)
	s.shows("/", "is healthy")
}

func TestTheLastConfirmedLimitsApplyWhileARuleIsHeld(t *testing.T) {
	for name, settings := range map[string]string{"guarded": "", "injected": dropping} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "")
			c := s.mistype(settings)
			stillHeld := func(key string) {
				t.Helper()
				s.isAbout(1000, s.lengthAfter(c, key, 350))
				s.accepted(c, "XADD "+key+" MAXLEN 10 * f v")
				assert.Contains(t, c.Do("XTRIM "+key+" MAXLEN 10"), retention)
				assert.Equal(t, 1000, s.integer(s.accepted(c, "XTRIM "+key+" MAXLEN 1000", "XLEN "+key)))
			}
			stillHeld("s0:x")
			s.reloadTo(ruled("max_len = 10\nmax_trim = 50_000" + settings))
			stillHeld("s1:x")
			c = s.restart()
			s.holds(3800)
			stillHeld("s2:x")
		})
	}
}

func TestTheLastConfirmedLimitsApplyWhileARuleIsBeingJudged(t *testing.T) {
	for name, settings := range map[string]string{"guarded": "", "injected": dropping} {
		t.Run(name, func(t *testing.T) {
			s, tap := newTappedScene(t, ruled("max_len = 1000"+settings))
			c := s.start()
			s.family(4, 900, 1)
			pass := tap.stop(t, func(c tapped) bool { return c.is("SCAN") })
			s.reloadTo(ruled("max_len = 10" + settings))
			redistest.Eventually(t, "the pass has begun", pass.reached.Load)
			assert.Contains(t, c.Do("XTRIM s1:x MAXLEN 10"), retention)
			s.isAbout(1000, s.lengthAfter(c, "s0:x", 350))
			total := s.total()
			pass.release()
			s.holds(total)
		})
	}
}

func TestAHeldRuleWithNoPastRemovesOnlyWhatAProducerAsks(t *testing.T) {
	for name, settings := range map[string]string{"guarded": "", "injected": dropping} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, ruled("max_len = 200"+settings))
			s.family(10, 900, 1)
			c := s.start()
			s.holds(9000)
			assert.Equal(t, 1200, s.lengthAfter(c, "s0:x", 300))

			s.accepted(c, "XADD s1:x MAXLEN 500 * f v", "XADD s2:x MAXLEN 1 * f v")
			s.settlesAt("s1:x", 500)
			s.settlesAt("s2:x", 200)
			if settings != dropping {
				s.add("s:grouped", 900, 1, 1)
				s.must("XGROUP CREATE s:grouped g 300")
				s.accepted(c, "XADD s:grouped MAXLEN 200 * f v")
				s.settlesAt("s:grouped", 601)
			}
			assert.Equal(t, 1200, s.length("s0:x"))
		})
	}
}

func TestOnlyTheDrasticRuleOfAPolicyIsHeld(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000")+ruleFor("mild", "mild", "max_len = 1000"))
	s.start()
	s.family(4, 900, 1)
	s.add("mild", 900, 1, 1)
	s.reloadTo(sweeping + ruled("max_len = 10") + ruleFor("mild", "mild", "max_len = 500"))
	s.settlesAt("mild", 500)
	s.holds(3600 + s.length("mild"))
	assert.False(t, s.isHeld("mild"))
}

func TestAPassWhileRedisLoadsDoesNotCount(t *testing.T) {
	s, restartRedis := newSlowLoadingScene(t, sweeping+ruled("max_len = 10\ndb = 1"))
	s.family(4, 900, 1)
	s.must("SWAPDB 0 1")
	restartRedis(true)
	s.startListening()
	assert.Contains(t, s.client().Do("GET k"), "-LOADING")
	restartRedis(false)
	inDB1 := s.bypass()
	s.accepted(inDB1, "SELECT 1")
	redistest.Eventually(t, "the rule is held", func() bool {
		held := s.isHeld("r")
		require.Equal(t, ":900\r\n", inDB1.Do("XLEN s0:x"), "the stream was cut")
		return held
	})
}
