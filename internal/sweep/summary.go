package sweep

import (
	"context"
	"time"

	"streamguard/internal/inspect"
	"streamguard/internal/ledger"
	"streamguard/rules"
)

const (
	// Only the worst few streams and groups get metrics of their own.
	worstStreams = 20
	worstGroups  = 5
	// mostNamed bounds the bytes that are kept of the keys of ungoverned streams.
	mostNamed = 8 << 20
)

// A Summary is what one whole pass found, beyond what is in the ledger.
type Summary struct {
	Ended time.Time
	Took  time.Duration
	Worst []Status
	Ungoverned
}

// Ungoverned is the streams that the last whole scan found, and that no rule matches.
type Ungoverned struct {
	Streams int64
	Names   []rules.Name // some of them
	named   int
}

func (u *Ungoverned) add(name rules.Name) {
	u.Streams++
	if u.named += len(name.Key) + 40; u.named <= mostNamed {
		u.Names = append(u.Names, name)
	}
}

// A Status is one of the worst streams.
type Status struct {
	ledger.Entry
	Groups []inspect.GroupStatus
}

// worst returns the worst streams, with their groups.
func (b *background) worst(ctx context.Context) (all []Status) {
	entries, _ := b.Trimmer.Ledger.Worst(0, worstStreams, nil)
	for _, e := range entries {
		start := time.Now()
		s, groups := b.Redis.Progress(ctx, e.Name, e.Group)
		if s.Err == nil {
			e.Len = s.Len
		}
		all = append(all, Status{e, groups[:min(len(groups), worstGroups)]})
		b.pace(ctx, time.Since(start))
	}
	return all
}
