package program_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A refusal must do no harm.

const refused = -1

// A clientTrim is an XTRIM of 3,000 entries, of which the first 500 are two hours old and the rest a minute.
type clientTrim struct {
	clause  string // where %d stands for the ID of entry number minID, counting from 0
	minID   int64
	groupAt int64 // a group has acknowledged this many; with 0 there is none
	removes int
}

func (s *scene) checkTrims(trims ...clientTrim) {
	c, old, young := s.start(), ago(2*time.Hour), ago(time.Minute)
	s.add("model", 500, old, 1)
	s.add("model", 2500, young, 1)
	nth := func(n int64) int64 {
		if n < 500 {
			return old + n
		}
		return young + n - 500
	}
	for i, trim := range trims {
		key := fmt.Sprint("s:", i)
		s.must("COPY model " + key)
		if trim.groupAt > 0 { // its next entry is pending
			s.must(fmt.Sprint("XGROUP CREATE ", key, " g ", nth(trim.groupAt-1)), "XREADGROUP GROUP g c COUNT 700 STREAMS "+key+" >")
		}
		reply := c.Do("XTRIM " + key + " " + strings.Replace(trim.clause, "%d", fmt.Sprint(nth(trim.minID)), 1))
		if trim.removes == refused {
			assert.Contains(s.t, reply, retention, "%+v", trim)
		} else if assert.Equal(s.t, fmt.Sprintf(":%d\r\n", trim.removes), reply, "%+v", trim) && trim.removes > 0 {
			s.audits("client_remove", key, trim.removes)
		}
		assert.Equal(s.t, 3000-max(0, trim.removes), s.length(key), "%+v", trim)
	}
}

func impossibleTrims() []clientTrim {
	return []clientTrim{
		{clause: fmt.Sprint("MINID ", ago(-time.Hour)), removes: refused},
		{clause: fmt.Sprint("MINID ", time.Now().Unix()), removes: refused},
	}
}

func TestAnXTRIMThatIsOnlyHeldUpRunsAsFarAsIsSafe(t *testing.T) {
	for settings, trims := range map[string][]clientTrim{
		"max_len = 1000": {
			{clause: "MAXLEN 1000", groupAt: 450, removes: 450},
			{clause: "MAXLEN ~ 1000", groupAt: 400, removes: 400},
			{clause: "MINID %d", minID: 1500, groupAt: 650, removes: 650},
			{clause: "MAXLEN 2900", groupAt: 450, removes: 100},
			{clause: "MAXLEN 1000", removes: 2000},
		},
		"max_len = 1000\nmin_age = '1h'": {
			{clause: "MAXLEN 1000", removes: 500},
			{clause: "MINID %d", minID: 1500, removes: 500},
			{clause: "MAXLEN 1000", groupAt: 450, removes: 450},
		},
		"max_age = '1h'\nmin_len = 2800":                 {{clause: "MINID %d", minID: 400, removes: 200}},
		"max_len = 1000\nmin_len = 50\nallow = ['trim']": {{clause: "MAXLEN 0", removes: 2950}, {clause: "MAXLEN 0", groupAt: 7, removes: 7}},
	} {
		t.Run(settings, func(t *testing.T) { newScene(t, ruled(settings)).checkTrims(trims...) })
	}
}

func TestAnXTRIMThatContradictsTheLimitsIsRefusedOrClamped(t *testing.T) {
	for limit, clamped := range map[string][]clientTrim{
		"max_len = 1000": {
			{clause: "MAXLEN 10", removes: 2000},
			{clause: "MINID %d", minID: 2900, removes: 2000},
			{clause: "MAXLEN 0", groupAt: 450, removes: 450},
		},
		"max_age = '1h'": {
			{clause: "MINID %d", minID: 2900, removes: 500},
			{clause: "MAXLEN 10", removes: 500},
		},
	} {
		t.Run(limit+", clamp", func(t *testing.T) {
			newScene(t, ruled(limit+"\nunsafe_trim = 'clamp'")).checkTrims(append(impossibleTrims(), clamped...)...)
		})
		refusals := impossibleTrims()
		for _, trim := range clamped {
			trim.removes = refused
			refusals = append(refusals, trim)
		}
		t.Run(limit, func(t *testing.T) { newScene(t, ruled(limit)).checkTrims(refusals...) })
	}
}

func TestAQueuedXTRIMThatContradictsTheLimitsAbortsUnlessItIsClamped(t *testing.T) {
	s := newScene(t, ruled("max_len = 100\nunsafe_trim = 'refuse'"))
	c := s.start()
	s.add("s", 100, 1, 1)
	replies := c.Pipeline(inMulti("XTRIM s MAXLEN 10")...)
	assert.Contains(t, replies[1], retention)
	assert.Contains(t, replies[2], "-EXECABORT")

	s.reloadTo(ruled("max_len = 100\nunsafe_trim = 'clamp'"))
	assert.Equal(t, "*1\r\n:0\r\n", s.accepted(c, inMulti("XTRIM s MAXLEN 10")...))
	assert.Equal(t, 100, s.length("s"))

	s.configure(ruled("max_len = 100\nunsafe_trim = 'allow'"))
	assert.Contains(t, s.verb(1, "check"), "clamp")
}

func TestAStreamWhoseExpiryIsRefreshedLivesOnOnceItHasAGroup(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000"))
	c, refresh := s.start(), split("XADD s * f v; PEXPIRE s 200000")
	s.accepted(c, refresh...)
	s.must("XGROUP CREATE s g 0")
	for range 20 { // some within one millisecond
		s.accepted(c, refresh...)
	}
	for _, commands := range [][]string{refresh, inMulti(refresh...)} {
		s.must("PEXPIRE s 100000") // as if time had passed
		s.accepted(c, commands...)
		assert.Greater(t, s.integer(s.must("PTTL s")), 100_000)
	}
}

func TestAnExpiryOfWhatIsProtectedMayOnlyBePutOff(t *testing.T) {
	s := newScene(t, ruleFor("r", "promised", "max_len = 1000\nmin_len = 1")+ruleFor("others", "*", "max_len = 1000\nignore_groups = ['debug']"))
	c := s.start()
	s.must("XADD promised * f v", "XADD free * f v", "XGROUP CREATE grouped g 0 MKSTREAM", "XGROUP CREATE ignored debug 0 MKSTREAM")
	inSeconds := func(key string, n int64) []string {
		now := time.Now()
		return split(fmt.Sprintf("EXPIRE %[1]s %[2]d; PEXPIRE %[1]s %[2]d000; EXPIREAT %[1]s %[3]d; PEXPIREAT %[1]s %[3]d000", key, n, now.Unix()+n))
	}
	for key, protected := range map[string]bool{"promised": true, "grouped": true, "free": false, "ignored": false} {
		for _, ttl := range []struct {
			before  string
			asked   int64
			putsOff bool
		}{{"EXPIRE " + key + " 1000", 2000, true}, {"EXPIRE " + key + " 1000", 500, false}, {"PERSIST " + key, 2000, false}} {
			for _, expiry := range inSeconds(key, ttl.asked) {
				before := s.integer(s.must(ttl.before, "TTL "+key))
				want, wantReply := int(ttl.asked), ":1\r\n"
				if protected && !ttl.putsOff {
					want, wantReply = before, "-RETENTION"
				}
				assert.Contains(t, c.Do(expiry), wantReply, "%s after %s", expiry, ttl.before)
				assert.InDelta(t, want, s.integer(s.must("TTL "+key)), 100, "%s after %s", expiry, ttl.before)
			}
		}
	}
}

func TestAllowXDELLetsEntriesBeDeletedByIDAndNothingMore(t *testing.T) {
	s := newScene(t, ruled("max_len = 100\nmin_len = 5\nallow = ['xdel']"))
	c := s.start()
	s.needed()
	s.must("XADD s 151 f v")
	assert.Equal(t, ":2\r\n", c.Do("XDEL s 1 151"), "a pending one, and one that is unread and promised")
	assert.Equal(t, "*1\r\n:1\r\n", lastReply(c, inMulti("XDEL s 2")...))
	s.audits("client_remove", "s", 3)

	for _, command := range split("DEL s; SET s v; RENAME s x; EXPIRE s 100; FLUSHDB; XTRIM s MAXLEN 10; XGROUP DELCONSUMER s g c") {
		assert.Contains(t, c.Do(command), retention, command)
	}
	assert.Equal(t, ":0\r\n", c.Do("XTRIM s MAXLEN 100"))
	assert.Equal(t, 148, s.length("s"))
}

// Debezium takes any reply without Redis's own sentence to mean that the entry was stored.
func TestSTREAMFULLHasTheSentenceOfARedisThatIsOutOfMemory(t *testing.T) {
	s := newScene(t, ruled("max_len = 100\nmax_backlog = 10"))
	c := s.start()
	s.needed()
	s.awaitFull(c, "s")
	const full = `^-STREAMFULL rule r: [^\r\n]*OOM command not allowed when used memory > 'maxmemory'[^\r\n]*\r\n$`
	require.Regexp(t, full, c.Do("XADD s * f v"))
	replies := c.Pipeline(inMulti("XADD s * f v")...)
	assert.Regexp(t, full, replies[1])
	assert.Contains(t, replies[2], "-EXECABORT")
	assert.Equal(t, 150, s.length("s"))
}

func TestAnExpiryThatEndsAPipelineOfXADDsIsJudgedLikeAnyOther(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"))
	c := s.start()
	token := func(key, ttl string) []string { return c.Pipeline("XADD "+key+" * f v", "EXPIRE "+key+" "+ttl) }
	s.must("XGROUP CREATE s:queue g 0 MKSTREAM")
	for range 20 {
		assert.Equal(t, ":1\r\n", token("s:chat", "1000")[1])
		replies := token("s:queue", "1000")
		assert.Regexp(t, `^\$`, replies[0])
		assert.Regexp(t, "^-RETENTION", replies[1])
	}
	s.must("XGROUP CREATE s:chat g 0")
	assert.Equal(t, ":1\r\n", token("s:chat", "2000")[1])
	assert.Regexp(t, "^-RETENTION", token("s:chat", "10")[1])
	assert.Regexp(t, "^-RETENTION", lastReply(c, "PERSIST s:chat", "XADD s:chat * f v", "EXPIRE s:chat 3000"))
}
