package program_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// The record of confirmed policies, which is all that outlives a proxy.

const policyRecord = "streamguard:policies"

func (s *scene) hasRecord() bool { return s.redis.Type(s.t.Context(), policyRecord).Val() == "hash" }

func (s *scene) awaitRecord() {
	s.t.Helper()
	redistest.Eventually(s.t, "the record is written", s.hasRecord)
}

// cutsUnasked checks that a cap of 10 is confirmed: a sweep cuts a long stream that is old.
func (s *scene) cutsUnasked(key string) {
	s.t.Helper()
	s.add(key, 12_000, 1, 1)
	require.Zero(s.t, s.sweepOnce("").Deferred)
	s.isAbout(10, s.length(key))
}

func TestAPolicyIsJudgedOnceAndKnownByItsContent(t *testing.T) {
	s := newScene(t, ruled("max_len = 10"))
	s.start()
	s.stop()
	s.cutsUnasked("s:by-cron")

	s.add("s:grown", 12_000, 1, 1)
	s.configure("# the same\n" + ruleFor("renamed", "s*", "max_len = '10'"))
	s.start()
	s.settlesAt("s:grown", 10)
	assert.Empty(t, s.audited("defer"))
	assert.Equal(t, []string{policyRecord}, s.redis.Keys(t.Context(), "streamguard:*").Val())
}

func TestASupersededPolicyIsJudgedAgain(t *testing.T) {
	s := newScene(t, ruled("max_len = 10"))
	s.start()
	s.stop()
	s.mistype("")
}

func TestObservingRulesRecordNothing(t *testing.T) {
	observing := ruled("max_len = 100_000\nmode = 'observe'")
	s := newScene(t, observing)
	s.start()
	s.sweepOnce("--yes")
	assert.False(t, s.hasRecord())

	enforcing := s.another(ruled("max_len = 10"))
	enforcing.start()
	s.restart()
	enforcing.cutsUnasked("s")
}

func TestTwoDeploymentsShareARedis(t *testing.T) {
	a := newScene(t, ruleFor("r", "a:*", "max_len = 10"))
	b := a.another(ruleFor("r", "b:*", "max_len = 10"))
	clientOfA := a.start()
	b.start()
	a.cutsUnasked("a:1")
	b.cutsUnasked("b:1")

	b.configure(ruleFor("r", "b:*", "max_len = 500"))
	b.isAbout(500, b.lengthAfter(b.restart(), "b:2", 750))
	a.cutsUnasked("a:2")
	a.isAbout(10, a.lengthAfter(clientOfA, "a:3", 750))
}

func TestAProxyThatMissedAReloadTrimsNoTighterThanTheNewerPolicy(t *testing.T) {
	for name, change := range map[string]struct {
		from, to string
		keeps    int // of 750 entries
	}{
		"a higher cap":          {"max_len = 100", "max_len = 500", 500},
		"a higher injected cap": {"max_len = 100" + dropping, "max_len = 500" + dropping, 500},
		"age in place of a cap": {"max_len = 100", "max_age = '1h'", 750},
		"a new promise":         {"max_len = 100" + dropping, "max_len = 100\nmin_age = '1h'" + dropping, 750},
		"groups are protected":  {"max_len = 100" + dropping, "max_len = 100", 750},
	} {
		t.Run(name, func(t *testing.T) {
			stale := newScene(t, sweeping+ruled(change.from))
			fresh := stale.another(ruled(change.from))
			c := stale.start()
			fresh.start()
			fresh.reloadTo(ruled(change.to))
			keeps := func(written int) int {
				stale.must("DEL s:x")
				if strings.Contains(change.from, dropping) { // a group would hold the others' streams whatever the cap
					stale.must("XGROUP CREATE s:x g 0 MKSTREAM")
				}
				return stale.lengthAfter(c, "s:x", written)
			}
			redistest.Eventually(t, "it has seen the newer policy", func() bool { return keeps(250) == 250 })

			stale.isAbout(change.keeps, keeps(750))
			c.Do("XTRIM s:x MAXLEN 100")
			stale.isAbout(change.keeps, stale.length("s:x"), "a client's trim")
		})
	}
}

func TestARunningProxyWritesTheRecordAgain(t *testing.T) {
	for name, loss := range map[string]string{"after a flush": "FLUSHALL", "at maxmemory": "CONFIG SET maxmemory 1; DEL " + policyRecord} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, ruled("max_len = 10"))
			s.start()
			s.awaitRecord()
			s.must(split(loss)...)
			s.awaitRecord()
			s.stop()
			s.must("CONFIG SET maxmemory 0")
			s.cutsUnasked("s")
		})
	}
}

func TestLosingTheRecordEndsNoHold(t *testing.T) {
	s := newScene(t, "")
	s.mistype("")
	s.must("DEL " + policyRecord)
	s.awaitRecord()
	c := s.restart()
	s.holds(3600)
	s.isAbout(1000, s.lengthAfter(c, "s0:x", 350), "the last confirmed limits were written again too")
}

func TestAHoldCanBeConfirmedAtMaxmemory(t *testing.T) {
	s := newScene(t, "")
	s.mistype("")
	s.must("CONFIG SET maxmemory 1")
	s.verb(0, "confirm r --yes")
	s.awaitRelease("r")
	s.sweepOnce("")
	s.settlesAt("s0:x", 10)
}

func TestAProxyThatMayNotWriteTheRecordJudgesAtEachStart(t *testing.T) {
	s := newScene(t, sweeping+ruled("max_len = 10"))
	s.underFirstACL()
	s.family(4, 900, 1)
	for i := range 4 {
		s.must(fmt.Sprintf("XGROUP CREATE s%d:x g 0", i))
	}
	c := s.start()
	s.isAbout(10, s.lengthAfter(c, "s:new", 250), "nothing would go at once, so the rule applies")
	assert.False(t, s.isHeld("r"))
	s.logsOneOf("+@write", "+hgetall", "+hset")
	s.stop()

	for i := range 4 {
		s.must(fmt.Sprintf("XGROUP SETID s%d:x g $", i))
	}
	total := s.total()
	s.start()
	s.holds(total)
	assert.False(t, s.hasRecord())
}
