package proxy_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/internal/inspect"
	"streamguard/internal/monitor"
	"streamguard/internal/reclaim"
	"streamguard/internal/record"
	"streamguard/internal/sweep"
	"streamguard/internal/trim"
	"streamguard/internal/upstream"
	"streamguard/proxy"
	"streamguard/rules"
	"streamguard/test/redistest"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// The proxy's own replies.
const (
	noAuth = "NOAUTH Authentication required."
	lost   = "-ERR streamguard lost its connection to Redis; the command may or may not have run\r\n"
	denied = "-DENIED Redis is running in protected mode: it has no password, so streamguard, like Redis, takes " +
		"only clients on the loopback interface. Set a password in Redis, or run CONFIG SET protected-mode no\r\n"
)

const (
	threads = 2
	crowded = 32 // clients on a thread before the next gets any
)

var eventually = redistest.Eventually

// A rig is a proxy in front of a real server. It sweeps only when told to.
type rig struct {
	t      *testing.T
	redis  *redistest.Server
	config *config.Config
	addr   string
	wrap   func(net.Listener) net.Listener

	server  *proxy.Server
	sweeper *sweep.Sweeper
	stop    func()
}

// newRig starts a server, and a proxy with one rule for the keys that start with "s".
func newRig(t *testing.T, rule string, redisOptions ...string) *rig {
	return proxyFor(t, redistest.Start(t, redisOptions...), "[[rule]]\nname='r'\nmatch='s*'\n"+rule)
}

func proxyFor(t *testing.T, server *redistest.Server, text string) *rig {
	r := &rig{t: t, redis: server, addr: "127.0.0.1:0", stop: func() {}}
	var err error
	r.config, err = config.Parse("test", fmt.Sprintf("upstream = %q\n%s", server.URL(), text))
	require.NoError(t, err)
	if r.config.AuditLog = filepath.Join(t.TempDir(), "audit.jsonl"); strings.Contains(text, "[rule.reclaim]") {
		server.Grant("reclaim")
	}
	r.restart()
	t.Cleanup(func() { r.stop() })
	return r
}

func (r *rig) restart() {
	r.stop()
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(r.t, err)
	if r.addr = ln.Addr().String(); r.wrap != nil {
		ln = r.wrap(ln)
	}
	u, err := upstream.New(r.config)
	require.NoError(r.t, err)
	own, log := &inspect.Redis{Upstream: u}, audit.Open(r.config.AuditLog)
	policies, reclaimer := record.New(own, log, r.config), reclaim.New(own, log)
	trimmer := trim.New(own, log, policies.Rules)
	parts := proxy.Parts{Redis: own, Record: policies, Trimmer: trimmer, Reclaimer: reclaimer, Audit: log, Monitor: monitor.New(monitor.Parts{Redis: own, Record: policies, Trimmer: trimmer, Audit: log})}
	server, err := proxy.NewServer(r.config, parts, threads)
	require.NoError(r.t, err)
	r.server, r.sweeper = server, &sweep.Sweeper{Redis: own, Record: policies, Trimmer: trimmer, Reclaimer: reclaimer}
	require.NoError(r.t, policies.Judge(r.t.Context()))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { trimmer.Run(ctx) })
	running.Go(func() { u.Watch(ctx, func() { trimmer.Table.SetSwept(nil) }) })
	running.Go(func() {
		defer cancel()
		_ = server.Serve(ln)
		server.Drain(time.Second)
	})
	r.stop = sync.OnceFunc(func() {
		_ = ln.Close()
		running.Wait()
		log.Close()
		u.Close()
	})
}

func (r *rig) sweep() (reports []*trim.Report) {
	r.t.Helper()
	require.NoError(r.t, r.sweeper.Pass(r.t.Context(), rules.AnyDB, func(report *trim.Report) { reports = append(reports, report) }))
	return reports
}

func (r *rig) dial() *redistest.Conn   { return redistest.Dial(r.t, r.addr) }
func (r *rig) direct() *redistest.Conn { return redistest.Dial(r.t, r.redis.Addr) }

func (r *rig) client() *redis.Client { return redistest.Client(r.t, &redis.Options{Addr: r.addr}) }

// must runs commands straight on the server.
func (r *rig) must(commands ...string) {
	r.t.Helper()
	c := r.direct()
	defer c.Close()
	for i, reply := range c.Pipeline(commands...) {
		require.NotEqual(r.t, byte('-'), reply[0], "%s: %s", commands[i], reply)
	}
}

// fill adds the entries 1-0 to n-0, straight on the server.
func (r *rig) fill(key string, n int) {
	r.t.Helper()
	require.NoError(r.t, redistest.Fill(r.redis.Client, key, n, func(i int) string { return fmt.Sprint(i) }))
}

// fillAged adds n entries, a millisecond apart, that are age old.
func (r *rig) fillAged(key string, n int, age time.Duration) {
	r.t.Helper()
	start := time.Now().Add(-age).UnixMilli()
	require.NoError(r.t, redistest.Fill(r.redis.Client, key, n, func(i int) string { return fmt.Sprint(start + int64(i)) }))
}

// produce adds n entries through the proxy, in pipelines.
func (r *rig) produce(key string, n int) {
	r.t.Helper()
	require.NoError(r.t, redistest.Fill(r.client(), key, n, nil))
}

func (r *rig) length(key string) int {
	r.t.Helper()
	n, err := r.redis.XLen(r.t.Context(), key).Result()
	require.NoError(r.t, err)
	return int(n)
}

// settlesAt waits until a stream is down to about n entries, and checks that it is no lower.
func (r *rig) settlesAt(key string, n int) {
	r.t.Helper()
	eventually(r.t, fmt.Sprintf("%s is down to %d", key, n), func() bool { return r.length(key) < n+100 })
	require.GreaterOrEqual(r.t, r.length(key), n)
}

// lanes returns the lanes' lines of CLIENT LIST.
func (r *rig) lanes() (lines []string) {
	for line := range strings.Lines(r.redis.ClientList(r.t.Context()).Val()) {
		if strings.Contains(line, "name=streamguard-lane") {
			lines = append(lines, line)
		}
	}
	return lines
}

func (r *rig) awaitBlocked(n int) {
	r.t.Helper()
	eventually(r.t, fmt.Sprint(n, " clients are blocked"), func() bool {
		return r.redis.InfoMap(r.t.Context(), "clients").Item("Clients", "blocked_clients") == fmt.Sprint(n)
	})
}

type auditLine struct {
	Action, Key, Rule, Command, Group, Threshold, Client, User, Error string
	Removed, Entries, Count                                           int
	Observed                                                          bool
}

// audited stops the proxy, and returns its audit lines for an action.
func (r *rig) audited(action audit.Action) (lines []auditLine) {
	r.stop()
	data, err := os.ReadFile(r.config.AuditLog)
	require.NoError(r.t, err)
	for text := range strings.Lines(string(data)) {
		var line auditLine
		if require.NoError(r.t, json.Unmarshal([]byte(text), &line)); line.Action == string(action) {
			lines = append(lines, line)
		}
	}
	return lines
}

func removedIn(lines []auditLine) (n int) {
	for _, line := range lines {
		n += line.Removed
	}
	return n
}

// seen returns what the server was sent on behalf of clients while do ran, one command a
// line and without quotes.
func (r *rig) seen(command string, do func()) (lines []string) {
	r.t.Helper()
	monitor := r.direct()
	defer monitor.Close()
	monitor.Do("MONITOR")
	do()
	r.must("ECHO the-end")
	for line := ""; !strings.Contains(line, "the-end"); line = monitor.Reply() {
		if _, words, _ := strings.Cut(line, "] "); !strings.Contains(line, " lua] ") && strings.HasPrefix(strings.ToUpper(words), `"`+command+`"`) {
			lines = append(lines, strings.ReplaceAll(strings.TrimSpace(words), `"`, ""))
		}
	}
	return lines
}

func repeat(n int, command string) []string {
	return strings.Split(strings.Repeat("\n"+command, n)[1:], "\n")
}
