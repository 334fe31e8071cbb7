package rules

import (
	"cmp"
	"slices"
	"time"
)

// This file is the limits that streams share: max_total_backlog on each node, and a rule's max_total_bytes.

// Memory is how much one server uses, and may use. Max is 0 without maxmemory.
type Memory struct{ Used, Max int64 }

// TotalBacklog is max_total_backlog: a size, or a share of maxmemory. The zero value is the default.
type TotalBacklog struct {
	Bytes   int64
	Percent float64
}

const (
	defaultBacklogPercent = 25
	// tightPercent of maxmemory is where a share of it starts to apply. A cache may fill Redis by design.
	tightPercent = 80
)

// Takes reports whether a restore may add so many bytes. It leaves a tenth of maxmemory to the applications.
func (m Memory) Takes(bytes int64) bool { return m.Max == 0 || m.Used+bytes <= m.Max/10*9 }

// Tight reports whether the server is near maxmemory.
func (m Memory) Tight() bool { return m.Max > 0 && m.spare() <= 0 }

func (m Memory) spare() int64 { return m.Max/100*tightPercent - m.Used }

// On returns the limit on a server, as a Pool with nothing in it.
func (t TotalBacklog) On(m Memory) Pool {
	if t.Bytes > 0 {
		return Pool{Limit: t.Bytes}
	}
	limit := int64(float64(m.Max) * cmp.Or(t.Percent, defaultBacklogPercent) / 100)
	return Pool{Limit: limit, Spare: m.spare(), Default: t.Percent == 0}
}

// A Pool is bytes that cannot be removed, under a limit that streams share. The zero Pool has none.
type Pool struct {
	Limit, Total int64
	Spare        int64 // how much more memory Redis may use before the limit applies
	Level        int64 // past the limit, streams that hold this much are full
	Default      bool
	crowded      bool // it was at its limit when Level was set
}

// Over reports whether the limit applies, and has been reached.
func (p Pool) Over() bool { return p.Limit > 0 && p.Spare <= 0 && p.Total >= p.Limit }

// Under returns the pool with the limit of another.
func (p Pool) Under(limit Pool) Pool {
	p.Limit, p.Spare, p.Default = limit.Limit, limit.Spare, limit.Default
	return p
}

// Without returns the pool as one stream sees it: Total is what the others hold.
func (p Pool) Without(own int64) Pool {
	p.Total -= own
	return p
}

// Fills reports whether a stream that holds so much, beside Total, is full.
func (p Pool) Fills(own int64) bool { return own > 0 && own >= p.Level && p.Without(-own).Over() }

// Step is how much a stream that holds so much, beside Total, may be given before it is looked at again.
func (p Pool) Step(own int64) int64 {
	if p.Limit == 0 {
		return Unlimited
	}
	return max(max(p.Limit-p.Total-own, p.Spare, p.Level-own)/2, p.Limit/32, 4*nodeBytes)
}

// Balance sets Level from what each stream holds. Just past the limit, only the largest are
// full. Were that all, each stream that stalls next could add as much again, so the level falls
// as the total goes on growing.
func (p *Pool) Balance(held []int64) {
	if p.crowded = p.Total >= p.Limit; p.Limit == 0 || len(held) == 0 {
		p.Level = 0
		return
	}
	level := min(slices.Max(held), levelFor(p.Limit, held, nil))
	overshoot := max(0, float64(p.Total)/float64(p.Limit)-1)
	p.Level = int64(float64(level) * max(1.0/16, 1-10*overshoot))
}

// Share returns the size to which a budget cuts the largest streams. least, if given, is how
// much of each cannot go. Under the budget, it is how far the largest may grow.
func Share(budget int64, sizes, least []int64) int64 {
	if len(sizes) == 0 {
		return budget
	}
	var total int64
	for _, size := range sizes {
		total += size
	}
	if total <= budget {
		return slices.Max(sizes) + budget - total
	}
	return max(nodeBytes, levelFor(budget, sizes, least))
}

// levelFor returns the highest level, to within 0.1% and erring high, at which the sizes fit a limit.
func levelFor(limit int64, sizes, least []int64) int64 {
	low, high := int64(0), limit
	for high-low > max(1, high/1024) {
		level, sum := low+(high-low)/2, int64(0)
		for i, size := range sizes {
			if least != nil && least[i] > level {
				sum += least[i]
			} else {
				sum += min(size, level)
			}
		}
		if sum > limit {
			high = level
		} else {
			low = level
		}
	}
	return high
}

// Pressure is how the shared limits stand, as one stream sees them. The zero Pressure is none.
type Pressure struct {
	Backlogs Pool  // of its node
	Sizes    Pool  // of its rule's streams
	Kept     Pool  // what cannot go of those
	Share    int64 // the size to which max_total_bytes cuts it
}

// A Weight is what one stream adds to the shared limits, in bytes.
type Weight struct {
	Backlog, Size int64
	Kept          int64 // of Size, what its share could not remove
}

// Least is how much of the stream cannot go. Its last node always stays.
func (w Weight) Least() int64 { return max(w.Kept, min(w.Size, nodeBytes)) }

// Exceeds reports whether a trim to a share might remove more of the stream.
func (w Weight) Exceeds(share int64) bool { return w.Size > max(share+2*nodeBytes, w.Kept) }

// near reports whether the limit may soon apply.
func (p Pool) near() bool { return p.Limit > 0 && p.Spare < p.Limit }

// weighs reports whether a backlog, given as an upper bound, counts toward max_total_backlog. One
// of a node or two may be only what "~" has left, and is worth counting only near the limit.
func (v *view) weighs(backlog int64) bool {
	unsized := v.Known&Size == 0 && v.WrittenSize == 0
	return backlog > 0 && v.Pressure.Backlogs.Limit > 0 && (unsized || v.Pressure.Backlogs.near() || backlog*max(v.WrittenSize, v.entrySize()) > 2*nodeBytes)
}

// weight takes the stream to have been trimmed, down to so many entries.
func (v *view) weight(left, backlog int64) (w Weight) {
	if bytes := backlog * v.entrySize(); (bytes > 2*nodeBytes || v.Pressure.Backlogs.near()) && v.Known&Size != 0 {
		w.Backlog = bytes
	}
	if v.MaxTotalBytes == 0 {
		return w
	}
	w.Size = v.Bytes
	if left < v.Len {
		w.Size = left * v.entrySize()
	}
	protected := v.floor != nil || v.Promises() || v.ArchiveDown != ""
	if protected && left > 1 && v.Pressure.Share > 0 && !v.Unconfirmed && (Weight{Size: w.Size}).Exceeds(v.Pressure.Share) {
		w.Kept = w.Size
	}
	return w
}

// press applies the shared limits to a stream's room. They only ever refuse.
func (v *view) press(room *Room, w Weight) {
	backlogs := v.Pressure.Backlogs
	if v.waived && backlogs.Default || v.protectsNothing() {
		backlogs = Pool{}
	}
	room.Step = min(backlogs.Step(w.Backlog), v.Pressure.Sizes.Step(w.Size))
	switch {
	case room.Full:
	case backlogs.Fills(w.Backlog) && !v.keepsUp(w.Backlog, backlogs):
		room.Full, room.Limit = true, TotalBacklogLimit
	case v.Pressure.Kept.Fills(w.Kept) && !v.keepsUp(w.Kept, v.Pressure.Kept):
		room.Full, room.Limit = true, TotalBytesLimit
	}
}

// keepsUp reports whether a small holding is only what an active group is about to read. Among
// thousands of smaller backlogs, that could be the largest.
func (v *view) keepsUp(held int64, in Pool) bool {
	const moment = 2 * time.Second
	if v.floor == nil || v.floor.Consumers == 0 || held > in.Limit/8 || !v.Has(Clock|Activity) {
		return false
	}
	oldest, dated := v.floor.Needs.Time()
	return v.floor.Needs == End || dated && v.Now.Sub(oldest) < moment && v.floor.Idle < moment
}

// Grew notes that a stream now holds so much. Until the next Balance, the level must not be left
// at what the largest held before.
func (p *Pool) Grew(own int64) {
	if !p.crowded {
		p.Level = max(p.Level, min(own, p.Limit))
	}
}
