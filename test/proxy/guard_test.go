package proxy_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/audit"
	"streamguard/test/redistest"
)

// inUse makes s a stream of the entries 1 to 9, of which group g has acknowledged up to 3
// and has 4 to 6 pending with consumer c.
func (r *rig) inUse() {
	r.must("FLUSHALL", "SET k v")
	r.fill("s", 9)
	r.must("XGROUP CREATE s g 3", "XREADGROUP GROUP g c COUNT 3 STREAMS s >")
}

// outcome runs commands, and returns a letter for each reply: R for a refusal, E for
// another error and a dot for the rest.
func outcome(c *redistest.Conn, commands string) string {
	var letters strings.Builder
	for _, reply := range c.Pipeline(strings.Split(commands, "; ")...) {
		switch {
		case strings.HasPrefix(reply, "-RETENTION rule r: ") && strings.Count(reply, "\n") == 1:
			letters.WriteByte('R')
		case strings.HasPrefix(reply, "-EXECABORT Transaction discarded because of: RETENTION rule r: "):
			letters.WriteByte('R')
		case reply[0] == '-':
			letters.WriteByte('E')
		default:
			letters.WriteByte('.')
		}
	}
	return letters.String()
}

var destructive = []string{
	"XDEL s 4", "XDEL s 1 7", "XDEL s +04", "DEL k s", "UNLINK s", "RENAME s x", "RENAME k s", "RENAMENX s x", "MOVE s 1", "COPY k s REPLACE",
	"SET s v", "MSET k v s v", "SETEX s 10 v", "SUNIONSTORE s none", "SORT none STORE s", "BITOP NOT s k", "EXPIRE s 0", "EXPIREAT s 1",
	"EXPIRE s 100", "XGROUP DELCONSUMER s g c", "FLUSHDB", "FLUSHALL ASYNC", "SWAPDB 1 0",
}

func TestEveryWayToLoseAProtectedEntryIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100")
	r.inUse()
	c := r.dial()
	commands := append([]string{"MIGRATE 127.0.0.1 " + r.redis.Port() + " s 1 10", "MIGRATE 127.0.0.1 " + r.redis.Port() + "  1 10 AUTH COPY KEYS s"}, destructive...)
	if r.redis.Knows("XDELEX") {
		commands = append(commands, "XDELEX s IDS 1 4", "XDELEX s IDS 1 7 DELREF", "XACKDEL s other IDS 1 4", "DELEX s")
	}
	for range 2 { // before the first sweep, and after it
		for _, command := range commands {
			assert.Regexp(t, `^-RETENTION rule r: .*group g.*; .+\r\n$`, c.Do(command), command)
			assert.Equal(t, "....R", outcome(c, "MULTI; SET n 1; "+command+"; SET n 2; EXEC"), command)
		}
		r.sweep()
	}
	assert.Equal(t, "..R", outcome(c, "SELECT 1; SET k v; COPY k s DB 0 REPLACE"))
	assert.Equal(t, ".R", outcome(c, "FLUSHDB; FLUSHALL"))
	assert.Equal(t, []string{":9\r\n", ":-1\r\n", ":0\r\n"}, r.direct().Pipeline("XLEN s", "TTL s", "EXISTS n"))
	assert.EqualValues(t, 3, r.redis.XPending(t.Context(), "s", "g").Val().Count)

	through := r.client()
	dump := r.redis.Dump(t.Context(), "s").Val()
	require.ErrorContains(t, through.RestoreReplace(t.Context(), "s", 0, dump).Err(), "RETENTION")
	require.ErrorContains(t, through.Restore(t.Context(), "s2", time.Hour, dump).Err(), "RETENTION")
	require.NoError(t, through.Restore(t.Context(), "s2", 0, dump).Err())
	assert.Equal(t, "R", outcome(r.dial(), "DEL s2"), "it came with its group")
}

func TestWhatLiftsAGuard(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{"allow=['delete']", "allow=['expire']", "unacked='drop'", "ignore_groups=['g']"} {
		r := newRig(t, "max_len=100\n"+rule)
		c := r.dial()
		for _, command := range destructive {
			r.inUse()
			want := "."
			if rule == "allow=['expire']" && command != "EXPIRE s 100" {
				want = "R"
			}
			assert.Equal(t, want, outcome(c, command), "%s under %s", command, rule)
		}
	}
}

func TestThePromiseIsGuardedToo(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100\nmin_len=3")
	r.fill("s", 5)
	assert.Equal(t, "RR.R.RRR.", outcome(r.dial(), "XDEL s 3; XDEL s 1 5; XDEL s 1 2; XDEL s 3; XDEL s 77; DEL s; EXPIRE s 9; FLUSHDB; DEL s-none"))

	assert.Equal(t, "...R", outcome(r.dial(), "MULTI; XADD s-new * f v; EXPIRE s-new 9; EXEC"))
	r.fill("s-long", 5000)
	assert.Less(t, len(r.seen("XRANGE", func() { assert.Equal(t, "R.", outcome(r.dial(), "XDEL s-long 4998; XDEL s-long 4997")) })), 8)

	r = newRig(t, "max_len=100\nmin_age='1h'")
	r.fillAged("s", 5, 2*time.Hour)
	r.must("COPY s s-old")
	young := r.redis.Do(t.Context(), "XADD", "s", "*", "f", "v").Val()
	old := r.redis.XRange(t.Context(), "s", "-", "+").Val()[0].ID
	assert.Equal(t, "R.RR.", outcome(r.dial(), fmt.Sprint("XDEL s ", young, "; XDEL s ", old, "; DEL s; EXPIRE s-old 9; DEL s-old")))
}

func TestGuardsJudgeAfterTheCommandsBeforeThem(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=1")
	c := r.dial()
	for commands, want := range map[string]string{
		"XDEL s 1 2; XDEL s 1; XDEL s 77; XDEL s-none 1; XDEL s 4 x; XDEL s; XDEL k 1":    "....EEE",
		"COPY k s DB 99 REPLACE; MULTI; SELECT 99; EXEC; DEL s":                           "E...R",
		"SET s v BOGUS; SET s v EX x; RENAME s a b; SET s v XX EX 9":                      "EEER",
		"XACK s g 4 5 6; XGROUP SETID s g $; MULTI; XADD s * f v; DEL s; EXEC":            ".....R",
		"MULTI; SELECT 1; FLUSHDB; SELECT 0; EXEC":                                        ".....",
		"COPY s x; MULTI; RENAME x s3; EXPIRE s3 9; DEL s3; FLUSHDB; EXEC":                "......R",
		"MULTI; XGROUP DESTROY s g; DEL s; EXEC":                                          "....",
		"MULTI; DEL s; XGROUP DESTROY s g; EXEC":                                          "...R",
		"XACK s g 4; XDEL s 4; XDEL s 5":                                                  "..R",
		"MULTI; XACK s g 4 5; XDEL s 4 5; XTRIM s MINID 6; EXEC":                          ".....",
		"MULTI; XACK s g 4 x; XDEL s 4; EXEC":                                             "...R",
		"MULTI; XACK s other 4; XDEL s 4; EXEC":                                           "...R",
		"MULTI; XACK s g 7; XDEL s 7; EXEC":                                               "...R",
		"MULTI; XACK s g 4; DISCARD; XDEL s 4":                                            "...R",
		"MULTI; XADD s 10 f v; XDEL s 10; EXEC":                                           "...R",
		"MULTI; XGROUP SETID s g 0; XDEL s 1; EXEC":                                       "...R",
		"MULTI; SELECT 0; XDEL s 1; EXEC":                                                 "....",
		"MULTI; RENAME k x; XDEL s 1; EXEC":                                               "....",
		"MULTI; XGROUP CREATE s2 g 0 MKSTREAM; EXPIRE s2 9; EXEC":                         "...R",
		"MULTI; SELECT 0; RENAME k s-text; EXPIRE s-text 9; DEL s-text; EXEC":             "......",
		"XACK s g 4 5 6; XGROUP DELCONSUMER s g c; XGROUP DELCONSUMER s g nobody; DEL s":  "...R",
		"MULTI; XACK s g 4 5 6; XGROUP DELCONSUMER s g c; EXEC":                           "....",
		"XREADGROUP GROUP g c STREAMS s >; XACK s g 4 5 6 7 8 9; EXPIRE s 9; DEL s":       "..R.",
		"XGROUP DESTROY s g; EXPIRE s 9; FLUSHALL":                                        "...",
		"XDEL s 2; XCLAIM s g c 0 3 FORCE; XDEL s 3; XGROUP SETID s g 0; XDEL s 1":        "..R.R",
		"WATCH k; DEL s; XDEL s 1; FLUSHALL x; SWAPDB 0 x; SWAPDB 0 0; RENAME s; UNWATCH": ".R.EE.E.",
	} {
		r.inUse()
		assert.Equal(t, want, outcome(c, commands), commands)
	}

	r.inUse()
	r.must("XGROUP SETID s g $", "XDEL s 4 5 6")
	assert.Equal(t, ".", outcome(c, "DEL s"), "pending IDs whose entries are gone protect nothing")

	if r.inUse(); r.redis.Knows("XACKDEL") {
		assert.Equal(t, "...", outcome(c, "XACKDEL s g IDS 1 4; XDELEX s ACKED IDS 2 5 7; XACKDEL s g IDS 1 8 ACKED"))
		assert.Equal(t, 8, r.length("s"))
		assert.Equal(t, ".R", outcome(c, "XGROUP CREATE s second 0; XACKDEL s g IDS 1 5"))
	}
}

func TestConnectionStateAndTheClientsACLSurviveAGuard(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100")
	r.inUse()
	r.must("ACL SETUSER worker on >pw ~s +xack +xdel", "ACL SETUSER other on >pw ~k +@all")
	c := r.dial()
	c.Pipeline("HELLO 3", "WATCH k", "DEL s", "XDEL s 1")
	r.must("SET k changed")
	assert.Equal(t, "_\r\n", c.Pipeline("MULTI", "GET k", "EXEC")[2])

	assert.Equal(t, "...R", outcome(c, "AUTH worker pw; XACK s g 4; XDEL s 4; XDEL s 5"))
	for _, reply := range c.Pipeline("DEL s", "AUTH other pw", "XDEL s 5", "DEL s") {
		assert.NotContains(t, reply, "group g", "a client learns nothing of what it may not touch")
	}
	assert.Contains(t, c.Do("XDEL s 5"), "-NOPERM")
	if r.redis.Grant("optional"); r.redis.Knows("acl|dryrun") {
		assert.Contains(t, c.Do("DEL s"), "-NOPERM")
	}
	assert.Equal(t, 7, r.length("s"))
}

func TestWhatFrameworksSendIsNeverRefused(t *testing.T) {
	t.Parallel()
	r := proxyFor(t, redistest.Start(t), "[[rule]]\nname='r'\nmatch='*'\nmax_len=100\nmax_age='1h'")
	const group = "XGROUP CREATE q g 0 MKSTREAM; XADD q 1 f v; XREADGROUP GROUP g c COUNT 1 BLOCK 10 STREAMS q >; "
	for framework, commands := range map[string]string{
		"BullMQ":            "CLIENT SETNAME bull:w; EVAL redis.call('XADD',ARGV[1]..'e','*','f','v')return(redis.call('XTRIM',ARGV[1]..'e','MAXLEN','~',0)) 0 q; XREAD BLOCK 10 STREAMS qe 0; CLIENT LIST",
		"Symfony Messenger": group + "XACK q g 1-0; XDEL q 1-0; XINFO GROUPS q",
		"Socket.IO, Dapr":   "XADD q MAXLEN ~ 10000 * f v; XADD q MINID ~ 1700000000000 * f v; XADD q NOMKSTREAM MAXLEN ~ 10 LIMIT 5 * f v",
		"Watermill, taskiq": group + "XPENDING q g - + 10; XCLAIM q g d 0 1-0; XAUTOCLAIM q g e 0 0; XGROUP DELCONSUMER q g c; XACK q g 1-0; XGROUP DELCONSUMER q g e",
		"Centrifuge":        "EVAL redis.call('XADD','q','MAXLEN',5,1,'f','v')redis.call('EXPIRE','q',9)return(redis.call('DEL','q')) 0",
		"Spring Data Redis": group + "XREADGROUP GROUP g c BLOCK 10 STREAMS q >; XACK q g 1-0",
		"Redpanda Connect":  strings.Join(repeat(500, "XADD q * f v"), "; "),
		"redis-py":          group + "MULTI; XACK q g 1-0; XDEL q 1-0; XADD q MAXLEN ~ 5 * f v; EXEC",
		"Lettuce, Jedis":    "HELLO 3 AUTH default any SETNAME app; CLIENT SETNAME app; SELECT 1; XADD q * f v",
		"a cache":           "SET a 1; EXPIRE a 9; RENAME a b; MSET a 1 c 2; SADD d 1; SUNIONSTORE e d; SETEX f 9 v; DEL a b c; UNLINK d; FLUSHDB",
	} {
		for range 2 { // before the first sweep, and after it
			r.must("FLUSHALL")
			assert.Regexp(t, `^\.+$`, outcome(r.dial(), commands), framework)
			r.sweep()
		}
	}
}

func TestAStreamAmongACachesKeysIsGuardedHoweverItCame(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100")
	r.sweep()
	c := r.dial()
	c.Pipeline(slices.Repeat([]string{"SET s1 v", "EXPIRE s1 9", "DEL s1"}, 100)...)
	assert.Equal(t, "...R", outcome(c, "SET s1 v; XGROUP CREATE s2 g 0 MKSTREAM; XADD s2 * f v; DEL s2"))
	r.must("XADD s3 * f v", "XGROUP CREATE s3 g 0")
	assert.Equal(t, ".R", outcome(c, "XREADGROUP GROUP g c STREAMS s3 >; DEL s3"))
	r.must("COPY s3 s4", "EXPIRE s4 100")
	assert.Equal(t, "R", outcome(c, "DEL s4"))
	assert.Equal(t, "...R", outcome(c, "SET s1 v; EXPIRE s4 200; PERSIST s4; EXPIRE s4 300"), "facts that were looked up ahead allow for what comes between")
	r.must("XGROUP CREATE s5 g 0 MKSTREAM")
	assert.Equal(t, "..R", outcome(c, "SET s1 v; XADD s5 * f v; DEL s5"))
}

func TestClientsChangesAreAudited(t *testing.T) {
	t.Parallel()
	r := newRig(t, "max_len=100")
	r.inUse()
	r.dial().Pipeline("XDEL s 1 2 77", "XGROUP SETID s g 0", "XGROUP SETID s nobody 0", "XGROUP DESTROY s g", "RENAMENX s k", "DEL k s")
	assert.Equal(t, 2+7, removedIn(r.audited(audit.ClientRemove)))
	moves := r.audited(audit.Regroup)
	require.Len(t, moves, 2)
	assert.Equal(t, [3]string{"XGROUP SETID", "s", "g"}, [3]string{moves[0].Command, moves[0].Key, moves[0].Group})
}

func TestObserveChangesNothingAndAuditsTheSameVerdicts(t *testing.T) {
	t.Parallel()
	const rule = "max_len=5\nmax_backlog=10\nexact=true"
	commands := append([]string{"XTRIM s MAXLEN 0", "XTRIM s MINID 6"}, destructive...)
	verdicts := func(r *rig) (refusals []string) {
		c := r.dial()
		for _, command := range commands {
			r.inUse()
			want := r.direct().Do(command)
			if r.inUse(); r.config.Rules[0].Observe {
				assert.Equal(t, want, c.Do(command), command)
			} else {
				c.Do(command)
			}
			r.restart() // or repeats would be folded
			c = r.dial()
		}
		for _, line := range r.audited(audit.Refuse) {
			assert.Equal(t, r.config.Rules[0].Observe, line.Observed)
			refusals = append(refusals, line.Error)
		}
		return refusals
	}
	r := newRig(t, rule+"\nmode='observe'")
	observed := verdicts(r)
	assert.Len(t, observed, len(commands))
	assert.Equal(t, verdicts(newRig(t, rule)), observed)

	r.restart()
	r.inUse()
	c, sent := r.dial(), append(repeat(20, "xadd s maxlen 900 nomkstream * f v"), "xadd s * f v")
	assert.Equal(t, sent, r.seen("XADD", func() {
		for _, command := range sent {
			c.Do(command)
		}
	}))
	assert.Equal(t, "....", outcome(c, "MULTI; XDEL s 4; GET k; EXEC"))
	r.fill("s2", 500)
	for _, report := range r.sweep() {
		assert.EqualValues(t, map[string]int{"s": 3, "s2": 495}[report.Key], report.WouldRemove)
	}
	assert.Equal(t, [2]int{29, 500}, [2]int{r.length("s"), r.length("s2")})
	assert.Len(t, r.audited(audit.Abort), 1)
	assert.Equal(t, "MAXLEN 900", r.audited(audit.Rewrite)[0].Threshold)
	assert.Contains(t, r.audited(audit.Refuse)[len(commands)].Error, "STREAMFULL")
	assert.Zero(t, removedIn(r.audited(audit.Sweep)))
}

func TestTheManualsACLLines(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/operating.md")
	require.NoError(t, err)
	lines := regexp.MustCompile(`(?m)^(ACL SETUSER|CONFIG SET) .*`).FindAllString(string(manual), -1)
	require.Len(t, lines, 5)

	r := proxyFor(t, redistest.Start(t), "[[rule]]\nname='r'\nmatch='orders:*'\nmax_len=100\nmax_age='1d'\nmax_bytes='1MB'")
	r.fillAged("orders:1", 500, time.Hour)
	r.must(lines...)
	assert.Equal(t, "....", outcome(r.dial(), "AUTH consumer PASSWORD; XGROUP CREATE orders:1 g $; XREADGROUP GROUP g c STREAMS orders:1 >; XACK orders:1 g 1"))
	assert.Equal(t, "....", outcome(r.dial(), "AUTH producer PASSWORD; MULTI; XADD orders:1 * f v; EXEC"))
	assert.Equal(t, "..", outcome(r.dial(), "AUTH app PASSWORD; EVAL return(redis.call('SET','app:1','v')) 0"))
	report := r.sweep()[0]
	assert.False(t, report.Failed, report.Note)
	assert.Less(t, report.Length, int64(200), "the proxy's own user may do its work")

	// Straight to Redis, where no guard stands.
	for _, user := range []string{"producer", "consumer", "app"} {
		assert.Equal(t, ".EEEEEEEE", outcome(r.direct(), "AUTH "+user+" PASSWORD; DEL orders:1; XTRIM orders:1 MAXLEN 0; XDEL orders:1 1; FLUSHALL; SWAPDB 0 1; "+
			"XGROUP DESTROY orders:1 g; EVAL return(redis.call('DEL','orders:1')) 0; CONFIG SET maxmemory-policy allkeys-lru"), user)
	}
	assert.Equal(t, "E", outcome(r.direct(), "DEL orders:1"))
}
