package rules_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"streamguard/internal/command"
	"streamguard/internal/resp"
	"streamguard/rules"
	"streamguard/test/redistest"
)

// FuzzGrammar runs what follows the key of an XADD or an XTRIM, as it came and as the proxy
// would send it.
func FuzzGrammar(f *testing.F) {
	for _, clause := range []string{
		"MAXLEN 3", "LIMIT 2 maxlen ~ 1", "MINID = 4-1", "MINID ~ 5 LIMIT 0", "MAXLEN\x00x ~\x00 2", "MINID +04-\t1\x00x", "MINID 4--01",
		"ACKED MAXLEN 0", "MINID 5 DELREF", "KEEPREF KEEPREF", "NOMKSTREAM", "IDMP MAXLEN 0", "IDMPAUTO p MAXLEN 1",
		"MAXLEN 03", "MAXLEN -1", "MAXLEN 1 LIMIT 1", "MAXLEN 1 MINID 1", "MINID 18446744073709551615", "MAXLEN 9223372036854775807",
	} {
		f.Add([]byte(clause), false)
		f.Add([]byte(clause+" * f v"), true)
	}
	f.Add([]byte("MAXLEN 2 9000000000001-* MAXLEN 0"), true)
	f.Add([]byte("9000000000001 f v x"), true)

	// Small nodes let "~" remove something, and a last ID in the future makes "*" repeatable.
	c := redistest.Dial(f, redistest.Start(f, "--stream-node-max-entries", "2").Addr)
	for i := range 8 {
		c.Do(fmt.Sprintf("XADD model %d-%d f v", 2+i/2, i%2))
	}
	c.Pipeline("XSETID model 9000000000000", "XGROUP CREATE model g 0", "XREADGROUP GROUP g c COUNT 5 STREAMS model >", "XACK model g 2-0 3-0")
	entries := resp.Elements([]byte(c.Do("XRANGE model - +")))
	require.Len(f, entries, 8)

	f.Fuzz(func(t *testing.T, line []byte, add bool) {
		c := redistest.Dial(t, c.RemoteAddr().String())
		require.NoError(t, c.SetLinger(0)) // or closed connections would use up the ports
		run := func(args [][]byte) (o outcome) {
			c.SendRaw(redistest.Encode("COPY model s REPLACE") + string(resp.Command(args...)) + redistest.Encode("XRANGE s - +", "XPENDING s g"))
			require.Equal(t, ":1\r\n", c.Reply())
			return outcome{c.Reply(), resp.Elements([]byte(c.Reply())), c.Reply()}
		}
		var o command.Options
		args := bytes.Split(append([]byte("XTRIM s "), line...), []byte(" "))
		if o.ParseTrim(args); add {
			args[0] = []byte("XADD")
			o.ParseAdd(args)
		}

		got := run(args)
		if o.Malformed {
			require.True(t, got.failed(), "%q is malformed, but got %q", args, got.reply)
			require.Equal(t, entries, got.entries)
			if o.Unknown > 0 {
				args[o.Unknown] = []byte("?")
				require.True(t, run(args).failed(), "%q ran", args)
			}
			return
		}
		again := run(withTrim(args, &o, o.Trim))
		if got.failed() && again.failed() {
			return // of two objections, a server words the one that it meets first
		}
		require.Equal(t, got, again, "%q became %q", args, withTrim(args, &o, o.Trim))
		if add {
			none := o.Trim
			new(rules.Rule).Rewrite(&none)
			stripped := run(withTrim(args, &o, none))
			require.Equal(t, got.reply, stripped.reply)
			require.Len(t, stripped.entries, len(entries)+1, "%q trims without its clause", args)
		}
	})
}

// An outcome is a command's reply, and what it left of the stream.
type outcome struct {
	reply   string
	entries [][]byte
	pending string
}

func (o outcome) failed() bool { return o.reply[0] == '-' }

// withTrim writes a parsed command anew, with the given clause.
func withTrim(args [][]byte, o *command.Options, trim rules.Trim) [][]byte {
	words := trim.AppendWords(nil)
	if o.NoMkStream {
		words = append(words, " NOMKSTREAM"...)
	}
	return slices.Concat(args[:2], bytes.Fields(words), o.Idempotent, args[o.IDAt:])
}

// FuzzGlobs takes a rule a line, with spaces between its patterns, and keys with spaces between.
func FuzzGlobs(f *testing.F) {
	f.Add("orders:eu:* a\norders:* ab\nord*\norders:eu:1\n*", "orders:eu:1 orders:us orders: ord or a ab abc ", uint8(0))
	f.Add("*:x\na*\na?:x\nab*\n*b*c*", "ab:x ab abc b:x bbcc c", uint8(1))
	f.Add("[a-c]x [^a]\n[c-a\n\\**\n[\\]]\n[]\n[^\na\\", "ax b a ] * *a a\\ [ ^", uint8(2))
	f.Add("\xff?\n[\xf0-\xff]*\n?\x00*\nA*", "\xffa \xf1 é a\x00b a", uint8(1))
	f.Add("stream*\nstreamguard:dead:*", "streamguard:dead:a streamguard:dead streamguard:", uint8(0))

	server := redistest.Start(f)
	f.Fuzz(func(t *testing.T, text, names string, db uint8) {
		if len(text)+len(names) > 400 || slices.ContainsFunc(strings.Split(text, "\n"), takesRedisTooLong) {
			t.Skip()
		}
		keys := slices.Compact(slices.Sorted(strings.SplitSeq(names, " ")))
		pairs := []string{}
		for _, key := range keys {
			pairs = append(pairs, key, "")
		}
		require.NoError(t, server.FlushDB(t.Context()).Err())
		require.NoError(t, server.MSet(t.Context(), pairs).Err())

		var list []*rules.Rule
		client, first := int(db%3), map[string]*rules.Rule{}
		for i, line := range strings.Split(text, "\n") {
			rule := &rules.Rule{Name: fmt.Sprint(i), DB: []int{rules.AnyDB, 1, rules.AnyDB, 0}[i%4]}
			for pattern := range strings.SplitSeq(line, " ") {
				rule.Match = append(rule.Match, rules.NewGlob(pattern))
				for _, key := range matchAsKEYS(t, server, pattern, keys) {
					if first[key] == nil && (rule.DB == rules.AnyDB || rule.DB == client) && !strings.HasPrefix(key, rules.DeadPrefix) {
						first[key] = rule
					}
				}
			}
			list = append(list, rule)
		}
		set := rules.Set(list).Matcher()
		for _, key := range keys {
			require.Same(t, first[key], set.For(client, []byte(key)), "key %q", key)
		}
	})
}

// takesRedisTooLong reports whether a rule has stars enough to stall Redis 6.2, which tries
// every way to lay them.
func takesRedisTooLong(line string) bool { return strings.Count(line, "*") > 4 }

// matchAsKEYS returns the keys that a pattern matches, having checked them against the server.
func matchAsKEYS(t *testing.T, server *redistest.Server, pattern string, keys []string) []string {
	glob := rules.NewGlob(pattern)
	got := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !glob.Match([]byte(key)) })
	for i := 2; i+1 < len(pattern); i++ {
		if pattern[i] == '-' && pattern[i-1]>>7 != pattern[i+1]>>7 && strings.Contains(pattern[:i], "[") {
			return got // Redis compares a range's ends as C chars, whose sign depends on the CPU
		}
	}
	want, err := server.Keys(t.Context(), pattern).Result()
	require.NoError(t, err)
	if keys[0] == "" && len(pattern) > 1 && strings.Trim(pattern, "*") == "" {
		want = append(want, "") // KEYS finds the empty key with "*", but not with "**"
	}
	require.ElementsMatch(t, want, got, "pattern %q", pattern)
	return got
}
