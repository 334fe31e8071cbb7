package program_test

import (
	"bytes"
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// Before 6.2.7, an exact MINID empties a node whose IDs span over 24.8 days.
func TestATrimStopsInsideANodeThatSpansAMonth(t *testing.T) {
	s := newScene(t, ruleFor("aged", "aged", "max_age = '1d'")+ruled("max_len = 10"))
	s.redis.Grant("verbs")
	c, young := s.start(), ago(time.Minute)
	spanning := func(key string) {
		s.add(key, 1, ago(30*day), 1)
		s.add(key, 14, young, 1)
		s.must(fmt.Sprint("XGROUP CREATE ", key, " g ", young+3)) // ten are unread
	}
	for i, clause := range []string{"MAXLEN 10", fmt.Sprint("MINID ", young+4)} {
		alone, queued := fmt.Sprint("s:alone:", i), fmt.Sprint("s:queued:", i)
		spanning(alone)
		assert.Equal(t, ":5\r\n", c.Do("XTRIM "+alone+" "+clause), clause)
		assert.Equal(t, 10, s.length(alone), clause)

		spanning(queued)
		s.accepted(c, inMulti("XTRIM "+queued+" "+clause)...)
		assert.GreaterOrEqual(t, s.length(queued), 10, "%s in a transaction", clause)
	}

	spanning("aged")
	s.verb(0, "sweep aged")
	assert.Equal(t, 14, s.length("aged"))
	spanning("s:purged")
	s.verb(0, fmt.Sprint("purge s:purged --yes --before ", young+4))
	assert.Equal(t, 10, s.length("s:purged"))
}

// Before 6.2.5, a trim can overrun its LIMIT.
func TestNothingIsEnforcedOnARedisThatIsTooOld(t *testing.T) {
	s, tap := newTappedScene(t, ruled("max_len = 100"))
	version := regexp.MustCompile(`(redis_version:|version\r\n\$\d\r\n)\d\.\d\.`)
	disguise := func(replies []byte) []byte {
		return version.ReplaceAll(bytes.ReplaceAll(replies, []byte("valkey"), []byte("hidden")), []byte("${1}6.0."))
	}
	tap.editReplies.Store(&disguise)
	s.add("s", 500, 1, 1)
	out, _ := s.command("sweep").CombinedOutput() // what it did matters, and not its status
	assert.Regexp(t, `\b6\.0\.\d`, string(out))
	assert.Equal(t, 500, s.length("s"))
}
