package program_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// When a stream is full.

const defaultBacklog = 1_000_000

// awaitFull waits until writes to a stream are refused. Its own have too low an ID to be stored.
func (s *scene) awaitFull(c *redistest.Conn, key string) {
	s.t.Helper()
	redistest.Eventually(s.t, key+" is full", func() bool { return strings.HasPrefix(c.Do("XADD "+key+" 0-1 f v"), streamFull) })
}

// overTheDefault makes s a stream whose backlog, under max_len 1000, is over the default max_backlog.
func (s *scene) overTheDefault() {
	s.add("unruled", 1000+defaultBacklog+100, 0, 1)
	s.must("XGROUP CREATE unruled g 0", "RENAME unruled s")
}

func TestAFullStreamStaysFull(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000"))
	c := s.start()
	s.overTheDefault()
	stillFull := func(after string) {
		t.Helper()
		assert.Contains(t, c.Do("XADD s * f v"), streamFull, after)
	}
	s.awaitFull(c, "s")

	s.must("ACL SETUSER producer on >pw ~* +xadd", "SET text v")
	assert.Contains(t, lastReply(s.client(), "AUTH producer pw", "COPY text s"), "-NOPERM")
	stillFull("after a COPY that failed")
	c = s.restart()
	stillFull("after a restart")
	for _, settings := range []string{"max_len = 1000", "max_len = 1001", "max_len = 1001\nmax_age = '7d'", "max_len = 10"} {
		s.reloadTo(ruled(settings))
		stillFull("after a reload to " + settings)
	}
	c = s.restart()
	stillFull("after a start with a tighter cap")
}

func TestAHoldLiftsNoMaxBacklogThatWasInForce(t *testing.T) {
	s := newScene(t, "")
	c := s.mistype("\nmax_backlog = 500")
	s.must("XGROUP CREATE s0:x g 0")
	s.accepted(c, xadds("s0:x", 500)...) // the backlog is what lies past the confirmed cap
	assert.Contains(t, lastReply(c, xadds("s0:x", 1200)...), streamFull)
	assert.Contains(t, s.restart().Do("XADD s0:x * f v"), streamFull)
}

func TestTheFirstStartStopsNoProducerUntilItsBacklogIsConfirmed(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000"))
	s.overTheDefault()
	s.add("s:free", 3000, 1, 1)
	c := s.start()
	s.accepted(c, xadds("s", 100)...)
	redistest.Eventually(t, "the rule is held", func() bool { return s.isHeld("r") })

	s.sweepOnce("--yes")
	s.isAbout(1000, s.length("s:free"))
	c = s.restart()
	s.accepted(c, xadds("s", 100)...)
	assert.True(t, s.isHeld("r"), "a sweep confirms count, age and byte limits only")

	s.verb(0, "confirm r --yes")
	s.awaitFull(c, "s")
}

func TestAMaxBacklogThatIsSetAppliesFromTheFirstStart(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000\nmax_backlog = 500"))
	s.add("s", 1700, 1, 1)
	s.must("XGROUP CREATE s g 0")
	assert.Contains(t, s.start().Do("XADD s * f v"), streamFull)
	assert.False(t, s.isHeld("r"))
}

func TestFullIsDecidedFromWhatTheTrimLeavesAndWithoutFetchingEntries(t *testing.T) {
	for _, limits := range []string{"max_len = 100\nmax_backlog = 500", "max_bytes = '200kB'\nmax_backlog = '1MB'", "max_age = '1h'\nmax_backlog = 500"} {
		t.Run(limits, func(t *testing.T) {
			s := newScene(t, ruled(limits))
			c, old := s.start(), ago(day)
			s.add("s:stuck", 2000, old, 2000)
			s.must("COPY s:stuck s:nearly-done")
			s.direct("XGROUP", "CREATE", "s:stuck", "g", 0)
			s.direct("XGROUP", "CREATE", "s:nearly-done", "g", old+1799)
			s.must("CONFIG RESETSTAT")

			s.awaitFull(c, "s:stuck")
			s.accepted(c, "XADD s:nearly-done * f v")
			s.settlesAt("s:nearly-done", 201)
			sent := s.integer(s.redis.InfoMap(t.Context(), "stats").Item("Stats", "total_net_output_bytes"))
			assert.Less(t, sent, 500_000, "bytes that Redis sent, of 8,000,000 in the streams")
		})
	}
}

func TestEntriesInsideTheAgeLimitAreNoBacklog(t *testing.T) {
	s := newScene(t, ruled("max_age = '1h'\nmax_backlog = 500"))
	c := s.start()
	s.add("s", 10, ago(30*day), 1)
	s.add("s", 20_000, ago(30*time.Minute), 1)
	s.must("XGROUP CREATE s g 0")
	assert.Equal(t, 21_010, s.lengthAfter(c, "s", 1000))
}

func TestAPendingIDWhoseEntryIsGonePinsNothing(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000\nmax_backlog = 500"))
	streams := []struct{ key, pending, removal string }{
		{"s:one", "1", "XTRIM s:one MAXLEN 1"},
		{"s:many", "1499", "XTRIM s:many MAXLEN 1"},
		{"s:deleted", "1", "XDEL s:deleted 1"},
	}
	for _, stream := range streams {
		key := stream.key
		s.add(key, 1500, 1, 1)
		s.must("XGROUP CREATE "+key+" g 0", "XREADGROUP GROUP g crashed COUNT "+stream.pending+" STREAMS "+key+" >", stream.removal, "XGROUP SETID "+key+" g $")
	}
	c := s.start()
	for _, stream := range streams {
		key := stream.key
		for range 8 {
			s.accepted(c, xadds(key, 250)...)
			s.must("XGROUP SETID " + key + " g $")
		}
		s.isAbout(1000, s.lengthAfter(c, key, 100), key)
	}

	// One that is there still counts, behind however many that are not.
	first := s.redis.XRangeN(t.Context(), "s:many", "-", "+", 1).Val()[0].ID
	s.must("XCLAIM s:many g live 0 "+first+" FORCE", "XGROUP SETID s:many g $")
	before := s.length("s:many")
	require.Equal(t, before+250, s.lengthAfter(c, "s:many", 250))
}
