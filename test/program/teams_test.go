package program_test

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

func (s *site) put(name, text string) {
	path := filepath.Join(s.dir, name)
	require.NoError(s.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(s.t, os.WriteFile(path, []byte(text), 0o600))
}

func TestIncludedFilesAreWatchedAndReloadedAsOne(t *testing.T) {
	s := newScene(t, "include = ['teams/*.toml']\n"+ruleFor("rest", "*", "max_len = 1000"))
	assert.Regexp(t, `config.toml:6: include finds no file for 'teams/\*.toml'`, s.verb(1, "check"))
	s.put("teams/a.toml", "\ufeff"+strings.ReplaceAll(ruleFor("a", "a:*", "max_len = 100\nmax_age = '3m'"), "\n", "\r\n"))
	s.put("teams/.a.toml", "an editor's")
	assert.Contains(t, s.verb(0, "check"), "a: max_len 100 entries, max_age 3 minutes\n  rest: ")
	s.proxy = s.run("--watch")
	c := s.client()

	s.put("teams/b.toml", ruleFor("b", "b:*", "max_len = 200"))
	redistest.Eventually(t, "a new file applies", func() bool { return strings.Contains(c.Do("XTRIM b:1 MAXLEN 0"), "use MAXLEN 200") })
	s.put("teams/c.toml", "listen = ':1'\n"+ruleFor("a", "c:*", "max_len = 5")+ruleFor("late", "b:1", "max_len = 5"))
	s.put("teams/b.toml", ruleFor("b", "b:*", "max_len = 300"))
	s.shows("/", "teams/c.toml:1: an included file holds only rules", "teams/c.toml:3: an earlier rule has this name", "teams/c.toml:8: b:1 never applies")
	assert.Contains(t, c.Do("XTRIM b:1 MAXLEN 0"), "use MAXLEN 200")
	require.NoError(t, os.Remove(filepath.Join(s.dir, "teams/c.toml")))
	redistest.Eventually(t, "the rest applies", func() bool { return strings.Contains(c.Do("XTRIM b:1 MAXLEN 0"), "use MAXLEN 300") })
	s.put("teams/b.toml", "")
	assert.Contains(t, s.verb(1, "check"), "teams/b.toml is empty")
}

func TestARuleThatLosesStreamsToAnEarlierOneIsReported(t *testing.T) {
	s := newScene(t, ruleFor("exception", "orders:test", "max_len = 10")+ruleFor("events", "*:events", "max_len = 100")+ruleFor("orders", "orders:*", "max_len = 100\nmin_age = '1d'"))
	s.add("orders:eu:events", 1, 0, 1)
	const warning = "rule orders loses keys such as orders:%sevents to the earlier rule events, so they do without its replay promise"
	text := s.verb(0, "check")
	assert.Contains(t, text, fmt.Sprintf(warning, ""))
	assert.Equal(t, 1, strings.Count(text, "Warning"))
	assert.Contains(t, s.verb(0, "plan"), "For 1 stream, "+fmt.Sprintf(warning, "eu:"))
	s.start()
	s.shows("/", "is healthy", "loses keys")
}

func TestCheckTakesOneFileAndTriesTheAudit(t *testing.T) {
	s := newSite(t, strings.Replace(capped, "audit.jsonl", "none/audit.jsonl", 1))
	assert.Contains(t, s.verb(1, "check"), "audit_log none/audit.jsonl cannot be written")
	s.verb(0, "check --skip-files")
	assert.Contains(t, s.verb(2, "check --config broken.toml --config config.toml"), "--config takes one file")
	s.env = []string{"STREAMGUARD_CONFIG=other.toml"}
	s.verb(0, "check --skip-files --config config.toml")
}

func TestAPasswordRotatesWithNoRestart(t *testing.T) {
	s := newScene(t, "")
	s.upstream = "redis://streamguard@" + s.redis.Addr
	config := "password_file = 'password'\n" + ruled("max_len = 100")
	s.configure(config)
	s.put("password", redistest.Password)
	c := s.start()
	rotate := func(to string) {
		s.redis.ChangePassword(to)
		s.must("CLIENT KILL USER streamguard")
	}
	rotate("second")
	s.isUnhealthy("redis_down", "rejects streamguard")
	s.shows("/metrics", "streamguard_upstream_up 0")
	s.put("password", "second\n")
	s.shows("/metrics", "streamguard_upstream_up 1")
	s.isAbout(100, s.lengthAfter(c, "s", 500))

	s.must("ACL SETUSER streamguard >third")
	s.put("password", "third")
	s.reloadTo(config)
	require.NoError(t, os.Remove(filepath.Join(s.dir, "password")))
	rotate("third")
	s.accepted(c, xadds("s2", 500)...)
	s.settlesAt("s2", 100)
	assert.NotContains(t, s.proxy.Log(), "takes a restart")
}

func TestThePROXYProtocolIsBelievedOnlyFromBalancers(t *testing.T) {
	const v1 = "PROXY TCP4 203.0.113.7 127.0.0.1 4000 6380\r\n"
	const v2 = "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\xcb\x00\x71\x08\x7f\x00\x00\x01\x0f\xa0\x18\xec"
	s := newScene(t, "proxy_protocol_from = ['127.0.0.0/8']\n"+ruled("max_len = 100"), "--protected-mode", "no")
	s.redis.Grant("optional")
	s.start()
	for header, client := range map[string]string{v1: "203.0.113.7:4000", v2: "203.0.113.8:4000"} {
		c := s.client()
		c.SendRaw(header + redistest.Encode("ECHO "+strings.Repeat("x", 5000), "XTRIM s MAXLEN 0"))
		assert.Len(t, c.Reply(), 5009)
		assert.Contains(t, c.Reply(), retention)
		redistest.Eventually(t, "the audit has the client", func() bool { return strings.Contains(s.audit(), client) })
	}
	assert.Contains(t, s.client().Do("PING"), "must send the PROXY protocol")

	s.must("CONFIG SET protected-mode yes")
	if !strings.HasPrefix(s.redis.InfoMap(t.Context(), "server").Item("Server", "redis_version"), "6.") { // where bind lifts the mode
		c := s.client()
		c.SendRaw(v1)
		assert.Contains(t, c.Do("PING"), "-DENIED")
	}
	s.must("CONFIG SET protected-mode no")

	secure := issue(t, s.dir)
	secure.ServerName = "127.0.0.1"
	s.reloadTo("proxy_protocol_from = '127.0.0.1'\n" + toClients + ruled("max_len = 100"))
	conn, err := net.Dial("tcp", s.proxy.Addr)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(redistest.Patience)))
	_, _ = conn.Write([]byte(v2))
	assert.NoError(t, tls.Client(conn, secure).Handshake())

	s.reloadTo("proxy_protocol_from = ['10.0.0.0/8']\n" + ruled("max_len = 100"))
	c := s.client()
	c.SendRaw(strings.Replace(v1, ".7", ".9", 1) + redistest.Encode("XTRIM s9 MAXLEN 0"))
	assert.Contains(t, c.Reply(), "-ERR unknown command")
	redistest.Eventually(t, "the refusal is audited", func() bool { return strings.Contains(s.audit(), "s9") })
	assert.NotContains(t, s.audit(), "203.0.113.9")
}

func TestPlanFitsAScreen(t *testing.T) {
	s := newScene(t, ruleFor("chats", "chat:*", "max_age = '1h'\nallow = ['expire']")+ruled("max_len = 100\nmode = 'observe'\nowner = 'payments'"), "--maxmemory", "100mb")
	var commands []string
	for i := range 300 {
		commands = append(commands, fmt.Sprint("XADD chat:", i, " 1 f v"), fmt.Sprint("EXPIRE chat:", i, " 1000"), fmt.Sprintf("XADD tenant:%c%c:events * f v", 'a'+i%26, 'a'+i/26))
	}
	s.must(commands...)
	s.add("s", 1000, 0, 1)
	s.add("jobs:mail", 5, ago(day), 1)
	s.must("XGROUP CREATE jobs:mail retired 0")

	text := s.verb(0, "plan")
	assert.Less(t, strings.Count(text, "\n"), 45, text)
	assert.Regexp(t, `(?s)^RULES.*chats +300 .*r \(observing\) +1 +1,000 .* 900 .*payments.*tenant:\*:events +300 .*jobs:\* +1 .*`+
		`not timestamps.*\(and 299 more streams like it\).*jobs:mail .*group retired looks abandoned.*held or observe, 900.*maxmemory is 100 MiB`, text)
	assert.NotContains(t, text, "PERSIST")
	assert.Greater(t, strings.Count(s.verb(0, "plan --all"), "\n"), 900)
	assert.Contains(t, s.verb(0, "plan --rule r"), "Governed streams: 1. Covered by no rule: 0.")
	assert.Contains(t, s.verb(0, "plan --match *:1?"), "Governed streams: 10. Covered by no rule: 0.")
	assert.Contains(t, s.verb(1, "plan --rule none"), "no rule none")
}
