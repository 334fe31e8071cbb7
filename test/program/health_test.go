package program_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// isUnhealthy waits until the page and the metrics agree on a problem.
func (s *scene) isUnhealthy(kind, text string) {
	s.t.Helper()
	s.shows("/metrics", `streamguard_problem{kind="`+kind+`"`, "\nstreamguard_healthy 0")
	s.shows("/", "needs attention", text)
}

// None of these waits for a sweep.
func TestHealthFollowsLiveEvents(t *testing.T) {
	const limits = "max_len = 100\nmax_backlog = 200\nowner = 'payments'"
	stalled := append([]string{"XGROUP CREATE s g 0 MKSTREAM"}, xadds("s", 1500)...)
	for name, c := range map[string]struct {
		config, kind, text string
		commands           []string
	}{
		"out of memory": {ruled(limits), "writes_failing", "with OOM", []string{"CONFIG SET maxmemory 1", "XADD s * f v"}},
		"a replica":     {ruled(limits), "writes_failing", "with READONLY", []string{"REPLICAOF 127.0.0.1 PORT", "SET k v"}},
		"a loss":        {ruled(limits + "\nwhen_full = 'drop'"), "entries_lost", "that group g still needed", stalled},
		"a full stream": {ruled(limits), `full",owner="payments",rule="r`, "Writes are refused on 1 stream", stalled},
		"no rules":      {"", "no_rules", "has no rules", []string{"PING"}},
		"a surge": {ruled(limits + "\n[rule.reclaim]\nmin_idle = '1ms'\nmax_deliveries = 1"), "reclaim_surge", "a surge",
			append(stalled[:200:200], "XREADGROUP GROUP g c STREAMS s >", "XREADGROUP GROUP g c BLOCK 2000 STREAMS s >")},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, c.config)
			client := s.start()
			if c.config != "" {
				s.shows("/metrics", "\nstreamguard_healthy 1")
			}
			for _, command := range c.commands {
				client.Do(strings.Replace(command, "PORT", s.redis.Port(), 1))
			}
			s.isUnhealthy(c.kind, c.text)
		})
	}
}

func TestARuleThatObservesNeverTurnsItRedAndSaysWhatItWouldDo(t *testing.T) {
	s := newScene(t, sweeping+ruled("max_len = 100\nmax_age = '1h'\nmax_backlog = 200\nmode = 'observe'"))
	s.add("s", 1000, 1, 1)
	s.add("s2", 500, 0, 1)
	s.must("XGROUP CREATE s g 0", "ACL SETUSER app on >pw ~* +@all")
	s.accepted(s.start(), "AUTH app pw", "XADD s MAXLEN 99999 * f v", "XDEL s 5")
	s.sweeps(1)
	s.shows("/rule?name=r", "is healthy", "would remove 400 entries", "1 stream would be full", "<code>app</code>", "STREAMFULL", "Its own MAXLEN 99999")
	assert.NotContains(t, s.shows("/metrics", `streamguard_would_remove_entries{rule="r"} 400`), "streamguard_problem{")
}

func TestManyWarningsHideNoBacklog(t *testing.T) {
	s := newScene(t, ruleFor("chats", "chat:*", "max_age = '1h'")+ruled("max_len = 100\nmax_backlog = 1000"))
	for i := range 60 {
		s.add(fmt.Sprint("chat:", i), 1, 1, 5000)
	}
	s.add("s", 1030, 1, 1)
	s.add("ungoverned", 1, 1, 1)
	s.must("XGROUP CREATE s g 0")
	s.start()
	s.shows("/metrics", `streamguard_backlog_ratio_max{rule="r"} 0.93`, `streamguard_problem{kind="nearly_full",owner="",rule="r"} 1`,
		`streamguard_streams_in_doubt{rule="chats"} 60`, "streamguard_ungoverned_streams 1", `streamguard_stream_backlog_ratio{db="0",rule="r",stream="s"} 0.93`)
	assert.Regexp(t, `(?s)at 93%.*60 streams with a warning`, s.shows("/"))
	s.shows("/streams?q=chat:*&page=2", "Showing 10 of 60")
	s.shows("/streams?q=ungov", "Governed by no rule", "<code>ungoverned</code>")
}

var tags = regexp.MustCompile(`<[^>]*>`)

func textOf(page string) string { return html.UnescapeString(tags.ReplaceAllString(page, "")) }

func TestEachFigureStandsAgainstItsOwnLimit(t *testing.T) {
	s := newScene(t, ruleFor("bytes", "b", "max_bytes = '1MiB'")+ruleFor("age", "a", "max_age = '3d'")+ruled("max_len = 100\nmax_backlog = '1MiB'"))
	s.verb(0, "sweep")
	s.add("b", 300, 0, 1000)
	s.add("a", 1, ago(26*time.Hour), 1)
	s.must("XGROUP CREATE s pinning 0 MKSTREAM")
	s.add("s", 1000, 1, 100)
	s.must("XREADGROUP GROUP pinning worker-7 COUNT 1 STREAMS s >", "XGROUP SETID s pinning $")
	for i := range 60 {
		s.must(fmt.Sprint("XGROUP CREATE s further-behind-", i, " 500"))
	}
	s.start()
	assert.Regexp(t, `3\d\d KiB of 1.0 MiB max_bytes`, textOf(s.shows("/stream?key=b")))
	assert.Contains(t, textOf(s.shows("/stream?key=a")), "1 day 2 hours of 3 days max_age")
	assert.Regexp(t, `(?s)1,000 of 100 entries max_len.* KiB of 1.0 MiB max_backlog.*Pinned by group pinning.*pinning pins the stream.*worker-7`, textOf(s.shows("/stream?key=s")))
	code, _ := s.get("/stream?key=unknown")
	assert.Equal(t, 404, code)
}

var offered = regexp.MustCompile(`(?s)<pre class="command"[^>]*>(.*?)</pre>`)

func TestTheFixOnThePageWorksWhenPasted(t *testing.T) {
	s := newScene(t, ruled("max_len = 100\nmax_backlog = 200"))
	s.redis.Grant("verbs")
	s.verb(0, "sweep")
	names := []string{`s\n\`, "s  two  spaces", "s" + strings.Repeat("订单", 100), "s👩‍👩‍👧 'it's' $(x)", "s\xff\n"}
	client := redistest.Client(t, &redis.Options{Addr: s.redis.Addr, DB: 3})
	for _, name := range names {
		require.NoError(t, errors.Join(redistest.Fill(client, name, 500, nil), client.XGroupCreate(t.Context(), name, "-"+name, "0").Err()))
	}
	s.start()
	for _, name := range names {
		command := html.UnescapeString(offered.FindStringSubmatch(s.shows("/stream?db=3&key="+url.QueryEscape(name), "loses them for good"))[1])
		shell := exec.Command("bash", "-c", strings.Replace(command, " release ", " release --yes ", 1))
		shell.Dir, shell.Env = os.TempDir(), append(os.Environ(), "GORACE=atexit_sleep_ms=0", "PATH="+filepath.Dir(s.program)+":"+os.Getenv("PATH"))
		out, err := shell.CombinedOutput()
		require.NoError(t, err, "%s: %s", command, out)
		assert.EqualValues(t, 100, client.XLen(t.Context(), name).Val(), command)
	}
}

func TestAFloodOfRefusalsEvictsNoOthers(t *testing.T) {
	s := newScene(t, ruled("max_len = 100\nowner = 'team <a>'"))
	s.must("ACL SETUSER rare on >pw ~* +@all")
	c := s.start()
	assert.Contains(t, lastReply(s.client(), "AUTH rare pw", "XTRIM s-rare MAXLEN 0"), "-RETENTION rule r (owner team <a>): ")
	for i := range 200 {
		c.Do(fmt.Sprint("XTRIM s", i, " MAXLEN 0"))
	}
	s.shows("/refusals", "s-rare", "200 since the start")
	assert.NotContains(t, s.shows("/refusals?user=rare", "s-rare"), "s199")
	assert.NotContains(t, s.shows("/refusals?q=s199", "s199"), "s-rare")
	s.shows("/metrics", `streamguard_problem{kind="refusals",owner="team <a>",rule="r"} 1`, "\nstreamguard_healthy 1")
}

func TestThePageSaysWhyAReloadFailedAndWhatTakesARestart(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"))
	s.start()
	s.reloadTo(ruled("max_len = 'many'"))
	s.isUnhealthy("reload_failed", "config.toml:9: max_len must be a whole number")
	s.reloadTo("share_connections = false\n" + ruled("max_len = 100"))
	s.shows("/", "is healthy", "takes a restart to apply share_connections")
	redistest.Eventually(t, "both are audited", func() bool { return len(s.audited("reload")) == 2 })
	s.shows("/", "rules <code>"+s.audited("reload")[1].Rules+"</code>")
}

func TestTheDashboardAndTheAlertsUseRealMetrics(t *testing.T) {
	s := newScene(t, sweeping+ruled("max_len = 100\nmax_total_bytes = '1MiB'"+archiving)+ruleFor("o", "o*", "max_len = 100\nmode = 'observe'"))
	s.needed()
	s.must("XADD o * f v", "XGROUP CREATE o g 0")
	s.start().Pipeline("DEL s", "DEL o", "XADD s2 * f v", "XDEL s2 0-1", "DEL s2")
	metrics := s.shows("/metrics", "streamguard_problem{", "streamguard_group_unread{", "streamguard_entries_removed_total{")
	read := func(path string) string {
		data, err := os.ReadFile("../../" + path)
		require.NoError(t, err)
		return string(data)
	}
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(read("deploy/dashboard.json")), &dashboard))
	queries := read("deploy/alerts.yml")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries += "\n" + target.Expr
		}
	}
	require.Greater(t, len(dashboard.Panels), 10)
	for _, name := range regexp.MustCompile(`streamguard_\w+`).FindAllString(queries, -1) {
		assert.Regexp(t, `\n`+name+`[{ ]`, metrics, name)
	}
	for _, kinds := range regexp.MustCompile(`kind=~?"([\w|]+)"`).FindAllStringSubmatch(read("deploy/alerts.yml"), -1) {
		for kind := range strings.SplitSeq(kinds[1], "|") {
			assert.Contains(t, read("internal/monitor/problem.go"), `Kind = "`+kind+`"`)
		}
	}
	for _, name := range regexp.MustCompile(`# TYPE streamguard_(\w+)`).FindAllStringSubmatch(metrics, -1) {
		assert.True(t, strings.Contains(read("docs/monitoring.md"), "`"+name[1]+"`"), "the manual lacks %s", name[1])
	}
	for _, kind := range regexp.MustCompile(`Kind = "(\w+)"`).FindAllStringSubmatch(read("internal/monitor/problem.go"), -1) {
		assert.True(t, strings.Contains(read("docs/monitoring.md"), "`"+kind[1]+"`"), "the manual lacks %s", kind[1])
	}
}
