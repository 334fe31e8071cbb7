package program_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

func TestAKnownStreamIsSweptWhileAScanIsUnderWay(t *testing.T) {
	s, tap := newTappedScene(t, sweeping+ruled("max_len = 100"))
	require.NoError(t, s.redis.Eval(t.Context(), "for i = 1, 200000 do redis.call('SET', 'k' .. i, '') end return 0", nil).Err())
	s.add("s", 10, 0, 1)
	s.start()
	s.shows("/metrics", `streamguard_streams{rule="r"} 1`)

	// Past its first steps a scan slows down, so that this one takes many seconds.
	redistest.Eventually(t, "a stream is trimmed twice in one scan", func() bool {
		tap.take()
		for range 2 {
			s.add("s", 300, 0, 1)
			s.settlesAt("s", 100)
		}
		for _, seen := range tap.take() {
			if seen.is("SCAN") && seen.words[1] == "0" && seen.names("500") {
				return false
			}
		}
		return true
	})
}
