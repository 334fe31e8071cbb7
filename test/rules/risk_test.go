package rules_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/command"
	"streamguard/internal/resp"
	"streamguard/rules"
	"streamguard/test/redistest"
)

func TestEveryWriteCommandIsClassed(t *testing.T) {
	names, err := redistest.Start(t).Do(t.Context(), "ACL", "CAT", "write").StringSlice()
	require.NoError(t, err)
	require.Greater(t, len(names), 80)
	for _, name := range names {
		name, _, _ = strings.Cut(strings.ToUpper(name), "|")
		assert.Equal(t, name, command.Named([]byte(name)).Name, "class it in internal/command/table.go")
	}
}

// TestTheTableForetellsWhatTheServerDoes runs commands on a stream s. The table must name s
// exactly when the stream is then gone or has an expiry.
func TestTheTableForetellsWhatTheServerDoes(t *testing.T) {
	server := redistest.Start(t)
	c := redistest.Dial(t, server.Addr)
	commands := strings.Split(`DEL x s; UNLINK s; DEL x; DELEX s; DELEX s IFEQ v; DELEX s IFNE v; RENAME s x; RENAME k s; RENAMENX s x; RENAMENX k s
		MOVE s 1; COPY k s; COPY k s REPLACE; COPY s x REPLACE; COPY k s DB 1 REPLACE; COPY k s DB 1 DB 0 replace
		EXPIRE s 100; EXPIRE s 100 GT; EXPIRE s 0; PEXPIRE s -1; EXPIREAT s 1; PEXPIREAT s 99999999999999; EXPIRE s x
		SET s v; SET s NX; SET s v XX; SET s v nx; SET s v GET; SET s v IFEQ v; SET s v IFNE v; SET s v EX 10; SET k s; SETEX s 10 v; PSETEX s 10000 v
		MSET k v s v; MSET k s; MSETEX 1 s v; MSETEX 1 s v NX; MSETEX 2 k NX s v EX 10; MSETEX 1 k s; BITOP NOT s k; BITOP NOT x k
		SUNIONSTORE s none; SINTERSTORE s none; SDIFFSTORE s none; ZUNIONSTORE s 1 z; ZINTERSTORE s 1 z; ZDIFFSTORE s 1 z; ZRANGESTORE s z 0 -1
		GEOSEARCHSTORE s z FROMLONLAT 1 1 BYRADIUS 1 km; GEORADIUS z 1 1 1 km STORE x STOREDIST s; GEORADIUSBYMEMBER z m 1 km STORE s; GEORADIUS z 1 1 1 km
		SORT none STORE x STORE s; SORT none BY store STORE s; SORT none BY s; RESTORE s 0 DUMP; RESTORE s 0 DUMP REPLACE; RESTORE-ASKING s 0 DUMP REPLACE
		GETDEL s; GETEX s EX 1; GETSET s v; SETNX s v; MSETNX s v; APPEND s v; PFMERGE s; SETRANGE s 0 v; SETBIT s 0 1; DELIFEQ s v; INCREX s; ARSET s 0 v`, "\n")
	for _, line := range commands {
		for text := range strings.SplitSeq(line, ";") {
			args := bytes.Fields([]byte(text))
			c.Pipeline("FLUSHALL", "XADD s 1 f v", "SET k v", "GEOADD z 1 1 m")
			if len(args) > 3 && string(args[3]) == "DUMP" {
				args[3] = []byte(server.Dump(t.Context(), "k").Val())
			}
			if !server.Knows(string(args[0])) {
				continue
			}
			c.SendRaw(string(resp.Command(args...)))
			reply := c.Reply()
			after := c.Pipeline("XLEN s", "TTL s")

			foretold := false
			for _, find := range command.Named(args[0]).Risks {
				span := find(args, time.Now())
				for i := span.From; i < span.To; i += span.Step {
					foretold = foretold || string(args[i]) == "s" && span.DB <= 0 && span.Harm&(rules.TakesKey|rules.SetsExpiry) != 0
				}
			}
			assert.Equal(t, after[0]+after[1] != ":1\r\n:-1\r\n", foretold, "%s got %q", text, reply)
		}
	}
}
