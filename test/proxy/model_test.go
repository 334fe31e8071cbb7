package proxy_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// A model knows, apart from the server, which entries must still be there. Entry n has the ID n-0.
type model struct {
	*rig
	random *rand.Rand
	conn   *redistest.Conn
	minLen int
	last   int
	needs  map[string]map[int]bool // by group
}

func TestModel(t *testing.T) {
	t.Parallel()
	for seed, rule := range []string{"", "exact=true", "min_len=30\nallow=['trim']", "max_trim=40\nallow=['trim']\nmax_bytes='3kB'"} {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "max_len=60\n"+rule, "--stream-node-max-entries", "7")
			m := &model{rig: r, random: rand.New(rand.NewPCG(uint64(seed), 9)), conn: r.dial(), needs: map[string]map[int]bool{}}
			m.minLen = int(r.config.Rules[0].MinLen)
			m.write()
			steps := []func(){m.write, m.write, m.write, m.read, m.read, m.read, m.ack, m.ack, m.ack, m.claim, m.regroup, m.trim, m.trim, m.remove, m.upkeep}
			for step := range 700 {
				steps[m.random.IntN(len(steps))]()
				m.check(step)
			}
			for group := range m.needs {
				r.must("XGROUP DESTROY s " + group)
			}
			r.sweep()
			require.Less(t, r.length("s"), 60+100, "the limit is reached once nothing is needed")
		})
	}
}

func (m *model) pick(choices ...string) string { return choices[m.random.IntN(len(choices))] }
func (m *model) group() string                 { return m.pick("a", "b") }
func (m *model) anyID() int                    { return max(0, m.last-m.random.IntN(200)) }

func (m *model) present() (ids []int) {
	entries, err := m.redis.XRange(m.t.Context(), "s", "-", "+").Result()
	require.NoError(m.t, err)
	for _, entry := range entries {
		ids = append(ids, number(entry.ID))
	}
	return ids
}

func number(id string) int {
	n, _ := strconv.Atoi(strings.TrimSuffix(id, "-0"))
	return n
}

func (m *model) check(step int) {
	present := m.present()
	for group, needed := range m.needs {
		for id := range needed {
			_, found := slices.BinarySearch(present, id)
			require.True(m.t, found, "step %d: group %s lost %d", step, group, id)
		}
	}
	require.GreaterOrEqual(m.t, len(present), min(m.last, m.minLen), "step %d broke the promise", step)
}

func (m *model) write() {
	var commands []string
	clause := m.pick("", "", "MAXLEN 2 ", "MAXLEN ~ 0 ", fmt.Sprint("MINID ", m.last, " "))
	for range 1 + m.random.IntN(40) {
		m.last++
		commands = append(commands, fmt.Sprint("XADD s ", clause, m.last, " f v"))
		for _, needed := range m.needs {
			needed[m.last] = true
		}
	}
	if m.random.IntN(4) == 0 {
		commands = slices.Concat([]string{"MULTI"}, commands, []string{"EXEC"})
	}
	require.NotContains(m.t, strings.Join(m.conn.Pipeline(commands...), ""), "\n-")
}

// Consumers go straight to the server.
func (m *model) read() {
	m.redis.XReadGroup(m.t.Context(), &redis.XReadGroupArgs{Group: m.group(), Consumer: "c", Streams: []string{"s", ">"}, Count: 1 + m.random.Int64N(150), Block: -1})
}

func (m *model) pending(group string) (ids []int) {
	for _, p := range m.redis.XPendingExt(m.t.Context(), &redis.XPendingExtArgs{Stream: "s", Group: group, Start: "-", End: "+", Count: 1 << 20}).Val() {
		ids = append(ids, number(p.ID))
	}
	return ids
}

func (m *model) ack() {
	group, command := m.group(), ""
	for _, id := range m.pending(group) {
		if m.random.IntN(30) > 0 {
			delete(m.needs[group], id)
			command += fmt.Sprint(" ", id)
		}
	}
	if command != "" {
		m.must("XACK s " + group + command)
	}
}

// Below, what a group comes to need is what is there once its command has run.

func (m *model) claim() {
	group, id := m.group(), m.anyID()
	if strings.HasPrefix(m.conn.Do(fmt.Sprintf("XCLAIM s %s other 0 %d FORCE JUSTID", group, id)), "*1") && slices.Contains(m.present(), id) {
		m.needs[group][id] = true
	}
}

func (m *model) regroup() {
	group, from := m.group(), m.anyID()
	verb := m.pick("SETID", "DESTROY")
	if m.needs[group] == nil {
		verb = "CREATE"
	}
	if verb == "DESTROY" {
		m.conn.Do("XGROUP DESTROY s " + group)
		delete(m.needs, group)
		return
	}
	require.Equal(m.t, "+OK\r\n", m.conn.Do(fmt.Sprintf("XGROUP %s s %s %d", verb, group, from)))
	pending, needed := m.pending(group), map[int]bool{}
	for _, id := range m.present() {
		if id > from || slices.Contains(pending, id) {
			needed[id] = true
		}
	}
	m.needs[group] = needed
}

func (m *model) trim() {
	command := "XTRIM s " + m.pick(fmt.Sprint("MAXLEN ", m.pick("= ", "~ "), m.random.IntN(200)), fmt.Sprint("MINID ", m.pick("= ", "~ "), m.anyID()))
	command += m.pick("", "", "", " ACKED", " DELREF")
	if m.random.IntN(3) == 0 {
		m.conn.Pipeline("MULTI", command, "EXEC")
	} else {
		m.conn.Do(command)
	}
}

// remove tries the other ways to lose an entry. Those that succeed must take nothing needed.
func (m *model) remove() {
	command := fmt.Sprint("XDEL s ", m.anyID(), " ", m.anyID())
	for _, needed := range m.needs {
		if len(needed) > 0 && m.random.IntN(2) == 0 {
			command = m.pick("DEL s", "SET s v", "PEXPIRE s 1", "RENAME s x", "FLUSHALL")
		}
	}
	m.conn.Do(command)
}

func (m *model) upkeep() {
	if m.random.IntN(5) > 0 {
		m.sweep()
		return
	}
	require.NoError(m.t, m.conn.Close())
	m.restart()
	m.conn = m.dial()
}
