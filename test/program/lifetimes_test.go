package program_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

func TestMaxIdleRemovesOnlyWhatIsFinished(t *testing.T) {
	s := newScene(t, sweeping+ruled("max_idle = '3s'"))
	c, blocked := s.start(), s.client()
	for _, key := range []string{"s-done", "s-unread", "s-pending", "s-waited", "s-written", "s-counter"} {
		id := map[bool]string{true: "1", false: "*"}[key == "s-counter"]
		s.must("XADD " + key + " " + id + " f v")
	}
	s.must("XGROUP CREATE s-done g $", "XGROUP CREATE s-unread g 0", "XGROUP CREATE s-pending g 0", "XREADGROUP GROUP g c STREAMS s-pending >", "XGROUP CREATE s-waited g $")
	blocked.Send("XREADGROUP GROUP g c BLOCK 0 STREAMS s-waited >")
	first := idsIn(s.must("XRANGE s-written - +"))[0]
	assert.Contains(t, c.Do("EXPIRE s-unread 100"), "max_idle")
	redistest.Eventually(t, "the finished have gone", func() bool {
		s.accepted(c, "XADD s-written * f v")
		return !s.exists("s-done") && !s.exists("s-counter")
	})
	assert.Len(t, idsIn(s.must("XRANGE s-written - "+first)), 1)
	s.must("XGROUP CREATE s-written keeps 0")
	s.sweeps(1)
	for _, key := range []string{"s-unread", "s-pending", "s-waited"} {
		assert.True(t, s.exists(key), key)
	}
	s.audits("retire", "s-done", 1)
	s.shows("/metrics", `streamguard_streams_removed_total{rule="r"} 2`)
	assert.Empty(t, s.redis.Keys(t.Context(), "streamguard:notes:*s-done*").Val())
}

func TestLifetimesShowInPlanAndObserveModeAndAreHeld(t *testing.T) {
	const limits = "max_idle = '1h'\ngroup_ttl = '1h'"
	s := newScene(t, ruled(limits+"\nmode = 'observe'"))
	s.add("s-idle", 2000, ago(day), 1)
	s.add("s-left", 10, ago(day), 1)
	s.must("XGROUP CREATE s-left gone 0")
	assert.Regexp(t, "(?s)s-left .*group gone would be destroyed.*max_idle would remove 1 whole stream", s.verb(0, "plan --fail-on-removal"))
	assert.Contains(t, s.verb(0, "explain s-idle"), "past max_idle")
	s.verb(0, "sweep")
	assert.True(t, s.firstAudited("retire").Observed && s.firstAudited("abandon").Observed)

	s.configure(ruled(limits))
	s.verb(1, "plan --fail-on-removal")
	assert.Contains(t, s.verb(0, "sweep"), "rule r is held")
	assert.Equal(t, 2010, s.total())
	assert.Contains(t, s.verb(0, "sweep --yes"), "removed at max_idle")
	assert.Equal(t, [2]bool{false, true}, [2]bool{s.exists("s-idle"), s.exists("s-left")})
}

func TestGroupTTLDestroysOnlyAnAbandonedGroup(t *testing.T) {
	s := newScene(t, sweeping+ruled("max_len = 100\ngroup_ttl = '3s'"))
	c, blocked := s.start(), s.client()
	s.must("XGROUP CREATE s dead 0 MKSTREAM", "XGROUP CREATE s slow 0", "XGROUP CREATE s2 caught-up 0 MKSTREAM", "XGROUP CREATE s3 blocked 0 MKSTREAM",
		"XADD s3 * f v", "XREADGROUP GROUP blocked c STREAMS s3 >")
	s.redis.Grant("optional")
	blocked.Send("XREADGROUP GROUP blocked c BLOCK 0 STREAMS s3 >")
	s.add("s", 20_000, ago(day), 1)
	s.must("XREADGROUP GROUP dead c COUNT 7 STREAMS s >")
	groups := func(key string) string { return s.must("XINFO GROUPS " + key) }
	redistest.Eventually(t, "the dead group has gone", func() bool {
		s.accepted(c, "XREADGROUP GROUP slow c COUNT 1 NOACK STREAMS s >")
		return !strings.Contains(groups("s"), "dead")
	})
	assert.Contains(t, groups("s"), "slow")
	s.sweeps(2)
	assert.Contains(t, groups("s2"), "caught-up")
	assert.Contains(t, groups("s3"), "blocked")
	line := s.firstAudited("abandon")
	assert.Equal(t, "dead", line.Group)
	assert.InDelta(t, 20_000, line.Entries, 100)
	assert.Contains(t, line.Error, "7 pending")
}

func TestDeleteAckedWaitsForEveryGroup(t *testing.T) {
	s := newScene(t, sweeping+ruled("delete_acked = true"))
	s.start()
	s.add("s", 300, 1, 1)
	s.add("s-no-group", 300, 1, 1)
	s.must(inMulti("XGROUP CREATE s a $", "XGROUP CREATE s b 200", "XREADGROUP GROUP b c COUNT 10 STREAMS s >", "XACK s b 201 202 204")...)
	redistest.Eventually(t, "what both have acknowledged has gone", func() bool { return s.length("s") <= 98 })
	s.sweeps(1)
	assert.Equal(t, [2]int{98, 300}, [2]int{s.length("s"), s.length("s-no-group")})
}

func TestHardMaxAgeOverridesGroupsAndReachesDeadLetters(t *testing.T) {
	const reclaim = "\n[rule.reclaim]\nmin_idle = '1h'\nmax_deliveries = 1"
	s := newScene(t, ruled("max_len = 1000"+reclaim))
	first := ago(2 * day)
	s.add("s", 100, first, 1)
	s.add("s", 5, 0, 1)
	s.must("XGROUP CREATE s g 0", "XREADGROUP GROUP g c COUNT 10 STREAMS s >", fmt.Sprint("XCLAIM s g c 0 ", first, " IDLE 7200000 JUSTID"))
	s.verb(0, "sweep")
	require.Equal(t, 1, s.length("streamguard:dead:{s}"))

	s.configure(ruled("hard_max_age = '1d'" + reclaim))
	assert.Contains(t, s.verb(0, "plan"), "group g would lose")
	s.verb(0, "sweep")
	assert.Equal(t, [3]int{5, 0, 0}, [3]int{s.length("s"), s.length("streamguard:dead:{s}"), int(s.redis.XPending(t.Context(), "s", "g").Val().Count)})
	s.verb(0, "sweep")
	losses := s.audited("loss")
	require.Len(t, losses, 1)
	assert.Equal(t, "g", losses[0].Group)
	assert.Contains(t, losses[0].Error, "hard_max_age")

	s.configure(ruled("hard_max_age = '1d'\nmin_age = '2d'"))
	assert.Contains(t, s.verb(1, "check"), "hard_max_age would erase what min_age promises")
}

func TestLossesAroundTheProxyAreReportedOnce(t *testing.T) {
	config := sweeping + ruled("max_len = 10_000") + ruleFor("promised", "p*", "max_len = 10_000\nmin_age = '1h'") + ruleFor("lossy", "l*", "max_len = 100"+dropping)
	s := newScene(t, config)
	c := s.start()
	s.add("s", 5000, 1, 1)
	s.add("p", 500, 0, 1)
	s.must("XGROUP CREATE s g 0", "XREADGROUP GROUP g c COUNT 10 NOACK STREAMS s >", "XGROUP CREATE l g 0 MKSTREAM", "XADD l * f v")
	s.sweeps(1)
	s.accepted(c, xadds("l", 1000)...)
	assert.True(t, s.firstAudited("loss").Allowed)
	s.shows("/", "is healthy")

	s.accepted(c, "EVAL return(redis.call('XTRIM',KEYS[1],'MAXLEN',990)) 1 s")
	s.must("XTRIM p MAXLEN 100")
	s.audits("loss", "s", 4000)
	s.audits("loss", "p", 400)
	s.shows("/metrics", `streamguard_entries_lost_total{rule="r"} 4000`, `streamguard_entries_lost_total{rule="lossy"} 0`, `streamguard_problem{kind="entries_lost",owner="",rule="promised"} 1`)
	s.shows("/", "4,000 entries that group g still needed", "that min_age still needed")
	s.restart()
	s.sweeps(1)
	s.audits("loss", "s", 4000)
}

func TestWhatIsDoneOnPurposeIsNoLoss(t *testing.T) {
	s := newScene(t, sweeping+ruled("max_len = 100\nmin_len = 50"))
	c := s.start()
	s.redis.Grant("verbs")
	for _, line := range []string{"purge s --before 500 --yes", "purge s 900 901 --yes", "purge s --where f=v --before 700 --yes", "release s g --yes", "purge s --yes"} {
		if !s.exists("s") {
			s.must("XGROUP CREATE s g 0 MKSTREAM")
			s.add("s", 1000, 1, 1)
			s.must("XREADGROUP GROUP g c COUNT 10 STREAMS s >")
			s.sweeps(1)
		}
		s.verb(0, line)
		s.sweeps(1)
	}
	s.accepted(c, "DEL s", "XADD s 1 f v", "XGROUP CREATE s g 0")
	s.sweeps(1)
	assert.Empty(t, s.audited("loss"))
}

func TestPurgeErasesEveryCopyAndKeepsTheValueOutOfTheAudit(t *testing.T) {
	s := newScene(t, ruled("max_len = 10\nexact = true"+archiving+"[rule.reclaim]\nmin_idle = '1h'\nmax_deliveries = 1"))
	s.redis.Grant("verbs")
	for _, key := range []string{"s:1", "s:2", "other"} {
		for i := 1; i <= 30; i++ {
			s.must(fmt.Sprintf("XADD %s %d n %d user %s", key, i, i, map[bool]string{true: "alice=x", false: "bob"}[i%5 == 0]))
		}
	}
	s.must("XGROUP CREATE s:1 g 24", "XREADGROUP GROUP g c STREAMS s:1 >", "XCLAIM s:1 g c 0 25 26 IDLE 7200000 JUSTID")
	s.verb(0, "sweep")
	s.must("DEL s:2")

	const purge = "purge --match s:* --where user=alice=x"
	assert.Contains(t, s.verb(0, purge), "Stream s:1: 2 of 10 entries would be removed, 1 pending IDs would be cleared, 1 dead letters and 4 archived entries would be removed")
	assert.Equal(t, 10, s.length("s:1"))
	assert.Contains(t, s.verb(0, purge+" --yes --json"), `"removed":2,"pending_cleared":1,"dead_letters_removed":1,"archived_removed":8,`)
	left := s.must("XRANGE s:1 - +") + s.verb(0, "dead list s:1") + s.verb(0, "archive read s:1") + s.verb(0, "archive read s:2")
	assert.NotContains(t, left+s.audit(), "alice")
	assert.Equal(t, 8+1+16+16, strings.Count(left, "bob"))
	assert.Equal(t, 30, s.length("other"))
	assert.Contains(t, s.audit(), `"where":"user"`)
	assert.NotEmpty(t, s.firstAudited("purge").User)
	s.verb(0, "archive verify")
	s.verb(2, "purge --yes")
	s.verb(2, "purge s:1 --where user")
	assert.Contains(t, s.verb(1, "purge absent"), "there is no stream absent")
}

func TestBeforeTakesADateOrADurationAndReleaseFreesAtOnce(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"))
	s.redis.Grant("verbs")
	s.verb(0, "sweep")
	s.must("XGROUP CREATE s g 0 MKSTREAM")
	for _, age := range []time.Duration{30 * day, 10 * day, time.Hour} {
		s.add("s", 1000, ago(age), 1)
	}
	assert.Contains(t, s.verb(0, "purge s --yes --before "+time.Now().Add(-20*day).Format(time.DateOnly)), "1000 of 3000 entries removed")
	assert.Contains(t, s.verb(0, "release s g --before 7d --yes"), "removed 1000 entries, and 1000 are left")
	line := s.firstAudited("purge")
	assert.Regexp(t, `^\d{13}-0 \d{13}-0$`, line.From+" "+line.Before)

	s.add("s-counter", 10, 1, 1)
	assert.Contains(t, s.verb(1, "purge s-counter --before 1d --yes"), "not timestamps")
	assert.Contains(t, s.verb(2, "purge s --before 2027-01"), "a date such as")
	assert.Equal(t, 10, s.length("s-counter"))
}
