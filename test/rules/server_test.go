package rules_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"streamguard/internal/command"
	"streamguard/internal/resp"
	"streamguard/rules"
	"streamguard/test/redistest"
)

func generate(r *rand.Rand, pieces []string, most int) []string {
	out := make([]string, r.IntN(most+1))
	for i := range out {
		out[i] = pieces[r.IntN(len(pieces))]
	}
	return out
}

func TestGlobsMatchAsKEYSDoes(t *testing.T) {
	server, r := redistest.Start(t), rand.New(rand.NewPCG(1, 2))
	letters := []string{"a", "b", "c", "A", "-", "]", "[", "^", "\\", "*", "?", "/", "{", "\n", "\xff", "\xfe"}
	var keys []string
	for range 400 {
		keys = append(keys, letters[r.IntN(3)]+strings.Join(generate(r, letters, 3), ""), letters[r.IntN(len(letters))])
	}
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	for _, key := range keys {
		require.NoError(t, server.Set(t.Context(), key, 1, 0).Err())
	}
	matched := 0
	for range 6000 {
		pattern := strings.Join(generate(r, append(letters, "*", "*", "[", "]", "[a-c]", "[^a]", "a"), 5), "")
		if strings.Contains(pattern, "-") && (strings.Contains(pattern, "\xff") || strings.Contains(pattern, "\xfe")) {
			continue // Redis compares a range's ends as C chars, whose sign depends on the CPU
		}
		want, err := server.Keys(t.Context(), pattern).Result()
		require.NoError(t, err)
		glob := rules.NewGlob(pattern)
		got := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !glob.Match([]byte(key)) })
		require.ElementsMatch(t, want, got, "pattern %q", pattern)
		matched += min(1, len(got))
	}
	require.Greater(t, matched, 1000, "too few patterns matched anything")
}

var grammarPieces = []string{
	"MAXLEN 3", "maxlen ~ 3", "MaxLen = 0", "MINID 4", "minid = 4-1", "MINID ~ 5", "LIMIT 200", "LIMIT 0", "NOMKSTREAM",
	"MAXLEN", "MINID", "LIMIT", "~", "=", "3", "-1", "+3", "03", "", "9223372036854775808", "x",
	"MAXLEN\x00x 2", "MAXLEN ~\x00 2", "MINID +04", "MINID \t4-\t1", "MINID 4\x00x", "MINID 4--01", "MINID 4--1", "MINID 4-", "MINID -", "MINID 4-*",
	"KEEPREF", "DELREF", "acked", "IDMP p i", "IDMP MAXLEN 0", "IDMPAUTO p", "IDMP", "AC\u212aED", "*", "90-*",
}

// TestGrammarAgreesWithTheServer runs each generated command as it is, and as it was parsed.
// What is malformed must fail and change nothing; what is not must mean the same.
func TestGrammarAgreesWithTheServer(t *testing.T) {
	c, r := redistest.Dial(t, redistest.Start(t).Addr), rand.New(rand.NewPCG(3, 4))
	run := func(words []string) (reply, left string) {
		setUp := []string{"DEL s"}
		for i := range 8 {
			setUp = append(setUp, fmt.Sprintf("XADD s %d-%d f v", 2+i/2, i%2))
		}
		c.Pipeline(setUp...)
		c.SendRaw(string(resp.Command(words...)))
		if reply = c.Reply(); reply[0] == '$' {
			reply = "an ID"
		}
		return reply, c.Do("XRANGE s - 89") + c.Do("XLEN s")
	}
	_, untouched := run([]string{"PING"})

	ran := 0
	for range 5000 {
		line, add := append([]string{"XTRIM s"}, generate(r, grammarPieces, 3)...), r.IntN(2) == 0
		if add {
			line[0] = "XADD s"
			line = append(line, []string{"* f v", "*\x00 f v", "90 MAXLEN 1", "* MAXLEN 0 f v", "* f", "90-1 f v x"}[r.IntN(6)])
		}
		words := strings.Split(strings.Join(line, " "), " ")
		args := make([][]byte, len(words))
		for i, word := range words {
			args[i] = []byte(word)
		}
		var o command.Options
		if o.ParseTrim(args); add {
			o.ParseAdd(args)
		}

		reply, left := run(words)
		if o.Malformed {
			require.True(t, reply[0] == '-', "%q is malformed, but got %q", words, reply)
			require.Equal(t, untouched, left, "%q", words)
			continue
		}
		again := strings.Fields(words[0] + " s" + string(o.Trim.AppendWords(nil)))
		if o.NoMkStream {
			again = append(again, "NOMKSTREAM")
		}
		for _, word := range o.Idempotent {
			again = append(again, string(word))
		}
		replyAgain, leftAgain := run(append(again, words[o.IDAt:]...))
		if reply[0] == '-' && left == untouched && replyAgain[0] != '-' {
			require.Contains(t, reply, "Invalid stream ID", "%q", words) // a server that is stricter about IDs
			continue
		}
		require.Equal(t, reply, replyAgain, "%q became %q", words, again)
		require.Equal(t, left, leftAgain, "%q became %q", words, again)
		if reply[0] != '-' {
			ran++
		}
	}
	require.Greater(t, ran, 500, "too few commands were valid")
}
