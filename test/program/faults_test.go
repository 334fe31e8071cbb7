package program_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/Shopify/toxiproxy/v2/stream"
	"github.com/Shopify/toxiproxy/v2/toxics"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/launch"
	"streamguard/internal/upstream"
	"streamguard/test/redistest"
)

// A fault is something that goes wrong under the ledger's load.
type fault struct {
	name         string
	redisOptions string
	rule         string       // beside capped
	prepare      func(*trial) // before the proxy starts
	// strike brings the fault about, shows that it took effect, and ends it.
	strike func(*trial)
	// mayHear lists the beginnings of the errors that clients may get.
	mayHear    []string
	afterwards func(*trial)
}

const (
	durable     = "--appendonly yes --appendfsync always"
	unreachable = "ERR streamguard cannot reach Redis"
	linkLost    = "ERR streamguard lost its connection to Redis"
)

var faults = []fault{{
	name:         "Redis is killed",
	redisOptions: durable,
	mayHear:      []string{disconnected, linkLost, unreachable, "LOADING"},
	strike: func(tr *trial) {
		tr.redis.Kill()
		tr.ledger.hears(unreachable)
		require.NoError(tr.t, tr.redis.Restart())
		tr.loaded()
	},
}, {
	name: "Redis is frozen",
	strike: func(tr *trial) {
		require.NoError(tr.t, tr.redis.OS().Signal(syscall.SIGSTOP))
		defer func() { assert.NoError(tr.t, tr.redis.OS().Signal(syscall.SIGCONT)) }()
		tr.shows("/metrics", "streamguard_upstream_up 0")
		tr.shows("/-/ready", "not answering")
	},
}, {
	name: "Redis is loading",
	// Redis sleeps after each command that it loads, and answers clients after each thousand.
	redisOptions: durable + " --key-load-delay 50",
	mayHear:      []string{disconnected, linkLost, unreachable, "LOADING"},
	prepare:      func(tr *trial) { tr.direct("EVAL", "for i = 1, 30000 do redis.call('INCR', 'n') end return 0", 0) },
	strike: func(tr *trial) {
		require.NoError(tr.t, tr.redis.Restart())
		tr.ledger.hears("LOADING")
		tr.loaded()
	},
}, {
	name:    "Redis is out of memory",
	mayHear: []string{"OOM"},
	strike: func(tr *trial) {
		tr.direct("CONFIG", "SET", "maxmemory", 1)
		tr.ledger.hears("OOM")
		tr.direct("RENAME", "unruled", "s:quiet")
		tr.returnsTo("s:quiet", ledgerCap) // trimming is what frees memory
		tr.direct("CONFIG", "SET", "maxmemory", 0)
	},
}, {
	name: "scripts are flushed",
	strike: func(tr *trial) {
		tr.direct("CONFIG", "RESETSTAT")
		tr.direct("SCRIPT", "FLUSH")
		tr.informs("errorstats", "errorstat_NOSCRIPT")
	},
}, {
	name:    "the clients' user is revoked",
	mayHear: []string{disconnected, linkLost, "WRONGPASS"},
	strike: func(tr *trial) {
		restore := tr.revoke(clientUser)
		length := tr.length(pinnedStream)
		tr.ledger.hears("WRONGPASS")
		assert.Equal(tr.t, length, tr.length(pinnedStream), "no write outlives the user")
		restore()
	},
}, {
	name: "the proxy's user is revoked",
	strike: func(tr *trial) {
		restore := tr.revoke(proxyUser)
		tr.shows("/-/ready", "WRONGPASS")
		redistest.Eventually(tr.t, "writes pass untrimmed", func() bool { return tr.length(workedStream) > 5*ledgerCap })
		assert.Contains(tr.t, tr.once("DEL "+pinnedStream), "-RETENTION")
		restore()
	},
}, {
	name:    "the link is cut inside commands",
	prepare: (*trial).interpose,
	mayHear: []string{disconnected, linkLost},
	strike:  func(tr *trial) { tr.cut(tr.commands, "entry-", "XREADGROUP", "XACK", "xinfo", "evalsha") },
}, {
	name:    "the link is cut inside replies",
	prepare: (*trial).interpose,
	mayHear: []string{disconnected, linkLost},
	strike: func(tr *trial) {
		const newID, readReply = "-1\r\n$", workedStream + "\r\n*"
		tr.cut(tr.replies, newID, "echo-", readReply, "last-delivered-id")
	},
}, {
	name:    "the link stalls inside commands",
	prepare: (*trial).interpose,
	strike:  func(tr *trial) { tr.stall(tr.commands, "evalsha", "entry-") },
}, {
	name:    "the link stalls inside replies",
	prepare: (*trial).interpose,
	strike:  func(tr *trial) { tr.stall(tr.replies, "last-delivered-id", "echo-") },
}, {
	name:    "the proxy is killed during a sweep",
	rule:    "[[rule]]\nmatch = 'quiet'\nmax_len = 100\nmax_trim = 500",
	prepare: (*trial).interpose,
	mayHear: []string{disconnected},
	strike: func(tr *trial) {
		tr.direct("XGROUP", "CREATE", "unruled", "g", unruledLength-1000)
		const scriptOnQuiet = "$1\r\n1\r\n$5\r\nquiet"
		tr.killProxyAt(scriptOnQuiet, "quiet", func() {
			assert.Less(tr.t, tr.length("quiet"), unruledLength, "the cut had begun")
			assert.Greater(tr.t, tr.length("quiet"), 1000+nodeSlack, "the cut had not ended")
		})
	},
	afterwards: func(tr *trial) { tr.returnsTo("quiet", 1000) },
}, {
	name:    "the proxy is killed during a dead-lettering",
	rule:    "[[rule]]\nmatch = 'jobs'\nmax_len = 100\n[rule.reclaim]\nmin_idle = '1ms'\nmax_deliveries = 1",
	prepare: (*trial).interpose,
	mayHear: []string{disconnected},
	strike: func(tr *trial) {
		for group := range failedGroups {
			tr.direct("XGROUP", "CREATE", "unruled", group, 0)
			tr.direct("XREADGROUP", "GROUP", group, "c", "COUNT", failedJobs, "STREAMS", "unruled", ">")
		}
		tr.killProxyAt(deadJobs, "jobs", func() {
			assert.Positive(tr.t, tr.length(deadJobs), "it had begun")
			assert.Less(tr.t, tr.length(deadJobs), failedGroups*failedJobs, "it had not ended")
		})
	},
	afterwards: func(tr *trial) {
		var want, got []string
		for group := range failedGroups {
			redistest.Eventually(tr.t, "nothing is pending", func() bool {
				return tr.redis.XPending(tr.t.Context(), "jobs", fmt.Sprint(group)).Val().Count == 0
			})
			for job := range failedJobs {
				want = append(want, fmt.Sprintf("%d %d-0", group, job+1))
			}
		}
		for _, letter := range tr.redis.XRange(tr.t.Context(), deadJobs, "-", "+").Val() {
			got = append(got, fmt.Sprintf("%s %s", letter.Values["streamguard:group"], letter.Values["streamguard:id"]))
		}
		assert.ElementsMatch(tr.t, want, got, "one letter for each failure")
	},
}, {
	name:    "the proxy runs out of file descriptors",
	prepare: func(tr *trial) { tr.ulimit("-n 64") },
	strike: func(tr *trial) {
		for range 100 {
			defer redistest.Dial(tr.t, tr.proxy.Addr).Close()
		}
		tr.logs("too many open files")
		tr.ledger.served()
	},
}, {
	name: "the audit's disk is full",
	strike: func(tr *trial) {
		// A link lets the fault come and go with no reload, as a full disk does.
		link, audit := filepath.Join(tr.dir, "full"), filepath.Join(tr.dir, "audit.jsonl")
		require.NoError(tr.t, os.Symlink("/dev/full", link))
		require.NoError(tr.t, os.Rename(link, audit))
		tr.logs("no space left on device")
		tr.direct("RENAME", "unruled", "s:quiet")
		tr.logs("key=s:quiet")
		tr.ledger.served()
		assert.Equal(tr.t, unruledLength, tr.length("s:quiet"), "sweeps remove nothing")
		require.NoError(tr.t, os.Remove(audit))
	},
	afterwards: func(tr *trial) {
		tr.returnsTo("s:quiet", ledgerCap)
		redistest.Eventually(tr.t, "the lines that waited are written", func() bool { return strings.Contains(tr.audit(), `"action":"doubt"`) })
	},
}}

const (
	failedGroups, failedJobs = 5, 40
	deadJobs                 = "streamguard:dead:{jobs}"
)

func TestFaults(t *testing.T) {
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			tr := newTrial(t, f)
			idle := tr.idleUsage()
			tr.ledger = startLedger(tr.site, tr.proxy.Addr, "AUTH "+clientUser+" "+trialPassword)
			f.strike(tr)

			ended := time.Now()
			tr.ledger.served()
			redistest.Eventually(t, "it is ready, and serves a new client", func() bool {
				status, _ := tr.get("/-/ready")
				return status == http.StatusOK && tr.once("PING") == "+PONG\r\n"
			})
			assert.Less(t, time.Since(ended), 2*time.Second, "the time until service was back")

			for _, heard := range tr.ledger.check() {
				excused := slices.ContainsFunc(f.mayHear, func(start string) bool { return strings.HasPrefix(heard, start) })
				assert.True(t, excused, "a client heard: %s", heard)
			}
			if f.afterwards != nil {
				f.afterwards(tr)
			}
			tr.leaksNothing(idle)
		})
	}
}

// A trial is a site where the proxy and its clients each have a user that can be revoked.
type trial struct {
	*site
	upstream          string
	proxy             *launch.Process
	ledger            *ledger
	commands, replies *tripwire // set by interpose
}

const clientUser, proxyUser, trialPassword = "trial-client", "trial-proxy", "secret"

// No rule governs the stream "unruled". A fault renames it, so that a sweep meets it whole.
const unruledLength = 5000

var trialRights = []string{"on", ">" + trialPassword, "~*", "+@all"}

func newTrial(t *testing.T, f fault) *trial {
	// Users that are defined on the command line survive a restart.
	options := slices.Concat(strings.Fields(f.redisOptions), []string{"--user", clientUser}, trialRights, []string{"--user", proxyUser}, trialRights)
	tr := &trial{site: newSite(t, capped+f.rule, options...)}
	tr.fill("unruled", unruledLength)
	if tr.upstream = tr.redis.Addr; f.prepare != nil {
		f.prepare(tr)
	}
	tr.proxy = tr.run("--upstream", fmt.Sprintf("redis://%s:%s@%s", proxyUser, trialPassword, tr.upstream))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(tr.proxy.Log())
		}
	})
	return tr
}

// ulimit makes run start the proxy under a limit. The shell takes the verb for a script's name.
func (s *site) ulimit(limit string) {
	script := fmt.Sprintf(`ulimit %s && exec '%s' run "$@"`, limit, s.program)
	require.NoError(s.t, os.WriteFile(filepath.Join(s.dir, "run"), []byte(script), 0o600))
	s.program = "/bin/sh"
}

// direct runs a command straight on Redis.
func (s *site) direct(command ...any) {
	s.t.Helper()
	require.NoError(s.t, s.redis.Do(s.t.Context(), command...).Err())
}

// informs waits until a section of Redis's INFO has text.
func (s *site) informs(section, text string) {
	s.t.Helper()
	redistest.Eventually(s.t, "INFO has "+text, func() bool { return strings.Contains(s.redis.Info(s.t.Context(), section).Val(), text) })
}

func (tr *trial) loaded() { tr.informs("persistence", "\nloading:0") }

func (tr *trial) logs(text string) {
	tr.t.Helper()
	redistest.Eventually(tr.t, "the proxy logs "+text, func() bool { return strings.Contains(tr.proxy.Log(), text) })
}

// once runs a command as a new client of the proxy.
func (tr *trial) once(command string) string {
	c := redistest.Dial(tr.t, tr.proxy.Addr)
	defer c.Close()
	return c.Do(command)
}

func (tr *trial) revoke(user string) (restore func()) {
	tr.direct("ACL", "DELUSER", user)
	return func() { require.NoError(tr.t, tr.redis.ACLSetUser(tr.t.Context(), user, trialRights...).Err()) }
}

// usage is what the proxy holds. Its own connections to Redis are counted apart, since they
// are a pool that stays as large as it has had to be.
type usage struct{ goroutines, files, connections, pooled int }

func (tr *trial) usage() usage {
	_, page := tr.get("/metrics")
	metric := func(name string) int {
		_, rest, _ := strings.Cut(page, "\n"+name+" ")
		value, _, _ := strings.Cut(rest, "\n")
		n, err := strconv.Atoi(value)
		require.NoError(tr.t, err, name)
		return n
	}
	list, err := tr.redis.ClientList(tr.t.Context()).Result()
	require.NoError(tr.t, err)
	pooled := strings.Count(list, " user="+proxyUser)
	return usage{metric("go_goroutines"), metric("process_open_fds") - pooled, strings.Count(list, "\n") - pooled, pooled}
}

// idleUsage waits for a reading that repeats, since starting up and measuring both add to one.
func (tr *trial) idleUsage() (idle usage) {
	tr.shows("/metrics", "streamguard_upstream_up 1", "streamguard_client_connections 0")
	repeats := 0
	redistest.Eventually(tr.t, "the proxy is idle", func() bool {
		if now := tr.usage(); now != idle {
			idle, repeats = now, 0
		}
		repeats++
		return repeats > 3
	})
	return idle
}

func (tr *trial) leaksNothing(idle usage) {
	const mostPooled = 17 // the pool, and the connection that watches Redis
	var now usage
	defer func() { tr.t.Logf("before the load %+v, after it %+v", idle, now) }()
	redistest.Eventually(tr.t, "nothing has leaked", func() bool {
		now = tr.usage()
		return now.goroutines <= idle.goroutines && now.files <= idle.files && now.connections <= idle.connections && now.pooled <= mostPooled
	})
}

// interpose puts toxiproxy between the proxy and Redis.
func (tr *trial) interpose() {
	link := toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), "redis", "127.0.0.1:0", tr.redis.Addr)
	add := func(direction string) *tripwire {
		added, err := link.Toxics.AddToxicJson(strings.NewReader(`{"type": "tripwire", "stream": "` + direction + `"}`))
		require.NoError(tr.t, err)
		return added.Toxic.(*tripwire)
	}
	tr.commands, tr.replies = add("upstream"), add("downstream")
	require.NoError(tr.t, link.Start())
	tr.t.Cleanup(link.Stop)
	tr.upstream = link.Listen
}

// cut breaks a connection in the middle of each text in turn.
func (tr *trial) cut(w *tripwire, texts ...string) {
	for _, text := range texts {
		tr.ledger.served()
		tr.sprung(w.set(text, 1)).goOn <- false
	}
}

// stall holds a connection in the middle of each text, for longer than the proxy waits for Redis.
func (tr *trial) stall(w *tripwire, texts ...string) {
	for _, text := range texts {
		held := tr.sprung(w.set(text, 1))
		defer func() { held.goOn <- true }()
	}
	time.Sleep(upstream.Timeout * 11 / 10)
}

// killProxyAt renames "unruled" to key, and kills the proxy in the middle of the third command
// that has text. That command reaches Redis after meanwhile has run.
func (tr *trial) killProxyAt(text, key string, meanwhile func()) {
	third := tr.commands.set(text, 3)
	tr.direct("RENAME", "unruled", key)
	tr.sprung(third)
	tr.proxy.Kill()
	meanwhile()
	third.goOn <- true
	require.NoError(tr.t, tr.proxy.Restart())
}

func (tr *trial) sprung(t *trap) *trap {
	tr.t.Helper()
	redistest.Eventually(tr.t, fmt.Sprintf("the link carries %q", t.text), func() bool { return t.left.Load() <= 0 })
	return t
}

// A tripwire is a toxic that stops a connection in the middle of a chosen text. Toxiproxy's
// own count bytes, and so cannot tell whose command or reply they hit.
type tripwire struct{ trap atomic.Pointer[trap] }

func init() { toxics.Register("tripwire", new(tripwire)) }

type trap struct {
	text []byte
	left atomic.Int64 // chunks with text, up to the one that is stopped
	goOn chan bool    // whether the connection then resumes or is cut
}

func (w *tripwire) set(text string, nth int64) *trap {
	t := &trap{text: []byte(text), goOn: make(chan bool, 1)}
	t.left.Store(nth)
	w.trap.Store(t)
	return t
}

// Pipe takes no interrupts, since the toxics never change once the link has started.
func (w *tripwire) Pipe(stub *toxics.ToxicStub) {
	defer stub.Close()
	for chunk := range stub.Input {
		if t := w.trap.Load(); t != nil && bytes.Contains(chunk.Data, t.text) && t.left.Add(-1) == 0 {
			middle := bytes.Index(chunk.Data, t.text) + len(t.text)/2
			stub.Output <- &stream.StreamChunk{Data: chunk.Data[:middle]}
			if !<-t.goOn {
				return
			}
			chunk = &stream.StreamChunk{Data: chunk.Data[middle:]}
		}
		stub.Output <- chunk
	}
}
