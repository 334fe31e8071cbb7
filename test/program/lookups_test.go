package program_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// Which commands are looked up, and what that costs Redis.

func TestAGuardLooksHoweverOftenItHasFoundNoStream(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000"))
	c, elsewhere := s.start(), s.another(ruled("max_len = 1000")).start()
	for i, removal := range []string{"DEL KEY", "SET KEY v", "EXPIRE KEY 100", "RENAME KEY x"} {
		for n := range 10 {
			s.accepted(c, fmt.Sprint("SET s:cached:", n, " v"))
		}
		key := fmt.Sprint("s:", i)
		s.accepted(elsewhere, "XGROUP CREATE "+key+" g 0 MKSTREAM", "XADD "+key+" * f v")
		require.Contains(t, c.Do(strings.Replace(removal, "KEY", key, 1)), retention, removal)
		assert.Equal(t, 1, s.length(key))
		s.audits("refuse", key, 0)
	}
}

// lookedUp returns which of the keys that start with s: the proxy asked about, and in how many round trips.
func lookedUp(seen []tapped) (keys, trips int) {
	allKeys, allTrips := map[string]bool{}, map[int64]bool{}
	for _, c := range seen {
		for _, word := range c.words {
			if c.own && strings.HasPrefix(word, "s:") {
				allKeys[word], allTrips[c.trip] = true, true
			}
		}
	}
	return len(allKeys), len(allTrips)
}

func TestTheLookUpsOfAPipelineShareARoundTrip(t *testing.T) {
	s, tap := newTappedScene(t, ruled("max_len = 1000"))
	c := s.start()
	var commands []string
	for i := range 200 {
		commands = append(commands, fmt.Sprintf([]string{"SET s:%d v", "DEL s:%d", "EXPIRE s:%d 100"}[i%3], i))
	}
	tap.take()
	s.accepted(c, commands...)
	keys, trips := lookedUp(tap.take())
	assert.Equal(t, 200, keys)
	assert.LessOrEqual(t, trips, 10)
}

func TestTheLookUpsOfWaitingClientsShareARoundTrip(t *testing.T) {
	s, tap := newTappedScene(t, ruled("max_len = 1000"))
	bystander := s.start()
	var clients []*redistest.Conn
	for range 50 {
		clients = append(clients, s.client())
		s.accepted(clients[len(clients)-1], "GET k")
	}
	tap.take()
	lookUps := tap.stop(t, func(c tapped) bool { return c.own })
	for i, c := range clients {
		c.Send(fmt.Sprint("SET s:", i, " v"))
		s.accepted(bystander, "GET k") // the proxy has had its turn to read
	}
	lookUps.release()
	for _, c := range clients {
		assert.Equal(t, "+OK\r\n", c.Reply())
	}
	keys, trips := lookedUp(tap.take())
	assert.Equal(t, 50, keys)
	assert.Less(t, trips, 25)
}

func TestASharedLookUpAllowsForEarlierCommandsOfItsPipeline(t *testing.T) {
	s := newScene(t, ruled("max_len = 1000"))
	c := s.start()
	for _, commands := range []string{
		"XGROUP CREATE s g 0 MKSTREAM; XADD s * f v",
		"RENAME needed s",
		"COPY needed s",
		"EVAL return(redis.call('RENAME','needed','s')) 0",
		"MULTI; COPY needed s; EXEC",
		"SELECT 1; XADD s * f v; XGROUP CREATE s g 0",
	} {
		s.must("SELECT 1", "DEL s", "SELECT 0", "DEL s needed", "XGROUP CREATE needed g 0 MKSTREAM", "XADD needed * f v")
		replies := c.Pipeline(split("SELECT 0; SET s:other v; DEL s; " + commands + "; DEL s; XLEN s")...)
		assert.Contains(t, replies[len(replies)-2], retention, commands)
		assert.Equal(t, ":1\r\n", replies[len(replies)-1], commands)
	}
}

// extra returns what Redis got beyond one command on a key, and beyond what an idle proxy sends.
func extra(seen []tapped, key string) (lines []string) {
	// The proxy reads its record and tries its permissions, both on keys that bear its name.
	background := map[int64]bool{}
	for _, c := range seen {
		background[c.trip] = background[c.trip] || strings.Contains(c.String(), "streamguard")
	}
	forwarded := false
	for _, c := range seen {
		switch {
		case !c.own && c.names(key) && !forwarded:
			forwarded = true
		case c.names(key), c.own && !background[c.trip] && !c.is("INFO", "HELLO", "AUTH", "PING", "CLIENT"):
			lines = append(lines, c.String())
		}
	}
	return lines
}

// costsNothing checks that Redis gets no more than each of some commands on KEY.
func costsNothing(t *testing.T, tap *wiretap, c *redistest.Conn, key string, commands ...string) {
	t.Helper()
	for _, command := range commands {
		command = strings.ReplaceAll(command, "KEY", key)
		assert.NotContains(t, c.Do(command), "-RETENTION", command)
		assert.Empty(t, extra(tap.take(), key), command)
	}
}

// refusable is the commands that can take entries from a stream, or be refused for adding to it.
var refusable = strings.Fields(`xadd xtrim xdel xdelex xackdel del unlink delex rename renamenx move migrate restore restore-asking
	expire pexpire expireat pexpireat set setex psetex mset msetex bitop sunionstore sinterstore sdiffstore
	zunionstore zinterstore zdiffstore zrangestore geosearchstore xgroup|delconsumer`)

// harmlessForms is what no rule can refuse, though other forms of the command take keys or entries.
var harmlessForms = split("SET KEY v NX; SET KEY v GET; SET KEY v EX 100 NX; SORT KEY LIMIT 0 1; COPY none KEY; RENAMENX none KEY; " +
	"GEORADIUS KEY 0 0 1 km COUNT 1; XINFO STREAM KEY; XINFO GROUPS KEY; XRANGE KEY - +; XREVRANGE KEY + -; XREAD STREAMS KEY 0; " +
	"XREADGROUP GROUP g c COUNT 2 STREAMS KEY >; XCLAIM KEY g d 0 1; XCLAIM KEY g d 0 2 FORCE; XAUTOCLAIM KEY g c 0 0; XACK KEY g 1; " +
	"XGROUP CREATECONSUMER KEY g e; XGROUP CREATE KEY h 0; XGROUP SETID KEY h $; XGROUP DESTROY KEY h; XSETID KEY 9")

// formsOf returns a command with as few arguments as it takes: one form with KEY for each, and one with numbers beside its key.
func formsOf(info *redis.CommandInfo) (forms []string) {
	for _, filler := range []string{"KEY", "1"} {
		words := strings.Split(info.Name, "|")
		for len(words) < int(max(info.Arity, -info.Arity)) {
			if len(words) == int(info.FirstKeyPos) {
				words = append(words, "KEY")
			} else {
				words = append(words, filler)
			}
		}
		forms = append(forms, strings.Join(words, " "))
	}
	return slices.Compact(forms)
}

func TestNoCommandThatCannotBeRefusedCostsRedisAnother(t *testing.T) {
	for name, key := range map[string]string{"governed": "s:key", "ungoverned": "u:key"} {
		t.Run(name, func(t *testing.T) {
			s, tap := newTappedScene(t, ruled("max_len = 1000\nmin_len = 1"))
			s.add(key, 5, 1, 1)
			// Redis denies this user whatever would block, reach another server or change this one.
			s.must("XGROUP CREATE "+key+" g 0", "ACL SETUSER table on >pw ~* +@all -@admin -@pubsub -@blocking -migrate +xread +xreadgroup")
			c := s.start()
			s.accepted(c, "AUTH table pw")
			tap.take()
			costsNothing(t, tap, c, key, harmlessForms...)
			if name == "ungoverned" {
				costsNothing(t, tap, c, key, split("XADD KEY MAXLEN 5 * f v; XTRIM KEY MAXLEN 4; XGROUP DELCONSUMER KEY g c; SORT none STORE KEY; COPY none KEY DB 1 REPLACE")...)
			}

			table, err := s.redis.Command(t.Context()).Result()
			require.NoError(t, err)
			require.Greater(t, len(table), 200)
			for _, command := range slices.Sorted(maps.Keys(table)) {
				takesDatabases := slices.Contains([]string{"flushdb", "flushall", "swapdb", "cluster|flushslot"}, command)
				endsConnection := command == "post" || command == "host:"
				if takesDatabases || endsConnection || name == "governed" && slices.Contains(refusable, command) {
					continue
				}
				forms := formsOf(table[command])
				if table[command].FirstKeyPos > 0 {
					costsNothing(t, tap, c, key, forms...)
					continue
				}
				for _, form := range forms { // it may change the state of its connection
					fresh := s.client()
					s.accepted(fresh, "AUTH table pw")
					costsNothing(t, tap, fresh, key, form)
					fresh.Close()
				}
			}
		})
	}
}

func TestARuleThatProtectsNothingLooksNothingUp(t *testing.T) {
	s, tap := newTappedScene(t, ruled("max_len = 10"+dropping))
	c := s.start()
	tap.take()
	costsNothing(t, tap, c, "s:log", append(xadds("KEY", 250), "XLEN KEY")...)
	costsNothing(t, tap, c, "s:cached", "SET KEY v", "EXPIRE KEY 100", "DEL KEY")
}

func TestExcludeKeepsKeysOutOfARule(t *testing.T) {
	s, tap := newTappedScene(t, ruleFor("r", "*", "exclude = ['cache:*', 'logs:*']\nmax_len = 100")+ruleFor("logs", "logs:*", "max_len = 500"))
	c := s.start()
	for _, key := range []string{"cache:stream", "logs:app", "orders"} {
		s.add(key, 800, 1, 1)
	}
	s.verb(0, "sweep")
	assert.Equal(t, 800, s.length("cache:stream"))
	s.isAbout(500, s.length("logs:app"), "a later rule may govern it")
	s.isAbout(100, s.length("orders"))

	s.must("XGROUP CREATE cache:stream g 0", "XGROUP CREATE orders g 0")
	tap.take()
	costsNothing(t, tap, c, "cache:text", "SET KEY v", "EXPIRE KEY 100", "DEL KEY")
	costsNothing(t, tap, c, "cache:stream", "XADD KEY * f v", "XTRIM KEY MAXLEN 1", "DEL KEY")
	assert.Contains(t, c.Do("DEL cache:text orders"), retention)
}
