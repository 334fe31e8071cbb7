package rules

import (
	"cmp"
	"slices"
)

// defaultBacklog is max_backlog where the config gives none.
var defaultBacklog = Amount{Entries: 1_000_000, Bytes: 1 << 30}

// A proxy may overshoot max_backlog by 10% or 1,000 entries. Half of that is given to
// writes as slack; the rest covers those admitted while a look-up is under way.
const (
	slackShare = 20
	leastSlack = 500
)

// backlogLimit returns max_backlog, and how many of this stream's entries that is.
func (v *view) backlogLimit() (bound Amount, entries int64) {
	bound = cmp.Or(v.MaxBacklog, defaultBacklog)
	return bound, max(1, min(bound.Entries, bound.Bytes/v.entrySize()))
}

// Left returns the backlog once p's cuts have removed so many entries, its limit, and the
// group that it stays for. What may only be the rest of a node counts as none.
func (p *Plan) Left(removed int64) (backlog, limit int64, pin string) {
	if backlog = p.Backlog; 2*backlog <= p.BacklogLimit {
		if backlog -= removed; backlog < nodeEntries {
			return 0, p.BacklogLimit, ""
		}
	}
	if p.Permit.Floor != nil {
		pin = p.Permit.Floor.Name
	}
	return min(backlog, max(0, p.Permit.Len-removed)), p.BacklogLimit, pin
}

// Harsh reports whether p refuses writes or loses entries, which it must not do on a
// backlog that was overcounted.
func (p *Plan) Harsh() bool {
	return p.Permit.Full || slices.ContainsFunc(p.Cuts, func(c Cut) bool { return c.Loss })
}

// Discount allows for a backlog that may be n entries smaller than counted. It reports
// false if that is so many that it must be counted afresh.
func (p *Plan) Discount(n int64) bool {
	for i := range p.Cuts {
		if c := &p.Cuts[i]; c.Loss {
			c.Keep += n
		}
	}
	return n <= p.Permit.Len/100
}

// boundBacklog adds to p what keeps the backlog within max_backlog.
func (v *view) boundBacklog(p *Plan, keep int64, met bool) {
	permit := &p.Permit
	permit.Room = InDoubt.Room
	if v.DropUnacked {
		return
	}
	bound, limit := v.backlogLimit()
	size := v.entrySize()
	removable, backlog := v.backlog(keep, limit)

	if v.MaxBacklog == (Amount{}) && 2*backlog > limit {
		if !met {
			p.History.Allowance = 2 * backlog
		}
		limit = max(limit, p.History.Allowance)
		bound = Amount{max(bound.Entries, limit), max(bound.Bytes, limit*size)}
	} else {
		p.History.Allowance = 0
	}

	p.Backlog, p.BacklogLimit = backlog, limit
	if floor := v.floor; backlog >= limit {
		permit.Floor = v.pin()
	} else if v.pinned {
		permit.Floor = &floor
	}
	permit.Full = backlog >= limit && !v.DropWhenFull
	permit.Slack = Amount{max(leastSlack, limit/slackShare), bound.Bytes / slackShare}
	// Writes push entries into the backlog only past a count or byte limit, and never
	// those that min_age covers.
	if fits := v.fits(); fits < Unlimited && (v.MinAge == 0 || v.floor.Needs.Before(v.promised)) {
		held := min(backlog, limit) - max(0, max(fits, keep)-v.Len)
		permit.Room = bound.Minus(Amount{held, max(held, -Unlimited/size) * size})
	}
	// The loss waits until the other cuts have taken what no group needs.
	if over := backlog - limit; v.DropWhenFull && over > 0 && removable < nodeEntries {
		lose := removable + over
		p.Cuts = []Cut{{Before: v.promised, Keep: v.Len - lose, Most: min(lose, v.MaxTrim), Loss: true}}
		if removable > 0 {
			p.Cuts = append([]Cut{{Before: v.promised, Keep: v.Len - removable, Most: min(removable, v.MaxTrim)}}, p.Cuts...)
		}
	}
}

// backlog is excess, but spares the walk where an upper bound is far enough under limit.
func (v *view) backlog(keep, limit int64) (removable, backlog int64) {
	if !v.pinned || !v.floor.Needs.Before(v.promised) {
		return 0, 0
	}
	most := v.Len - v.fits()
	if v.floor.Needs.Before(v.expired) {
		most = v.Len
	}
	if most = min(most, v.Len-keep); 2*most <= limit {
		return 0, max(0, most)
	}
	return v.excess(keep)
}
