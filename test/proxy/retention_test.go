package proxy_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/audit"
	"streamguard/rules"
	"streamguard/test/redistest"
)

// consume reads all that is new to a group of s straight from the server, acknowledges it, and
// returns the IDs.
func (r *rig) consume(group string, most int64) (ids []string) {
	read := r.redis.XReadGroup(r.t.Context(), &redis.XReadGroupArgs{Group: group, Consumer: "c", Streams: []string{"s", ">"}, Count: most, Block: -1})
	for _, stream := range read.Val() {
		for _, entry := range stream.Messages {
			ids = append(ids, entry.ID)
		}
		assert.NoError(r.t, r.redis.XAck(r.t.Context(), "s", group, ids...).Err())
	}
	return ids
}

func TestPromise3NoGroupLosesAnEntry(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100")
	r.fill("s", 1000)
	r.must("XGROUP CREATE s reading 0", "XREADGROUP GROUP reading c COUNT 700 STREAMS s >", "XGROUP CREATE s done $")
	for i := 1; i <= 700; i++ {
		if i != 401 {
			require.NoError(t, r.redis.XAck(t.Context(), "s", "reading", fmt.Sprint(i)).Err())
		}
	}
	r.produce("s", 2000)
	r.settlesAt("s", 2600)
	r.sweep()
	assert.Equal(t, 2600, r.length("s"), "the pending entry holds the floor")
	assert.Equal(t, ":0\r\n", r.dial().Do("XTRIM s MAXLEN 100"))

	r.must("XACK s reading 401")
	assert.Len(t, r.consume("reading", 0), 2300)
	assert.Len(t, r.consume("done", 0), 2000)
	r.produce("s", 1)
	r.settlesAt("s", 100)
}

func TestAGroupCreatedThroughTheProxyIsProtectedAtOnce(t *testing.T) {
	t.Parallel()
	for _, change := range [][]string{{"XGROUP CREATE s g 0"}, {"MULTI", "XGROUP CREATE s g 0", "XADD s * f v", "EXEC"}} {
		r := newRig(t, "max_len=1000\nexact=true")
		r.produce("s", 1000)
		r.dial().Pipeline(append(change, repeat(300, "XADD s * f v")...)...)
		r.sweep()
		assert.Equal(t, 1300+len(change)/4, r.length("s"))
	}
}

func TestAGroupCreatedAroundTheProxyLosesNothingAddedSince(t *testing.T) {
	t.Parallel()
	for _, maxLen := range []int{1, 10, 300} {
		r := newRig(t, fmt.Sprint("exact=true\nmax_len=", maxLen))
		r.produce("s", 1)
		r.must("XGROUP CREATE s g $")
		var producers sync.WaitGroup
		for i := range 8 {
			c := r.dial()
			if i%2 == 0 {
				c.Do("CLIENT TRACKING OFF") // keeps it off the lane
			}
			producers.Go(func() {
				for range 10 {
					c.Pipeline(repeat(20, "XADD s * f v")...)
				}
			})
		}
		producers.Wait()
		assert.Len(t, r.consume("g", 0), 1600, "max_len %d", maxLen)
	}
}

func TestAWriteThatMayRunLateCarriesNoTrim(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100")
	c := r.dial()
	assert.Equal(t, []string{"XADD s * f v", "XADD s * f v"}, r.seen("XADD", func() {
		c.Pipeline("MULTI", "XADD s MAXLEN 1 * f v", "EXEC", "BLPOP l 0.05", "XADD s * f v")
	}))
}

func TestASweepNoticesAGroupCreatedAroundTheProxy(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=1000\nexact=true")
	r.fill("s", 999)
	r.produce("s", 1)
	r.must("XGROUP CREATE s g 0")
	r.sweep()
	r.produce("s", 100)
	assert.Equal(t, 1100, r.length("s"))
}

func TestNothingThatWasKnownOutlivesRedis(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100")
	r.fill("s", 3000)
	r.must("XGROUP CREATE s g 0", "COPY s s2", "SAVE", "FLUSHDB")
	r.sweep()
	r.produce("s", 2)
	require.NoError(t, r.redis.Restart())
	eventually(t, "the snapshot is loaded", func() bool { return r.direct().Do("XLEN s") == ":3000\r\n" })
	assert.Equal(t, ".R", outcome(r.dial(), "XADD s * f v; DEL s2"))
	assert.Equal(t, 3001, r.length("s"))
}

func TestATTLThatWasAlreadySetIsReported(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100")
	r.dial().Pipeline("XADD s * f v", "EXPIRE s 1000", "XGROUP CREATE s g 0")
	assert.Contains(t, r.sweep()[0].Note, "PERSIST")
}

func TestAnAgeLimitFetchesNoEntryThatIsNotPastIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_age='1h'\nmin_age='1ms'")
	r.must("XADD s * f "+strings.Repeat("v", 1<<20), "CONFIG RESETSTAT")
	r.sweep()
	assert.Regexp(t, `^\d{1,5}$`, r.redis.InfoMap(t.Context(), "stats").Item("Stats", "total_net_output_bytes"))
}

func TestOptingOutOfProtection(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{"unacked='drop'", "ignore_groups=['debug-*']"} {
		r := newRig(t, "max_len=100\n"+rule)
		r.must("XGROUP CREATE s debug-1 0 MKSTREAM")
		r.produce("s", 1000)
		r.settlesAt("s", 100)
		require.NoError(t, redistest.Fill(r.redis.Client, "s", 1000, nil))
		r.sweep()
		r.settlesAt("s", 100)
	}
}

func TestAFullStreamRefusesWritesUntilRoomIsMade(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100\nmax_backlog=500")
	r.must("XGROUP CREATE s stuck 0 MKSTREAM")
	c := r.dial()
	for i := range 600 {
		require.Equal(t, byte('$'), c.Do(fmt.Sprint("XADD s ", 7+i, " f v"))[0])
	}
	assert.Equal(t, "-STREAMFULL rule r: the backlog is at max_backlog, which is to a stream what "+
		`"OOM command not allowed when used memory > 'maxmemory'" is to Redis; group stuck still needs entries from 7-0 on; `+
		"let it catch up, or free the stream with: streamguard release s stuck\r\n", c.Do("XADD s * f v"))
	assert.Contains(t, c.Pipeline("MULTI", "SET k v", "XADD s * f v", "EXEC")[3], "EXECABORT")
	assert.Equal(t, 600, r.length("s"))

	assert.Len(t, r.consume("stuck", 50), 50)
	eventually(t, "writes resume", func() bool { return c.Do("XADD s * f v")[0] == '$' })
}

func TestConcurrentWritesOvershootTheBacklogLittle(t *testing.T) {
	t.Parallel()
	for limit, most := range map[string]int{"2000": 3100, "'1MB'": 1100 + 1000} {
		r := newRig(t, "max_len=100\nmax_backlog="+limit)
		r.must("XGROUP CREATE s stuck 0 MKSTREAM")
		var producers sync.WaitGroup
		for i := range 20 {
			c, batch := r.dial(), repeat(500, "XADD s * f "+strings.Repeat("v", 1000))
			if i == 0 {
				batch = append(append([]string{"MULTI"}, repeat(5000, batch[0])...), "EXEC")
			}
			producers.Go(func() { c.Pipeline(batch...) })
		}
		producers.Wait()
		assert.LessOrEqual(t, r.length("s"), most, limit)
		assert.Greater(t, r.length("s"), (most-1000)*8/10, limit)
	}
}

func TestOnlyWhatIsPastTheAgeLimitIsBacklog(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_age='7d'\nmax_backlog=5000")
	for key, expired := range map[string]int{"s-healthy": 1, "s-full": 60_000} {
		r.fillAged(key, expired, 30*24*time.Hour)
		r.fillAged(key, 20_000, time.Hour)
		r.must("XGROUP CREATE " + key + " stuck 0")
	}
	r.sweep()
	r.produce("s-healthy", 10_000)
	assert.Contains(t, r.dial().Do("XADD s-full * f v"), "-STREAMFULL")
}

func TestWritesBehindABlockedCommandCountTowardTheBacklog(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100\nmax_backlog=1000")
	r.must("XGROUP CREATE s stuck 0 MKSTREAM")
	r.dial().Pipeline(append([]string{"BLPOP l 0.5"}, repeat(5000, "XADD s * f v")...)...)
	assert.LessOrEqual(t, r.length("s"), 2100)
}

func TestAnOpenTransactionDoesNotFillAStreamForOthers(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100\nmax_backlog=1000")
	r.must("XGROUP CREATE s stuck 0 MKSTREAM")
	for _, key := range []string{"s", "s-without-groups"} {
		write := "XADD " + key + " * f v"
		r.dial().Pipeline(append([]string{"MULTI"}, repeat(5000, write)...)...)
		c := r.dial()
		assert.Equal(t, "...", outcome(c, "MULTI; "+write+"; EXEC"), key)
		assert.Less(t, len(r.seen("XLEN", func() { c.Pipeline(repeat(200, write)...) })), 50, key)
	}
}

func TestEntriesDeletedBehindAStuckOneAreNoBacklog(t *testing.T) {
	t.Parallel()
	for _, whenFull := range []string{"reject", "drop"} {
		r := newRig(t, "max_age='1h'\nmax_backlog=31000\nwhen_full='"+whenFull+"'")
		r.fillAged("s", 30_000, 3*time.Hour)
		r.must("XGROUP CREATE s stuck 0")
		r.sweep()
		var deleted []string
		for _, entry := range r.redis.XRange(t.Context(), "s", "-", "+").Val()[3000:28_000] {
			deleted = append(deleted, entry.ID)
		}
		r.must("XDEL s " + strings.Join(deleted, " "))
		r.fillAged("s", 3000, 2*time.Hour)
		r.fillAged("s", 40_000, 30*time.Minute)
		r.sweep()
		r.produce("s", 1)
		assert.Equal(t, 48_001, r.length("s"), whenFull)
	}
}

func TestWhenFullDropLosesTheOldestAndAuditsIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100\nmax_backlog=500\nwhen_full='drop'")
	r.fill("s", 50)
	r.must("XGROUP CREATE s stuck $")
	r.produce("s", 3000)
	eventually(t, "the backlog is cut", func() bool { return r.length("s") == 600 })
	losses := r.audited(audit.Loss)
	assert.Equal(t, 2400, removedIn(losses), "the 50 that the group did not need are no loss")
	assert.Equal(t, "stuck", losses[0].Group)
}

func TestAgeAndThePromise(t *testing.T) {
	t.Parallel()
	for rule, want := range map[string]int{
		"max_age='1h'":                           131,
		"max_age='1h'\nmin_len=400":              400,
		"max_age='1h'\nmax_len=50\nexact=true":   50,
		"max_len=50\nexact=true\nmin_age='1h'":   131,
		"max_len=50\nexact=true\nmin_age='100d'": 881,
	} {
		r := newRig(t, rule)
		r.fillAged("s", 750, 2*time.Hour)
		r.fillAged("s", 130, time.Minute)
		r.produce("s", 1)
		eventually(t, rule, func() bool { return r.length("s") <= want })
		r.sweep()
		assert.Equal(t, want, r.length("s"), rule)
	}
}

func TestMaxBytes(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_bytes='1MB'")
	c, usage := r.dial(), func() int64 { return r.redis.MemoryUsage(t.Context(), "s", 0).Val() }
	c.Pipeline(repeat(5000, "XADD s * f "+strings.Repeat("v", 1000))...)
	eventually(t, "the stream fits", func() bool { return usage() < 1_100_000 })
	r.sweep()
	assert.Greater(t, usage(), int64(900_000))

	// Large entries at the head must not cost the small ones behind them.
	r.must(append([]string{"DEL s"}, repeat(20, "XADD s * f "+strings.Repeat("v", 100_000))...)...)
	require.NoError(t, redistest.Fill(r.redis.Client, "s", 5000, nil))
	r.sweep()
	assert.Less(t, usage(), int64(1_100_000))
	assert.Greater(t, r.length("s"), 5005)
}

func TestTheSweeperReachesEveryDatabaseAndFinishesExactly(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=10\nmax_trim=50", "--stream-node-max-entries", "0", "--stream-node-max-bytes", "0")
	r.fill("s", 3000)
	r.fill("ungoverned", 3000)
	r.must("SET string v", "COPY s s DB 7")
	assert.Len(t, r.sweep(), 2)
	r.settlesAt("s", 10)
	assert.Equal(t, fmt.Sprintf(":%d\r\n", r.length("s")), r.direct().Pipeline("SELECT 7", "XLEN s")[1])
	assert.Equal(t, 3000, r.length("ungoverned"))
	lines := r.audited(audit.Sweep)
	assert.Equal(t, 2*(3000-r.length("s")), removedIn(lines))
	assert.Equal(t, 50, lines[0].Removed, "max_trim")
}

func TestAgeIsNotAppliedToCounters(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_age='1s'\nmax_len=200")
	r.fill("s", 1000)
	assert.Contains(t, r.sweep()[0].Note, "not timestamps")
	assert.Equal(t, 200, r.length("s"), "the count limit still holds")
	r.sweep()
	assert.Len(t, r.audited(audit.Doubt), 1, "reported once")
}

func TestAFailedLookUpStopsRemovalsAndNotWrites(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=10")
	r.fill("s", 500)
	r.must("ACL SETUSER streamguard -xinfo")
	r.produce("s", 500)
	assert.Contains(t, r.dial().Do("XTRIM s MAXLEN 10"), "could not be looked up")
	assert.True(t, r.sweep()[0].Failed)
	assert.Equal(t, 1000, r.length("s"))

	r.must("ACL SETUSER streamguard +xinfo", "SCRIPT FLUSH")
	r.produce("s", 1)
	r.settlesAt("s", 10)
	assert.Contains(t, r.audited(audit.Doubt)[0].Error, "NOPERM")
}

func TestAMistypedLimitWipesOutNoHistory(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{"max_len=100", "max_len=100\nunacked='drop'", "max_age='1s'", "max_bytes='1kB'", "max_len=1\nmax_backlog=10\nwhen_full='drop'"} {
		r := newRig(t, rule)
		r.must("FLUSHALL") // with the record
		if r.fillAged("s", 50_000, time.Hour); r.config.Rules[0].DropWhenFull {
			r.must("XGROUP CREATE s g 0")
		}
		r.restart()
		r.produce("s", 1)
		assert.True(t, r.sweep()[0].Deferred, rule)
		r.produce("s", 1000)
		r.sweep()
		assert.Equal(t, 51_001, r.length("s"), rule)

		require.NoError(t, r.server.Record.Confirm(t.Context(), func(*rules.Rule) rules.Hold { return rules.Hold{} }))
		assert.False(t, r.sweep()[0].Deferred, rule)
		assert.Less(t, r.length("s"), 1200, rule)
		assert.Len(t, r.audited(audit.Defer), 1, rule)
	}
}

func TestTheSweeperRemovesNothingThatItCannotAudit(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=10")
	r.config.AuditLog = t.TempDir() // a folder cannot be written
	r.restart()
	r.fill("s", 500)
	assert.Contains(t, r.sweep()[0].Note, "audit_log cannot be written")
	assert.Equal(t, 500, r.length("s"))
	r.produce("s2", 500)
	r.settlesAt("s2", 10)
}

func TestEveryAcceptedEntryReachesAFastAndASlowGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=50\nexact=true\nallow=['trim']")
	r.dial().Pipeline("XGROUP CREATE s fast $ MKSTREAM", "XGROUP CREATE s slow $")
	const producers, rounds, depth = 6, 100, 20
	var running sync.WaitGroup
	accepted := make([][]string, producers)
	for i := range producers {
		c := r.dial()
		running.Go(func() {
			for range rounds {
				for _, reply := range c.Pipeline(repeat(depth, "XADD s MAXLEN 1 * f v")...) {
					accepted[i] = append(accepted[i], strings.Fields(reply)[1])
				}
				c.Do([]string{"XTRIM s MAXLEN 0", "XTRIM s MAXLEN ~ 500", "PING"}[i%3])
			}
		})
	}
	fast, slow := map[string]bool{}, map[string]bool{}
	for deadline := time.Now().Add(redistest.Patience); min(len(fast), len(slow)) < producers*rounds*depth && time.Now().Before(deadline); {
		for _, id := range r.consume("fast", 0) {
			fast[id] = true
		}
		r.sweep()
		for _, id := range r.consume("slow", 100) {
			slow[id] = true
		}
	}
	running.Wait()
	for _, ids := range accepted {
		for _, id := range ids {
			require.True(t, fast[id] && slow[id], "%s was lost", id)
		}
	}
	r.produce("s", 1)
	r.settlesAt("s", 1)
}
