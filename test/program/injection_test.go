package program_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// The two ways to apply a rule's MAXLEN: injected into XADD, and by the guarded trim.

func TestEveryXADDCarriesTheCapWhereTheRuleProtectsNothing(t *testing.T) {
	s, tap := newTappedScene(t, ruled("max_len = 1000"+dropping))
	s.must("XGROUP CREATE s g 0 MKSTREAM")
	tap.intercept(func(c tapped) {
		if c.is("SCAN") {
			time.Sleep(20 * time.Millisecond) // so that the first client is there before the rule is judged
		}
	})
	s.startListening()
	c := s.client()
	for _, commands := range [][]string{
		{"XADD s * f v"},
		{"XADD s MAXLEN 1 * f v", "XADD s MAXLEN ~ 5000 * f v", "XADD s MINID 1 * f v"},
		inMulti("XADD s * f v", "XADD s MAXLEN 1 * f v"),
		{"BLPOP list 0.01", "XADD s * f v"},
		xadds("s", 2500),
	} {
		s.accepted(c, commands...)
		sent := tap.xadds()
		require.Len(t, sent, strings.Count(strings.Join(commands, " "), "XADD"))
		for _, line := range slices.Compact(sent) {
			assert.Regexp(t, `^XADD s MAXLEN ~ 1000 (LIMIT \d+ )?\* f v$`, line, commands[0])
		}
	}
	s.isAbout(1000, s.length("s"))
}

func TestNoXADDCarriesATrimWhereTheRuleProtectsSomething(t *testing.T) {
	for name, settings := range map[string]string{"groups to come": "", "min_len": "min_len = 10" + dropping, "min_age": "min_age = '1ms'" + dropping} {
		t.Run(name, func(t *testing.T) {
			s, tap := newTappedScene(t, ruled("max_len = 100\n"+settings))
			c := s.start()
			s.accepted(c, "XADD s * f v")
			s.accepted(c, "XADD s MAXLEN 1 * f v", "XADD s MINID ~ 1 LIMIT 5 * f v")
			s.accepted(c, inMulti("XADD s MAXLEN ~ 5000 * f v")...)
			assert.Equal(t, xadds("s", 4), tap.xadds())
		})
	}
}

func TestTheExamplesShowBothKindsOfRule(t *testing.T) {
	for _, file := range []string{"config.toml", "README.md"} {
		t.Run(file, func(t *testing.T) {
			text, err := os.ReadFile("../../" + file)
			require.NoError(t, err)
			s, tap := newTappedScene(t, regexp.MustCompile("(?m)^\\[\\[rule\\]\\](?:[^`]|`[^`])*").FindString(string(text)))
			s.accepted(s.start(), "XADD logs:app * f v", "XADD orders:eu MAXLEN 1 * f v")
			assert.Regexp(t, `^XADD logs:app MAXLEN ~ \d+ .*; XADD orders:eu \* f v$`, strings.Join(tap.xadds(), "; "))
		})
	}
}

func TestTheGuardedTrimFollowsWritesAndAllThatItRemovesIsAudited(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"))
	c := s.start()
	for range 50 {
		s.accepted(c, xadds("s", 10)...)
	}
	s.settlesAt("s", 100)
	s.stop()
	s.audits("trim", "s", 500-s.length("s"))
}

func TestAClientSeesTheCapStraightAfterItsWrites(t *testing.T) {
	inXINFO := regexp.MustCompile(`length\r\n:(\d+)`)
	count := func(reply string) string { return fmt.Sprint(strings.Count(reply, "$1\r\nf\r\n")) }
	reads := map[string]func(reply string) string{
		"XLEN KEY":          func(reply string) string { return reply },
		"XRANGE KEY - +":    count,
		"XREVRANGE KEY + -": count,
		"XINFO STREAM KEY":  func(reply string) string { return inXINFO.FindStringSubmatch(reply)[1] },
	}
	for name, limit := range map[string]struct {
		settings     string
		writes, size int
		least, most  int
	}{
		"by count":       {"max_len = 100", 250, 1, 100, 199},
		"with a promise": {"max_len = 100\nmin_len = 10", 250, 1, 100, 199},
		"exactly":        {"max_len = 20\nexact = true", 21, 1, 20, 20},
		"by bytes":       {"max_bytes = '100KiB'", 25, 10_000, 7, 12},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, ruled(limit.settings))
			c := s.start()
			for read, lengthIn := range reads {
				key := "s:" + strings.Fields(read)[0]
				read = strings.Replace(read, "KEY", key, 1)
				writes := slices.Repeat([]string{"XADD " + key + " * f " + strings.Repeat("v", limit.size)}, limit.writes)
				sees := func(how string, commands ...string) {
					length := s.integer(lengthIn(s.accepted(c, commands...)))
					assert.True(t, limit.least <= length && length <= limit.most, "%s %s sees %d entries", read, how, length)
				}
				sees("in their pipeline", append(writes, read)...)
				s.accepted(c, writes...)
				sees("after their replies", read)
				sees("after their transaction", append(inMulti(writes...), read)...)
			}
		})
	}
}

func TestAnXADDFarFromMaxBacklogWaitsForNoLookUp(t *testing.T) {
	for name, stream := range map[string]struct {
		settings string
		grouped  bool
		met      bool // one that the proxy has never met may be near max_backlog
	}{
		"injected":       {settings: dropping},
		"guarded":        {met: true},
		"behind a group": {met: true, grouped: true},
	} {
		t.Run(name, func(t *testing.T) {
			s, tap := newTappedScene(t, ruled("max_len = 20"+stream.settings))
			c, keys := s.start(), strings.Fields("s:1 s:2 s:3 s:4 s:5") // so that even short waits add up to a time-out
			for _, key := range keys {
				if stream.grouped {
					s.must("XGROUP CREATE " + key + " g 0 MKSTREAM")
				}
				if stream.met {
					s.lengthAfter(c, key, 1)
				}
			}
			lookUps := tap.stop(t, func(c tapped) bool { return c.own && slices.ContainsFunc(keys, c.names) })
			for _, key := range keys {
				s.accepted(c, xadds(key, 130)...)
				s.accepted(c, xadds(key, 1)...)
				s.accepted(c, inMulti(xadds(key, 1)...)...)
			}
			assert.False(t, lookUps.givenUp.Load(), "a write waited until a look-up had timed out")
		})
	}
}

func TestANewGroupLosesNothingWhereverItIsMade(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000"))
	c := s.start()
	for key, maker := range map[string]*redistest.Conn{"s:direct": s.bypass(), "s:other-proxy": s.another(ruled("max_len = 1000")).start()} {
		s.add(key, 999, 0, 1)
		s.accepted(c, xadds(key, 1)...)
		s.accepted(maker, "XGROUP CREATE "+key+" g 0")
		assert.Equal(t, 2000, s.lengthAfter(c, key, 1000), key)
	}
}

func TestOneXADDRemovesNoMoreThanMaxTrimHoweverLargeTheNodes(t *testing.T) {
	for name, settings := range map[string]string{"injected": dropping, "injected exactly": "\nexact = true" + dropping, "guarded": ""} {
		t.Run(name, func(t *testing.T) {
			s, tap := newTappedScene(t, ruled("max_len = 1000\nmax_trim = 10_000"+settings), "--stream-node-max-entries", "1000")
			c := s.start()
			s.add("twin", 59_000, 0, 1)
			s.must("COPY twin s")
			s.accepted(c, "XADD s * f v")
			// Other trims may follow on s, so the XADD that Redis got is measured on its twin.
			s.must(strings.Replace(tap.xadds()[0], "XADD s ", "XADD twin ", 1))
			assert.LessOrEqual(t, 59_001-s.length("twin"), 10_000)
		})
	}
}
