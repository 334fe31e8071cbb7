package program_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// Clients of two proxies and of Redis itself work on the same streams at once. Redis's append-only
// file then gives the order in which it all ran, and a second Redis replays that, checking each removal.

// Between the verdict on a queued DEL or XDEL and its EXEC, a write by another path may be lost.
// So those are queued only for the stream whose every write takes one proxy.
const sharedStream, onePathStream = "s:shared", "s:one-path"

const modelCap, modelRounds = 20, 150

// An actor is a client with a connection by each path, and its own sequence of choices.
type actor struct {
	*rand.Rand
	first, second, direct *redistest.Conn
	stored, refusals      *atomic.Int64
}

func (a *actor) pick(choices ...string) string { return choices[a.IntN(len(choices))] }

// proxy returns a connection by which key may be reached through a proxy.
func (a *actor) proxy(key string) *redistest.Conn {
	if key == sharedStream && a.IntN(2) == 0 {
		return a.second
	}
	return a.first
}

// anyPath is proxy, or else the way around.
func (a *actor) anyPath(key string) *redistest.Conn {
	if key == sharedStream && a.IntN(2) == 0 {
		return a.direct
	}
	return a.proxy(key)
}

// dawdle shifts an actor's step against those of the others.
func (a *actor) dawdle() {
	for range a.IntN(4) {
		a.first.Do("PING")
	}
}

func (a *actor) write(key string) {
	a.dawdle()
	c, clause := a.anyPath(key), a.pick("", "NOMKSTREAM ", "MAXLEN 1 ", "MAXLEN ~ 0 ")
	if c == a.direct {
		clause = "NOMKSTREAM "
	}
	commands := slices.Repeat([]string{"XADD " + key + " " + clause + "* f v"}, a.IntN(2)*a.IntN(30)+1)
	if a.IntN(4) == 0 {
		commands = inMulti(commands...)
	}
	a.stored.Add(int64(len(storedID.FindAllString(strings.Join(c.Pipeline(commands...), ""), -1))))
}

func (a *actor) regroup(key string) {
	a.dawdle()
	change := a.pick("CREATE KEY GROUP 0", "CREATE KEY GROUP $", "SETID KEY GROUP 0", "SETID KEY GROUP $", "DESTROY KEY GROUP", "DESTROY KEY GROUP")
	a.anyPath(key).Do("XGROUP " + strings.NewReplacer("KEY", key, "GROUP", a.pick("a", "b")).Replace(change))
}

var entryID = regexp.MustCompile(`\d+-\d+`)

func (a *actor) consume(key string) {
	group := a.pick("a", "b")
	ids := entryID.FindAllString(a.direct.Do(fmt.Sprintf("XREADGROUP GROUP %s c COUNT %d STREAMS %s %s", group, 1+a.IntN(200), key, a.pick(">", ">", "0"))), -1)
	if len(ids) > 0 && a.IntN(5) > 0 {
		a.direct.Do("XACK " + key + " " + group + " " + strings.Join(ids, " "))
	}
}

func (a *actor) remove(key, command string) {
	commands := []string{command}
	if a.IntN(2) == 0 && (key == onePathStream || strings.HasPrefix(command, "XTRIM")) {
		commands = inMulti(command)
	}
	if strings.Contains(lastReply(a.proxy(key), commands...), "RETENTION") {
		a.refusals.Add(1)
	}
}

func (a *actor) removeEntries(key string) {
	ids := append(entryID.FindAllString(a.direct.Do("XRANGE "+key+" - + COUNT 50"), -1), "1-1")
	a.remove(key, a.pick(
		fmt.Sprint("XTRIM ", key, " MAXLEN ", a.pick("= ", "~ "), modelCap+a.IntN(10)),
		fmt.Sprint("XTRIM ", key, " MINID ", a.pick("= ", "~ "), a.pick(ids...)),
		fmt.Sprint("XDEL ", key, " ", a.pick(ids...), " ", a.pick(ids...))))
}

func (a *actor) removeKey(key string) {
	a.remove(key, strings.Replace(a.pick("DEL KEY", "UNLINK KEY", "SET KEY v", "RENAME KEY elsewhere", "PEXPIRE KEY 0"), "KEY", key, 1))
}

func TestNoInterleavingOfTwoProxiesAndDirectClientsLosesAnEntry(t *testing.T) {
	for seed, rule := range []struct {
		settings string
		minLen   int
	}{{}, {settings: "exact = true"}, {settings: "min_len = 10", minLen: 10}} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			config := sweeping + ruled(fmt.Sprintf("max_len = %d\n%s", modelCap, rule.settings))
			s := newScene(t, config, "--appendonly", "yes", "--appendfsync", "no", "--stream-node-max-entries", "5")
			second := s.another(config)
			var stored, refusals atomic.Int64
			s.start()
			second.start()
			var actors []*actor
			for i := range 7 {
				actors = append(actors, &actor{rand.New(rand.NewPCG(uint64(seed), uint64(i))), s.client(), second.client(), s.bypass(), &stored, &refusals})
			}

			director := actors[6]
			for range modelRounds {
				key := director.pick(sharedStream, sharedStream, onePathStream)
				if director.direct.Do("TYPE "+key) != "+stream\r\n" { // it is a stream that exists whose removal is atomic
					s.accepted(director.direct, "DEL "+key, "XADD "+key+" * f v")
					stored.Add(1)
				}
				steps := []func(*actor, string){(*actor).write, (*actor).write, (*actor).regroup, (*actor).consume, (*actor).removeEntries, (*actor).removeEntries}
				if director.IntN(4) == 0 {
					steps = append(steps[:4], (*actor).removeKey)
				}
				var round sync.WaitGroup
				for i, step := range steps {
					round.Go(func() { step(actors[i], key) })
				}
				round.Wait()
			}
			s.stop()
			second.stop()

			ran := s.replay(rule.minLen)
			assert.EqualValues(t, stored.Load(), ran["XADD"], "each write that was accepted ran once")
			assert.Positive(t, refusals.Load())
			assert.Positive(t, ran["XTRIM"])
			assert.Positive(t, ran["XDEL"])
		})
	}
}

// checkedRemoval runs the command from ARGV[3] on, and fails if that takes from one of the streams
// what a group needs or one of the newest ARGV[1] entries, or trims it to under ARGV[2].
const checkedRemoval = `
local function entries(key, from)
	return redis.call('TYPE', key).ok == 'stream' and redis.call('XRANGE', key, from, '+') or {}
end
local needed, lengths = {}, {}
for _, key in ipairs(KEYS) do
	local all, present, why = entries(key, '-'), {}, {}
	for i, entry in ipairs(all) do
		present[entry[1]] = true
		if i > #all - ARGV[1] then why[entry[1]] = 'promised' end
	end
	for _, fields in ipairs(#all > 0 and redis.call('XINFO', 'GROUPS', key) or {}) do
		local group = {}
		for i = 1, #fields, 2 do group[fields[i]] = fields[i + 1] end
		for _, entry in ipairs(entries(key, '(' .. group['last-delivered-id'])) do why[entry[1]] = 'unread' end
		for _, pending in ipairs(redis.call('XPENDING', key, group.name, '-', '+', 100000)) do
			if present[pending[1]] then why[pending[1]] = 'pending' end
		end
	end
	needed[key], lengths[key] = why, #all
end
redis.call(unpack(ARGV, 3))
for _, key in ipairs(KEYS) do
	local left = entries(key, '-')
	for _, entry in ipairs(left) do needed[key][entry[1]] = nil end
	local id, why = next(needed[key])
	if id then return redis.error_reply('LOST ' .. id .. ', which was ' .. why) end
	if string.upper(ARGV[3]) == 'XTRIM' and #left < math.min(lengths[key], tonumber(ARGV[2])) then
		return redis.error_reply('LOST entries inside max_len')
	end
end
return 0`

// replay runs the append-only file on a new Redis, and returns how often each command is in it.
func (s *scene) replay(minLen int) (ran map[string]int) {
	ctx, streams := s.t.Context(), []string{sharedStream, onePathStream}
	dir := s.redis.ConfigGet(ctx, "dir").Val()["dir"]
	file := filepath.Join(dir, "appendonly.aof")
	if parts, _ := filepath.Glob(filepath.Join(dir, "*", "*.incr.aof")); len(parts) > 0 { // from Redis 7 on
		file = parts[0]
	}
	log, err := os.ReadFile(file)
	require.NoError(s.t, err)

	twin := redistest.Start(s.t)
	check := twin.ScriptLoad(ctx, checkedRemoval).Val()
	pipe, ran := twin.Pipeline(), map[string]int{}
	for words, rest, ok := nextCommand(log); ok; words, rest, ok = nextCommand(rest) {
		name := strings.ToUpper(words[0])
		ran[name]++
		// Redis logs each trim as an exact one, but leaves its LIMIT in, which a client may not send.
		if i := slices.Index(words, "LIMIT"); i > 0 {
			words = slices.Delete(words, i, i+2)
		}
		var args []any
		for _, word := range words {
			args = append(args, word)
		}
		switch {
		case name == "MULTI" || name == "EXEC":
		case name == "XADD" && !slices.Contains(words, "MAXLEN") && !slices.Contains(words, "MINID"), name == "XCLAIM", name == "XACK", name == "XGROUP":
			pipe.Do(ctx, args...)
		default:
			pipe.EvalSha(ctx, check, streams, append([]any{minLen, modelCap}, args...)...)
		}
	}
	replies, _ := pipe.Exec(ctx) // each has its own error
	for i, reply := range replies {
		if reply.Err() != nil {
			for _, before := range replies[max(0, i-10):i] {
				s.t.Log(before.Args()...)
			}
			require.NoError(s.t, reply.Err(), "%v", reply.Args())
		}
	}
	for _, key := range streams {
		require.Equal(s.t, s.redis.XRange(ctx, key, "-", "+").Val(), twin.XRange(ctx, key, "-", "+").Val(), "the replay is true to what ran")
	}
	return ran
}
