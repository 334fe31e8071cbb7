package program_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/plan"
	"streamguard/test/redistest"
)

// readOnly makes the program log in as a user that has nothing but reads.
func (s *site) readOnly() {
	redistest.Dial(s.t, s.redis.Addr).Do("ACL SETUSER reader on >pw ~* +@read +select")
	s.env = []string{"STREAMGUARD_UPSTREAM=redis://reader@" + s.redis.Addr, "STREAMGUARD_PASSWORD=pw"}
}

func TestCheck(t *testing.T) {
	s := newSite(t, capped)
	s.redis.Kill()
	assert.Equal(t, "config.toml is valid, with 1 rule.\n  's*': max_len 100 entries\n", s.verb(0, "check"))
	s.write("config.toml", "[[rule]]\nmatch = 's'\nmax_len = 0\nmax_age = 7")
	assert.Regexp(t, `(?s)^config.toml:5: max_len .*config.toml:6: max_age `, s.verb(1, "check"))
	assert.Contains(t, s.verb(1, "check --json"), `{"valid":false,"rules":0,"mistakes":[{"file":"config.toml","line":5,`)
	assert.NoFileExists(t, filepath.Join(s.dir, "audit.jsonl"))
}

func TestExplainGivesTheProxysOwnVerdictsAndChangesNothing(t *testing.T) {
	s := newSite(t, capped+"[[rule]]\nmatch = 'log'\nmax_len = 100\nunacked = 'drop'")
	s.verb(0, "sweep") // confirms the rules
	s.fill("s", 1000)
	s.fill("s-free", 1000)
	s.redis.XGroupCreate(t.Context(), "s", "slow", "300")
	cases := map[string]string{
		"s":                           "1,000 .* s\\* +300 +slow",
		"other":                       "No rule applies",
		"s-new":                       `Rule 's\*' applies: max_len 100`,
		"XADD log maxlen 5 * f v":     `as: XADD log MAXLEN ~ 100 LIMIT 100000 \* f v`,
		"XADD s MAXLEN 5 * f v":       `as: XADD s \* f v`,
		"XTRIM s MAXLEN 0":            "Refused: RETENTION .* under max_len",
		"XTRIM s MAXLEN 800":          "Runs as the guarded trim",
		"XDEL s 500":                  "Refused: .* group slow",
		"DEL s-free":                  "Passes unchanged",
		"flushall":                    "Refused: .* group slow",
		"XGROUP DESTROY s slow":       "Passes unchanged",
		"GET s":                       "Passes unchanged",
		"--db 1 DEL s":                "Passes unchanged",
		"--json XADD log * f \x1b[2J": `"sent":\["XADD","log","MAXLEN","~","100","LIMIT","100000","\*","f","\\\\x1b\[2J"\]`,
	}
	for range 2 {
		for words, want := range cases {
			assert.Regexp(t, want, s.verb(0, "explain "+words))
		}
		s.readOnly()
	}
	assert.Equal(t, [2]int{1000, 1000}, [2]int{s.length("s"), s.length("s-free")})
	assert.Empty(t, s.audit())

	s.redis.Kill()
	assert.Regexp(t, `(?s)MAXLEN ~ 100.*takes the stream to be empty`, s.verb(0, "explain XADD log * f v"))
}

func TestSweepDoesWhatPlanSaid(t *testing.T) {
	config := "audit_log = 'audit.jsonl'\n[[rule]]\nmatch = 's*'\nexclude = 's-huge'\nmax_len = 100\nmax_backlog = 500\n[[rule]]\nmatch = 'aged'\nmax_age = '1h'\n"
	s := newSite(t, config, "--maxmemory-policy", "allkeys-lru")
	s.verb(0, "sweep") // confirms those
	s.write("config.toml", config+"[[rule]]\nname = 'huge'\nmatch = 's-huge'\nmax_len = 100")
	for key, n := range map[string]int{"s-over": 5000, "s-under": 50, "s-full": 2000, "s-huge": 30_000, "aged": 10, "jobs:7:in": 3} {
		s.fill(key, n)
	}
	redistest.Dial(t, s.redis.Addr).Pipeline("XGROUP CREATE s-full slow 1000", "EXPIRE s-under 1000", "COPY s-over s-over DB 3", "SET s-text v")
	text := s.verb(0, "plan")
	assert.Regexp(t, `(?s)^RULES.*huge \(held\) +1 +30,000.*NO RULE.*match = "jobs:\*:in".*NEEDS A DECISION.*rule huge is held.*s-full .*would be full.*group slow.*not timestamps.*`+
		`GOVERNED.*s-huge.*s-over.*s-full.*s-under.*allkeys-lru.*s-under in database 0 has a TTL`, text)

	s.readOnly()
	var p plan.Plan
	require.NoError(t, json.Unmarshal([]byte(s.verb(0, "plan --json")), &p))
	require.Len(t, p.Governed, 6)
	assert.Empty(t, s.audit())
	s.env = nil
	s.verb(0, "sweep")
	for _, stream := range p.Governed {
		want := stream.Length - stream.Remove
		if stream.Deferred {
			want = stream.Length
		}
		assert.EqualValues(t, want, s.length(stream.Key), stream.Key)
	}
}

func TestPlanNeedsNoConfigAndItsRulesCanBePasted(t *testing.T) {
	s := newSite(t, "")
	keys := []string{"orders:eu", "orders:us", "orders:eu:late", "user:1:feed", "user:2:feed", "log", "log2", "7", "a[1]*:x", "q\"\\:1", "\xff\x1b:1", "é:1", "*", "^a, b$"}
	for _, key := range keys {
		s.fill(key, 3)
	}
	require.NoError(t, os.Remove(filepath.Join(s.dir, "config.toml")))
	text := s.verb(0, "plan --all --upstream "+s.redis.Addr)
	assert.NotContains(t, text, "\x1b")
	assert.Regexp(t, `user:\*:feed +2 `, text)

	s.write("config.toml", strings.Join(regexp.MustCompile(`(?s)\[\[rule\]\].*?"observe"\n`).FindAllString(text, -1), ""))
	assert.Contains(t, s.verb(0, "plan"), "Governed streams: 14. Covered by no rule: 0. A sweep would remove 0 ")
}
