package program_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// A transaction is judged at EXEC.

const aborted = `^-EXECABORT .*RETENTION rule r: [^\r\n]+\r\n$`

// queue opens a transaction, and checks that the commands are queued.
func (s *scene) queue(c *redistest.Conn, commands ...string) {
	s.t.Helper()
	s.accepted(c, "MULTI")
	for i, reply := range c.Pipeline(commands...) {
		require.Equal(s.t, "+QUEUED\r\n", reply, commands[i])
	}
}

func TestWhatBecameNeededSinceItsRemovalWasQueuedStays(t *testing.T) {
	for _, removal := range split("XTRIM s MAXLEN 1000; XTRIM s MAXLEN ~ 1000; DEL s; XDEL s 1; SET s v; RENAME s x; EXPIRE s 100; FLUSHDB") {
		t.Run(removal, func(t *testing.T) {
			s := newScene(t, ruled("max_len = 1000"))
			c := s.start()
			s.add("s", 1, 1, 1)
			s.queue(c, "INCR n", removal)
			s.accepted(s.client(), "XGROUP CREATE s g 0")
			s.add("s", 3000, 0, 1)
			reply := c.Do("EXEC")
			require.Equal(t, 3001, s.length("s"))
			if strings.HasPrefix(removal, "XTRIM") {
				assert.Equal(t, "*2\r\n:1\r\n:0\r\n", reply, "it is only held up by a group")
				return
			}
			assert.Regexp(t, aborted, reply)
			assert.Equal(t, []string{":0\r\n", ":-1\r\n"}, c.Pipeline("EXISTS n", "TTL s"), "nothing ran, and the transaction is over")
			redistest.Eventually(t, "the refusal is audited", func() bool { return len(s.audited("refuse")) > 0 })
		})
	}
}

func TestWhatIsNoLongerNeededAtEXECMayGo(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000"))
	c := s.start()
	s.must("XGROUP CREATE s g 0 MKSTREAM", "XADD s 1 f v", "XADD s 2 f v")
	s.queue(c, "XDEL s 1", "DEL s")
	s.must("XGROUP SETID s g $")
	assert.Equal(t, "*2\r\n:1\r\n:1\r\n", c.Do("EXEC"))
}

func TestAllThatIsQueuedCountsInAnyOrder(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000"))
	c := s.start()
	for _, tx := range []struct {
		commands string
		passes   bool
	}{
		{"XACK s g 1; XDEL s 1", true},
		{"XDEL s 1; XACK s g 1", true},
		{"XDEL s 1; XADD s * f v; XDEL s 2; XACK s g 2 1", true},
		{"XDEL s 1 2; XACK s g 1", false},
		{"XDEL s 1; XACK s other 1", false},
		{"XDEL s 3; XACK s g 3", false}, // it has yet to be read
		{"XDEL s:two-groups 1; XACK s:two-groups g 1", false},
		{"XDEL s 1; XACK s:two-groups g 1", false},
		{"XADD s:drained * f v; DEL s:drained", false},
		{"XGROUP SETID s:drained g 0; XDEL s:drained 1", false},
		{"XADD s:free * f v; EXPIRE s:free 100", true},
		{"XGROUP CREATE s:free g 0; EXPIRE s:free 100", false},
		{"EXPIRE s:free 100; XGROUP CREATE s:free g 0", false},
	} {
		s.must(split("DEL s s:free s:drained s:two-groups; XADD s 1 f v; XADD s 2 f v; XADD s 3 f v; COPY s s:free; XGROUP CREATE s g 0; " +
			"COPY s s:drained; XGROUP SETID s:drained g $; XREADGROUP GROUP g c COUNT 2 STREAMS s >; COPY s s:two-groups; XGROUP CREATE s:two-groups h 0")...)
		replies := c.Pipeline(inMulti(split(tx.commands)...)...)
		if exec := replies[len(replies)-1]; tx.passes {
			assert.Regexp(t, `^\*\d\r\n(:1\r\n|:2\r\n|\$\d+\r\n\d+-\d+\r\n)+$`, exec, tx.commands)
		} else {
			assert.Regexp(t, aborted, exec, tx.commands)
		}
	}
}

func TestATransactionIsJudgedByTheRulesInForceAtEXEC(t *testing.T) {
	strict := ruled("max_len = 100")
	for name, reload := range map[string]struct{ from, queued string }{
		"DEL was allowed":    {ruled("max_len = 100\nallow = ['delete']"), "DEL s"},
		"DEL had no rule":    {ruleFor("r", "other", "max_len = 100"), "DEL s"},
		"XTRIM had no rule":  {ruleFor("r", "other", "max_len = 100"), "XTRIM s MAXLEN 0"},
		"XTRIM could drop":   {ruled("max_len = 100" + dropping), "XTRIM s MAXLEN 100"},
		"XADD had its limit": {ruled("max_len = 100" + dropping), "XADD s * f v"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, reload.from)
			c := s.start()
			s.queue(c, reload.queued)
			s.reloadTo(strict)
			s.add("needed", 500, 1, 1)
			s.must("XGROUP CREATE needed g 0", "RENAME needed s")
			c.Do("EXEC")
			assert.GreaterOrEqual(t, s.length("s"), 500)
		})
	}
	t.Run("DEL is now allowed", func(t *testing.T) {
		s := newScene(t, strict)
		c := s.start()
		s.must("XGROUP CREATE s g 0 MKSTREAM", "XADD s * f v")
		s.queue(c, "DEL s")
		s.reloadTo(ruled("max_len = 100\nallow = ['delete']"))
		assert.Equal(t, "*1\r\n:1\r\n", c.Do("EXEC"))
	})
}

func TestAQueuedXTRIMIsHarmlessWheneverItRuns(t *testing.T) {
	s, tap := newTappedScene(t, ruled("max_len = 100"))
	s.start()
	for _, trim := range []string{"MAXLEN ~ 100", "MINID ~ 140", "MAXLEN 100", "MINID 140"} {
		withstandsIntrusions(s, tap, "MULTI; XTRIM KEY "+trim+"; EXEC", `^\*1\r\n:\d+\r\n$`)
	}
}

func TestAProducerThatTrimsInItsTransactionsIsNotStoppedByALaggingGroup(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000"))
	c := s.start()
	s.must("XGROUP CREATE s g 0 MKSTREAM")
	s.add("s", 990, 0, 1)
	produce := func() string { return s.accepted(c, inMulti("XADD s * f v", "XTRIM s MAXLEN ~ 1000")...) }
	for range 210 {
		require.Regexp(t, `^\*2\r\n\$\d+\r\n.*\r\n:0\r\n$`, produce())
	}
	assert.Equal(t, 1200, s.length("s"))
	s.must("XGROUP SETID s g $")
	produce()
	s.settlesAt("s", 1000)
}

// A racer is a client's command, and how far it has got.
type racer struct {
	conn              *redistest.Conn
	command, reply    string
	arrived, answered chan struct{} // at the wiretap; by Redis
}

func newRacer(c *redistest.Conn, command string) *racer {
	return &racer{conn: c, command: command, arrived: make(chan struct{}), answered: make(chan struct{})}
}

func (r *racer) run() {
	defer close(r.answered)
	r.reply = r.conn.Do(r.command)
}

// giveWay lets another command get to a point, unless the proxy keeps it back, of which it gives no sign.
func giveWay(point <-chan struct{}) {
	select {
	case <-point:
	case <-time.After(150 * time.Millisecond):
	}
}

func TestNoWriteOfThisProxyComesBetweenTheVerdictAndEXEC(t *testing.T) {
	for _, write := range []string{"XADD s NOMKSTREAM * f v", "XGROUP CREATE s late 0", "EXEC"} {
		for _, writeFirst := range []bool{false, true} {
			t.Run(fmt.Sprint(write, ", sent first: ", writeFirst), func(t *testing.T) {
				s, tap := newTappedScene(t, ruled("max_len = 1000"))
				remover, writer := newRacer(s.start(), "EXEC"), newRacer(s.client(), write)
				s.drained("s")
				s.queue(remover.conn, "DEL s")
				if write == "EXEC" {
					s.queue(writer.conn, "XADD s NOMKSTREAM * f v")
				}
				order := []*racer{remover, writer}
				if writeFirst {
					order = []*racer{writer, remover}
				}

				// The write is to run once the removal has been judged, and before it.
				awaits := map[*racer]chan struct{}{writer: remover.arrived, remover: writer.answered}
				var arrivals atomic.Int64
				tap.intercept(func(c tapped) {
					if c.own || !c.is("EXEC", strings.Fields(write)[0]) {
						return
					}
					if n := arrivals.Add(1); n <= 2 {
						close(order[n-1].arrived)
						giveWay(awaits[order[n-1]])
					}
				})
				go order[0].run()
				select {
				case <-order[0].arrived:
				case <-order[0].answered:
				}
				order[1].run()
				<-order[0].answered

				removed, written := remover.reply == "*1\r\n:1\r\n", writer.reply == "+OK\r\n" || storedID.MatchString(writer.reply)
				assert.NotEqual(t, removed, written, "just one may succeed: %q, %q", remover.reply, writer.reply)
			})
		}
	}
}

func TestARemovalInATransactionIsAuditedWhateverCameBefore(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000"))
	s.start()
	s.must("ACL SETUSER app on >pw ~* +@all -monitor")
	for i, commands := range []string{
		"AUTH app pw; MONITOR; MULTI; DEL KEY; EXEC",
		"MONITOR; RESET; MULTI; DEL KEY; EXEC",
		"MULTI; AUTH app pw; EXEC; MULTI; DEL KEY; EXEC",
		"MULTI; AUTH app pw; DEL KEY; EXEC",
	} {
		t.Log(commands)
		key := fmt.Sprint("s:", i)
		s.drained(key)
		s.client().Send(split(strings.Replace(commands, "KEY", key, 1))...)
		s.settlesAt(key, 0)
		s.audits("client_remove", key, 250)
	}
}
