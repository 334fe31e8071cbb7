package proxy

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/internal/launch"
	"streamguard/internal/monitor"
	"streamguard/internal/reclaim"
	"streamguard/internal/resp"
	"streamguard/internal/streams"
	"streamguard/internal/upstream"
)

func TestAClientThatDoesNotReadHoldsNobodyUp(t *testing.T) {
	server, direct, other := start(t)
	must(t, direct.Set(t.Context(), "big", strings.Repeat("v", 1<<20), 0).Err())
	deaf, err := net.Dial("tcp", other.Options().Addr)
	must(t, err)
	defer deaf.Close()
	_, err = deaf.Write(bytes.Repeat(encode("GET big"), 200))
	must(t, err)
	for deadline := time.Now().Add(20 * time.Second); !strings.Contains(direct.Info(t.Context(), "commandstats").Val(), "cmdstat_get:calls=200,"); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until Redis has answered")
		}
	}
	must(t, other.Ping(t.Context()).Err())
	server.each(func(s *session) {
		if unsent := s.client.unsent.Load(); unsent >= mostUnsentOnLane+mostUnsent {
			t.Errorf("%d bytes are held for one client", unsent)
		}
	})
}

func TestAnXADDIsParsedDecidedAndRewrittenWithoutAllocating(t *testing.T) {
	server, _, client := start(t)
	must(t, client.Do(t.Context(), "XADD", "s", "*", "f", "v").Err())
	s := newSession(server, nil, nil)
	s.accept(true)
	s.pinned.Store(true)
	s.readClock()
	source, command := bytes.NewReader(nil), encode("XADD s NOMKSTREAM MAXLEN ~ 5 * f "+strings.Repeat("v", 64))
	allocations := testing.AllocsPerRun(1000, func() {
		source.Reset(command)
		s.batch, s.expected = s.batch[:0], s.expected[:0]
		_ = s.in.Fill(source)
		request, _ := s.in.Next()
		s.dispatch(request)
	})
	if allocations != 0 {
		t.Errorf("an XADD takes %v allocations", allocations)
	}
	if want := encode("XADD s MAXLEN ~ 100000 NOMKSTREAM * f " + strings.Repeat("v", 64)); !bytes.Equal(want, s.batch) {
		t.Errorf("got %q, want %q", s.batch, want)
	}
}

// start starts a proxy in front of a real server, and returns it with a client of each.
func start(t *testing.T) (server *Server, direct, proxied *redis.Client) {
	backend, err := launch.Redis(t.TempDir())
	must(t, err)
	t.Cleanup(backend.Kill)
	c, err := config.Parse("test", fmt.Sprintf("upstream = %q\n[[rule]]\nmatch = 's*'\nmax_len = 100_000", backend.Addr))
	must(t, err)
	u, err := upstream.New(c)
	must(t, err)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)

	own, log := &streams.Redis{Upstream: u}, audit.Open(filepath.Join(t.TempDir(), "audit.jsonl"))
	keeper := streams.NewKeeper(own, log, c.Rules)
	server = NewServer(c, Parts{own, keeper, reclaim.New(own, log), log, monitor.New(u.Connected)})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { keeper.Run(ctx) })
	running.Go(func() {
		defer cancel()
		_ = server.Serve(ln)
		server.Drain(time.Second)
	})
	t.Cleanup(func() {
		_ = ln.Close()
		running.Wait()
		log.Close()
		u.Close()
	})

	connect := func(addr string) *redis.Client {
		client := redis.NewClient(&redis.Options{Addr: addr, Protocol: 2, MaxRetries: -1, ReadTimeout: 20 * time.Second})
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	return server, connect(backend.Addr), connect(ln.Addr().String())
}

func encode(command string) []byte { return resp.Command(strings.Fields(command)...) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
