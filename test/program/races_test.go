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

// Where a removal is forwarded after its look-up, this proxy's own clients cannot come in between.

// head is how long a stopped command lets another client run ahead, if the proxy does.
const head = 150 * time.Millisecond

func TestARemovalOfNothingTakesNoStreamThatIsMadeThroughTheProxyMeanwhile(t *testing.T) {
	s, tap := newTappedScene(t, ruled("max_len = 1000"))
	remover := s.start()
	maker := s.client()
	s.accepted(maker, "CLIENT TRACKING ON BCAST PREFIX none") // which keeps it off the remover's lane
	for i, removal := range split("DEL KEY; SET KEY v; FLUSHDB") {
		key, made := fmt.Sprint("s", i), make(chan string, 1)
		s.must("FLUSHDB", "SET text v")
		// A flush is sent twice: first as a dry run.
		happened := tap.at(1+strings.Count(removal, "FLUSH"), func(c tapped) bool { return c.is("FLUSHDB") || c.is("DEL", "SET") && c.names(key) }, func() {
			go func() { made <- lastReply(maker, "XGROUP CREATE "+key+" g 0 MKSTREAM", "XADD "+key+" 1 f v") }()
			time.Sleep(head)
		})
		require.Regexp(t, "^[+:]", remover.Do(strings.ReplaceAll(removal, "KEY", key)))
		require.True(t, happened(), removal)
		if reply := <-made; !strings.HasPrefix(reply, "-WRONGTYPE") {
			assert.Equal(t, 1, s.length(key), removal)
		}
	}
}

func TestALookUpAheadInAPipelineMissesNoStreamThatIsMadeThroughTheProxy(t *testing.T) {
	s, tap := newTappedScene(t, ruled("max_len = 1000"))
	c := s.start()
	maker := s.client()
	for i := range 20 { // the facts last only for a moment
		key := fmt.Sprint("s:", i)
		happened := tap.at(1, func(c tapped) bool { return c.is("GET") }, func() {
			lastReply(maker, "XGROUP CREATE "+key+" g 0 MKSTREAM", "XADD "+key+" 1 f v")
		})
		replies := c.Pipeline("DEL s:none", "GET text", "XDEL s:none 1", "DEL "+key)
		require.True(t, happened())
		assert.Regexp(t, "^-RETENTION", replies[3])
		require.Equal(t, 1, s.length(key))
	}
}

func TestEXECDoesNotOvertakeAWriteThatRedisIsSlowToAnswer(t *testing.T) {
	s, tap := newTappedScene(t, ruled("max_len = 1000"))
	remover := s.start()
	s.drained("s")
	s.queue(remover, "DEL s")
	writer, write := s.client(), tap.stop(t, func(c tapped) bool { return c.is("XADD") })
	writer.Send("XADD s 999 f v")
	redistest.Eventually(t, "the write is on its way", write.reached.Load)
	assert.Regexp(t, aborted, remover.Do("EXEC"))
	write.release()
	assert.Equal(t, "$5\r\n999-0\r\n", writer.Reply())
	assert.Equal(t, 251, s.length("s"))
}

func TestAQueuedCommandThatWillFailLiftsNoGuard(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000"))
	c := s.start()
	s.must("XGROUP CREATE s g 0 MKSTREAM", "XADD s 1 f v")
	for _, failing := range split("XGROUP DESTROY s g x; XACK s g 1 x; MULTI; WATCH s") {
		assert.Regexp(t, "^-EXECABORT", lastReply(c, inMulti(failing, "DEL s")...), failing)
		require.Equal(t, 1, s.length("s"), failing)
	}
}

func TestAFlushThatRedisWouldRejectHoldsNobodyUp(t *testing.T) {
	s, tap := newTappedScene(t, ruled("max_len = 1000"))
	c := s.start()
	s.must("ACL SETUSER reader on >pw ~* +@read +@transaction", "SET text v")
	s.accepted(c, "AUTH reader pw")
	tap.take()
	assert.Regexp(t, "^-EXECABORT", lastReply(c, inMulti("FLUSHALL")...))
	for _, seen := range tap.take() {
		assert.False(t, seen.is("SCAN"), seen)
	}
}

func TestAQueuedXADDToAFullStreamIsAnsweredHoweverSlowTheLookUps(t *testing.T) {
	s, tap := newTappedScene(t, ruled("max_len = 100\nmax_backlog = 200"))
	s.must("XGROUP CREATE s g 0 MKSTREAM")
	s.add("s", 500, 1, 1)
	c := s.start()
	tap.intercept(func(c tapped) {
		if c.is("XINFO") {
			time.Sleep(220 * time.Millisecond) // a visit is stale by its end
		}
	})
	require.Regexp(t, "^-STREAMFULL", c.Do("XADD s * f v"))
	time.Sleep(220 * time.Millisecond)
	assert.Regexp(t, "^-STREAMFULL", c.Pipeline("MULTI", "XADD s * f v")[1])
}

func TestTheProxysOwnReplyNeverLandsInsideAPush(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000"))
	c := s.start()
	s.drained("s")
	s.accepted(c, "HELLO 3")
	c.Do("SUBSCRIBE news")
	publisher, payload := s.bypass(), strings.Repeat("x", 300_000)
	message := fmt.Sprintf(">3\r\n$7\r\nmessage\r\n$4\r\nnews\r\n$%d\r\n%s\r\n", len(payload), payload)
	for id := 1; id <= 30; id++ {
		c.Send(fmt.Sprint("XDEL s ", id))
		published := make(chan struct{})
		go func() {
			defer close(published)
			for range 10 {
				publisher.Do("PUBLISH news " + payload)
			}
		}()
		for range 11 {
			reply := c.Reply()
			require.True(t, reply == message || reply == ":1\r\n", "a reply of %d bytes", len(reply))
		}
		<-published
	}
}
