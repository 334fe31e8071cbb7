package proxy_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/audit"
	"streamguard/internal/reclaim"
	"streamguard/test/redistest"
)

const reclaiming = "max_len=100000\n[rule.reclaim]\nmin_idle='1h'\n"

// strand leaves the entries 1 to n of key pending in group g, with a consumer that is gone.
func (r *rig) strand(key string, n int) {
	r.fill(key, n)
	r.must("XGROUP CREATE "+key+" g 0", "XREADGROUP GROUP g crashed STREAMS "+key+" >")
}

// age makes the entries from first to last two hours idle, after that many deliveries.
func (r *rig) age(key string, first, last, deliveries int) {
	command := "XCLAIM " + key + " g crashed 0"
	for id := first; id <= last; id++ {
		command += fmt.Sprint(" ", id)
	}
	r.must(fmt.Sprint(command, " IDLE 7200000 RETRYCOUNT ", deliveries, " JUSTID"))
}

func (r *rig) pending(key string) []redis.XPendingExt {
	return r.redis.XPendingExt(r.t.Context(), &redis.XPendingExtArgs{Stream: key, Group: "g", Start: "-", End: "+", Count: 1 << 20}).Val()
}

func entriesIn(lines []auditLine) (n int) {
	for _, line := range lines {
		n += line.Entries
	}
	return n
}

func TestStuckEntriesArriveAsAnOrdinaryReply(t *testing.T) {
	t.Parallel()
	r := newRig(t, reclaiming)
	const read = "XREADGROUP GROUP g live COUNT 2 BLOCK 0 STREAMS s1 quiet s2 > > >"
	for _, hello := range []string{"HELLO 2", "HELLO 3"} {
		r.must("FLUSHALL", "XGROUP CREATE quiet g 0 MKSTREAM")
		r.strand("s1", 3)
		r.strand("s2", 1)
		r.must("XGROUP SETID s1 g 0", "XGROUP SETID s2 g 0")
		want := r.direct().Pipeline(hello, read, read)[1:]
		r.age("s1", 1, 3, 1)
		r.age("s2", 1, 1, 1)
		r.restart()
		assert.Equal(t, want, r.dial().Pipeline(hello, read, read)[1:])
		for _, entry := range r.pending("s1") {
			assert.Equal(t, "live", entry.Consumer)
			assert.EqualValues(t, 2, entry.RetryCount)
		}
	}
	assert.Equal(t, 8, entriesIn(r.audited(audit.Reclaim)))
}

func TestAnEntryWakesABlockedReaderAtMinIdleAndNoSooner(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100\n[rule.reclaim]\nmin_idle='1500ms'")
	start := time.Now()
	r.strand("s", 1)
	c := r.dial()
	assert.Equal(t, "*-1\r\n", c.Do("XREADGROUP GROUP g live BLOCK 100 STREAMS s >"))
	replies := c.Pipeline("XREADGROUP GROUP g live BLOCK 0 STREAMS s >", "PING")
	assert.GreaterOrEqual(t, time.Since(start), 1500*time.Millisecond)
	assert.Contains(t, replies[0], "1-0")
	assert.Equal(t, "+PONG\r\n", replies[1])

	c.Do("XACK s g 1")
	start = time.Now()
	assert.Equal(t, "*-1\r\n", c.Do("XREADGROUP GROUP g live BLOCK 1300 STREAMS s >"))
	assert.GreaterOrEqual(t, time.Since(start), 1300*time.Millisecond, "the short waits add up to the client's")

	id := strings.Trim(c.Do("CLIENT ID"), ":\r\n")
	c.Send("XREADGROUP GROUP g live BLOCK 0 STREAMS s >", "XREADGROUP GROUP g live BLOCK 0 STREAMS s >")
	r.awaitBlocked(1)
	r.must("XADD s 2 f v")
	assert.Contains(t, c.Reply(), "2-0")
	r.must("XACK s g 2")
	eventually(t, "CLIENT UNBLOCK ends the read", func() bool {
		r.must("CLIENT UNBLOCK " + id)
		time.Sleep(20 * time.Millisecond)
		return r.redis.InfoMap(t.Context(), "clients").Item("Clients", "blocked_clients") == "0"
	})
	assert.Equal(t, "*-1\r\n", c.Reply())
}

func TestNothingIsClaimedForThoseWhoMayNotHaveIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, reclaiming)
	r.strand("s", 1)
	r.must("ACL SETUSER outsider on >pw ~other +@all", "ACL SETUSER worker on >pw ~s +xreadgroup")
	gone := r.dial()
	gone.Send("XREADGROUP GROUP g gone BLOCK 0 STREAMS s >")
	r.awaitBlocked(1)
	require.NoError(t, gone.Close())
	eventually(t, "its session has ended", func() bool {
		var clients dto.Metric
		require.NoError(t, r.server.Monitor.Clients.Write(&clients))
		return clients.GetGauge().GetValue() == 0
	})

	r.age("s", 1, 1, 1)
	r.restart()
	r.must("CLIENT PAUSE 200") // so that the next client has left before its read is judged
	gone = r.dial()
	gone.Send("XREADGROUP GROUP g gone BLOCK 0 STREAMS s >")
	require.NoError(t, gone.CloseWrite())
	assert.NotContains(t, gone.Rest(), "1-0")
	r.sweep()
	assert.Equal(t, "......EE.E", outcome(r.dial(), "XREADGROUP GROUP g c NOACK STREAMS s >; MULTI; XREADGROUP GROUP g c STREAMS s >; EXEC; "+
		"XREADGROUP GROUP g c STREAMS s 0; PING; XREADGROUP GROUP g c STREAMS s s-none > >; XREADGROUP GROUP g c COUNT x STREAMS s >; AUTH outsider pw; XREADGROUP GROUP g c STREAMS s >"))
	for _, rule := range []string{"max_len=5", "mode='observe'\n" + reclaiming} {
		other := proxyFor(t, r.redis, "[[rule]]\nmatch='s'\n"+rule)
		other.sweep()
		assert.Equal(t, "*-1\r\n", other.dial().Do("XREADGROUP GROUP g c STREAMS s >"))
	}
	assert.Equal(t, "crashed", r.pending("s")[0].Consumer)

	c := r.dial()
	c.Do("AUTH worker pw")
	eventually(t, "a user who may only read gets it", func() bool { return strings.Contains(c.Do("XREADGROUP GROUP g c STREAMS s >"), "1-0") })
}

func TestTheWholePendingListIsWalkedAndNewEntriesGetATurn(t *testing.T) {
	t.Parallel()
	r := newRig(t, reclaiming)
	r.strand("s", 15_000)
	r.age("s", 14_990, 15_000, 1)
	c := r.dial()
	assert.Contains(t, c.Do("XREADGROUP GROUP g live COUNT 1 BLOCK 0 STREAMS s >"), "14990-0")
	r.must("XADD s 20000 f v")
	assert.Contains(t, r.dial().Do("XREADGROUP GROUP g live COUNT 1 STREAMS s >"), "20000-0")
	assert.Contains(t, c.Do("XREADGROUP GROUP g live COUNT 1 BLOCK 0 STREAMS s >"), "14991-0")
}

func TestTwoProxiesNeverHandOutOneEntryTwice(t *testing.T) {
	t.Parallel()
	r := newRig(t, reclaiming)
	r.strand("s", 3000)
	r.age("s", 1, 3000, 1)
	var readers sync.WaitGroup
	for _, proxy := range []*rig{r, r, proxyFor(t, r.redis, "[[rule]]\nmatch='s'\n"+reclaiming)} {
		c := proxy.dial()
		readers.Go(func() {
			for c.Do("XREADGROUP GROUP g live COUNT 7 BLOCK 1500 STREAMS s >") != "*-1\r\n" {
			}
		})
	}
	readers.Wait()
	for _, entry := range r.pending("s") {
		require.EqualValues(t, 2, entry.RetryCount, entry.ID)
	}
}

func TestVanishedIDsAreClearedAndCountedApart(t *testing.T) {
	t.Parallel()
	for _, by := range []string{"a read", "a sweep"} {
		r := newRig(t, reclaiming)
		r.strand("s", 5)
		r.age("s", 1, 4, 1)
		r.age("s", 5, 5, 9)
		r.must("XTRIM s MINID 2", "XDEL s 3 5")
		if by == "a sweep" {
			r.sweep()
			assert.Len(t, r.pending("s"), 2)
		}
		assert.Equal(t, "*1\r\n*2\r\n$1\r\ns\r\n"+r.direct().Do("XRANGE s - +"), r.dial().Do("XREADGROUP GROUP g live STREAMS s >"), by)
		assert.Len(t, r.pending("s"), 2, by)
		assert.Equal(t, [3]int{3, 2, 0}, [3]int{entriesIn(r.audited(audit.Vanish)), entriesIn(r.audited(audit.Reclaim)), entriesIn(r.audited(audit.DeadLetter))}, by)
	}
}

func TestWhatAConsumerHasFinishedIsNeitherDeadNorVanished(t *testing.T) {
	t.Parallel()
	r := newRig(t, reclaiming)
	r.strand("s", 10)
	r.age("s", 1, 1, 5)
	r.age("s", 2, 10, 1)
	const read = "XREADGROUP GROUP g live COUNT 1 STREAMS s >"
	c := r.dial()
	assert.Equal(t, ":1\r\n", c.Pipeline("XACK s g 1", read)[0])
	r.must("XACK s g 2 3 4 5 6 7 8 9 10", "XDEL s 2 3 4 5 6 7 8 9 10")
	assert.Equal(t, "*-1\r\n", c.Do(read))
	assert.Empty(t, append(r.audited(audit.Vanish), r.audited(audit.DeadLetter)...))
}

func TestVanishedIDsDoNotHoldUpALiveEntry(t *testing.T) {
	t.Parallel()
	r := newRig(t, reclaiming)
	r.strand("s", 2001)
	r.age("s", 1, 2001, 1)
	r.must("XTRIM s MAXLEN 1")
	assert.Contains(t, r.dial().Do("XREADGROUP GROUP g live COUNT 1 STREAMS s >"), "2001-0")
	assert.Equal(t, 2000, entriesIn(r.audited(audit.Vanish)))
}

func TestAnExhaustedEntryBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	r := newRig(t, reclaiming+"max_deliveries=3")
	r.strand("s", 2)
	r.age("s", 1, 1, 3)
	r.age("s", 2, 2, 2)
	reply := r.dial().Do("XREADGROUP GROUP g live STREAMS s >")
	assert.NotContains(t, reply, "1-0")
	assert.Contains(t, reply, "2-0")
	assert.Contains(t, r.direct().Do("XRANGE streamguard:dead:{s} - +"),
		redistest.Encode("streamguard:key s streamguard:group g streamguard:id 1-0 streamguard:deliveries 3 streamguard:fields plain f v"))
	assert.Len(t, r.pending("s"), 1)
	assert.Equal(t, 2, r.length("s"), "other groups may still need the original")
}

func TestDeadLettersAreLimitedAndTheRestAreRetried(t *testing.T) {
	t.Parallel()
	for reason, c := range map[string]struct {
		setting string
		dead    int
	}{"surge": {"", 100}, "is full": {"max_dead_letters=30", 30}} {
		r := newRig(t, reclaiming+c.setting)
		r.strand("s", 250)
		r.age("s", 1, 250, 5)
		r.sweep()
		r.restart()
		for i, reply := range r.dial().Pipeline(repeat(250-c.dead, "XREADGROUP GROUP g live STREAMS s >")...) {
			assert.Contains(t, reply, fmt.Sprintf("\r\n%d-0\r\n", c.dead+1+i))
			assert.Contains(t, reply, "s\r\n*1\r\n", "each is past its last delivery, so it comes alone")
		}
		assert.Equal(t, c.dead, r.length(reclaim.DeadKey("s")))
		assert.Contains(t, r.audited(audit.Withhold)[0].Error, reason)
	}
}

func TestConsumerTTLRemovesOnlyThoseThatHoldNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, reclaiming+"consumer_ttl='50ms'")
	r.strand("s", 1)
	r.must("XGROUP CREATECONSUMER s g waiting", "XGROUP CREATECONSUMER s g idle")
	r.dial().Send("XREADGROUP GROUP g waiting BLOCK 0 STREAMS s >")
	r.awaitBlocked(1)
	eventually(t, "the idle one is gone", func() bool {
		r.sweep()
		return !strings.Contains(r.direct().Do("XINFO CONSUMERS s g"), "name\r\n$4\r\nidle")
	})
	assert.Contains(t, r.direct().Do("XINFO CONSUMERS s g"), "waiting")
	assert.Equal(t, "crashed", r.pending("s")[0].Consumer)
}

func TestEveryEntryEndsAcknowledgedOrDeadExactlyOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100\n[rule.reclaim]\nmin_idle='100ms'\nmax_deliveries=12")
	r.must("XGROUP CREATE s g 0 MKSTREAM")
	const entries, poison = 3000, "1234-0"
	var mu sync.Mutex
	acked := map[string]int64{}
	ctx, stop := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	for seed := range uint64(5) {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 5))
			for life := 0; ctx.Err() == nil; life++ {
				c := redis.NewClient(&redis.Options{Addr: r.addr, MaxRetries: -1})
				for alive := true; alive && ctx.Err() == nil; {
					read := c.XReadGroup(ctx, &redis.XReadGroupArgs{Group: "g", Consumer: fmt.Sprint(seed, "-", life), Streams: []string{"s", ">"}, Count: 10, Block: 300 * time.Millisecond})
					for _, stream := range read.Val() {
						for _, entry := range stream.Messages {
							if alive = alive && random.IntN(60) > 0; alive && entry.ID != poison {
								n := c.XAck(t.Context(), "s", "g", entry.ID).Val()
								mu.Lock()
								acked[entry.ID] += n
								mu.Unlock()
							}
						}
					}
				}
				_ = c.Close()
			}
		})
	}
	defer workers.Wait()
	defer stop()
	require.NoError(t, redistest.Fill(r.client(), "s", entries, func(i int) string { return fmt.Sprint(i) }))
	eventually(t, "all is done", func() bool {
		group := r.redis.XInfoGroups(t.Context(), "s").Val()[0]
		return group.Pending == 0 && group.LastDeliveredID == fmt.Sprint(entries, "-0")
	})
	stop()
	workers.Wait()

	dead := r.redis.XRange(t.Context(), reclaim.DeadKey("s"), "-", "+").Val()
	require.Len(t, dead, 1)
	assert.Equal(t, poison, dead[0].Values["streamguard:id"])
	acked[poison]++
	for i := 1; i <= entries; i++ {
		require.EqualValues(t, 1, acked[fmt.Sprint(i, "-0")], i)
	}
	r.sweep()
	r.settlesAt("s", 100)
}
