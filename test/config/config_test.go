package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	. "streamguard/internal/config"
	"streamguard/rules"
)

const everything = `listen = "unix:///run/s.sock"
upstream = "redis://me:p%40ss@db:7000"
admin = ""
share_connections = false
sweep_interval = "1m30s"
drain_delay = "0s"
drain_timeout = "1m"

[[rule]]
name = "a"
match = [
  "a:*",
  'b\*',
]
db = 2
max_len = "100_000"
max_age = "7d"
max_bytes = "1.5 MiB"
exact = true
max_trim = 500
min_len = 10
min_age = "24h"
unacked = "drop"
max_backlog = "2GB"
when_full = "drop"
ignore_groups = "debug-*"
allow = ["trim", "delete", "expire"]
mode = "observe"
[rule.reclaim]
min_idle = "90s"
consumer_ttl = "1d"
`

func TestEverySettingIsReadHoweverTheFileIsSaved(t *testing.T) {
	want := &Config{
		Listen: Address{Network: "unix", Addr: "/run/s.sock"}, Upstream: Upstream{Address: Address{Network: "tcp", Addr: "db:7000"}, Username: "me", Password: "p@ss"}, NodePort: AfterListen, SweepInterval: 90 * time.Second, DrainTimeout: time.Minute,
		Rules: rules.Set{{
			Name: "a", Match: rules.Globs{rules.NewGlob("a:*"), rules.NewGlob(`b\*`)}, DB: 2,
			MaxLen: 100_000, MaxAge: 168 * time.Hour, MaxBytes: 3 << 19, Exact: true, MaxTrim: 500, MinLen: 10, MinAge: 24 * time.Hour,
			DropUnacked: true, MaxBacklog: rules.Amount{Entries: rules.Unlimited, Bytes: 2e9}, DropWhenFull: true,
			IgnoreGroups: rules.Globs{rules.NewGlob("debug-*")}, AllowTrim: true, AllowDelete: true, AllowExpire: true, Observe: true,
			Reclaim: &rules.Reclaim{MinIdle: 90 * time.Second, MaxDeliveries: 5, MaxDeadLetters: 10_000, ConsumerTTL: 24 * time.Hour},
		}},
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(everything)
	require.NoError(t, err)
	for _, text := range []string{everything, "\ufeff" + strings.ReplaceAll(everything, "\n", "\r\n"), utf16} {
		path := filepath.Join(t.TempDir(), "config.toml")
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		got, err := Load(path)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestDefaults(t *testing.T) {
	got, err := Parse("c", "[[rule]]\nmatch = 'a*'\nmax_len = 5")
	require.NoError(t, err)
	assert.Equal(t, &Config{
		Listen: Address{Network: "tcp", Addr: "127.0.0.1:6380"}, Upstream: Upstream{Address: Address{Network: "tcp", Addr: "127.0.0.1:6379"}},
		Admin: Address{Network: "tcp", Addr: "127.0.0.1:9380"}, NodePort: AfterListen, ShareConnections: true, SweepInterval: 10 * time.Second, DrainTimeout: 20 * time.Second,
		Rules: rules.Set{{Name: "a*", Match: rules.Globs{rules.NewGlob("a*")}, DB: rules.AnyDB, MaxLen: 5, MaxTrim: 100_000}},
	}, got)
}

func TestEveryMistakeIsReportedAtOnceWithItsLine(t *testing.T) {
	// A comment gives what the line's report must contain.
	text := `listen = "6380" # host:port
upstream = "redis://h/3" # takes no database
max_len = 5 # below a [[rule]]
sweep_interval = 10 # needs a unit
[[rule]]
match = [
  "orders:*",
]
max_len = 0 # above zero
max_age = "7 days" # as in max_age = "7d"
max_bytes = "1,5GB" # comma
max_backlog = "100k" # entries, or a size
[[rule]]
match = "orders:eu:[ab]" # earlier rule 'orders:*'
MAX_LEN = 5 # did you mean max_len?
admin = "" # above the first [[rule]]
[[rule]] # has no limit
match = "x"
[[rule]] # has no match
max_len = 100
min_len = 101 # more than max_len
max_age = "1h"
min_age = "1d" # more than max_age
max_bytes = 512 # a unit
max_trim = 100.000 # whole number
exact = "yes" # true or false
unacked = "Keep" # "keep" or "drop"
allow = ["everything"] # takes only
db = -1 # every database
[rule.reclaim] # needs min_idle
max_deliveries = 0 # above zero
max_len = 5 # right below a [[rule]]
[rule.other] # unknown key other
x = 1
[[Rule]] # did you mean rule?
`
	_, err := Parse("c.toml", text)
	var mistakes Mistakes
	require.ErrorAs(t, err, &mistakes)
	for i, line := range strings.Split(text, "\n") {
		if _, want, wrong := strings.Cut(line, " # "); wrong {
			require.NotEmpty(t, mistakes, line)
			assert.Equal(t, i+1, mistakes[0].Line, line)
			assert.Equal(t, line, mistakes[0].Text)
			assert.Contains(t, mistakes[0].Problem, want)
			mistakes = mistakes[1:]
		}
	}
	assert.Empty(t, mistakes)
}

func TestSyntaxMistakesComeWithAFix(t *testing.T) {
	for text, want := range map[string]string{
		"[[rule]]\nmax_age = 7d":            `as in max_age = "7d"`,
		"[[rule]]\nmax_len = 100,000":       "as in max_len = 100_000",
		"[[rule]]\nmatch = \"a\\*\"":        "single quotes",
		"\n[rule]\nmatch='a'\nmax_len = 10": "double brackets",
	} {
		_, err := Parse("c.toml", text)
		assert.ErrorContains(t, err, "c.toml:2: ")
		assert.ErrorContains(t, err, want)
	}
}

func TestOnlyPlainShadowingIsAMistake(t *testing.T) {
	for _, c := range []struct {
		first, second string
		shadowed      bool
	}{
		{"match='*'", "match='a'", true},
		{"match='a*'", "match='a*'\ndb=1", true},
		{"match='*:x'", "match='a?*:x'", true},
		{"match='a*'", "match='*'", false},
		{"match='a?'", "match='a*'", false},
		{"match='a*'\ndb=1", "match='a*'", false},
	} {
		_, err := Parse("c", "[[rule]]\nmax_len=1\n"+c.first+"\n[[rule]]\nmax_len=2\n"+c.second)
		assert.Equal(t, c.shadowed, err != nil, "%+v: %v", c, err)
	}
}

func TestMistakesShowNoPassword(t *testing.T) {
	for _, text := range []string{
		`upstream = "redis://u:hunter2%zz@h"`, `upstream = "redis://u:hunter2/x@h"`, `upstream = "redis://:hunter2#@h"`, `upstream = "u:hunter2@h:x"`,
		`upstream = redis://u:hunter2@h`, `password = "hunter2"`, `requirepass hunter2`, `upstream = "redis://h?password=hunter2"`, `listen = "redis://:hunter2@h:1"`,
	} {
		_, err := Parse("c", text)
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestUpstreams(t *testing.T) {
	at := func(addr string) Address { return Address{Network: "tcp", Addr: addr} }
	for text, want := range map[string]Upstream{
		"rediss://u:p%40@h":                    {Address: at("h:6379"), TLS: true, Username: "u", Password: "p@"},
		"a:1, [::1]:2":                         {Address: at("a:1,[::1]:2")},
		"redis+sentinel://:a,b@s1,s2:5/main/0": {Address: at("s1:26379,s2:5"), Primary: "main", Password: "a,b"},
		"rediss+sentinel://s1:1/main/":         {Address: at("s1:1"), Primary: "main", TLS: true},
		"unix://:p@/run/r.sock":                {Address: Address{Network: "unix", Addr: "/run/r.sock"}, Password: "p"},
	} {
		c := Default()
		require.NoError(t, c.Override("upstream", text), text)
		assert.Equal(t, want, c.Upstream)
	}
	for _, wrong := range []string{"", "redis+sentinel://s1:1", "redis+sentinel:///main", "redis+sentinel://s/main/2", "rediss://h?skip_verify=true", "http://h:1", "a:1,"} {
		assert.Error(t, Default().Override("upstream", wrong), wrong)
	}
}

func TestWhatPeopleTypeIsNeverMisread(t *testing.T) {
	for line, fix := range map[string]string{
		`max_age = "7D"`: "lower case", `max_age = "7 days"`: `"7d"`, `min_len = "100k"`: "no unit", `min_len = 100k`: "1_000",
		`max_bytes = "1,5GB"`: "comma", `max_bytes = "1.500MB"`: "ambiguous", `MAX_AGE = "1d"`: "did you mean max_age",
		`ignore_groups = "a,b"`: "in a list", `ignore_groups = "a* "`: "a blank", `ignore_groups = "^a.*$"`: "regular expression",
		`max_bytes = "1.5GB"`: "", `min_len = "100000"`: "", `ignore_groups = ['a\,b', '[^a]$*', 'a\ ']`: "",
	} {
		_, err := Parse("c", "[[rule]]\r\nmatch = 'a'\r\nmax_len = 200_000\r\n"+line)
		if fix == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, "c:4: ", line)
			assert.ErrorContains(t, err, fix)
		}
	}
	_, err := Parse("c", `audit_log = "~/audit.jsonl"`)
	assert.ErrorContains(t, err, "no ~")
}
