package program_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// How an operator ends a hold.

// follows waits until the proxy holds a new stream to a cap of 10, which takes no sweep.
func (s *scene) follows(key string) {
	s.t.Helper()
	c := s.client()
	redistest.Eventually(s.t, "the confirmed limit applies", func() bool { return s.lengthAfter(c, key, 120) < 110 })
	s.awaitRelease("r")
}

func TestConfirmPreviewsAndThenEveryProxyFollows(t *testing.T) {
	s := newScene(t, "")
	s.mistype("")
	second := s.another(ruled("max_len = 10"))
	second.start()
	second.holds(3600)

	assert.Contains(t, s.verb(0, "confirm r"), "--yes")
	preview, err := s.command("confirm", "r", "--json").Output()
	require.NoError(t, err)
	assert.True(t, json.Valid(preview), "%s", preview)
	assert.Contains(t, s.verb(1, "confirm nonesuch --yes"), "nonesuch")
	assert.Equal(t, sweepTotals{Deferred: 4}, s.sweepOnce(""))
	assert.Empty(t, s.audited("confirm"))

	s.verb(0, "confirm r --yes")
	require.Len(t, s.audited("confirm"), 1)
	assert.Equal(t, "r", s.audited("confirm")[0].Rule)
	s.follows("s:first")
	second.follows("s:second")
	assert.Zero(t, s.sweepOnce("").Deferred)
	s.settlesAt("s0:x", 10)
}

func TestConfirmIsForOneRule(t *testing.T) {
	s := newScene(t, ruleFor("first", "s[01]:x", "max_len = 10")+ruled("max_len = 10"))
	s.family(4, 900, 1)
	s.start()
	s.holds(3600)
	s.verb(0, "confirm first --yes")
	s.awaitRelease("first")
	assert.Equal(t, 2, s.sweepOnce("").Deferred)
	s.settlesAt("s0:x", 10)
	assert.Equal(t, 900, s.length("s2:x"))
	assert.True(t, s.isHeld("r"))
}

func TestBareSweepYesConfirmsCountAgeAndByteLimits(t *testing.T) {
	for _, limit := range []string{"max_len = 10", "max_age = '7m'", "max_bytes = '1kB'"} {
		t.Run(limit, func(t *testing.T) {
			s := newScene(t, ruled(limit))
			s.family(4, 900, 1)
			s.start()
			s.holds(3600)
			assert.Zero(t, s.sweepOnce("--yes").Deferred)
			assert.Less(t, s.total(), 4*110)
			assert.NotEmpty(t, s.audited("confirm"))
			s.awaitRelease("r")

			s.must("DEL s0:x s1:x s2:x s3:x")
			s.family(4, 900, 1)
			s.sweepOnce("")
			assert.Less(t, s.total(), 4*110, "it need not be told again")
		})
	}
}

func TestSweepYesWithAKeyCutsThatStreamAndConfirmsNothing(t *testing.T) {
	s := newScene(t, "")
	c := s.mistype("")
	assert.Zero(t, s.sweepOnce("s0:x").Removed)
	s.sweepOnce("--yes s0:x")
	s.isAbout(10, s.length("s0:x"))

	assert.Equal(t, sweepTotals{Deferred: 4}, s.sweepOnce(""))
	assert.Equal(t, 901, s.lengthAfter(c, "s1:x", 1))
	assert.True(t, s.isHeld("r"))
	assert.Empty(t, s.audited("confirm"))
}

func TestSweepYesDoesNotGuessAmongDatabases(t *testing.T) {
	s := newScene(t, ruled("max_len = 10"))
	s.add("s", 12_000, 1, 1)
	s.must("COPY s s DB 3")
	lengths := func() [2]int { return [2]int{s.length("s"), s.integer(s.must("SELECT 3", "XLEN s"))} }
	out, err := s.command(strings.Fields("sweep --yes s")...).CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(out), "--db")
	require.Equal(t, [2]int{12_000, 12_000}, lengths())

	s.sweepOnce("--yes --db 3 s")
	assert.Equal(t, 12_000, lengths()[0])
	s.isAbout(10, lengths()[1])
}
