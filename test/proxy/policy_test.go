package proxy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/audit"
)

func TestPromise2OnePolicy(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=1000\nunacked='drop'")
	c := r.dial()
	forms := [][2]string{
		{"XADD s * f v", "XADD s MAXLEN ~ 1000 LIMIT 100000 * f v"},
		{"xadd s maxlen 1 * f v", "xadd s MAXLEN ~ 1000 LIMIT 100000 * f v"},
		{"XADD s LIMIT 0 MaxLen ~ 999999 NoMkStream * f v", "XADD s MAXLEN ~ 1000 LIMIT 100000 NOMKSTREAM * f v"},
		{"XADD s MINID = 99999999999999 * MAXLEN 0", "XADD s MAXLEN ~ 1000 LIMIT 100000 * MAXLEN 0"},
		{"XADD s MAXLEN\x00x 0 * f v", "XADD s MAXLEN ~ 1000 LIMIT 100000 * f v"},
		{"XADD other MAXLEN 1 * f v", "XADD other MAXLEN 1 * f v"},
	}
	if r.redis.Knows("XIDMPRECORD") {
		forms = append(forms,
			[2]string{"XADD s IDMP MAXLEN 0 MINID 1 * f v", "XADD s MAXLEN ~ 1000 LIMIT 100000 IDMP MAXLEN 0 * f v"},
			[2]string{"XADD s MAXLEN 1 ACKED IDMPAUTO p * f v", "XADD s KEEPREF MAXLEN ~ 1000 LIMIT 100000 IDMPAUTO p * f v"})
	}
	for _, form := range forms {
		assert.Equal(t, form[1:], r.seen("XADD", func() { assert.Equal(t, byte('$'), c.Do(form[0])[0]) }))
	}
	assert.Equal(t, []string{"XADD s MAXLEN ~ 1000 LIMIT 100000 * f v"}, r.seen("XADD", func() {
		c.SendRaw(`"\x58ADD" s "MAX\x4cEN" 0 * f v` + "\r\n")
		c.Reply()
	}))

	for _, habit := range [][]string{
		repeat(3000, "XADD s MAXLEN 5000 * f v"),
		append(append([]string{"MULTI"}, repeat(3000, "XADD s MAXLEN 5 * f v")...), "EXEC"),
	} {
		c.Pipeline(habit...)
		r.settlesAt("s", 1000)
	}
}

func TestASingleProducerNeverSeesTheCapExceeded(t *testing.T) {
	t.Parallel()
	c := newRig(t, "max_len=5\nexact=true").dial()
	for i := range 50 {
		c.Do("XADD s * f v")
		require.Equal(t, fmt.Sprintf(":%d\r\n", min(i+1, 5)), c.Do("XLEN s"))
	}
}

func TestMaxTrimBoundsAnInjectedTrim(t *testing.T) {
	t.Parallel()
	for rule, want := range map[string]string{"": "XADD s MAXLEN ~ 10 LIMIT 200 * f v", "exact=true": "XADD s MAXLEN ~ 10 LIMIT 200 * f v"} {
		r := newRig(t, "max_len=10\nmax_trim=200\nunacked='drop'\n"+rule)
		r.must("ACL SETUSER streamguard -@scripting") // so that no other trim gets there first
		r.fill("s", 1000)
		assert.Equal(t, []string{want}, r.seen("XADD", func() { r.dial().Do("XADD s * f v") }))
	}
}

func TestRulesFollowTheDatabase(t *testing.T) {
	t.Parallel()
	c := newRig(t, "max_len=10\ndb=1").dial()
	const wipe = "XTRIM s MAXLEN 0"
	refused := func(commands ...string) bool {
		replies := c.Pipeline(append(commands, wipe)...)
		return strings.HasPrefix(replies[len(commands)], "-RETENTION")
	}
	assert.False(t, refused())
	assert.True(t, refused("SELECT 1"))
	assert.True(t, refused("SELECT 99"))
	assert.True(t, refused("MULTI", "SELECT 99"))
	assert.False(t, refused("DISCARD", "MULTI", "SELECT 0"))
	assert.True(t, refused("DISCARD"))
	assert.False(t, refused("MULTI", "SELECT 2", "EXEC"))
	c.Send("CLIENT REPLY SKIP", "SELECT 1")
	assert.True(t, refused())
	assert.False(t, refused("RESET"))
	assert.True(t, refused("HELLO 3", "SUBSCRIBE a", "SELECT 1"))
}

func TestNoSpellingGetsAroundThePolicy(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100")
	r.fill("s", 50)
	c := r.dial()
	for _, command := range []string{
		"XTRIM s MAXLEN 0", "xtrim s maxlen = 1", "XTRIM s LIMIT 100 MAXLEN ~ 0", "XTRIM s MAXLEN\x00 0", "XTRIM s MAXLEN ~\x00x 0",
		"XTRIM s MINID 2", "XTRIM s MINID +02", "XTRIM s MINID 1--01", "XTRIM s MINID 99\x00", "XTRIM s MINID 18446744073709551615",
		"XTRIM s MAXLEN 0 DELREF", "XTRIM s ACKED MINID 40", "XTRIM s MAXLEN ~ 100 LIMIT 0",
	} {
		assert.Regexp(t, `^-RETENTION rule r: [^\r\n]+\r\n$`, c.Do(command), command)
	}
	c.SendRaw(`"\x58TRIM" s "MAX\x4cEN" 0` + "\n")
	assert.Contains(t, c.Reply(), "-RETENTION")
	for i := range 500 {
		assert.Contains(t, c.Pipeline("XTRIM other MAXLEN 0", fmt.Sprint("XTRIM\x00", i, " s MAXLEN 0"))[1], "unknown command")
	}
	assert.Equal(t, 50, r.length("s"))
}

func TestARefusalKeepsItsPlaceAndAbortsATransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100")
	r.fill("s", 50)
	c := r.dial()
	for _, unsafe := range []string{"XTRIM s MAXLEN 0", "XTRIM s MINID 10"} {
		replies := c.Pipeline("SET n 0", unsafe, "INCR n", "MULTI", "INCR n", unsafe, "INCR n", "EXEC", "GET n")
		for i, start := range []string{"+OK", "-RETENTION", ":1", "+OK", "+QUEUED", "-RETENTION", "+QUEUED", "-EXECABORT", "$1\r\n1"} {
			assert.True(t, strings.HasPrefix(replies[i], start), "reply %d is %q", i, replies[i])
		}
	}
	lines := r.audited(audit.Refuse)
	require.Len(t, lines, 4)
	assert.Equal(t, auditLine{
		Action: "refuse", Key: "s", Rule: "r", Command: "XTRIM", Threshold: "MAXLEN 0", Client: c.LocalAddr().String(), User: "default", Count: 1,
		Error: "RETENTION rule r: MAXLEN 0 is under max_len; use MAXLEN 100 or more",
	}, lines[0])
}

func TestASafeTrimRunsAndReturnsTheTrueCount(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=3\nmax_trim=500")
	r.must("XADD s 1000-0 f v", "XADD s 2000-0 f v", "XADD s 2000-1 f v", "XADD s 3000-0 f v")
	r.fill("s2", 1000)
	c := r.dial()
	assert.Contains(t, c.Do("XTRIM s MINID = 2000-1"), "-RETENTION")
	assert.Equal(t, ":1\r\n", c.Do("XTRIM s MINID = 2000-0"))
	assert.Contains(t, c.Do("XTRIM s2 MAXLEN 3"), "max_trim")
	assert.Contains(t, c.Do("XTRIM s2 MINID 502"), "max_trim")
	assert.Equal(t, ":200\r\n", c.Do("XTRIM s2 MINID ~ 900 LIMIT 250"))
	assert.Equal(t, ":500\r\n", c.Do("XTRIM s2 MINID 701"))
	assert.Equal(t, "*2\r\n:290\r\n:10\r\n", c.Pipeline("MULTI", "XTRIM s2 MAXLEN 10", "XLEN s2", "EXEC")[3])
	assert.Equal(t, 1+200+500+290, removedIn(r.audited(audit.ClientRemove)))
}

func TestAllowTrimLetsATighterClauseHold(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100\nallow=['trim']")
	c := r.dial()
	for range 20 {
		c.Do("XADD s MAXLEN 5 * f v")
	}
	assert.Equal(t, ":5\r\n", c.Do("XLEN s"))
	c.Do(fmt.Sprint("XADD s MINID ", time.Now().Add(time.Hour).UnixMilli(), " * f v"))
	assert.Equal(t, ":6\r\n", c.Do("XLEN s"), "an impossible threshold does not hold")
	assert.Equal(t, ":6\r\n", c.Do("XTRIM s MAXLEN 0"))

	r.fill("s2", 50)
	r.must("XGROUP CREATE s2 g 30")
	c.Do("XADD s2 MAXLEN 5 * f v")
	eventually(t, "it holds short of the floor", func() bool { return r.length("s2") == 21 })
}
