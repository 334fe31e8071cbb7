package program_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/redcon"

	"streamguard/internal/resp"
	"streamguard/rules"
	"streamguard/test/redistest"
)

// The ledger's streams. Each is governed by capped, and trimmed in another way.
const (
	freeStream   = "s:free"   // has no group, so its XADDs carry the trim
	workedStream = "s:worked" // its group reads and acknowledges
	pinnedStream = "s:pinned" // its group never reads, so it keeps all that was ever written

	ledgerCap = 100
	nodeSlack = 99 // Redis removes whole nodes

	// disconnected stands among the errors for a connection that broke or would not open.
	disconnected = "disconnected"
)

var ledgerStreams = []string{freeStream, workedStream, pinnedStream}

// A ledger keeps a proxy under load, and records what every client is told. Each value is
// sent once, by one client, so a reply that goes astray or a write that is repeated shows.
type ledger struct {
	site *site
	stop func()

	mu        sync.Mutex
	given     map[string]entries // by stream: the IDs that producers were given
	delivered entries            // what the consumer got
	refused   map[string]bool    // values whose producer was told that they were not written
	errors    map[string]int     // how often each was heard
	servedAt  []time.Time        // by client: when its last round without an error began
	wrong     []string           // replies that no fault excuses
}

// entries maps IDs to values.
type entries map[string]string

// startLedger starts two producers for each stream and a consumer, which send login on each
// new connection to addr. It returns once both kinds of trim are at work.
func startLedger(s *site, addr, login string) *ledger {
	l := &ledger{site: s, given: map[string]entries{}, delivered: entries{}, refused: map[string]bool{}, errors: map[string]int{}}
	for _, key := range []string{workedStream, pinnedStream} {
		require.NoError(s.t, s.redis.XGroupCreateMkStream(s.t.Context(), key, "g", "0").Err())
	}
	rounds := []func(*ledgerClient){l.consume}
	for _, key := range ledgerStreams {
		l.given[key] = entries{}
		produce := func(c *ledgerClient) { l.produce(c, key) }
		rounds = append(rounds, produce, produce)
	}
	l.servedAt = make([]time.Time, len(rounds))

	ctx, cancel := context.WithCancel(s.t.Context())
	var clients sync.WaitGroup
	for i, round := range rounds {
		c := &ledgerClient{ledger: l, number: i, addr: addr, login: login}
		clients.Go(func() { c.repeat(ctx, round) })
	}
	l.stop = func() {
		cancel()
		clients.Wait()
	}
	s.t.Cleanup(func() {
		if l.stop(); s.t.Failed() {
			s.t.Logf("clients heard %v", l.errors)
		}
		assert.Empty(s.t, l.wrong[:min(len(l.wrong), 10)], "%d in all", len(l.wrong))
	})
	redistest.Eventually(s.t, "the streams are being trimmed", func() bool {
		return l.written(freeStream) > s.length(freeStream) && l.written(workedStream) > s.length(workedStream)
	})
	return l
}

func (l *ledger) locked(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

// written returns how many IDs a stream's producers have been given.
func (l *ledger) written(key string) (n int) {
	l.locked(func() { n = len(l.given[key]) })
	return n
}

// hears waits until clients have had an error that contains text several more times.
func (l *ledger) hears(text string) {
	l.site.t.Helper()
	count := func() (n int) {
		l.locked(func() {
			for heard, times := range l.errors {
				if strings.Contains(heard, text) {
					n += times
				}
			}
		})
		return n
	}
	before := count()
	redistest.Eventually(l.site.t, "clients hear "+text, func() bool { return count() > before+100 })
}

// served waits until every client has begun and ended a round without an error.
func (l *ledger) served() {
	l.site.t.Helper()
	start := time.Now()
	redistest.Eventually(l.site.t, "every client is served", func() (all bool) {
		l.locked(func() { all = !slices.ContainsFunc(l.servedAt, start.After) })
		return all
	})
}

// check ends the load, holds Redis's content against the record and waits for the streams
// to return to their cap. It returns the errors that clients heard.
func (l *ledger) check() (heard []string) {
	l.stop()
	s := l.site
	for _, key := range ledgerStreams {
		l.checkStream(key)
		require.NoError(s.t, s.redis.XGroupDestroy(s.t.Context(), key, "g").Err())
		s.returnsTo(key, min(ledgerCap, l.written(key)))
	}
	return slices.Collect(maps.Keys(l.errors))
}

// returnsTo waits until a stream is trimmed to a length, and checks that it is no shorter.
func (s *site) returnsTo(key string, length int) {
	s.t.Helper()
	redistest.Eventually(s.t, key+" is trimmed", func() bool { return s.length(key) <= length+nodeSlack })
	assert.GreaterOrEqual(s.t, s.length(key), length, key)
}

func (l *ledger) checkStream(key string) {
	s := l.site
	kept, err := s.redis.XRange(s.t.Context(), key, "-", "+").Result()
	require.NoError(s.t, err)
	require.NotEmpty(s.t, kept, key)
	seen := entries{}
	if key == workedStream {
		maps.Copy(seen, l.delivered)
	}
	for _, entry := range kept {
		seen[entry.ID] = fmt.Sprint(entry.Values["f"])
	}

	once := map[string]bool{}
	for id, value := range seen {
		l.expect(!once[value], "%s has %s twice", key, value)
		l.expect(!l.refused[value], "%s has %s at %s, though it was refused", key, value, id)
		once[value] = true
	}
	oldest, _ := rules.ParseID([]byte(kept[0].ID))
	for id, value := range l.given[key] {
		parsed, _ := rules.ParseID([]byte(id))
		trimmed := parsed.Before(oldest)
		if found, ok := seen[id]; ok {
			l.expect(found == value, "%s has %s at %s, an ID that was given for %s", key, found, id, value)
		} else {
			l.expect(trimmed && key == freeStream, "%s has lost %s at %s", key, value, id)
		}
	}
}

// expect notes what is wrong unless ok. While clients run, the caller holds the mutex.
func (l *ledger) expect(ok bool, format string, args ...any) {
	if !ok {
		l.wrong = append(l.wrong, fmt.Sprintf(format, args...))
	}
}

func (l *ledger) produce(c *ledgerClient, key string) {
	values := []string{c.value("entry"), c.value("entry"), c.value("entry")}
	echo, least := c.value("echo"), min(ledgerCap, l.written(key))
	var commands []string
	for _, value := range values {
		commands = append(commands, "XADD "+key+" * f "+value)
	}
	replies := c.ask(append(commands, "ECHO "+echo, "XLEN "+key)...)

	l.mu.Lock()
	defer l.mu.Unlock()
	for i, reply := range replies {
		switch text := reply.String(); {
		case reply.Type == redcon.Error:
			if i < len(values) && !strings.Contains(text, "may or may not have run") {
				l.refused[values[i]] = true
			}
		case i < len(values):
			_, isID := rules.ParseID(reply.Data)
			l.expect(reply.Type == redcon.Bulk && isID && l.given[key][text] == "", "XADD of %s got %q", values[i], reply.Raw)
			l.given[key][text] = values[i]
		case i == len(values):
			l.expect(text == echo, "ECHO %s got %q", echo, reply.Raw)
		default:
			l.expect(reply.Type == redcon.Integer && reply.Int() >= int64(least), "XLEN %s got %q after %d writes", key, reply.Raw, least)
		}
	}
}

// consume reads its pending entries as well as new ones, since a reply may have been lost.
func (l *ledger) consume(c *ledgerClient) {
	const read = "XREADGROUP GROUP g c BLOCK 100 STREAMS " + workedStream
	replies, ids := c.ask(read+" 0", read+" >"), ""
	l.locked(func() {
		for _, reply := range replies {
			l.expect(reply.Type == redcon.Array || reply.Type == redcon.Error, "XREADGROUP got %q", reply.Raw)
			for _, stream := range elements(reply) {
				for _, entry := range elements(elements(stream)[1]) {
					id, fields := elements(entry)[0].String(), elements(elements(entry)[1])
					if l.expect(len(fields) == 2, "%s was removed while it was pending", id); len(fields) == 2 {
						l.delivered[id] = fields[1].String()
					}
					ids += " " + id
				}
			}
		}
	})
	if ids != "" {
		for _, reply := range c.ask("XACK " + workedStream + " g" + ids) {
			l.locked(func() { l.expect(reply.Type == redcon.Integer || reply.Type == redcon.Error, "XACK got %q", reply.Raw) })
		}
	}
}

func elements(array redcon.RESP) (all []redcon.RESP) {
	array.ForEach(func(element redcon.RESP) bool {
		all = append(all, element)
		return true
	})
	return all
}

// A ledgerClient connects again when it must, and never repeats a command.
type ledgerClient struct {
	ledger      *ledger
	number      int
	addr, login string

	conn   net.Conn
	in     resp.Buffer
	values int
	failed bool // in this round
}

func (c *ledgerClient) value(kind string) string {
	c.values++
	return fmt.Sprintf("%s-%d-%d", kind, c.number, c.values)
}

// repeat paces its rounds, so that the load leaves time for the tests that run beside it.
func (c *ledgerClient) repeat(ctx context.Context, round func(*ledgerClient)) {
	defer c.hangUp()
	for pace := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-pace {
		start := time.Now()
		c.failed = false
		if round(c); !c.failed {
			c.ledger.locked(func() { c.ledger.servedAt[c.number] = start })
		}
	}
}

// ask sends a pipeline, and returns the replies that came whole.
func (c *ledgerClient) ask(commands ...string) (replies []redcon.RESP) {
	if c.conn == nil && !c.connect() {
		return nil
	}
	_ = c.conn.SetDeadline(time.Now().Add(redistest.Patience))
	_, _ = io.WriteString(c.conn, redistest.Encode(commands...)) // the read fails too
	for range commands {
		frame, err := c.in.ReadFrame(c.conn)
		if err != nil {
			c.lose(err)
			break
		}
		_, reply := redcon.ReadNextRESP(slices.Clone(frame))
		if reply.Type == redcon.Error {
			c.hear(reply.String())
		}
		replies = append(replies, reply)
	}
	return replies
}

func (c *ledgerClient) connect() bool {
	conn, err := net.Dial("tcp", c.addr)
	if err != nil {
		c.lose(err)
		return false
	}
	c.conn, c.in = conn, resp.Buffer{}
	if replies := c.ask(c.login); len(replies) == 0 || replies[0].String() != "OK" {
		c.failed = true
		c.hangUp()
	}
	return c.conn != nil
}

// lose gives up the connection. A fault may break one, but must not leave it silent or garbled.
func (c *ledgerClient) lose(err error) {
	var broken *net.OpError
	closed := errors.Is(err, io.EOF) || errors.As(err, &broken) && !broken.Timeout()
	c.ledger.locked(func() { c.ledger.expect(closed, "client %d: %v", c.number, err) })
	c.hear(disconnected)
	c.hangUp()
}

func (c *ledgerClient) hear(text string) {
	c.failed = true
	c.ledger.locked(func() { c.ledger.errors[text]++ })
}

func (c *ledgerClient) hangUp() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
}
