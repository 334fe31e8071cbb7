package streams

import (
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/config"
	"streamguard/internal/launch"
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
	if memory.HeapAlloc >= remembered*5/4 {
		t.Errorf("the heap holds %d bytes", memory.HeapAlloc)
	}
	if deferred != k.stream(0, []byte("deferred")) {
		t.Error("the deferred stream was forgotten")
	}
	if may, _ := k.MayBeStream([]byte("orders:0")); !may {
		t.Error("the index did not outlast the record")
	}
}

func TestWalksAreExactAndResumeFromTheirMarks(t *testing.T) {
	server, r := start(t)
	must(t, server.Eval(t.Context(), "for i = 1, 20000 do redis.call('XADD', KEYS[1], i, 'f', 'v') end return 0", []string{"s"}).Err())

	var marks []mark
	walk := func(before uint64, most int64) (n int64, visits int) {
		for start := time.Now(); time.Since(start) < 20*time.Second; {
			l := NewLookup("s", &rules.Rule{})
			l.marks = marks
			r.look(t.Context(), 0, []*Lookup{l}, anchorPages+2)
			n, last := l.Walk(rules.ID{Ms: before}, most)
			if marks, visits = l.marks, visits+1; l.Err == nil {
				equal(t, server.XRangeN(t.Context(), "s", "-", "+", n).Val()[n-1].ID, last.String())
				return n, visits
			}
			if !errors.Is(l.Err, errUnfinished) {
				t.Fatal(l.Err)
			}
		}
		return 0, visits
	}
	n, visits := walk(19_001, rules.Unlimited)
	equal(t, 19_000, n)
	if visits <= 1 {
		t.Errorf("a long walk took %d visits", visits)
	}

	must(t, server.XTrimMinID(t.Context(), "s", "4322").Err())
	n, visits = walk(19_501, rules.Unlimited)
	equal(t, 19_500-4321, n)
	equal(t, 1, visits)
	n, _ = walk(19_501, 7777)
	equal(t, 7777, n)

	marks = []mark{{rules.ID{Ms: 99_999}, 5}} // as if the stream had been replaced by an older one
	n, _ = walk(19_501, rules.Unlimited)
	equal(t, 19_500-4321, n)
}

func TestLookUpsUnderDifferentRulesShareNothing(t *testing.T) {
	server, r := start(t)
	must(t, server.XGroupCreateMkStream(t.Context(), "s", "g", "0").Err())

	beforeReload, afterReload := NewLookup("s", &rules.Rule{DropUnacked: true}), NewLookup("s", &rules.Rule{})
	r.Look(0, beforeReload, afterReload)
	must(t, afterReload.Err)
	equal(t, 1, len(afterReload.Groups))
}

// start starts a server, and returns a direct client and the proxy's own.
func start(t *testing.T) (*redis.Client, *Redis) {
	server, err := launch.Redis(t.TempDir())
	must(t, err)
	t.Cleanup(server.Kill)
	direct := redis.NewClient(&redis.Options{Addr: server.Addr})
	t.Cleanup(func() { _ = direct.Close() })
	c := config.Default()
	must(t, c.Override("upstream", server.Addr))
	u, err := upstream.New(c)
	must(t, err)
	t.Cleanup(u.Close)
	return direct, &Redis{Upstream: u}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, want, got T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
