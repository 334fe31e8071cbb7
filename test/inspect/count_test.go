package inspect_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/config"
	"streamguard/internal/inspect"
	"streamguard/internal/upstream"
	"streamguard/rules"
	"streamguard/test/redistest"
)

func connect(t *testing.T, server *redistest.Server) *inspect.Redis {
	c := config.Default()
	require.NoError(t, c.Override("upstream", server.URL()))
	u, err := upstream.New(c)
	require.NoError(t, err)
	t.Cleanup(u.Close)
	return &inspect.Redis{Upstream: u}
}

func TestCountsAreExactWhenAskedAndOtherwiseCloseAndCheap(t *testing.T) {
	const entries, older, day = 40_000, 12_000, 86_400_000
	server := redistest.Start(t)
	r := connect(t, server)
	for shape, id := range map[string]func(i int) string{
		"even":                 func(i int) string { return fmt.Sprint(7 * i) },
		"bursts a day apart":   func(i int) string { return fmt.Sprint(i/3000*day + i) },
		"batches":              func(i int) string { return fmt.Sprintf("%d-%d", 1+i/100*1000, i%100) },
		"one millisecond":      func(i int) string { return fmt.Sprint("5-", i) },
		"sparse, then crowded": func(i int) string { return fmt.Sprint(min(i, older)*60_000 + i) },
	} {
		require.NoError(t, redistest.Fill(server.Client, shape, entries, id))
		than, _ := rules.ParseID([]byte(id(older + 1)))
		count := func(upTo int64) (n rules.Count) {
			s := &rules.Stream{Name: rules.Name{Key: shape}, Rule: &rules.Rule{}, CountUpTo: upTo}
			r.Resolve(t.Context(), []*rules.Stream{s}, func(int) {
				if s.Has(rules.Length) {
					n = s.CountOlder(than)
				}
			})
			require.NoError(t, s.Err)
			return n
		}
		assert.Equal(t, rules.Count{Least: older, Most: older}, count(rules.Unlimited), shape)

		server.ConfigResetStat(t.Context())
		estimate := count(0)
		assert.Less(t, estimate.Least, int64(older*3/2), "%s: a refusal rests on this", shape)
		assert.Greater(t, estimate.Most, int64(older/2), "%s: a hold rests on this", shape)
		assert.Regexp(t, `^1?\d{1,5}$`, server.InfoMap(t.Context(), "stats").Item("Stats", "total_net_output_bytes"), shape)
	}
}

func TestLookUpsUnderDifferentRulesShareNothing(t *testing.T) {
	server := redistest.Start(t)
	require.NoError(t, server.XGroupCreateMkStream(t.Context(), "s", "g", "0").Err())
	name := rules.Name{Key: "s"}
	beforeReload := &rules.Stream{Name: name, Rule: &rules.Rule{DropUnacked: true}, Wanted: rules.Length}
	afterReload := &rules.Stream{Name: name, Rule: &rules.Rule{}, Wanted: rules.Length | rules.Groups}
	connect(t, server).Look(t.Context(), beforeReload, afterReload)
	require.NoError(t, afterReload.Err)
	assert.Len(t, afterReload.Groups, 1)
}
