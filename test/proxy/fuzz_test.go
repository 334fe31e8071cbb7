package proxy_test

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"streamguard/internal/resp"
	"streamguard/rules"
	"streamguard/test/redistest"
)

// A replay promise protects p and q, and groups protect g and h. q and h start out missing.
const (
	fuzzMinLen = 4
	fuzzConfig = `
[[rule]]
match = ['p', 'q']
db = 0
max_len = 6
min_len = %[1]d
%[2]s
[[rule]]
match = ['g', 'h']
db = 0
max_len = 2
%[2]s`
)

// phrases let one changed byte make another sequence of valid commands, which changes to
// their text would seldom do.
var phrases = strings.FieldsFunc(`MULTI;EXEC;DISCARD;MULTI;EXEC;RESET;WATCH g;SELECT 1;SELECT 0;SELECT 99;HELLO 3;AUTH default x
CLIENT REPLY OFF;CLIENT REPLY SKIP;CLIENT REPLY ON;SUBSCRIBE c;UNSUBSCRIBE;EXEC x;MULTI x;NOSUCH;PING
XADD g * f v;XADD g MAXLEN 0 * f v;XADD g MINID 99 20 f v;XADD p * f v;XADD p MAXLEN ~ 1 20 f v;XADD q 1 f v;XADD h MAXLEN 1 * f v;XADD y 1 f v
XTRIM g MAXLEN 2;XTRIM g MAXLEN ~ 0;XTRIM g MINID 5;XTRIM g MINID 99;XTRIM g MAXLEN 2 ACKED;XTRIM g MINID 8 DELREF;XTRIM h MAXLEN 2;XTRIM h MINID 99
XTRIM p MAXLEN 6;XTRIM p MAXLEN 0;XTRIM p MINID 7;XTRIM p MINID 8;XTRIM q MAXLEN 0;XTRIM q MINID 99
XDEL g 1;XDEL g 3;XDEL g 4 5;XDEL g 7;XDEL g 20;XDEL p 6;XDEL p 7;XDEL p 20;XDEL q 1;XDEL h 9
XDELEX g DELREF IDS 1 3;XDELEX g ACKED IDS 2 3 7;XDELEX p ACKED IDS 1 9;XACKDEL g a IDS 1 3;XACKDEL g b DELREF IDS 2 4 7
XACK g a 3;XACK g a 3 4 5 6 7 8 9 10 20;XACK g b 3 4 5;XACK g a 3 x
XREADGROUP GROUP a c COUNT 2 STREAMS g >;XREADGROUP GROUP a c NOACK STREAMS g >;XREADGROUP GROUP b c STREAMS g >;XREADGROUP GROUP a c STREAMS g 0
XGROUP DESTROY g a;XGROUP DESTROY g b;XGROUP CREATE g b 0;XGROUP CREATE g b $;XGROUP SETID g a $;XGROUP SETID g a 0;XGROUP CREATE h a 0 MKSTREAM;XGROUP CREATE y a 0 MKSTREAM
XGROUP DELCONSUMER g a c;XGROUP DELCONSUMER g a d;XGROUP CREATECONSUMER g a d;XCLAIM g a d 0 3 4 5;XCLAIM g a d 0 1 FORCE;XCLAIM g a c 0 3 LASTID 10;XAUTOCLAIM g a d 0 0
XNACK g a FAIL IDS 1 3;XNACK g a FAIL IDS 1 1 FORCE;XSETID g 10
DEL g;DEL x p;UNLINK h;DEL q;DELEX g;SET g v;SET q v;SET p v XX;MSET x v h v;EXPIRE g 1000;PEXPIREAT p 1;EXPIRE h 1000;EXPIRE q 1000;EXPIRE x 1000
RENAME g y;RENAME x g;RENAME x h;RENAME y q;RENAMENX x q;RENAME h y;COPY x h;COPY y h;COPY y q;COPY g h;COPY x p REPLACE;COPY x g DB 0 REPLACE;COPY x h DB 1;MOVE g 1;MOVE h 0
SUNIONSTORE g none;ZUNIONSTORE h 1 none;BITOP NOT p none;SORT none STORE x STORE g;FLUSHDB;FLUSHALL;SWAPDB 0 1`,
	func(r rune) bool { return r == ';' || r == '\n' })

// FuzzNoProtectedEntryIsRemoved sends the phrases that picks name, and then data. A second
// server repeats the first one's writes one at a time, so each is judged by what was
// protected just before it, whatever earlier ones did to lift that.
//
// Fuzz it with -fuzzminimizetime 1x: coverage varies with timing, so minimising never settles.
func FuzzNoProtectedEntryIsRemoved(f *testing.F) {
	for _, data := range []string{
		"XTRIM g MAXLEN 2\nXDEL g 3\nXACK g a 3\nXDEL g 3\nXGROUP SETID g a $\nXTRIM g MINID 9\nXGROUP DESTROY g a\nDEL g\n",
		"MULTI\nXACK g a 3 4 5\nXTRIM g MINID 6\nEXEC\nXREADGROUP GROUP a c NOACK STREAMS g >\nXACKDEL g a IDS 1 6\nFLUSHDB\n",
		"XADD p \"MAX\\x4cEN\" 0 * f v\nXTRIM p MINID ~ 9 LIMIT 5\nXDEL p +010\nSELECT 1\nCOPY x p DB 0 REPLACE\nXREAD BLOCK 0 STREAMS x $\n",
		redistest.Encode("XTRIM x MAXLEN 9", "XTRIM\x00x g MAXLEN 0", "XADD g MAXLEN\x00 0 * f v", "XGROUP DELCONSUMER\x00 g a c", "SET p v"),
	} {
		f.Add([]byte{}, []byte(data), false, false)
		f.Add([]byte{}, []byte(data), true, true)
	}
	for i := 0; i < len(phrases); i += 8 {
		picks := []byte{0, 0, 0, 0, 0, 0, 0, 0}
		for j := range picks {
			picks[j] = byte(i + j)
		}
		f.Add(picks, []byte{}, i%16 == 0, true)
		f.Add(slices.Concat([]byte{0}, picks[:4], []byte{1}), []byte{}, true, i%16 == 0)
	}

	secret := rand.Text()
	server, witness := startConfined(f, secret), startConfined(f, secret)
	writes := replicate(f, server, secret)
	f.Fuzz(func(t *testing.T, picks, data []byte, allowTrim, sweeps bool) {
		var input []byte
		for _, pick := range picks[:min(len(picks), 40)] {
			input = append(input, phrases[int(pick)%len(phrases)]+"\n"...)
		}
		input = append(input, data...)
		t.Logf("the client sends %q", input)

		layOutStreams(t, server)
		for _, write := range writes(t) {
			write.runOn(t, witness)
		}
		options := ""
		if allowTrim {
			options = "allow = ['trim']\nexact = true"
		}
		r := proxyFor(t, server, fmt.Sprintf(fuzzConfig, fuzzMinLen, options))
		if sweeps {
			r.sweep()
		}
		c := r.dial()
		_, _ = c.Write(input) // the proxy may hang up first
		_ = c.CloseWrite()    // ends a command that blocks
		if c.Rest(); sweeps {
			r.sweep() // also waits for the trims that writes began
		}
		r.stop()

		before, expiring := entriesOf(t, witness), false
		require.NotEmpty(t, before)
		all := writes(t)
		for i, write := range all {
			write.runOn(t, witness)
			after := entriesOf(t, witness)
			for entry, needs := range before {
				left, kept := after[entry]
				if !kept {
					require.Empty(t, write.unmet(entry, needs, all[i+1:]), "%q removed %s", write.args, entry)
				} else if write.is("XGROUP", "DELCONSUMER") {
					require.Equal(t, needs, left, "%q gave up %s", write.args, entry)
				}
			}
			before, expiring = after, expiring || bytes.Contains(bytes.ToUpper(write.args[0]), []byte("EXPIRE"))
		}
		if !expiring { // or the two servers may have seen a key go at different points
			require.Equal(t, entriesOf(t, server), before, "the writes do not account for what the server holds")
		}
	})
}

// startConfined starts a server on which no client can run a script, change the server or make it
// dial out, unless it knows the secret. The returned client does. It is the default user that is
// confined, since RESET takes any client back to that one.
func startConfined(f *testing.F, secret string) *redistest.Server {
	server := redistest.Start(f, "--stream-node-max-entries", "2", "--proto-max-bulk-len", "1mb")
	server.ChangePassword(secret) // the proxy's own user may run scripts
	c := redistest.Dial(f, server.Addr)
	require.Equal(f, slices.Repeat([]string{"+OK\r\n"}, 2), c.Pipeline(
		"ACL SETUSER tester on ~* &* +@all >"+secret,
		"ACL SETUSER default -@scripting -@admin -migrate -acl -config -cluster -module -client +client|reply +client|setname +client|tracking "+
			"-srandmember -hrandfield -zrandmember")) // their replies can be of any size

	// Each of these would be harmless if it ran.
	for _, command := range []string{
		"EVAL return 0", "EVALSHA x 0", "EVAL_RO return 0", "SCRIPT EXISTS x", "FCALL x 0", "FUNCTION LIST",
		"MIGRATE 127.0.0.1 " + server.Port() + " missing 0 1", "REPLICAOF NO ONE", "SLAVEOF NO ONE", "FAILOVER ABORT", "CLUSTER INFO",
		"DEBUG HELP", "MODULE LIST", "SHUTDOWN x", "CONFIG GET port", "ACL WHOAMI", "ACL SETUSER default", "CLIENT PAUSE 0", "CLIENT KILL ID 999999",
	} {
		if name, _, _ := strings.Cut(command, " "); server.Knows(name) {
			require.Regexp(f, "^-(NOPERM|ERR DEBUG command not allowed)", c.Do(command), command)
		}
	}
	server.Client = redistest.Client(f, &redis.Options{Addr: server.Addr, Username: "tester", Password: secret})
	return server
}

// layOutStreams gives p, g and the ungoverned x the entries 1 to 10. Group a of g and of x has
// acknowledged 1 and 2, and holds 3 to 6.
func layOutStreams(t *testing.T, server *redistest.Server) {
	ctx, pipe := t.Context(), server.Pipeline()
	pipe.FlushAll(ctx)
	for _, key := range []string{"p", "g", "x"} {
		for id := 1; id <= 10; id++ {
			pipe.Do(ctx, "XADD", key, id, "from", key)
		}
		if key != "p" {
			pipe.Do(ctx, "XGROUP", "CREATE", key, "a", 2)
			pipe.Do(ctx, "XREADGROUP", "GROUP", "a", "c", "COUNT", 4, "STREAMS", key, ">")
		}
	}
	pipe.Copy(ctx, "x", "x", 1, false)
	_, err := pipe.Exec(ctx)
	require.NoError(t, err)
}

// entriesOf returns the entries of the governed streams, each with what protects it. A stream
// with a TTL counts as gone.
func entriesOf(t *testing.T, server *redistest.Server) map[string][]string {
	ctx, all := t.Context(), map[string][]string{}
	for _, key := range []string{"p", "q", "g", "h"} {
		entries := server.XRange(ctx, key, "-", "+").Val() // none, for a key of another type
		if len(entries) == 0 || server.PTTL(ctx, key).Val() != -1 {
			continue
		}
		needs := map[string][]string{}
		groups, err := server.XInfoGroups(ctx, key).Result()
		require.NoError(t, err)
		for _, group := range groups {
			for _, entry := range server.XRange(ctx, key, "("+group.LastDeliveredID, "+").Val() {
				needs[entry.ID] = append(needs[entry.ID], "unread by "+group.Name)
			}
			pending, err := server.XPendingExt(ctx, &redis.XPendingExtArgs{Stream: key, Group: group.Name, Start: "-", End: "+", Count: group.Pending + 1}).Result()
			require.NoError(t, err)
			for _, entry := range pending {
				needs[entry.ID] = append(needs[entry.ID], "pending in "+group.Name)
			}
		}
		for i, entry := range entries {
			if (key == "p" || key == "q") && len(entries)-i <= fuzzMinLen {
				needs[entry.ID] = append(needs[entry.ID], "promised")
			}
			all[fmt.Sprint(key, entry)] = needs[entry.ID]
		}
	}
	return all
}

// A replicatedWrite is a change that a server made, as it tells its replicas.
type replicatedWrite struct {
	db          string
	args        [][]byte
	transaction int // the same for the writes of one; 0 outside
}

func (w replicatedWrite) is(words ...string) bool {
	return len(w.args) >= len(words) && slices.EqualFunc(w.args[:len(words)], words, resp.Is)
}

// unmet returns an entry's needs that neither w nor a later XACK of its transaction meets.
func (w replicatedWrite) unmet(entry string, needs []string, later []replicatedWrite) []string {
	return slices.DeleteFunc(needs, func(need string) bool {
		acknowledges := func(ack replicatedWrite) bool {
			return w.transaction != 0 && ack.transaction == w.transaction && ack.db == w.db && ack.is("XACK") && need == "pending in "+string(ack.args[2]) &&
				slices.ContainsFunc(ack.args[3:], func(word []byte) bool {
					id, _ := rules.ParseID(word)
					return strings.HasPrefix(entry, fmt.Sprintf("%s{%s ", ack.args[1], id))
				})
		}
		return w.is("XACKDEL") && need == "pending in "+string(w.args[2]) || slices.ContainsFunc(later, acknowledges)
	})
}

func (w replicatedWrite) runOn(t *testing.T, server *redistest.Server) {
	ctx, pipe := t.Context(), server.Pipeline()
	args := make([]any, len(w.args))
	for i, arg := range w.args {
		args[i] = arg
	}
	pipe.Do(ctx, "SELECT", w.db)
	pipe.Do(ctx, args...)
	pipe.Do(ctx, "SELECT", 0)
	if _, err := pipe.Exec(ctx); redis.HasErrorPrefix(err, "syntax error, LIMIT") {
		// A "~" is replicated as the exact trim that it came to, with a LIMIT that replicas ignore.
		i := 2 + slices.IndexFunc(w.args[2:], func(word []byte) bool { return resp.Is(word, "LIMIT") })
		replicatedWrite{db: w.db, args: slices.Concat(w.args[:i], w.args[i+2:])}.runOn(t, server)
	} else if err != nil {
		t.Logf("%q: %v", w.args, err) // a key may have expired in between
	}
}

// replicate follows a server as a replica does. The function returns the writes since its last call.
func replicate(f *testing.F, server *redistest.Server, secret string) func(*testing.T) []replicatedWrite {
	c := redistest.Dial(f, server.Addr)
	c.Do("AUTH tester " + secret)
	c.Send("SYNC")
	source := bufio.NewReader(c)
	var size int64
	for line := ""; size == 0; _, _ = fmt.Sscanf(line, "$%d", &size) { // blank lines come first
		var err error
		line, err = source.ReadString('\n')
		require.NoError(f, err)
	}
	_, err := io.CopyN(io.Discard, source, size) // the snapshot
	require.NoError(f, err)

	in, db := resp.Requests{Trusted: true}, "0"
	return func(t *testing.T) (writes []replicatedWrite) {
		require.NoError(t, server.Publish(t.Context(), secret, "").Err()) // marks the end
		require.NoError(t, c.SetReadDeadline(time.Now().Add(redistest.Patience)))
		for transaction := 0; ; {
			r, err := in.Next()
			require.Nil(t, err)
			if r == nil {
				in.Compact()
				require.NoError(t, in.Fill(source))
				continue
			}
			w := replicatedWrite{db: db, transaction: transaction}
			for _, arg := range r.Args {
				w.args = append(w.args, slices.Clone(arg))
			}
			switch {
			case w.is("PUBLISH", secret):
				return writes
			case w.is("SELECT"):
				db = string(w.args[1])
			case w.is("MULTI"):
				transaction = len(writes) + 1
			case w.is("EXEC"):
				transaction = 0
			default:
				writes = append(writes, w)
			}
		}
	}
}
