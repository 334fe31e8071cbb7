package streams

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/config"
	"streamguard/internal/redistest"
	"streamguard/internal/upstream"
	"streamguard/rules"
)

func TestWhatIsRememberedIsBounded(t *testing.T) {
	k := NewKeeper(nil, nil, nil)
	deferred := k.stream(0, []byte("deferred"))
	deferred.history.Kept = 20_000
	for i := range 400_000 {
		k.stream(0, fmt.Append(nil, "orders:", i))
	}
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	assert.Less(t, memory.HeapAlloc, uint64(remembered*5/4))
	assert.Same(t, deferred, k.stream(0, []byte("deferred")))
	may, _ := k.MayBeStream([]byte("orders:0"))
	assert.True(t, may, "the index outlasts the record")
}

func TestWalksAreExactAndResumeFromTheirMarks(t *testing.T) {
	server := redistest.Start(t)
	require.NoError(t, redistest.Fill(server.Client, "s", 20_000, func(i int) string { return fmt.Sprint(i) }))
	r := connect(t, server)
	defer r.Close()

	var marks []mark
	walk := func(before uint64, most int64) (n int64, visits int) {
		for start := time.Now(); time.Since(start) < redistest.Patience; {
			l := NewLookup("s", &rules.Rule{})
			l.marks = marks
			r.look(t.Context(), 0, []*Lookup{l}, anchorPages+2)
			n, last := l.Walk(rules.ID{Ms: before}, most)
			if marks, visits = l.marks, visits+1; l.Err == nil {
				assert.Equal(t, server.XRangeN(t.Context(), "s", "-", "+", n).Val()[n-1].ID, last.String())
				return n, visits
			}
			require.ErrorIs(t, l.Err, errUnfinished)
		}
		return 0, visits
	}
	n, visits := walk(19_001, rules.Unlimited)
	assert.EqualValues(t, 19_000, n)
	assert.Greater(t, visits, 1)

	require.NoError(t, server.XTrimMinID(t.Context(), "s", "4322").Err())
	n, visits = walk(19_501, rules.Unlimited)
	assert.EqualValues(t, 19_500-4321, n)
	assert.Equal(t, 1, visits)
	n, _ = walk(19_501, 7777)
	assert.EqualValues(t, 7777, n)

	marks = []mark{{rules.ID{Ms: 99_999}, 5}} // as if the stream had been replaced by an older one
	n, _ = walk(19_501, rules.Unlimited)
	assert.EqualValues(t, 19_500-4321, n)
}

func TestLookUpsUnderDifferentRulesShareNothing(t *testing.T) {
	server := redistest.Start(t)
	require.NoError(t, server.XGroupCreateMkStream(t.Context(), "s", "g", "0").Err())
	r := connect(t, server)
	defer r.Close()

	beforeReload, afterReload := NewLookup("s", &rules.Rule{DropUnacked: true}), NewLookup("s", &rules.Rule{})
	r.Look(0, beforeReload, afterReload)
	require.NoError(t, afterReload.Err)
	assert.Len(t, afterReload.Groups, 1)
}

func connect(t *testing.T, server *redistest.Server) *Redis {
	c := config.Default()
	require.NoError(t, c.Override("upstream", server.URL()))
	u, err := upstream.New(c)
	require.NoError(t, err)
	return &Redis{Upstream: u}
}
