package program_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/launch"
	"streamguard/test/redistest"
)

// raceProgram is the streamguard that the tests run. It is built with the race detector.
var raceProgram string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "streamguard")
	if err == nil {
		defer os.RemoveAll(dir)
		raceProgram, err = build(dir, "-race")
	}
	if err != nil {
		panic(err)
	}
	m.Run()
}

// build builds streamguard into dir, from the product's own go.mod.
func build(dir string, flags ...string) (program string, err error) {
	program = filepath.Join(dir, "streamguard")
	args := slices.Concat([]string{"build", "-C", "../..", "-buildvcs=false", "-o", program}, flags, []string{"./cmd/streamguard"})
	if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return program, nil
}

// A site is a folder with a config.toml, and a server that it points to.
type site struct {
	t        *testing.T
	dir      string
	redis    *redistest.Server
	env      []string
	admin    string
	upstream string
	program  string
}

func newSite(t *testing.T, config string, redisOptions ...string) *site {
	t.Parallel()
	return newSiteFor(t, config, redisOptions...)
}

func newSiteFor(t *testing.T, config string, redisOptions ...string) *site {
	return siteFor(t, redistest.Start(t, redisOptions...), config)
}

func siteFor(t *testing.T, server *redistest.Server, config string) *site {
	s := &site{t: t, dir: t.TempDir(), redis: server, upstream: server.URL(), program: raceProgram}
	port, err := launch.FreePort()
	require.NoError(t, err)
	s.admin = "127.0.0.1:" + port
	s.write("config.toml", config)
	return s
}

func (s *site) write(name, config string) {
	if strings.Contains(config, "[rule.reclaim]") {
		s.redis.Grant("reclaim")
	}
	config = fmt.Sprintf("upstream = %q\nadmin = %q\n%s", s.upstream, s.admin, config)
	require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(config), 0o600))
}

// get returns the status and body of an admin page, or 0 if nothing answers.
func (s *site) get(path string) (int, string) {
	response, err := http.Get("http://" + s.admin + path)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(body)
}

// shows waits until an admin page has all the texts, and returns it.
func (s *site) shows(path string, texts ...string) (body string) {
	s.t.Helper()
	_, body = s.get(path)
	for _, text := range texts {
		redistest.Eventually(s.t, path+" shows "+text, func() bool {
			_, body = s.get(path)
			return strings.Contains(body, text)
		})
	}
	return body
}

const capped = "audit_log = 'audit.jsonl'\nsweep_interval = '50ms'\n[[rule]]\nmatch = 's*'\nmax_len = 100\n"

func (s *site) command(args ...string) *exec.Cmd {
	cmd := exec.Command(s.program, args...)
	cmd.Dir, cmd.Env = s.dir, append(append(os.Environ(), "GORACE=atexit_sleep_ms=0 halt_on_error=1"), s.env...)
	return cmd
}

// verb runs the program to its end, checks its exit status and returns its output.
func (s *site) verb(status int, line string) string {
	s.t.Helper()
	cmd := s.command(strings.Fields(line)...)
	out, _ := cmd.CombinedOutput()
	require.Equal(s.t, status, cmd.ProcessState.ExitCode(), "%s: %s", line, out)
	return string(out)
}

func (s *site) run(args ...string) *launch.Process {
	p, err := launch.Start(func(port string) *exec.Cmd {
		return s.command(append([]string{"run", "--listen", "127.0.0.1:" + port}, args...)...)
	})
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		_ = p.OS().Signal(syscall.SIGTERM)
		assert.Zero(s.t, p.Wait(), p.Log())
	})
	return p
}

func (s *site) fill(key string, n int) {
	require.NoError(s.t, redistest.Fill(s.redis.Client, key, n, func(i int) string { return fmt.Sprint(i) }))
}

func (s *site) length(key string) int { return int(s.redis.XLen(s.t.Context(), key).Val()) }

func (s *site) audit() string {
	data, _ := os.ReadFile(filepath.Join(s.dir, "audit.jsonl"))
	return string(data)
}

func TestItRidesOutRedisBeingDown(t *testing.T) {
	s := newSite(t, capped)
	status := func(path string) int {
		code, _ := s.get(path)
		return code
	}
	s.redis.Kill()
	proxy := s.run()
	for range 2 {
		redistest.Eventually(t, "it is not ready", func() bool { return status("/-/ready") == http.StatusServiceUnavailable })
		assert.Equal(t, http.StatusOK, status("/-/healthy"))
		for _, reply := range redistest.Dial(t, proxy.Addr).Pipeline("PING", "XADD s * f v") {
			assert.Contains(t, reply, "-ERR streamguard cannot reach Redis")
		}

		require.NoError(t, s.redis.Restart())
		redistest.Eventually(t, "it is ready", func() bool { return status("/-/ready") == http.StatusOK })
		c := redistest.Dial(t, proxy.Addr)
		assert.Equal(t, "$3\r\n1-0\r\n", c.Do("XADD s 1 f v"))
		s.redis.Kill()
		assert.Empty(t, c.Rest())
	}
}

func TestItSaysWhatToSetWhenItCannotStart(t *testing.T) {
	s := newSite(t, capped, "--requirepass", "right")
	assert.Contains(t, s.verb(1, "run --listen 127.0.0.1:0 --upstream "+s.redis.Addr), `put USER:PASSWORD@ before the host in upstream`)
	s.env = []string{"STREAMGUARD_UPSTREAM=redis://:hunter2@" + s.redis.Addr}
	out := s.verb(1, "run --listen 127.0.0.1:0")
	assert.Contains(t, out, "WRONGPASS")
	assert.NotContains(t, out, "hunter2")

	s.env = []string{"STREAMGUARD_UPSTREAM=redis://:right@" + s.redis.Addr}
	assert.Contains(t, s.verb(1, "run --listen "+s.redis.Addr), "change listen")
	assert.Contains(t, s.verb(1, "run --config none.toml"), "--config")
	assert.Contains(t, s.verb(1, "run --listen 6380"), "--listen: must be host:port")
	s.verb(2, "run --nonsense")
	s.verb(2, "purge s not-an-id")
	s.run()
}

func TestUnixSockets(t *testing.T) {
	dir, err := os.MkdirTemp("", "sg") // a test's own folder is too long for a socket's path
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	s := newSite(t, capped, "--unixsocket", dir+"/redis")
	cmd := s.command("run", "--listen", "unix://"+dir+"/proxy", "--upstream", "unix://streamguard:PASSWORD@"+dir+"/redis")
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	s.shows("/", "is healthy")
	keepsThePromises(t, clientOf(t, redis.Options{Network: "unix", Addr: dir + "/proxy"}), s.redis)
}

func TestTheBackgroundSweeperExpiresAQuietStream(t *testing.T) {
	s := newSite(t, "sweep_interval = '50ms'\n[[rule]]\nmatch = 's*'\nmax_age = '200ms'")
	proxy := s.run()
	require.NoError(t, redistest.Fill(s.redis.Client, "s", 150, nil))
	redistest.Eventually(t, "it is empty and that is audited", func() bool {
		return s.length("s") == 0 && strings.Contains(proxy.Log(), `"action":"sweep"`)
	})
}

func TestSweepHoldsADrasticRuleUntilToldYes(t *testing.T) {
	s := newSite(t, capped)
	s.fill("s-small", 1000)
	s.fill("s-large", 30_000)
	assert.Regexp(t, `s-large +s\* +0 +30000 +its rule is held`, s.verb(0, "sweep"))
	assert.Equal(t, [2]int{1000, 30_000}, [2]int{s.length("s-small"), s.length("s-large")})

	proxy := s.run()
	c := redistest.Dial(t, proxy.Addr)
	c.Do("XADD s-large * f v")
	assert.Equal(t, 30_001, s.length("s-large"))
	assert.Contains(t, s.verb(0, "sweep --yes --json s-large"), `{"streams":1,"removed":29900,"deferred":0,`)
	assert.Contains(t, s.verb(1, "sweep s-none"), "s-none is not a stream that a rule governs")
	s.verb(0, "sweep --yes")
	require.NoError(t, redistest.Fill(s.redis.Client, "s-large", 1000, nil))
	redistest.Eventually(t, "the proxy follows", func() bool { return s.length("s-large") < 200 })
}

func TestSweepRemovesNothingThatItCannotAudit(t *testing.T) {
	s := newSite(t, strings.Replace(capped, "audit.jsonl", "/dev/full", 1))
	s.fill("s", 1000)
	assert.Contains(t, s.verb(1, "sweep"), "audit_log cannot be written")
	s.verb(1, "purge s --yes")
	assert.Equal(t, 1000, s.length("s"))
}

func TestReleaseFreesAFullStreamAndTheGroupCarriesOn(t *testing.T) {
	s := newSite(t, capped+"max_backlog = 500")
	s.redis.Grant("verbs")
	s.fill("s", 3000)
	redistest.Dial(t, s.redis.Addr).Pipeline("XGROUP CREATE s g 0", "XREADGROUP GROUP g c COUNT 1500 STREAMS s >")
	c := redistest.Dial(t, s.run().Addr)
	_, advice, _ := strings.Cut(c.Do("XADD s * f v"), "with: streamguard ")

	assert.Contains(t, s.verb(0, advice), "1400 unread entries would be skipped, 1500 pending entries would be acknowledged")
	assert.Contains(t, c.Do("XADD s * f v"), "-STREAMFULL")
	assert.Contains(t, s.verb(0, "release s g --before 11 --yes --json"), `"skipped":0,"acknowledged":10,`)
	s.redis.ConfigSet(t.Context(), "maxmemory", "1") // when it is needed most
	s.verb(0, advice+" --yes")
	s.verb(0, "purge s 3000 --yes")
	s.redis.ConfigSet(t.Context(), "maxmemory", "0")
	redistest.Eventually(t, "writes resume", func() bool { return c.Do("XADD s * f v")[0] == '$' })
	assert.Contains(t, c.Do("XREADGROUP GROUP g c COUNT 1 STREAMS s >"), "2901-0")
	assert.Contains(t, s.audit(), `"entries":2890`)
	assert.Contains(t, s.verb(1, "release s nobody"), "no group nobody")
}

func TestPurgeRemovesEntriesWithTheirPendingIDs(t *testing.T) {
	s := newSite(t, capped)
	s.redis.Grant("verbs")
	s.fill("s", 25_000)
	c := redistest.Dial(t, s.redis.Addr)
	c.Pipeline("XGROUP CREATE s g 0", "XREADGROUP GROUP g c COUNT 2000 STREAMS s >")
	pending := func() int { return int(s.redis.XPending(t.Context(), "s", "g").Val().Count) }
	for _, step := range []struct {
		line, says    string
		left, pending int
	}{
		{"purge s", "25000 of 25000 entries would be removed, 2000 pending", 25_000, 2000},
		{"purge s 5 5 3000 99999", "2 of 25000 entries would be removed, 1 pending", 25_000, 2000},
		{"purge s 5 3000 --yes", "2 of 25000 entries removed, 1 pending", 24_998, 1999},
		{"purge s --before 151 --yes", "149 of 24998 entries removed, 149 pending", 24_849, 1850},
		{"purge s --yes --json", `"removed":24849,"pending_cleared":1850`, 0, 0},
	} {
		assert.Contains(t, s.verb(0, step.line), step.says)
		assert.Equal(t, [2]int{step.left, step.pending}, [2]int{s.length("s"), pending()}, step.line)
	}
	assert.Equal(t, 3, strings.Count(s.audit(), `"action":"purge"`))
	assert.Contains(t, c.Pipeline(fmt.Sprint("XADD s ", time.Now().UnixMilli(), " f v"), "XREADGROUP GROUP g c STREAMS s >")[1], "f\r\n$1\r\nv")
}

func TestDeadLettersAreListedAndGivenBack(t *testing.T) {
	s := newSite(t, capped+"[rule.reclaim]\nmin_idle = '1h'\nmax_deliveries = 1")
	s.redis.Grant("verbs")
	wide := strings.Repeat(" f v", 5000)
	direct := redistest.Dial(t, s.redis.Addr)
	direct.Pipeline("XADD s 1 job \x1b[2J job two", "XADD s 2 gone yes", "XADD s 3"+wide, "XGROUP CREATE s g 0", "XGROUP CREATE s other $",
		"XREADGROUP GROUP g c STREAMS s >", "XCLAIM s g c 0 1 2 3 IDLE 7200000 JUSTID")
	assert.Contains(t, s.verb(0, "dead list s"), "has no dead letters")
	s.verb(0, "sweep")
	assert.Regexp(t, `g +1-0 +1 +job=\\x1b\[2J job=two\n`, s.verb(0, "dead list s"))
	assert.Contains(t, s.verb(0, "dead list s 2 --json"), `"key":"s","group":"g","original_id":"2-0","deliveries":1,"fields":["gone","yes"]}]`)
	assert.Contains(t, s.verb(1, "dead replay s 77"), "no dead letter 77-0")

	direct.Do("XDEL s 2 3")
	assert.Contains(t, s.verb(1, "dead replay s"), "2 dead letters were kept, because their originals are no longer in the stream; add --copy")
	c := redistest.Dial(t, s.run().Addr)
	assert.Contains(t, c.Do("XREADGROUP GROUP g c BLOCK 0 STREAMS s >"), "1-0")
	assert.Equal(t, "*-1\r\n", c.Do("XREADGROUP GROUP other c STREAMS s >"), "no duplicate for another group")

	assert.Contains(t, s.verb(0, "dead replay s --copy"), "copies: 2")
	copies := c.Do("XREADGROUP GROUP g c STREAMS s >")
	assert.Contains(t, copies, redistest.Encode("gone yes"))
	assert.Contains(t, copies, redistest.Encode(wide[1:]))
	assert.Contains(t, s.verb(0, "dead list s"), "has no dead letters")
}

func TestReplayKeepsALetterThatItCannotSafelyGiveBack(t *testing.T) {
	s := newSite(t, capped+"unacked = 'drop'\n[rule.reclaim]\nmin_idle = '1h'\nmax_deliveries = 1")
	c := redistest.Dial(t, s.redis.Addr)
	s.redis.Grant("verbs")
	c.Do("XADD s 1 f old")
	for _, group := range []string{"a", "b"} {
		c.Pipeline("XGROUP CREATE s "+group+" 0", "XREADGROUP GROUP "+group+" c STREAMS s >", "XCLAIM s "+group+" c 0 1 IDLE 7200000 JUSTID")
	}
	s.verb(0, "sweep")
	letters := func() int { return s.length("streamguard:dead:{s}") }
	assert.Contains(t, s.verb(0, "dead replay s --group a"), "a trim may take them first")
	c.Do("DEL s")
	assert.Contains(t, s.verb(1, "dead replay s --copy"), "no longer exists")
	c.Pipeline("XADD s 1 f new", "XGROUP CREATE s a $", "XGROUP CREATE s b $")
	assert.Contains(t, s.verb(1, "dead replay s"), "add --copy", "the same ID is not the same entry")
	assert.Equal(t, 2, letters())

	s.verb(0, "dead replay s --copy")
	assert.Equal(t, [2]int{2, 0}, [2]int{s.length("s"), letters()}, "one copy serves both groups")
}
