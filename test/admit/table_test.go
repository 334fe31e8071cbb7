package admit_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/admit"
	"streamguard/internal/clock"
	"streamguard/rules"
)

var rule = &rules.Rule{MaxLen: 100}

func sweptTable() *admit.Table {
	in := rules.NewInForce(nil, nil, nil, true)
	table := admit.NewTable(func() *rules.InForce { return in })
	table.SetSwept(in)
	return table
}

func write() *admit.Claim {
	return &admit.Claim{Use: rules.Use{Rule: rule, Writes: rules.Amount{Entries: 1}}}
}

func TestWhatIsRememberedIsBounded(t *testing.T) {
	table := sweptTable()
	for i := range 400_000 {
		claim := write()
		require.Nil(t, table.Admit(fmt.Append(nil, "orders:", i), claim, clock.Now()))
		claim.Release(true)
	}
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	assert.Less(t, memory.HeapAlloc, uint64(64<<20*5/4))
	runtime.KeepAlive(table)
}

func TestAPauseHoldsWritesBackAndWaitsForThoseInFlight(t *testing.T) {
	table, key, now := sweptTable(), []byte("s"), clock.Now()
	earlier, pause := write(), &admit.Claim{Use: rules.Use{Rule: rule, PausesChanges: true, PausesWrites: true}}
	require.Nil(t, table.Admit(key, earlier, now))
	require.Nil(t, table.Admit(key, pause, now))
	require.NotNil(t, pause.InFlight())
	earlier.Release(true)
	assert.Nil(t, pause.InFlight())

	opened := table.Admit(key, write(), now.Add(time.Second))
	require.NotNil(t, opened)
	assert.Nil(t, table.Admit([]byte("other"), write(), now))
	assert.Nil(t, table.Admit(key, write(), now.Add(time.Minute)), "a client that has stopped reading holds nobody for ever")
	pause.Release(true)
	<-opened
}
