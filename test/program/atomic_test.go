package program_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A verdict and its removal are one step.

// drained makes a stream of the entries 1 to 250, whose group g needs none of them.
func (s *scene) drained(key string) {
	s.add(key, 250, 1, 1)
	s.must("XGROUP CREATE "+key+" g $", "SET text v")
}

// roomForDrained lets a client trim such a stream, but leaves the proxy no whole node to take.
const roomForDrained = "max_len = 200"

// An intrusion makes a range of a drained stream needed.
type intrusion struct{ command, needs string }

var intrusions = []intrusion{
	{"XADD KEY NOMKSTREAM 999 f v", "XRANGE KEY 999 999"},
	{"XGROUP CREATE KEY late 0", "XRANGE KEY 1 999"},
	{"XGROUP SETID KEY g 0", "XRANGE KEY 1 999"},
}

// withstandsIntrusions tries a removal from a drained stream with each intrusion, made straight on
// Redis before each of the commands that the proxy sends for it. With none, its reply must match want.
func withstandsIntrusions(s *scene, tap *wiretap, removal, want string) {
	s.t.Helper()
	c, intruder := s.client(), s.bypass()
	for _, in := range intrusions {
		for step := 1; ; step++ {
			key := fmt.Sprint("s:", s.integer(intruder.Do("INCR keys")))
			on := strings.NewReplacer("KEY", key).Replace
			s.drained(key)
			var outcome string
			happened := tap.at(step, func(c tapped) bool { return c.is("EXEC") || c.names(key) && !c.is("XADD") }, func() {
				outcome = lastReply(intruder, inMulti(on(in.command), on(in.needs))...)
			})
			reply := lastReply(c, split(on(removal))...)
			if !happened() {
				require.Greater(s.t, step, 1)
				assert.Regexp(s.t, want, reply, removal)
				break
			}
			if cameLate := strings.HasPrefix(outcome, "*2\r\n-") || strings.HasPrefix(outcome, "*2\r\n$-1"); !cameLate &&
				!strings.HasSuffix(outcome, intruder.Do(on(in.needs))) {
				assert.Failf(s.t, "needed entries were removed", "%.60s replied %q, with %s before its command %d to Redis", removal, reply, in.command, step)
				break
			}
		}
	}
}

func TestNothingSlipsInBetweenAVerdictAndItsRemoval(t *testing.T) {
	s, tap := newTappedScene(t, ruled("max_len = 100"))
	s.start()
	for removal, want := range map[string]string{
		"DEL KEY":               `^:1\r`,
		"UNLINK text KEY":       `^:2\r`,
		"PEXPIRE KEY 0":         `^:1\r`,
		"XDEL KEY 1 2 999":      `^:2\r`,
		"XTRIM KEY MAXLEN 100":  `^:150\r`,
		"XTRIM KEY MINID ~ 140": `^:100\r`,
		"SET KEY v":             `^\+OK`,
		"SUNIONSTORE KEY none":  `^:0\r`,
		"COPY text KEY REPLACE": `^:1\r`,
		"RENAME KEY elsewhere":  `^\+OK`,
		"RENAME text KEY":       `^\+OK`,
	} {
		withstandsIntrusions(s, tap, removal, want)
	}
}

func TestNothingSlipsIntoTheGuardedTrim(t *testing.T) {
	s, tap := newTappedScene(t, ruled("max_len = 100"))
	s.start()
	withstandsIntrusions(s, tap, strings.Repeat("XADD KEY * f v; ", 100)+"XLEN KEY", `^:1\d\d\r`)
}

func TestAnAtomicRemovalAnswersAsRedisDoes(t *testing.T) {
	s := newScene(t, ruled(roomForDrained))
	s.start()
	for _, preamble := range []string{"HELLO 2", "HELLO 3", "SELECT 1"} {
		through, direct := s.client(), s.bypass()
		s.accepted(through, preamble)
		s.accepted(direct, preamble)
		for _, removal := range split("DEL s none s; XDEL s 1 1 999; XTRIM s MAXLEN 200; SET s v XX EX 100; SET s v EX 0; SETEX s 100 v; " +
			"MSET a 1 s 2; RENAME s s; RENAME none s; RENAMENX s text; MOVE s 2; MOVE s 99; SORT none STORE s; ZUNIONSTORE s 1 text; EXPIRE s -1") {
			var replies [2][]string
			for i, pipeline := range []func(...string) []string{direct.Pipeline, through.Pipeline} {
				s.must("SELECT 2", "DEL s", "SELECT 1", "DEL s", "SET text v", "SELECT 0", "DEL s")
				s.drained("s")
				s.must("COPY s s DB 1")
				replies[i] = pipeline(removal, "TYPE s", "XLEN s", "PERSIST s")
			}
			assert.Equal(t, replies[0], replies[1], "%s after %s", removal, preamble)
		}
	}
}

func TestAnAtomicRemovalNeedsJustTheClientsOwnPermission(t *testing.T) {
	s := newScene(t, ruled(roomForDrained))
	c := s.start()
	s.must("ACL SETUSER reader on >pw ~* +@read", "ACL SETUSER stranger on >pw ~text +@all", "ACL SETUSER remover on >pw ~s ~text +del +xdel +xtrim +set +rename")
	for _, removal := range split("DEL s; XDEL s 1; XTRIM s MAXLEN 200; SET s v; RENAME text s") {
		s.must("DEL s")
		s.drained("s")
		for _, user := range []string{"reader", "stranger"} {
			assert.Contains(t, lastReply(c, "AUTH "+user+" pw", removal), "-NOPERM", "%s as %s", removal, user)
			assert.Equal(t, 250, s.length("s"))
		}
		s.accepted(c, "AUTH remover pw", removal)
		assert.Less(t, s.length("s"), 250, removal)
	}
}

func TestAnAtomicRemovalLeavesTheClientsWatchesAsTheyAre(t *testing.T) {
	s := newScene(t, ruled(roomForDrained))
	c := s.start()
	for meanwhile, want := range map[string]string{"SET watched 1": "*-1\r\n", "XADD s * f v": "*1\r\n+PONG\r\n"} {
		s.drained("s:drained")
		s.must("RENAME s:drained s")
		s.accepted(c, "WATCH watched", "DEL s")
		s.must(meanwhile)
		assert.Equal(t, want, lastReply(c, inMulti("PING")...), meanwhile)
	}
}

func TestAProxyThatMayNotRemoveLooksUpForwardsAndNamesThePermission(t *testing.T) {
	s := newScene(t, ruled(roomForDrained))
	s.underFirstACL()
	c := s.start()
	for i, removal := range split("DEL KEY; XDEL KEY 1; SET KEY v; RENAME KEY elsewhere; RENAME text KEY") {
		key := fmt.Sprint("s:", i)
		removal = strings.Replace(removal, "KEY", key, 1)
		s.drained(key)
		s.must("XGROUP SETID " + key + " g 0")
		assert.Contains(t, c.Do(removal), retention, removal)
		assert.Equal(t, 250, s.length(key), removal)

		s.must("XGROUP SETID " + key + " g $")
		s.accepted(c, removal)
		assert.Less(t, s.length(key), 250, removal)
		s.audits("client_remove", key, 250-s.length(key))
	}
	s.drained("s")
	assert.Equal(t, ":50\r\n", c.Do("XTRIM s MAXLEN 200"))
	s.logsOneOf("+@write", "+del")
}
