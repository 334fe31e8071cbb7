package config_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	. "streamguard/internal/config"
	"streamguard/rules"
)

const password = "hunter2"

// logins matches a URL from its scheme to the end of its password.
var logins = regexp.MustCompile(`(?:redis|unix)://\w*:[^\s"'@]*@`)

func FuzzParse(f *testing.F) {
	for _, text := range []string{
		everything,
		"upstream = 'redis://u:hunter2@h:1'\r\n[[rule]]\r\nmatch = 'a*'\r\nmax_len = 5\r\n[[rule]]\r\nmatch = ['b', 'ab']\r\nmax_age = '1h'\r\nmin_age = '2h'\r\n",
		"upstream = \"redis://u:hunter2%zz@h/3\"\nlisten = 'unix://:hunter2@/s'\n\"a\\u001b\" = 1 # \u009b2J",
		"upstream = redis://:hunter2@h\n",
		"rule = [{match = 'a', max_bytes = '1.5GB', reclaim = {min_idle = '1s'}}, {name = 'b', match = 'b', max_len = '9', min_len = 9}]",
		"[rule]\nMAX_LEN = 100_000\nmax_age = \"\"\"\n7 days\"\"\"\n[[rule.reclaim]]\n",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse("c", text)
		if err == nil {
			require.Positive(t, min(c.SweepInterval, c.DrainTimeout))
			require.GreaterOrEqual(t, int64(c.DrainDelay), int64(0))
			for _, rule := range c.Rules {
				requireValid(t, rule)
			}
			return
		}
		var mistakes Mistakes
		require.ErrorAs(t, err, &mistakes)
		require.Nil(t, c)
		require.NotEmpty(t, mistakes)
		require.True(t, slices.IsSortedFunc(mistakes, func(a, b Mistake) int { return a.Line - b.Line }))
		lines := len(slices.Collect(strings.Lines(text)))
		for _, m := range mistakes {
			require.True(t, 1 <= m.Line && m.Line <= lines, "line %d of %d", m.Line, lines)
			require.NotEmpty(t, m.Problem)
			require.False(t, strings.ContainsFunc(m.Problem+m.Text, func(r rune) bool { return unicode.IsControl(r) && r != '\t' }), "%q", m)
		}
		if !strings.Contains(logins.ReplaceAllString(text, " "), password) {
			require.NotContains(t, err.Error(), password)
		}
	})
}

func requireValid(t *testing.T, r *rules.Rule) {
	require.NotEmpty(t, r.Name)
	require.NotEmpty(t, r.Match)
	for _, glob := range slices.Concat(r.Match, r.IgnoreGroups) {
		require.NotEmpty(t, glob.String())
	}
	require.GreaterOrEqual(t, r.DB, rules.AnyDB)
	for _, n := range []int64{r.MaxLen, r.MaxBytes, r.MaxTrim, r.MinLen, r.MaxBacklog.Entries, r.MaxBacklog.Bytes} {
		require.True(t, 0 <= n && n <= rules.Unlimited, "%d is out of range in %+v", n, r)
	}
	require.True(t, r.MaxAge >= 0 && r.MinAge >= 0 && r.MaxTrim > 0, "%+v", r)
	require.True(t, r.MaxLen > 0 || r.MaxAge > 0 || r.MaxBytes > 0, "no limit in %+v", r)
	require.False(t, 0 < r.MaxLen && r.MaxLen < r.MinLen || 0 < r.MaxAge && r.MaxAge < r.MinAge, "a promise above its limit in %+v", r)
	if p := r.Reclaim; p != nil {
		require.True(t, p.MinIdle > 0 && p.MaxDeliveries > 0 && p.MaxDeadLetters > 0 && p.ConsumerTTL >= 0, "%+v", p)
	}
}
