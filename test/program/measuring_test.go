package program_test

import (
	"encoding/json"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// Limits hold where the size or the age of entries is hard to tell.

const mebibyte = 1 << 20

func (s *scene) bytesOf(key string) int { return int(s.redis.MemoryUsage(s.t.Context(), key, 0).Val()) }

// reports checks that a sweep's note, the page, and the audit or the log say why a limit is not applied to a stream.
func (s *scene) reports(key string, why *regexp.Regexp) {
	s.t.Helper()
	var swept struct{ Reports []struct{ Key, Note string } }
	out, err := s.command("sweep", "--json", key).Output()
	require.NoError(s.t, err)
	require.NoError(s.t, json.Unmarshal(out, &swept))
	require.Len(s.t, swept.Reports, 1)
	require.Regexp(s.t, why, swept.Reports[0].Note)
	redistest.Eventually(s.t, "the page says why, and so does the audit or the log", func() bool {
		_, page := s.get("/")
		audited := slices.ContainsFunc(s.audited("doubt"), func(e auditedEvent) bool { return e.Key == key && why.MatchString(e.Error) })
		return why.MatchString(page) && (audited || why.MatchString(s.proxy.Log()))
	})
}

func TestMaxBytesHoldsWhateverTheOrderOfSizes(t *testing.T) {
	const limit, large = 10 * mebibyte, mebibyte - 1024 // which an allocator rounds up to no more
	type run struct{ n, size int }
	for name, runs := range map[string][]run{
		"small, then large":            {{15_000, 1}, {20, large}},
		"large, then small":            {{14, large}, {40_000, 1}},
		"large, then small, far under": {{2, large}, {60_000, 1}},
		"small, then large, far under": {{15_000, 1}, {2, large}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, ruled("max_bytes = '10MiB'"))
			c := s.start()
			for _, r := range runs {
				s.add("s:swept", r.n, 0, r.size)
			}
			s.must("COPY s:swept s:written")
			length, before := s.length("s:swept"), s.bytesOf("s:swept")
			s.accepted(c, "XADD s:written * f v")
			s.verb(0, "sweep s:swept")
			redistest.Eventually(t, "the write is followed by a trim", func() bool { return s.bytesOf("s:written") <= limit*12/10 })
			s.accepted(c, "XLEN s:written")

			for _, key := range []string{"s:swept", "s:written"} {
				if before < limit/2 {
					assert.GreaterOrEqual(t, s.length(key), length, key)
				} else {
					assert.InEpsilon(t, limit, s.bytesOf(key), 0.2, key)
				}
			}
		})
	}
}

func TestConsumersThatOutweighMaxBytesCostNoEntry(t *testing.T) {
	s := newScene(t, sweeping+ruled("max_bytes = '10MiB'"))
	c := s.start()
	s.add("unruled", 2000, 0, 1000)
	s.must("XGROUP CREATE unruled g $")
	s.direct("EVAL", "for i = 1, 100000 do redis.call('XGROUP', 'CREATECONSUMER', KEYS[1], 'g', string.format('worker-%036d', i)) end return 0", 1, "unruled")
	require.Greater(t, s.bytesOf("unruled"), 10*mebibyte)
	s.must("RENAME unruled s")

	assert.Equal(t, 2001, s.lengthAfter(c, "s", 1))
	s.verb(0, "sweep")
	require.Equal(t, 2001, s.length("s"))
	s.reports("s", regexp.MustCompile(`(?i)consumers`))
}

func TestCountAndAgeLimitsNeedNoMEMORYCommand(t *testing.T) {
	for name, options := range map[string][]string{"missing": {"--rename-command", "MEMORY", ""}, "denied": nil} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, ruleFor("aged", "aged", "max_age = '1h'")+ruled("max_len = 100\nmax_backlog = 500"), options...)
			if name == "denied" {
				s.must("ACL SETUSER " + redistest.User + " -memory")
			}
			c := s.start()
			s.add("aged", 300, ago(day), 1)
			s.add("aged", 50, ago(time.Minute), 1)
			s.add("s", 500, 1, 1)
			s.add("s:stuck", 700, 1, 1)
			s.must("XGROUP CREATE aged g $", "XGROUP CREATE s g $", "XGROUP CREATE s:stuck g 0")

			s.awaitFull(c, "s:stuck")
			s.isAbout(100, s.lengthAfter(c, "s", 100))
			s.verb(0, "sweep")
			assert.Equal(t, 50, s.length("aged"))
		})
	}
}

func TestAFirstIDThatIsNoTimestampTurnsNoLimitOff(t *testing.T) {
	for limits, keeps := range map[string]int{"max_age = '1h'": 300, "max_len = 100\nmin_age = '1h'": 300, "max_len = 500\nmin_age = '1h'": 500} {
		t.Run(limits, func(t *testing.T) {
			s := newScene(t, ruled(limits))
			s.start()
			s.must("XADD s 0-1 f v")
			s.add("s", 2000, ago(day), 1)
			s.add("s", 300, ago(time.Minute), 1)
			s.verb(0, "sweep")
			s.isAbout(keeps, s.length("s"))
		})
	}
}

func TestWhatCannotBeDatedIsReportedAndCountsAsBacklog(t *testing.T) {
	for name, first := range map[string]int64{"a month ahead": ago(-30 * day), "counters": 1} {
		for _, limits := range []string{"max_age = '1h'", "max_len = 100\nmin_age = '1h'"} {
			t.Run(name+", "+limits, func(t *testing.T) {
				s := newScene(t, sweeping+ruled(limits+"\nmax_backlog = 500"))
				c := s.start()
				if first > 1 {
					s.add("unruled", 300, ago(day), 1) // these can be dated, and go
				}
				s.add("unruled", 2000, first, 1)
				s.must("RENAME unruled s")
				s.settlesAt("s", 2000)
				s.reports("s", regexp.MustCompile(`(?i)\b(un)?dated?\b|timestamp|future|ahead`))
				s.awaitFull(c, "s")
				s.isAbout(2000, s.length("s"))
			})
		}
	}
}

func TestMaxLenAppliesToWhatCannotBeDatedWhereNoAgeIsPromised(t *testing.T) {
	s := newScene(t, ruled("max_len = 100\nmax_age = '1h'"))
	c := s.start()
	s.add("s", 1, ago(-30*day), 1)
	s.isAbout(100, s.lengthAfter(c, "s", 500))
}
