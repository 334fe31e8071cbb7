package program_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// follow reads a stream of consecutive IDs with XREAD up to last, and fails on a gap or a repeat.
// It goes on through errors, since its proxy may be killed.
func follow(ctx context.Context, c redis.Cmdable, key string, last int) error {
	for next, after := 1, "0-1"; next <= last; {
		streams, err := c.XRead(ctx, &redis.XReadArgs{Streams: []string{key, after}, Count: 150, Block: 300 * time.Millisecond}).Result()
		if ctx.Err() != nil {
			return fmt.Errorf("the reader got as far as %s: %w", after, err)
		}
		if time.Sleep(2 * time.Millisecond); err != nil {
			continue
		}
		for _, entry := range streams[0].Messages {
			if after = entry.ID; after != fmt.Sprint(next, "-0") {
				return fmt.Errorf("the reader got %s in place of %d-0", after, next)
			}
			next++
		}
	}
	return nil
}

// survivesKills has two proxies and sweeps archive one stream, and kills them at random.
func survivesKills(s *scene, config string) {
	t, random := s.t, rand.New(rand.NewPCG(17, 0))
	other := s.another(config)
	other.env = s.env
	proxies := []*scene{s, other}
	for _, p := range proxies {
		p.start()
	}
	const rounds, each = 12, 500
	ctx, cancel := context.WithTimeout(t.Context(), 6*redistest.Patience)
	defer cancel()
	var reading sync.WaitGroup
	reader := redistest.Client(t, &redis.Options{Addr: s.proxy.Addr})
	reading.Go(func() { assert.NoError(t, follow(ctx, reader, "s", rounds*each)) })
	for round := range rounds {
		sweep := s.command("sweep")
		require.NoError(t, sweep.Start())
		for i := range each / 100 {
			s.add("s", 100, int64(1+round*each+100*i), 50)
			proxies[i%2].client().Send("XTRIM s MAXLEN 50")
			time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		}
		require.NoError(t, proxies[random.IntN(2)].proxy.Restart())
		_, _ = sweep.Process.Kill(), sweep.Wait()
	}
	reading.Wait()
	s.shows("/", "Showing")
	other.shows("/", "Showing")
	s.settlesAt("s", 50)
	assert.Equal(t, counting(1, rounds*each), idsIn(other.client().Do("XRANGE s 0-1 +")))
	s.verb(0, "archive verify")
}

func TestNoLimitRemovesAnEntryUntilItIsSafeInTheArchive(t *testing.T) {
	config := sweeping + ruled("max_len = 50"+strings.Replace(archiving, "'archive'", "'"+t.TempDir()+"'", 1))
	survivesKills(newScene(t, config), config)
}

const smallBacklog = "max_len = 100\nmax_backlog = 500"

// outlasts checks a stream under smallBacklog while its archive is down, and after bringBack.
func (s *scene) outlasts(c *redistest.Conn, bringBack func()) {
	s.t.Helper()
	before, written, refusal := s.length("s"), 0, ""
	redistest.Eventually(s.t, "the stream is full", func() bool {
		for _, reply := range c.Pipeline(xadds("s", 20)...) {
			if refusal = reply; reply[0] == '$' {
				written++
			}
		}
		return refusal[0] == '-'
	})
	assert.Regexp(s.t, "^-STREAMFULL .*wait for the archive", refusal)
	assert.Equal(s.t, before+written, s.length("s"))
	assert.GreaterOrEqual(s.t, written, 500)
	s.shows("/", "needs attention", "Nothing can be archived")
	s.shows("/metrics", `streamguard_problem{kind="archive_down",owner="",rule="r"} 1`, `streamguard_archive_up{rule="r"} 0`)
	newest := idsIn(c.Do("XREVRANGE s + - COUNT 2"))
	assert.Equal(s.t, newest[:1], idsIn(c.Do("XREAD STREAMS s "+newest[1])), "a reader at the tail does without the archive")

	bringBack()
	s.settlesAt("s", 100)
	redistest.Eventually(s.t, "all can be read", func() bool { return len(idsIn(s.client().Do("XRANGE s 0-1 +"))) == 300+written })
	redistest.Eventually(s.t, "writes resume", func() bool { return s.client().Do("XADD s * f v")[0] == '$' })
}

func TestAnUnmountedArchiveTakesNothingAndGivesNoSilentGap(t *testing.T) {
	s := newScene(t, sweeping+ruled(smallBacklog+archiving))
	s.archived("s", 300, 1)
	folder := filepath.Join(s.dir, "archive")
	require.NoError(t, os.Rename(folder, folder+".away"))
	require.NoError(t, os.Mkdir(folder, 0o700))
	c := s.start()
	assert.Regexp(t, "^-ARCHIVE .*not the archive on record", c.Do("XRANGE s 1 +"))
	s.outlasts(c, func() {
		assert.Regexp(t, "^-RETENTION .*not yet in the archive", c.Do("DEL s"))
		assert.Regexp(t, "^-RETENTION ", c.Do("FLUSHALL"))
		s.verb(1, "sweep")
		require.NoError(t, os.Remove(folder), "nothing was written there")
		require.NoError(t, os.Rename(folder+".away", folder))
	})
}

func TestALostArchiveCanBeReplacedOnPurpose(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"+archiving))
	s.archived("s", 300, 1)
	require.NoError(t, os.RemoveAll(filepath.Join(s.dir, "archive")))
	s.add("s", 100, 301, 1)
	assert.Contains(t, s.verb(1, "sweep"), "archive adopt")
	s.verb(0, "archive adopt r")
	s.verb(1, "sweep")
	s.verb(0, "archive adopt r --yes")
	s.verb(0, "sweep")
	assert.Equal(t, counting(201, 400), idsIn(s.start().Do("XRANGE s 1 +")))
}

// A limit on the size of files fails writes as a full disk does, and needs no privilege.
func TestAFullDiskLosesNothing(t *testing.T) {
	s := newScene(t, sweeping+ruled(smallBacklog+archiving))
	s.archived("s", 300, 1)
	s.write("config.toml", strings.Replace(s.complete(sweeping+ruled(smallBacklog+archiving)), "audit.jsonl", "/dev/null", 1))
	program := s.program
	s.ulimit("-f 1")
	s.outlasts(s.start(), func() {
		assert.Len(t, s.archiveFiles(), 1)
		s.program = program
		s.restart()
	})
}

func TestAStalledStoreLosesNothing(t *testing.T) {
	s := newScene(t, sweeping+ruled(smallBacklog+archiving))
	s.archived("s", 300, 1)
	identity := filepath.Join(s.dir, "archive/streamguard-archive.json")
	require.NoError(t, os.Rename(identity, identity+".away"))
	require.NoError(t, syscall.Mkfifo(identity, 0o600)) // opening it hangs, as on a dead mount
	c := s.start()
	s.shows("/", "it does not answer")
	s.outlasts(c, func() {
		waiting, err := os.OpenFile(identity, os.O_RDWR, 0)
		require.NoError(t, err)
		require.NoError(t, os.Rename(identity+".away", identity))
		require.NoError(t, waiting.Close())
	})
}

func TestADamagedOrMissingFileGivesAnError(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"+archiving))
	s.archived("s", 300, 1)
	for _, first := range []int64{301, 401} {
		s.add("s", 100, first, 1)
		s.verb(0, "sweep")
	}
	s.archived("s2", 300, 1)
	files := s.archiveFiles()
	require.Len(t, files, 4)
	data, err := os.ReadFile(files[0])
	require.NoError(t, err)
	data[len(data)/3] ^= 1
	require.NoError(t, os.WriteFile(files[0], data, 0o600))
	require.NoError(t, os.Remove(files[2]))
	require.NoError(t, os.RemoveAll(filepath.Dir(files[3])))

	c := s.start()
	assert.Regexp(t, "^-ARCHIVE .*damaged", c.Do("XRANGE s 1 +"))
	assert.Regexp(t, "^-ARCHIVE .*after 300-0 and up to 400-0 is missing", c.Do("XREAD STREAMS s 250"))
	assert.Regexp(t, "^-ARCHIVE .*missing", c.Do("XREVRANGE s2 + 1"))
	assert.Equal(t, counting(201, 300), idsIn(c.Do("XRANGE s 201 300-0")))
	assert.Regexp(t, `(?s)s .*missing.*s .*damaged.*s2 .*missing.*Faults: 3`, s.verb(1, "archive verify"))
	s.shows("/", "needs attention", "archive verify")
}

func TestARedisThatIsRewoundReadsEachEntryOnce(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"+archiving))
	s.archived("s", 300, 1)
	s.add("s", 50, 301, 1)
	s.must("SAVE")
	s.add("s", 250, 351, 1)
	s.verb(0, "sweep")
	require.NoError(t, s.redis.Restart()) // it has 201 to 350 again, and the archive has up to 500
	s.informs("persistence", "\nloading:0")
	s.add("s", 10, 1001, 1)
	c, ids := s.start(), append(counting(1, 500), counting(1001, 1010)...)
	assert.Equal(t, ids, idsIn(c.Do("XRANGE s 0-1 +")), "what Redis has lost is still in the archive")
	assert.Equal(t, ids[339:360], idsIn(s.client().Do("XREAD COUNT 21 STREAMS s 339")))
	backwards := idsIn(c.Do("XREVRANGE s + 1"))
	slices.Reverse(backwards)
	assert.Equal(t, ids, backwards)
	s.add("s", 190, 1011, 1)
	s.verb(0, "sweep")
	ids = append(ids, counting(1011, 1200)...)
	assert.Equal(t, ids, idsIn(c.Do("XRANGE s 0-1 +")))

	s.must(append([]string{"DEL " + s.redis.Keys(t.Context(), "streamguard:archive:*").Val()[0]}, "DEL streamguard:archives")...)
	assert.Equal(t, ids, idsIn(s.restart().Do("XRANGE s 0-1 +")), "the marks can be evicted")
	s.verb(0, "archive verify")
}

func TestAfterARewindRedissOwnEntriesWin(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"+archiving))
	s.archived("s", 300, 1)
	s.archived("s-deleted", 300, 1)
	s.must("SAVE")
	s.add("s", 500, 301, 1)
	s.verb(0, "sweep")
	assert.Len(t, idsIn(lastReply(s.start(), "DEL s-deleted", "XRANGE s 1 +")), 800)
	require.NoError(t, s.redis.Restart())
	s.informs("persistence", "\nloading:0")
	s.shows("/metrics", "streamguard_upstream_up 1")

	s.add("s", 10, 301, 2) // the producer uses its IDs again
	assert.Equal(t, counting(1, 310), idsIn(s.client().Do("XRANGE s 1 +")))
	s.add("s", 690, 311, 2)
	s.add("s-deleted", 200, 301, 1)
	s.verb(0, "sweep")
	assert.Equal(t, 700, strings.Count(s.client().Do("XRANGE s 1 +"), "vv"))
	s.must("DEL streamguard:archive:0:{s-deleted}")
	assert.Equal(t, counting(201, 500), idsIn(s.client().Do("XRANGE s-deleted 1 +")))
}

func TestAnEntryThatIsDeletedAfterAFailedTrimStaysDeleted(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"+archiving))
	s.archived("s", 150, 1)
	s.add("s", 50, 151, 1)
	s.must("ACL SETUSER streamguard -xtrim")
	s.verb(1, "sweep")
	require.Len(t, s.archiveFiles(), 1, "a trim that Redis refuses leaves no file")

	// This leaves what a writer does that dies before its trim.
	s.must("ACL SETUSER streamguard +xtrim", "COPY s copy", "COPY streamguard:archive:0:{s} mark")
	s.verb(0, "sweep")
	s.must("RENAME copy s", "RENAME mark streamguard:archive:0:{s}", "XDEL s 60")
	s.add("s", 50, 201, 1)
	s.verb(0, "sweep")
	require.Len(t, s.archiveFiles(), 3)
	assert.Equal(t, append(counting(1, 59), counting(61, 250)...), idsIn(s.start().Do("XRANGE s 1 +")))
}

func TestARemovalThatTheArchiveMissedIsMadeUpFor(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"+archiving))
	s.archived("s", 300, 1)
	s.archived("s2", 300, 1)
	c, folder := s.start(), filepath.Join(s.dir, "archive")
	require.NoError(t, os.Rename(folder, folder+".away"))
	s.accepted(c, "DEL s")
	assert.NoDirExists(t, folder)
	require.NoError(t, os.Rename(folder+".away", folder))
	s.verb(0, "sweep")
	assert.Equal(t, 1, strings.Count(s.verb(0, "archive list"), "(ended)"))

	// This leaves what a proxy does that dies after a flush.
	s.must("FLUSHALL")
	s.direct("HSET", "streamguard:archives", fmt.Sprint("flushed:", folder, " ", s.redis.Addr, " -1"), 1)
	s.add("s2", 300, 1001, 1)
	s.verb(0, "sweep")
	assert.Equal(t, counting(1001, 1300), idsIn(c.Do("XRANGE s2 1 +")))
	assert.NotContains(t, s.must("HKEYS streamguard:archives"), "flushed")
}

func TestWhatAScriptTrimsPastTheArchiveIsALoss(t *testing.T) {
	s := newScene(t, sweeping+ruled("max_len = 100\nallow = ['trim']"+archiving))
	if s.must("XADD probe * f v"); !strings.Contains(s.must("XINFO STREAM probe"), "entries-added") {
		return // Redis 6.2 does not count what it has removed
	}
	s.redis.Grant("verbs")
	c := s.start()
	for _, removal := range []func(){
		func() { s.accepted(c, "XTRIM s MAXLEN 50") }, func() { s.verb(0, "purge s --yes") }, func() { s.must("XTRIM s MAXLEN 10") },
	} {
		s.add("s", 100-s.length("s"), 0, 1)
		s.sweeps(1)
		require.Empty(t, s.audited("loss"))
		removal()
	}
	s.audits("loss", "s", 90)
	assert.Equal(t, "archive", s.firstAudited("loss").Promise)
}

func TestAClusterArchivesOnEveryNode(t *testing.T) {
	c := newCluster(t, sweeping+ruled("max_len = 10"+archiving))
	client, ctx := c.client(""), t.Context()
	keys := []string{"s:a", "s:c", "s:d"}
	for i := range 300 {
		require.NoError(t, client.Do(ctx, "XADD", keys[i%3], 1+i/3, "f", "v").Err())
	}
	for _, key := range keys {
		redistest.Eventually(t, key+" is trimmed", func() bool { return client.XLen(ctx, key).Val() == 10 })
	}
	c.migrate("s:a", c.owner("s:c"))()
	for _, key := range keys {
		waiting, cancel := context.WithTimeout(ctx, redistest.Patience)
		assert.NoError(t, follow(waiting, client, key, 100), key)
		cancel()
	}
	require.NoError(t, client.Del(ctx, "s:d").Err())
	assert.Empty(t, client.XRange(ctx, "s:d", "1", "+").Val())
	c.verb(0, "archive verify")
}
