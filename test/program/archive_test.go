package program_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/resp"
	"streamguard/test/redistest"
)

const archiving = "\n[rule.archive]\nto = 'archive'\nkeep = '90d'\n"

var idOfEntry = regexp.MustCompile(`\*2\r\n\$\d+\r\n(\d+-\d+)\r\n`)

// idsIn returns those of the entries in a reply.
func idsIn(reply string) (ids []string) {
	for _, match := range idOfEntry.FindAllStringSubmatch(reply, -1) {
		ids = append(ids, match[1])
	}
	return ids
}

// counting returns the IDs from one number to another.
func counting(from, to int) (ids []string) {
	for i := from; i <= to; i++ {
		ids = append(ids, fmt.Sprint(i, "-0"))
	}
	return ids
}

// archived makes a stream of the entries 1 to n, and has a sweep archive all that it may.
func (s *scene) archived(key string, n, size int) {
	s.verb(0, "sweep") // confirms the rule
	s.add(key, n, 1, size)
	s.verb(0, "sweep")
}

func (s *site) archiveFiles() []string {
	files, _ := filepath.Glob(filepath.Join(s.dir, "archive/db*/*/*.parquet"))
	return files
}

// readsAsIfWhole checks reads of s, whose entries from 1 to 1,000 are mostly archived, against a server that has them all.
func (s *scene) readsAsIfWhole() {
	whole := sceneFor(s.t, redistest.Start(s.t), "")
	for _, at := range []*scene{s, whole} {
		at.add("s2", 20, 1, 1)
		at.add("plain", 20, 1, 1)
	}
	whole.add("s", 1000, 1, 3)
	for _, protocol := range []string{"2", "3"} {
		c, want := s.client(), whole.bypass()
		c.Do("HELLO " + protocol)
		want.Do("HELLO " + protocol)
		reads := []string{
			"XRANGE s 0-1 +", "XRANGE s 5 5", "XRANGE s (5-0 + COUNT 3", "XRANGE s 895 905", "xrange s 890 + count 15", "XRANGE s 950 +", "XRANGE s - 10", "XRANGE s 0 (10",
			"XRANGE s 10 5", "XRANGE s 1 + COUNT 0", "XRANGE s 1 + COUNT x", "XRANGE s 5-1 5-9", "XRANGE s bad +", "XRANGE s-none 1 +",
			"XREVRANGE s + 0-1", "XREVRANGE s + 1 COUNT 150", "XREVRANGE s + 1 COUNT 2", "XREVRANGE s (901-0 - COUNT 7", "XREVRANGE s 20 10",
			"XREAD STREAMS s 0-1", "XREAD COUNT 10 STREAMS s 895", "XREAD COUNT 10 STREAMS s 900", "XREAD COUNT 2 BLOCK 0 STREAMS s 7", "XREAD STREAMS s 1000",
			"XREAD BLOCK 150 STREAMS s 1000", "XREAD COUNT 3 STREAMS plain s s2 s-none 0 17 5 1", "XREAD COUNT 3 BLOCK 500 STREAMS s2 s $ 17", "XREAD STREAMS s s2 1", "PING",
		}
		for i, reply := range c.Pipeline(reads...) {
			assert.Equal(s.t, want.Do(reads[i]), reply, "RESP%s: %s", protocol, reads[i])
		}
	}
}

func TestReadsWithAnExplicitIDGetTheArchiveAndThenRedis(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"+archiving))
	s.archived("s", 1000, 3)
	require.Equal(t, 100, s.length("s"))
	c := s.start()
	s.readsAsIfWhole()
	for _, read := range []string{"XRANGE s - +", "XRANGE s 0 +", "XRANGE s 0-0 950", "XREVRANGE s + -", "XREAD STREAMS s 0", "XREAD STREAMS s 0-0", "XLEN s"} {
		assert.Equal(t, s.must(read), c.Do(read), read)
	}

	s.must("ACL SETUSER reader on >pw ~s +xread", "ACL SETUSER stranger on >pw ~other +@all")
	assert.Equal(t, counting(2, 4), idsIn(lastReply(c, "AUTH reader pw", "XREAD COUNT 3 STREAMS s 1")))
	assert.Contains(t, c.Do("XRANGE s 1 5"), "-NOPERM")
	assert.Contains(t, lastReply(c, "AUTH stranger pw", "XREAD COUNT 3 STREAMS s 1"), "-NOPERM")
}

func TestWhatWouldSkipArchivedEntriesIsRefused(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"+archiving))
	s.archived("s", 1000, 1)
	c := s.start()
	assert.Regexp(t, "^-RETENTION .*archive restore --since 5-1", c.Do("XGROUP CREATE s g 5"))
	s.accepted(c, "XGROUP CREATE s g 900", "XGROUP CREATE s g0 0", "XGROUP SETID s g $")
	assert.Contains(t, c.Do("XGROUP SETID s g 899"), retention)
	assert.Contains(t, lastReply(c, inMulti("XGROUP SETID s g 899")...), "-EXECABORT")

	s.must("XGROUP DESTROY s g", "XGROUP DESTROY s g0")
	assert.Contains(t, c.Pipeline(inMulti("XREAD STREAMS s 1")...)[1], "cannot be read inside MULTI")
	s.accepted(c, "MULTI", "XRANGE s 905 +", "XRANGE s 999 +", "XREVRANGE s + 1 COUNT 1", "XREAD STREAMS s 1010", "XLEN s")
	s.add("s", 10, 1001, 1)
	s.verb(0, "sweep")
	parts := resp.Elements([]byte(c.Do("EXEC")))
	require.Len(t, parts, 5)
	assert.Contains(t, string(parts[0]), "cannot be read inside MULTI", "it has been archived since it was queued")
	assert.Equal(t, append(counting(999, 1010), "1010-0"), idsIn(string(parts[1])+string(parts[2])))
	assert.Equal(t, "*-1\r\n:100\r\n", string(parts[3])+string(parts[4]))
	assert.Contains(t, c.Do("EXPIRE s 100"), "not yet in the archive")
}

func TestALongReplyIsSentInParts(t *testing.T) {
	s := newScene(t, ruled("max_len = 1500"+archiving))
	s.archived("s", 3000, 4000)
	s.add("plain", 3, 1, 1)
	c := s.start()
	assert.Equal(t, counting(1, 3000), idsIn(c.Do("XRANGE s 1 +")))
	assert.Equal(t, counting(1600, 3000), idsIn(lastReply(c, "XRANGE s 2999 +", "XRANGE s 1600 +")))
	assert.Equal(t, slices.Concat(counting(1, 3), counting(1601, 3000)), idsIn(c.Do("XREAD STREAMS plain s 0 1600")))
	assert.Equal(t, counting(1600, 3000), idsIn(lastReply(c, inMulti("XRANGE s 1600 +")...)))
	backwards := idsIn(c.Do("XREVRANGE s + 1"))
	slices.Reverse(backwards)
	assert.Equal(t, counting(1, 3000), backwards)
}

func TestWhatAClientDeletesStaysDeleted(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"+archiving))
	c := s.start()
	for i, removal := range [][]string{{"DEL s"}, {"SET s text", "DEL s"}, inMulti("UNLINK s"), {"FLUSHDB"}, {"RENAME s elsewhere"}} {
		s.add("s", 300, 1, i+1)
		s.accepted(c, "XDEL s 7 250")
		s.accepted(c, removal...)
		assert.Equal(t, "*0\r\n", c.Do("XRANGE s 1 +"), removal)
		lines := s.verb(0, fmt.Sprint("archive read s --generation ", i+1))
		assert.Equal(t, 198, strings.Count(lines, `"`+strings.Repeat("v", i+1)+`"`), "what was past the limits is archived first: %s", removal)
		assert.NotContains(t, lines, `"7-0"`)
	}
	s.archived("s", 300, 9)
	assert.Len(t, idsIn(lastReply(c, "RENAME s s", "XRANGE s 1 +")), 300)
	s.must("DEL s", "XADD s 5 f again")
	assert.Equal(t, []string{"5-0"}, idsIn(c.Do("XRANGE s 1 +")), "a key that is made again with lower IDs starts afresh")
	assert.Equal(t, 6, strings.Count(s.verb(0, "archive list"), "(ended)"))
	s.verb(0, "archive verify")
}

func TestEveryLimitArchivesFirst(t *testing.T) {
	s := newScene(t, ruleFor("idle", "i*", "max_idle = '1h'"+archiving)+ruleFor("aged", "a*", "max_age = '1h'"+archiving)+
		ruleFor("log", "l*", "max_len = 100"+dropping+archiving)+ruled("max_len = 100\nmax_backlog = 100\nwhen_full = 'drop'\nallow = ['trim']"+archiving))
	s.redis.Grant("verbs")
	s.verb(0, "sweep")
	s.add("i", 50, ago(day), 1)
	s.add("a", 50, ago(day), 1)
	s.must("XGROUP CREATE s g 0 MKSTREAM")
	s.add("s", 1000, 1, 1)
	s.verb(0, "sweep")
	c := s.start()
	assert.Equal(t, [3]int{0, 0, 200}, [3]int{s.length("i"), s.length("a"), s.length("s")})
	assert.False(t, s.exists("i"))
	assert.Len(t, idsIn(c.Do("XREAD BLOCK 0 STREAMS i a 0-1 0-1")), 100)

	_, restore, _ := strings.Cut(s.firstAudited("loss").Error, "with: streamguard ")
	assert.Contains(t, s.verb(0, restore), "800 entries of s")
	s.verb(0, restore+" --yes")
	assert.Equal(t, counting(1, 800), idsIn(s.must("XRANGE restored:s - +")))

	s.must("XGROUP DESTROY s g")
	s.accepted(c, "XTRIM s MAXLEN 10")
	assert.Equal(t, 10, s.length("s"))
	assert.Equal(t, counting(1, 1000), idsIn(c.Do("XRANGE s 1 +")))

	s.accepted(c, slices.Repeat([]string{"XADD l MAXLEN 5 * f v"}, 500)...)
	s.settlesAt("l", 100)
	assert.Len(t, idsIn(c.Do("XRANGE l 1 +")), 500)
}

func TestTheArchivesVerbs(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"+archiving))
	s.redis.Grant("verbs")
	assert.Equal(t, "Nothing is archived.\n", s.verb(0, "archive list"))
	s.verb(0, "sweep")
	s.must("XADD s 1700000000000-7 a \xff a <b>", "XADD s 1700000000001-0 é \"")
	s.add("s", 5098, ago(day), 1000)
	s.verb(0, "sweep")
	assert.Regexp(t, `0 +s +1 +5,000 +1 .* 2023-11-14T22:13:20.000Z`, s.verb(0, "archive list"))
	assert.Equal(t, `{"id":"1700000000000-7","time":"2023-11-14T22:13:20.000Z","generation":1,"fields_base64":["YQ==","/w==","YQ==","PGI+"]}`+"\n"+
		`{"id":"1700000000001-0","time":"2023-11-14T22:13:20.001Z","generation":1,"fields":["é","\""]}`+"\n", s.verb(0, "archive read s --until 2024-01-01"))
	assert.Equal(t, 4998, strings.Count(s.verb(0, "archive read s --since 2d"), "\n"))
	assert.Contains(t, s.verb(1, "archive read s-none"), "has nothing of s-none")

	assert.Contains(t, s.verb(0, "archive restore s --into copy"), "5000 entries of s")
	assert.False(t, s.exists("copy"))
	assert.Contains(t, s.verb(1, "archive restore s --into s-governed --yes"), "its limits would remove")
	s.must("XADD taken * f v", "CONFIG SET maxmemory 5mb")
	assert.Contains(t, s.verb(1, "archive restore s --into taken --yes"), "holds other entries")
	assert.Contains(t, s.verb(1, "archive restore s --into copy --yes"), "maxmemory")
	s.verb(0, "archive restore s --into copy --until 2024-01-01 --yes")
	s.must("CONFIG SET maxmemory 0")
	assert.Contains(t, s.verb(0, "archive restore s --into copy --yes"), "2 were there already")
	assert.Equal(t, s.start().Do("XRANGE s 1 + COUNT 5000"), s.must("XRANGE copy - +"))

	s.stop()
	s.redis.Kill()
	assert.Contains(t, s.verb(0, "archive read s --until 2024-01-01"), "1700000000001-0", "the files are enough")
}

func TestAnyKeyIsSafeAsAPath(t *testing.T) {
	s := newScene(t, ruleFor("r", "*", "max_len = 1"+archiving))
	s.verb(0, "sweep")
	keys := []string{"../../up", "/", ".", "a", "A", "\x00\xff\n", strings.Repeat("長", 400), strings.Repeat("長", 400) + "2", "a}b", "{a}", ""}
	for i, key := range keys {
		s.add(key, 2+i, 1, 1)
	}
	s.verb(0, "sweep")
	c := s.start()
	for i, key := range keys {
		assert.Equal(t, counting(1, 2+i), idsIn(c.Do("XRANGE "+key+" 1 +")), key)
	}
	assert.Len(t, s.archiveFiles(), len(keys))
	assert.Equal(t, 1+len(keys), strings.Count(s.verb(0, "archive list"), "\n"))
}

func TestSmallFilesAreMergedAndOldOnesGo(t *testing.T) {
	s := newScene(t, ruled("max_len = 1\nallow = ['trim']"+archiving))
	c := s.start()
	for i := range 20 {
		s.add("s", 100, int64(1+100*i), 1)
		s.accepted(c, "XTRIM s MAXLEN 1")
	}
	require.GreaterOrEqual(t, len(s.archiveFiles()), 20)
	s.verb(0, "sweep")
	assert.Len(t, s.archiveFiles(), 1)
	assert.Equal(t, counting(1, 2000), idsIn(c.Do("XRANGE s 1 +")))

	s.reloadTo(ruled("max_len = 1\nallow = ['trim']" + strings.Replace(archiving, "90d", "1ms", 1)))
	redistest.Eventually(t, "the rule is held", func() bool { return s.isHeld("r") })
	assert.Contains(t, s.verb(0, "sweep"), "1,999 entries in its archive")
	require.Len(t, s.archiveFiles(), 1)
	s.verb(0, "confirm r --yes")
	s.audits("expunge", "s", 1999)
	assert.Empty(t, s.archiveFiles())
	assert.Equal(t, counting(2000, 2000), idsIn(c.Do("XRANGE s 1 +")))
	s.verb(0, "archive verify")
}

func TestHardMaxAgeReachesTheArchive(t *testing.T) {
	s := newScene(t, ruled("max_len = 1"+archiving))
	s.add("s", 10, ago(3*day), 1)
	for i := range 9 {
		s.add("s", 2, ago(time.Hour)+int64(10*i), 2)
		s.verb(0, "sweep s")
	}
	s.configure(ruled("max_len = 1\nhard_max_age = '1d'" + archiving))
	s.verb(0, "sweep")
	lines := s.verb(0, "archive read s")
	assert.Equal(t, [2]int{0, 17}, [2]int{strings.Count(lines, `"v"`), strings.Count(lines, `"vv"`)})
	assert.Less(t, len(s.archiveFiles()), 4, "the rest are still merged")
}

// Users store archives, so this one must open in every later release.
func TestAnArchiveOfFormat1Opens(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"+strings.Replace(archiving, "90d", "forever", 1)))
	require.NoError(t, os.CopyFS(filepath.Join(s.dir, "archive"), os.DirFS("testdata/archive-1")))
	assert.Contains(t, s.verb(0, "archive verify"), "with 6 entries. Faults: 0")
	assert.Equal(t, 6, strings.Count(s.verb(0, "archive read s:Old"), "\n"))
	assert.Equal(t, "*3\r\n*2\r\n$3\r\n1-0\r\n"+redistest.Encode("f second")+"*2\r\n$15\r\n1700000000000-7\r\n"+redistest.Encode("a \xff a ")+
		"*2\r\n$41\r\n18446744073709551614-18446744073709551615\r\n"+redistest.Encode("f last"), s.start().Do("XRANGE s:Old 0-1 +"))
}
