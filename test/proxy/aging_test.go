package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// These tests are of what the proxy knows going stale, or running out.

func TestWritesThatWereReadBeforeAGroupWasMadeTakeNothingFromIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=5\nexact=true")
	var writes, groups []string
	for i := range 400 {
		r.fill(fmt.Sprint("s", i), 5)
		writes, groups = append(writes, fmt.Sprintf("XADD s%d * f v", i)), append(groups, fmt.Sprintf("XGROUP CREATE s%d g 0", i))
	}
	c := r.dial()
	c.Pipeline(writes...)
	for i := range writes {
		assert.Equal(t, ":5\r\n", c.Do(fmt.Sprint("XLEN s", i)))
	}
	c.Send(slices.Concat([]string{"BLPOP q 1.2", "SELECT 0"}, writes[:100])...) // read long before they are sent
	r.awaitBlocked(1)
	r.must(groups...)
	for range 102 {
		c.Reply()
	}
	c.Pipeline(writes[100:]...)
	for i := range writes {
		assert.Equal(t, 6, r.length(fmt.Sprint("s", i)), i)
	}
}

func TestAHugeTransactionCannotOutrunMaxBacklog(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=10\nmax_backlog=1000")
	r.must("XGROUP CREATE s g 0 MKSTREAM")
	commands := []string{"MULTI"}
	for i := range 10_001 {
		commands = append(commands, fmt.Sprintf("XADD s%d * f v", i))
	}
	c := r.dial()
	c.Pipeline(commands...)
	for range 40 {
		c.Pipeline(repeat(100, "XADD s * f v")...)
	}
	assert.Contains(t, c.Do("EXEC"), "-EXECABORT")
}

func TestEveryRemovalWhoseLookUpFailsIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=10")
	eventually(t, "the proxy watches Redis", r.server.Redis.Connected)
	r.sweep()
	r.must("XADD s 1 f v", "XGROUP CREATE s g 0", "ACL SETUSER streamguard -type")
	assert.Equal(t, strings.Repeat("R", 24), outcome(r.dial(), strings.Join(repeat(24, "DEL s"), "; ")))
}

func TestAWriteThatFailsDoesNotStandInForTheTrimOfOthers(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100")
	c, large := r.dial(), "XADD s * f "+strings.Repeat("x", 8000) // a node each
	c.Pipeline(repeat(100, large)...)
	time.Sleep(200 * time.Millisecond) // for the trim that may follow those
	c.Pipeline(slices.Concat([]string{"MULTI"}, repeat(40, large), []string{"EXEC"})...)
	assert.Contains(t, c.Do("XADD s 1-1 f v"), "-ERR")
	eventually(t, "it is trimmed", func() bool { return r.length("s") == 100 })
}
