package rules_test

import (
	"bytes"
	"cmp"
	"fmt"
	"os/exec"
	"slices"
	"sort"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/command"
	. "streamguard/rules"
)

var now = time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC)

func ago(d time.Duration) ID { return ID{Ms: uint64(now.Add(-d).UnixMilli())} }

// A model is a stream of n entries, one a minute, the last of them a minute old. It stands for Redis in a look-up.
type model struct {
	n      int64
	groups []Group
	change func(*Stream) // after each look-up
	first  *ID           // of the oldest entry, if it is not a timestamp
}

func perMinute(n int64, groups ...Group) model { return model{n: n, groups: groups} }

func (m model) with(change func(*Stream)) model {
	m.change = change
	return m
}

func (m model) id(i int64) ID {
	if m.first != nil {
		return ID{Ms: m.first.Ms + uint64(i)}
	}
	return ago(time.Duration(m.n-i) * time.Minute)
}

func (m model) older(than ID) int64 {
	return int64(sort.Search(int(m.n), func(i int) bool { return !m.id(int64(i)).Before(than) }))
}

// resolve calls judge until it has all that it asks for.
func resolve[T any](m model, rule Rule, judge func(*Stream) T) T {
	rule.MaxTrim = cmp.Or(rule.MaxTrim, 1000)
	for s := (&Stream{Name: Name{Key: "s"}, Rule: &rule, Older: map[ID]Count{}}); ; {
		if result := judge(s); !s.Incomplete() {
			return result
		}
		s.Known, s.Now, s.Exists = s.Wanted, now, true
		if s.Known&(Length|Size|Dates) != 0 {
			s.Len, s.Bytes, s.HeadSize = m.n, 100*m.n, 100
		}
		if s.Known&(Groups|Floor) != 0 {
			s.Groups = m.groups
		}
		if s.Known&Dates != 0 {
			s.First, s.FirstDated = m.id(0), m.id(0)
			if m.first != nil {
				s.FirstDated = End
			}
		}
		for _, id := range s.Uncounted {
			s.Older[id] = Count{Least: m.older(id), Most: m.older(id)}
		}
		s.Uncounted = nil
		if m.change != nil {
			m.change(s)
		}
	}
}

// removes returns how many entries a guarded trim takes, if "~" takes all that it may.
func (m model) removes(trim GuardedTrim) (n int64) {
	for _, c := range trim.Cuts {
		most := min(m.older(c.Before), m.n-c.Keep, c.Most, trim.Most)
		for _, g := range m.groups {
			if trim.Protects && !slices.Contains(trim.Ignored, g.Name) {
				most = min(most, m.older(g.Needs))
			}
		}
		n = max(n, most)
	}
	return n
}

func TestTrimVerdicts(t *testing.T) {
	minID := func(d time.Duration) string { return "MINID = " + ago(d).String() }
	slow := Group{Name: "slow", Needs: ago(300 * time.Minute)}
	skewed := perMinute(500).with(func(s *Stream) { s.Skew = 10 * time.Minute })
	for _, c := range []struct {
		rule      Rule
		stream    model
		clause    string
		removes   int64
		refusedBy string
	}{
		{Rule{MaxLen: 100}, perMinute(0), "MAXLEN 99", 0, "under max_len"},
		{Rule{MaxLen: 100}, perMinute(500), "MAXLEN 100", 400, ""},
		{Rule{MaxLen: 100}, perMinute(500), "MAXLEN ~ 100", 400, ""},
		{Rule{MaxLen: 100}, perMinute(500), "MAXLEN ~ 100 LIMIT 0", 0, "LIMIT 0"},
		{Rule{MaxLen: 100}, perMinute(500), "MAXLEN ~ 100 LIMIT 1001", 0, "above max_trim"},
		{Rule{MaxLen: 100}, perMinute(1100), "MAXLEN 100", 1000, ""},
		{Rule{MaxLen: 100}, perMinute(1101), "MAXLEN 100", 0, "more than max_trim"},
		{Rule{MaxLen: 100}, perMinute(5000), "MAXLEN ~ 100", 0, "more than max_trim"},
		{Rule{MaxLen: 100}, perMinute(5000), "MAXLEN ~ 100 LIMIT 900", 900, ""},
		{Rule{MaxLen: 100}, perMinute(500), minID(100 * time.Minute), 400, ""},
		{Rule{MaxLen: 100}, perMinute(500), minID(99 * time.Minute), 0, "inside the limits"},
		{Rule{MaxLen: 100}, perMinute(50), "MINID 5", 0, ""},
		{Rule{MaxLen: 100, AllowTrim: true}, perMinute(0), minID(-time.Minute), 0, "in the future"},
		{Rule{MaxLen: 100, AllowTrim: true}, perMinute(0), fmt.Sprint("MINID ", now.Unix()), 0, "Unix seconds"},
		{Rule{MaxLen: 100, AllowTrim: true}, perMinute(500), "MAXLEN 0", 500, ""},
		{Rule{MaxLen: 100, AllowTrim: true}, perMinute(1001), minID(0), 0, "more than max_trim"},

		{Rule{MaxAge: time.Hour}, perMinute(0), minID(59 * time.Minute), 0, "newer than max_age"},
		{Rule{MaxAge: time.Hour}, perMinute(500), minID(time.Hour - 30*time.Second), 440, ""},
		{Rule{MaxAge: time.Hour}, perMinute(500), "MAXLEN 60", 440, ""},
		{Rule{MaxAge: time.Hour}, perMinute(500), "MAXLEN 59", 0, "newer than max_age"},
		{Rule{MaxAge: time.Hour}, skewed, minID(2 * time.Hour), 0, "clocks"},
		{Rule{MaxBytes: 10_000}, perMinute(500), "MAXLEN 100", 400, ""},
		{Rule{MaxBytes: 10_000}, perMinute(500), "MAXLEN 99", 0, "inside the limits"},

		{Rule{MaxLen: 100}, perMinute(500, slow), "MAXLEN 300", 200, ""},
		{Rule{MaxLen: 100}, perMinute(500, Group{Name: "fast", Needs: ago(0)}, slow), "MAXLEN 299", 200, ""},
		{Rule{MaxLen: 100}, perMinute(5000, Group{Needs: ago(4990 * time.Minute)}), "MAXLEN 100", 10, ""},
		{Rule{MaxLen: 100, AllowTrim: true}, perMinute(500, slow), "MAXLEN ~ 0", 200, ""},
		{Rule{MaxLen: 100}, perMinute(500, slow), "MAXLEN ~ 100 ACKED", 200, ""},
		{Rule{MaxLen: 100, DropUnacked: true}, perMinute(500, slow), "MAXLEN ~ 100 ACKED", 200, ""},
		{Rule{MaxLen: 100}, perMinute(500, slow), "MAXLEN 100 DELREF", 200, ""},
		{Rule{MaxLen: 100, DropUnacked: true}, perMinute(500, slow), "MAXLEN 100", 400, ""},
		{Rule{MaxLen: 100, IgnoreGroups: Globs{NewGlob("sl*")}}, perMinute(500, slow), "MAXLEN 100", 400, ""},

		{Rule{MaxLen: 100, MinLen: 50, AllowTrim: true}, perMinute(500), "MAXLEN 50", 450, ""},
		{Rule{MaxLen: 100, MinLen: 50, AllowTrim: true}, perMinute(500), "MAXLEN 49", 450, ""},
		{Rule{MaxLen: 100, MinAge: 4 * time.Hour}, perMinute(500), "MAXLEN 240", 260, ""},
		{Rule{MaxLen: 100, MinAge: 4 * time.Hour}, perMinute(500), "MAXLEN 239", 260, ""},
		{Rule{MaxLen: 100, MinAge: time.Hour}, skewed, "MAXLEN 499", 0, ""},

		{Rule{MaxLen: 100, ClampTrim: true}, perMinute(500), "MAXLEN 0", 400, ""},
		{Rule{MaxLen: 100, ClampTrim: true}, perMinute(5000), "MAXLEN ~ 0 LIMIT 0", 1000, ""},
		{Rule{MaxLen: 100, MaxAge: time.Hour, ClampTrim: true}, perMinute(500), minID(0), 440, ""},
		{Rule{MaxLen: 100, ClampTrim: true}, perMinute(500), minID(-time.Minute), 0, "in the future"},
	} {
		var o command.Options
		o.ParseTrim(bytes.Fields([]byte("XTRIM s " + c.clause)))
		require.False(t, o.Malformed, c.clause)
		var refusal Refusal
		trim := resolve(c.stream, c.rule, func(s *Stream) (trim GuardedTrim) {
			trim, refusal = s.JudgeTrim(o.Trim)
			return trim
		})
		assert.Equal(t, c.removes, c.stream.removes(trim), "%s under %+v: %s", c.clause, c.rule, refusal)
		assert.Contains(t, refusal.Text, c.refusedBy, c.clause)
		assert.Equal(t, c.refusedBy != "", refusal.Refused(), "%s: %s", c.clause, refusal)
	}
}

func plan(s *Stream) GuardedTrim { return s.Plan(ClientTrim{}) }

func TestPromise6InDoubtKeep(t *testing.T) {
	for name, m := range map[string]model{
		"a skewed clock": perMinute(500).with(func(s *Stream) { s.Skew = 5 * time.Minute }),
		"counters":       {n: 500, first: &ID{Ms: 1}},
		"Unix seconds":   {n: 500, first: &ID{Ms: uint64(now.Unix())}},
	} {
		for _, rule := range []Rule{{MaxAge: time.Hour}, {MaxLen: 10, MinAge: time.Hour}} {
			assert.Empty(t, resolve(m, rule, plan).Cuts, name)
			assert.NotEmpty(t, resolve(m, rule, (*Stream).Status).Doubt, name)
		}
	}
	assert.Empty(t, resolve(perMinute(500), Rule{MaxAge: 200 * 365 * 24 * time.Hour}, plan).Cuts, "before the epoch")
}

func TestWhichRulesAreHeld(t *testing.T) {
	judge := func(rule Rule, past Past, atOnce bool, streams ...model) Hold {
		var j Judgement
		for _, m := range streams {
			var judged *Stream
			impact := resolve(m, rule, func(s *Stream) Impact {
				judged = s
				return s.Impact(atOnce)
			})
			j.Add(judged, past, impact)
		}
		return j.Hold()
	}
	held := func(rule Rule, streams ...model) bool { return judge(rule, Past{}, false, streams...).Limits != "" }
	rule, stalled := Rule{MaxLen: 100}, Group{Name: "g", Needs: ID{Seq: 1}}
	assert.True(t, held(rule, perMinute(1101)))
	assert.False(t, held(rule, perMinute(1100)), "not over 1,000")
	assert.True(t, held(rule, perMinute(601), perMinute(600)), "together")
	assert.True(t, held(rule, perMinute(300).with(func(s *Stream) { s.Bytes = 30 << 20 })), "over 10 MiB")
	assert.False(t, held(Rule{MaxLen: 20_000}, perMinute(40_000)), "not over half")
	others := slices.Repeat([]model{perMinute(100)}, 200)
	assert.True(t, held(rule, append(others, perMinute(10_101))...), "one stream alone")
	assert.False(t, held(rule, append(others, perMinute(10_100))...), "not over 10,000")
	assert.True(t, held(Rule{MaxAge: time.Hour}, perMinute(40_000)))
	assert.True(t, held(Rule{MaxBytes: 1000}, perMinute(40_000)))
	assert.False(t, held(Rule{MaxBytes: 3_000_000}, perMinute(40_000)))
	assert.True(t, held(Rule{MaxBytes: 3_000_000}, perMinute(40_000).with(func(s *Stream) { s.HeadSize = 20 })), "it takes many small entries to free a quarter")
	assert.False(t, held(Rule{MaxLen: 100, MinAge: 1000 * time.Hour}, perMinute(40_000)), "the promise keeps them")
	assert.True(t, held(rule, perMinute(40_000, stalled)), "as if no group lagged")
	assert.Zero(t, judge(rule, Past{}, true, perMinute(40_000, stalled)), "without a record, only what would go at once")
	assert.Zero(t, judge(rule, Past{Rule: &rule, Bounded: true}, false, perMinute(2_000_000, stalled)), "confirmed before")
	assert.NotEmpty(t, judge(rule, Past{}, false, perMinute(1_000_100, stalled)).Backlog)
	assert.Empty(t, judge(rule, Past{}, false, perMinute(1_000_099, stalled)).Backlog)
}

func TestWhichStreamsAreFull(t *testing.T) {
	stalled := Group{Name: "g", Needs: ID{Seq: 1}}
	full := func(r Rule, m model) bool { return resolve(m, r, (*Stream).Status).Full }
	small := Amount{Entries: 500, Bytes: Unlimited}
	assert.False(t, full(Rule{MaxLen: 100, MaxBacklog: small}, perMinute(599, stalled)))
	assert.True(t, full(Rule{MaxLen: 100, MaxBacklog: small}, perMinute(600, stalled)))
	assert.True(t, full(Rule{MaxLen: 100, MaxBacklog: Amount{Entries: Unlimited, Bytes: 50_000}}, perMinute(600, stalled)))
	assert.False(t, full(Rule{MaxLen: 100, MaxBacklog: small}, perMinute(5000, Group{Name: "g", Needs: ago(time.Hour)})), "what is acknowledged is no backlog")
	assert.False(t, full(Rule{MaxLen: 100, MinAge: 100 * time.Hour, MaxBacklog: small}, perMinute(5000, stalled)), "nor is what the promise covers")
	assert.False(t, full(Rule{MaxAge: 4 * 365 * 24 * time.Hour}, perMinute(2_000_000, stalled)), "nor is what is inside the limits")
	assert.True(t, full(Rule{MaxAge: time.Hour}, perMinute(2_000_000, stalled)))
	assert.True(t, full(Rule{MaxAge: time.Hour, MaxBacklog: small}, model{n: 500, first: &ID{Ms: 1}}), "what cannot be dated is")

	own := Set{{Match: Globs{NewGlob("*")}, DB: AnyDB, MaxLen: 100}}
	assert.False(t, full(*NewInForce(own, nil, nil, true).For(0, nil), perMinute(1_500_100, stalled)), "a first start stops no producer")
	assert.True(t, full(*NewInForce(own, nil, Record{own.Matcher()}, true).For(0, nil), perMinute(1_000_100, stalled)), "a later one lifts nothing")
}

func TestARuleThatIsNotConfirmedKeepsWhatEitherItOrTheConfirmedOneKeeps(t *testing.T) {
	all := Globs{NewGlob("*")}
	for _, c := range []struct{ confirmed, next, want Rule }{
		{Rule{MaxLen: 1000}, Rule{MaxLen: 10}, Rule{MaxLen: 1000}},
		{Rule{MaxLen: 1000}, Rule{MaxLen: 5000, MaxAge: time.Minute}, Rule{MaxLen: 5000}},
		{Rule{MaxLen: 1000}, Rule{MaxAge: time.Minute, MinLen: 5}, Rule{MaxLen: 1000, MinLen: 5}},
		{Rule{MaxLen: 1000, MaxAge: time.Hour}, Rule{MaxAge: time.Hour}, Rule{MaxAge: time.Hour}},
		{Rule{MaxLen: 1000, MinAge: time.Hour}, Rule{MaxLen: 1000, DropUnacked: true}, Rule{MaxLen: 1000, MinAge: time.Hour}},
		{Rule{MaxLen: 1000, DropUnacked: true}, Rule{MaxLen: 10}, Rule{MaxLen: 1000}},
		{Rule{MaxLen: 1000}, Rule{MaxLen: 1000, DropWhenFull: true, MaxBacklog: Amount{Entries: 5}}, Rule{MaxLen: 1000}},
	} {
		c.confirmed.Match, c.next.Match, c.want.Match = all, all, all
		assert.Equal(t, c.want, *NewInForce(Set{&c.next}, nil, Record{Set{&c.confirmed}.Matcher()}, true).For(0, nil))
	}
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
