package rules_test

import (
	"bytes"
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "streamguard/rules"
)

var now = time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC)

func ago(d time.Duration) ID { return ID{Ms: uint64(now.Add(-d).UnixMilli())} }

// perMinute is a stream of n entries, one a minute, the last of them a minute old.
func perMinute(n int64, groups ...Group) *Stream {
	id := func(i int64) ID { return ago(time.Duration(n-i) * time.Minute) }
	return &Stream{Key: "s", Len: n, Bytes: 100 * n, First: id(0), Groups: groups, Now: now,
		HeadSize: func() int64 { return 100 },
		From:     func(id ID) (ID, bool) { return id, true },
		Walk: func(before ID, most int64) (count int64, last ID) {
			for ; count < min(n, most) && id(count).Before(before); count++ {
				last = id(count)
			}
			return count, last
		}}
}

func with(s *Stream, change func(*Stream)) *Stream {
	change(s)
	return s
}

func TestTrimVerdicts(t *testing.T) {
	minID := func(d time.Duration) string { return "MINID = " + ago(d).String() }
	past := func(d time.Duration) string { return "MINID = " + ago(d).Next().String() }
	slow := Group{Name: "slow", Needs: ago(300 * time.Minute)}
	skewed := with(perMinute(500), func(s *Stream) { s.Skew = 10 * time.Minute })
	for _, c := range []struct {
		rule            Rule
		stream          *Stream
		clause          string
		sent, refusedBy string
	}{
		{Rule{MaxLen: 100}, perMinute(0), "MAXLEN 99", "", "under max_len"},
		{Rule{MaxLen: 100}, perMinute(500), "MAXLEN 100", "MAXLEN = 100", ""},
		{Rule{MaxLen: 100}, perMinute(500), "MAXLEN ~ 100", "MAXLEN ~ 100 LIMIT 1000", ""},
		{Rule{MaxLen: 100}, perMinute(500), "MAXLEN ~ 100 LIMIT 0", "", "LIMIT 0"},
		{Rule{MaxLen: 100}, perMinute(500), "MAXLEN ~ 100 LIMIT 1001", "", "above max_trim"},
		{Rule{MaxLen: 100}, perMinute(1100), "MAXLEN 100", "MAXLEN = 100", ""},
		{Rule{MaxLen: 100}, perMinute(1101), "MAXLEN 100", "", "more than max_trim"},
		{Rule{MaxLen: 100}, perMinute(5000), "MAXLEN ~ 100", "", "more than max_trim"},
		{Rule{MaxLen: 100}, perMinute(5000), "MAXLEN ~ 100 LIMIT 900", "MAXLEN ~ 100 LIMIT 900", ""},
		{Rule{MaxLen: 100}, perMinute(500), minID(100 * time.Minute), past(101 * time.Minute), ""},
		{Rule{MaxLen: 100}, perMinute(500), minID(99 * time.Minute), "", "inside the limits"},
		{Rule{MaxLen: 100}, perMinute(50), "MINID 5", "MINID = 0-0", ""},
		{Rule{MaxLen: 100, AllowTrim: true}, perMinute(0), minID(-time.Minute), "", "in the future"},
		{Rule{MaxLen: 100, AllowTrim: true}, perMinute(0), fmt.Sprint("MINID ", now.Unix()), "", "Unix seconds"},
		{Rule{MaxLen: 100, AllowTrim: true}, perMinute(500), "MAXLEN 0", "MAXLEN = 0", ""},
		{Rule{MaxLen: 100, AllowTrim: true}, perMinute(1001), minID(0), "", "more than max_trim"},

		{Rule{MaxAge: time.Hour}, perMinute(0), minID(59 * time.Minute), "", "newer than max_age"},
		{Rule{MaxAge: time.Hour}, perMinute(500), minID(time.Hour - 30*time.Second), minID(time.Hour), ""},
		{Rule{MaxAge: time.Hour}, perMinute(500), "MAXLEN 60", past(61 * time.Minute), ""},
		{Rule{MaxAge: time.Hour}, perMinute(500), "MAXLEN 59", "", "newer than max_age"},
		{Rule{MaxAge: time.Hour}, skewed, minID(2 * time.Hour), "", "clocks"},
		{Rule{MaxBytes: 10_000}, perMinute(500), "MAXLEN 100", past(101 * time.Minute), ""},
		{Rule{MaxBytes: 10_000}, perMinute(500), "MAXLEN 99", "", "inside the limits"},

		{Rule{MaxLen: 100}, perMinute(500, slow), "MAXLEN 300", past(301 * time.Minute), ""},
		{Rule{MaxLen: 100}, perMinute(500, Group{Name: "fast", Needs: ago(0)}, slow), "MAXLEN 299", "", "group slow"},
		{Rule{MaxLen: 100, AllowTrim: true}, perMinute(500, slow), "MAXLEN ~ 0", "", "group slow"},
		{Rule{MaxLen: 100}, perMinute(500, slow), "MAXLEN ~ 100 ACKED", "ACKED " + past(301*time.Minute), ""},
		{Rule{MaxLen: 100}, perMinute(500, slow), "MAXLEN 100 DELREF", "", "group slow"},
		{Rule{MaxLen: 100, DropUnacked: true}, perMinute(500, slow), "MAXLEN 100", "MAXLEN = 100", ""},
		{Rule{MaxLen: 100, IgnoreGroups: Globs{NewGlob("sl*")}}, perMinute(500, slow), "MAXLEN 100", "MAXLEN = 100", ""},

		{Rule{MaxLen: 100, MinLen: 50, AllowTrim: true}, perMinute(500), "MAXLEN 50", past(51 * time.Minute), ""},
		{Rule{MaxLen: 100, MinLen: 50, AllowTrim: true}, perMinute(500), "MAXLEN 49", "", "min_len"},
		{Rule{MaxLen: 100, MinAge: 4 * time.Hour}, perMinute(500), "MAXLEN 240", past(241 * time.Minute), ""},
		{Rule{MaxLen: 100, MinAge: 4 * time.Hour}, perMinute(500), "MAXLEN 239", "", "min_age"},
		{Rule{MaxLen: 100, MinAge: time.Hour}, skewed, "MAXLEN 499", "", "clocks"},
	} {
		c.rule.MaxTrim = 1000
		var o Options
		o.ParseTrim(bytes.Fields([]byte("XTRIM s " + c.clause)))
		require.False(t, o.Malformed, c.clause)
		verdict := c.rule.JudgeTrim(o.Trim, c.stream)
		assert.Equal(t, c.sent, string(bytes.TrimSpace(verdict.Trim.AppendWords(nil))), "%s under %+v: %s", c.clause, c.rule, verdict.Refusal)
		assert.Contains(t, verdict.Refusal, c.refusedBy, c.clause)
	}
}

func TestPromise6InDoubtKeep(t *testing.T) {
	for name, s := range map[string]*Stream{
		"a skewed clock": with(perMinute(500), func(s *Stream) { s.Skew = 5 * time.Minute }),
		"counters":       with(perMinute(500), func(s *Stream) { s.First = ID{Ms: 1} }),
		"Unix seconds":   with(perMinute(500), func(s *Stream) { s.First = ID{Ms: uint64(now.Unix())} }),
	} {
		for _, rule := range []Rule{{MaxAge: time.Hour, MaxTrim: 1000}, {MaxLen: 10, MinAge: time.Hour, MaxTrim: 1000}} {
			plan := rule.Plan(s, History{}, Wish{}, now)
			assert.Empty(t, plan.Cuts, name)
			assert.NotEmpty(t, plan.Doubt, name)
		}
	}
	beforeTheEpoch := Rule{MaxAge: 200 * 365 * 24 * time.Hour, MaxTrim: 1000}
	assert.Empty(t, beforeTheEpoch.Plan(perMinute(500), History{}, Wish{}, now).Cuts)
}

func TestWhichCutsAreDeferred(t *testing.T) {
	rule := Rule{MaxLen: 100, MaxTrim: DefaultMaxTrim}
	kept := func(r Rule, s *Stream, h History, loaded time.Time) int64 {
		return r.Plan(s, h, Wish{}, loaded).History.Kept
	}
	assert.EqualValues(t, 10_101, kept(rule, perMinute(10_101), History{}, now))
	assert.Zero(t, kept(rule, perMinute(10_100), History{}, now), "not over 10,000")
	assert.Zero(t, kept(Rule{MaxLen: 20_000}, perMinute(40_000), History{}, now), "not over half")
	assert.EqualValues(t, 40_000, kept(Rule{MaxAge: time.Hour}, perMinute(40_000), History{}, now))
	assert.EqualValues(t, 40_000, kept(Rule{MaxBytes: 1000}, perMinute(40_000), History{}, now))
	smallFirst := with(perMinute(40_000), func(s *Stream) { s.HeadSize = func() int64 { return 20 } })
	assert.Zero(t, kept(Rule{MaxBytes: 3_000_000}, perMinute(40_000), History{}, now))
	assert.EqualValues(t, 40_000, kept(Rule{MaxBytes: 3_000_000}, smallFirst, History{}, now), "it takes many small entries to free a quarter")
	assert.Zero(t, kept(rule, perMinute(40_000), History{Met: true}, now), "met before")
	assert.Zero(t, kept(rule, perMinute(40_000), History{}, now.AddDate(-1, 0, 0)), "newer than the rule")
	assert.Zero(t, kept(rule, perMinute(40_000, Group{Name: "g", Needs: ID{Seq: 1}}), History{}, now), "a group has yet to read it")
	assert.Zero(t, kept(rule, perMinute(40_000, Group{Needs: ID{Seq: 1}, Delivered: ago(0), Held: 40_000}), History{}, now), "or to acknowledge it")
	assert.EqualValues(t, 40_000, kept(rule, perMinute(40_000, Group{Needs: ID{Seq: 1}, Delivered: ago(0), Held: 1}), History{}, now), "one stuck entry")
	assert.EqualValues(t, 40_000, kept(rule, perMinute(40_050), History{Met: true, Kept: 40_000}, now))
	assert.Zero(t, kept(rule, perMinute(150), History{Met: true, Kept: 40_000}, now), "the cut was made")
}

func TestWhichStreamsAreFull(t *testing.T) {
	stalled, met := Group{Name: "g", Needs: ID{Seq: 1}}, History{Met: true}
	full := func(r Rule, s *Stream, h History) bool { return r.Plan(s, h, Wish{}, now).Permit.Full }
	small := Amount{Entries: 500, Bytes: Unlimited}
	assert.False(t, full(Rule{MaxLen: 100, MaxBacklog: small}, perMinute(599, stalled), met))
	assert.True(t, full(Rule{MaxLen: 100, MaxBacklog: small}, perMinute(600, stalled), met))
	assert.True(t, full(Rule{MaxLen: 100, MaxBacklog: Amount{Entries: Unlimited, Bytes: 50_000}}, perMinute(600, stalled), met))
	assert.False(t, full(Rule{MaxLen: 100, MaxBacklog: small}, perMinute(5000, Group{Name: "g", Needs: ago(time.Hour)}), met), "what is acknowledged is no backlog")
	assert.False(t, full(Rule{MaxLen: 100, MinAge: 100 * time.Hour, MaxBacklog: small}, perMinute(5000, stalled), met), "nor is what the promise covers")
	assert.False(t, full(Rule{MaxAge: 4 * 365 * 24 * time.Hour}, perMinute(2_000_000, stalled), met), "nor is what is inside the limits")
	assert.True(t, full(Rule{MaxAge: time.Hour}, perMinute(2_000_000, stalled), met))

	rule := Rule{MaxLen: 100}
	found := rule.Plan(perMinute(1_500_100, stalled), History{}, Wish{}, now)
	assert.False(t, found.Permit.Full, "a first start stops no producer")
	assert.False(t, full(rule, perMinute(3_000_099, stalled), found.History))
	assert.True(t, full(rule, perMinute(3_000_100, stalled), found.History))
}

func TestTheFirstRuleThatMatchesWins(t *testing.T) {
	inOne, all := &Rule{DB: 1, Match: Globs{NewGlob("a*")}}, &Rule{DB: AnyDB, Match: Globs{NewGlob("*")}}
	set := Set{inOne, all}.Matcher()
	assert.Same(t, inOne, set.For(1, []byte("ab")))
	assert.Same(t, all, set.For(0, []byte("ab")))
	assert.Same(t, all, set.For(1, nil))
	assert.Nil(t, set.For(0, []byte("streamguard:dead:a")))
}

func TestQuotedNamesSurviveAShell(t *testing.T) {
	for _, name := range []string{"orders:1", "", "a b", "{a,b}", "$(id)", "it's", "`id`", "a\r\n+OK", "\xff\x1b[2J", "é", `\x41`} {
		out, err := exec.Command("bash", "-c", "printf %s "+Quote(name)).Output()
		require.NoError(t, err)
		assert.Equal(t, name, string(out))
		assert.NotRegexp(t, `[\x00-\x1f]`, Quote(name)+Escape(name))
	}
}
