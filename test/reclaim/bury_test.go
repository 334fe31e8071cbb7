package reclaim_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "streamguard/internal/reclaim"
	"streamguard/test/redistest"
)

func TestADeadLetterStreamIsInItsSourcesSlotAndIsItsAlone(t *testing.T) {
	server := redistest.Start(t, "--cluster-enabled", "yes")
	seen := map[string]bool{}
	for _, key := range []string{"orders:1", "a", "{a}", ":{a}", "{a}b", "x{a}", "a{", "a}b", "a{}b", "{}{a}", "}{a}", "", "\xff"} {
		dead := DeadKey(key)
		want, err := server.ClusterKeySlot(t.Context(), key).Result()
		require.NoError(t, err)
		assert.Equal(t, want, server.ClusterKeySlot(t.Context(), dead).Val(), "%q and %q", key, dead)
		assert.False(t, seen[dead], dead)
		seen[dead] = true
	}
	assert.Equal(t, "streamguard:dead:{orders:1}", DeadKey("orders:1"))
	assert.Equal(t, "streamguard:dead::{a}b", DeadKey("{a}b"))
}
