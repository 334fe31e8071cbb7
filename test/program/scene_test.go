package program_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"streamguard/internal/launch"
	"streamguard/test/redistest"
)

// What the tests of retention share.

// A scene is a site with one proxy. Unless its config starts with sweeping, the proxy sweeps
// only at a start or reload, so that whatever else happens to a stream is the test's doing.
type scene struct {
	*site
	proxy  *launch.Process
	listen string
}

const (
	sweeping   = "sweep_interval = '50ms'\n"
	dropping   = "\nunacked = 'drop'"
	retention  = "-RETENTION rule r: "
	streamFull = "-STREAMFULL "
	day        = 24 * time.Hour
)

// storedID matches the reply to an XADD that was stored.
var storedID = regexp.MustCompile(`\$\d+\r\n\d+-\d+\r\n`)

// ruled returns a rule named r, for the keys that start with s.
func ruled(settings string) string { return ruleFor("r", "s*", settings) }

func ruleFor(name, match, settings string) string {
	return fmt.Sprintf("[[rule]]\nname = '%s'\nmatch = '%s'\n%s\n", name, match, settings)
}

func newScene(t *testing.T, config string, redisOptions ...string) *scene {
	t.Parallel()
	return sceneFor(t, redistest.Start(t, redisOptions...), config)
}

func sceneFor(t *testing.T, server *redistest.Server, config string) *scene {
	port, err := launch.FreePort()
	require.NoError(t, err)
	s := &scene{site: siteFor(t, server, ""), listen: "127.0.0.1:" + port}
	s.configure(config)
	return s
}

// another returns a second scene with the same Redis.
func (s *scene) another(config string) *scene { return sceneFor(s.t, s.redis, config) }

func (s *scene) complete(config string) string {
	if !strings.HasPrefix(config, sweeping) {
		config = "sweep_interval = '1h'\n" + config
	}
	return fmt.Sprintf("listen = %q\naudit_log = 'audit.jsonl'\n%s", s.listen, config)
}

func (s *scene) configure(config string) { s.write("config.toml", s.complete(config)) }

func (s *scene) reloadTo(config string) { s.reload(s.proxy, s.complete(config)) }

// startListening starts the proxy, and prints its log if the test fails.
func (s *scene) startListening() {
	proxy := s.run()
	s.proxy = proxy
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Log(proxy.Log())
		}
	})
}

// start starts the proxy, and returns a client once the first sweep has ended.
func (s *scene) start() *redistest.Conn {
	s.startListening()
	s.shows("/", "Showing")
	return s.client()
}

func (s *scene) stop() {
	require.NoError(s.t, s.proxy.OS().Signal(syscall.SIGTERM))
	require.Zero(s.t, s.proxy.Wait())
}

func (s *scene) restart() *redistest.Conn {
	s.stop()
	return s.start()
}

func (s *scene) client() *redistest.Conn { return redistest.Dial(s.t, s.proxy.Addr) }

// bypass returns a connection straight to Redis.
func (s *scene) bypass() *redistest.Conn { return redistest.Dial(s.t, s.redis.Addr) }

// must runs commands straight on Redis, and returns the last reply.
func (s *scene) must(commands ...string) string {
	s.t.Helper()
	c := s.bypass()
	defer c.Close()
	return s.accepted(c, commands...)
}

// accepted runs commands of which none may fail, and returns the last reply.
func (s *scene) accepted(c *redistest.Conn, commands ...string) string {
	s.t.Helper()
	replies := c.Pipeline(commands...)
	for i, reply := range replies {
		if reply[0] == '-' {
			require.Failf(s.t, "a command failed", "%.80s: %s", commands[i], reply)
		}
	}
	return replies[len(replies)-1]
}

// lengthAfter adds n entries through c, and returns the length that c then sees.
func (s *scene) lengthAfter(c *redistest.Conn, key string, n int) int {
	s.t.Helper()
	return s.integer(s.accepted(c, append(xadds(key, n), "XLEN "+key)...))
}

func (s *scene) integer(reply string) int {
	s.t.Helper()
	n, err := strconv.Atoi(strings.TrimSpace(strings.TrimPrefix(reply, ":")))
	require.NoError(s.t, err, reply)
	return n
}

// isAbout checks a length against a cap, over which Redis may leave the rest of a node.
func (s *scene) isAbout(limit, length int, why ...any) {
	s.t.Helper()
	require.GreaterOrEqual(s.t, length, limit, why...)
	require.Less(s.t, length, limit+100, why...)
}

// settlesAt waits until a stream is down to a cap, and checks that it is no lower.
func (s *scene) settlesAt(key string, limit int) {
	s.t.Helper()
	redistest.Eventually(s.t, fmt.Sprint(key, " is down to ", limit), func() bool { return s.length(key) < limit+100 })
	s.isAbout(limit, s.length(key), key)
}

// add adds n entries straight on Redis, with values of a size. Their IDs count up from first,
// or are Redis's choice if that is 0. It is much faster than a pipeline.
func (s *scene) add(key string, n int, first int64, size int) {
	s.t.Helper()
	const step, adding = 20_000, `
		local first, value = tonumber(ARGV[1]), string.rep('v', ARGV[2])
		for i = ARGV[3], ARGV[4] do
			redis.call('XADD', KEYS[1], first == 0 and '*' or string.format('%d', first + i), 'f', value)
		end
		return 0`
	for from := 0; from < n; from += step {
		s.direct("EVAL", adding, 1, key, first, size, from, min(n, from+step)-1)
	}
}

// needed makes s a stream of 150 entries that group g has yet to acknowledge.
func (s *scene) needed() {
	s.add("s", 150, 1, 1)
	s.must("XGROUP CREATE s g 0", "XREADGROUP GROUP g c STREAMS s >")
}

// ago returns the ID of a time.
func ago(d time.Duration) int64 { return time.Now().Add(-d).UnixMilli() }

func xadds(key string, n int) []string { return slices.Repeat([]string{"XADD " + key + " * f v"}, n) }

// split makes a pipeline of commands that have semicolons between.
func split(commands string) []string { return strings.Split(commands, "; ") }

func inMulti(commands ...string) []string {
	return slices.Concat([]string{"MULTI"}, commands, []string{"EXEC"})
}

// lastReply runs commands, and returns the reply to the last.
func lastReply(c *redistest.Conn, commands ...string) string {
	return c.Pipeline(commands...)[len(commands)-1]
}

type auditedEvent struct {
	Action, Key, Rule, Command, Error, Group, Promise, User, Client, Rules string
	From                                                                   string `json:"from_id"`
	Before                                                                 string `json:"before_id"`
	Removed, Entries, Count                                                int
	Allowed, Observed                                                      bool
}

// audited returns the audit's lines so far for an action.
func (s *scene) audited(action string) (events []auditedEvent) {
	for line := range strings.Lines(s.audit()) {
		var e auditedEvent
		if json.Unmarshal([]byte(line), &e) == nil && e.Action == action { // the last line may be half written
			events = append(events, e)
		}
	}
	return events
}

// audits waits until the audit has an action on a key, with so many entries removed in all.
func (s *scene) audits(action, key string, removed int) {
	s.t.Helper()
	redistest.Eventually(s.t, fmt.Sprintf("the audit has %s on %s, with %d removed", action, key, removed), func() bool {
		found, sum := false, 0
		for _, e := range s.audited(action) {
			if e.Key == key {
				found, sum = true, sum+e.Removed
			}
		}
		return found && sum == removed
	})
}

// underFirstACL leaves the proxy's user only what the first release's manual gave it.
func (s *scene) underFirstACL() {
	s.must("ACL SETUSER " + redistest.User + " reset on >" + redistest.Password + " ~* +ping +info +time +select +scan +type +pttl " +
		"+memory|usage +xlen +xinfo +xrange +xrevrange +xpending +eval +evalsha +xtrim")
}

// logsOneOf waits until the proxy's log has any of the texts.
func (s *scene) logsOneOf(texts ...string) {
	s.t.Helper()
	redistest.Eventually(s.t, fmt.Sprint("the log has one of ", texts), func() bool {
		log := s.proxy.Log()
		return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(log, text) })
	})
}

// firstAudited waits for an action's first line.
func (s *scene) firstAudited(action string) auditedEvent {
	s.t.Helper()
	redistest.Eventually(s.t, "the audit has "+action, func() bool { return len(s.audited(action)) > 0 })
	return s.audited(action)[0]
}

// sweeps waits until so many more whole sweeps have been made. The scene must be sweeping.
func (s *scene) sweeps(n int) {
	s.t.Helper()
	for range n + 1 {
		_, before := s.get("/metrics")
		redistest.Eventually(s.t, "a sweep ends", func() bool {
			_, now := s.get("/metrics")
			return sweepDuration.FindString(now) != sweepDuration.FindString(before)
		})
	}
}

var sweepDuration = regexp.MustCompile(`\nstreamguard_sweep_duration_seconds .*`)

func (s *scene) exists(key string) bool { return s.redis.Exists(s.t.Context(), key).Val() == 1 }
