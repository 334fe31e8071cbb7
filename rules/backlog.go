package rules

import (
	"cmp"
	"fmt"

	"github.com/dustin/go-humanize"
)

// defaultBacklog is max_backlog where the config gives none.
var defaultBacklog = Amount{Entries: 1_000_000, Bytes: 1 << 30}

// A proxy may overshoot max_backlog by 10% or 1,000 entries. Half of that is given to
// writes as slack; the rest covers those admitted while a look-up is under way.
const (
	slackShare = 20
	leastSlack = 500
)

// A Status is how a stream stands once the guarded trim has taken what it may.
type Status struct {
	Room
	// Backlog is an upper bound under half of BacklogLimit. From there up it is counted.
	Backlog, BacklogLimit int64
	Group                 string      // the one that the backlog stays for, if any
	Fits                  int64       // how many such entries the count and byte limits allow; 0 without them
	Drop                  GuardedTrim // what when_full = "drop" must remove
	Doubt                 string      // why the stream cannot be held to its rule
}

// backlogLimit returns max_backlog, and how many of this stream's entries that is.
func (v *view) backlogLimit() (bound Amount, entries int64) {
	bound = cmp.Or(v.MaxBacklog, defaultBacklog)
	return bound, max(1, min(bound.Entries, bound.Bytes/v.entrySize()))
}

// Status judges a stream that was just trimmed. It asks for no more than it must: a stream that
// is within its cap costs nothing, and only a long backlog is counted.
func (s *Stream) Status() Status {
	r := s.Rule
	v, ok := s.view(r.limits())
	if ok && (s.Len > v.fits() || v.expired != ID{}) {
		v, ok = s.view(r.limits() | r.protection())
	}
	if !ok {
		return Status{}
	}
	backlog, removable := v.mostBacklog(), int64(0)
	if _, limit := v.backlogLimit(); backlog >= min(nodeEntries, limit/2) || backlog > 0 && r.MaxBacklog.Entries == Unlimited {
		if v, ok = s.view(Size | when(!r.DropUnacked, Floor)); !ok {
			return Status{}
		}
		backlog = v.mostBacklog()
	}
	_, limit := v.backlogLimit()
	if 2*backlog > limit {
		removable, backlog = v.excess()
	}

	status := Status{Room: v.room(backlog), Backlog: backlog, BacklogLimit: limit, Doubt: v.trouble()}
	if fits := v.fits(); fits < Unlimited {
		status.Fits = fits
	}
	if 2*backlog <= limit && backlog < nodeEntries {
		status.Backlog = 0 // it may be only the rest of a node
	}
	if status.Backlog > 0 && v.floor != nil {
		status.Group = v.floor.Name
	}
	if backlog > limit && v.drops() && !v.Unconfirmed && !v.unbounded && !v.Observe {
		status.Drop = v.drop(removable, backlog-limit)
	}
	return status
}

// mostBacklog is an upper bound that takes no counting.
func (v *view) mostBacklog() int64 {
	most := v.Len - v.fits()
	switch {
	case v.undatable():
		if v.fits() == Unlimited {
			return v.Len
		}
	case !v.floorID().Before(v.promised):
		return 0
	}
	if v.floorID().Before(v.expired) {
		most = v.Len
	}
	return max(0, min(most, v.Len-v.MinLen))
}

// drops reports whether entries go at max_backlog. Those that min_age may cover never do.
func (v *view) drops() bool { return v.DropWhenFull && (v.MinAge == 0 || v.doubt == "") }

// drop first takes what no group needs, so that the audit does not call it lost.
func (v *view) drop(removable, lose int64) GuardedTrim {
	loss := v.cut(Cut{Before: End, Keep: v.Len - removable - lose, Most: lose, Loss: true})
	if v.doubt == "" && loss.Keep < v.fits() { // the count may be an estimate, but the age is not
		loss.Before = earlier(loss.Before, v.expired)
	}
	return v.guardedTrim([]Cut{v.cut(Cut{Before: loss.Before, Keep: v.Len - removable, Most: removable}), loss})
}

func (v *view) room(backlog int64) Room {
	room := InDoubt
	room.Known, room.Left = true, Amount{v.Len, v.Bytes}
	undated := v.undatable()
	if v.unbounded || v.DropUnacked && !undated {
		return room
	}
	bound, limit := v.backlogLimit()
	room.Refuses = !v.drops()
	room.Full = room.Refuses && backlog >= limit
	if v.floor != nil {
		room.group = &Group{Name: v.floor.Name, Needs: v.floor.Needs}
		if v.floor.Needs == End {
			room.group.Needs = v.floor.Delivered.Next()
		}
	}
	if undated && (v.fits() == Unlimited || !v.floorID().Before(v.promised)) {
		room.undated = v.doubt
	}
	// Writes add to the backlog only past a count or byte limit, and never what min_age covers.
	seen, headroom := v.Known != 0, int64(0)
	switch fits := v.fits(); {
	case fits < Unlimited && (undated || !seen || v.MinAge == 0 || v.floorID().Before(v.promised)):
		headroom = max(0, fits-v.Len)
	case seen && !undated:
		return room
	}
	held := min(backlog, limit)
	room.Free = bound.Minus(Amount{held - headroom, held * v.entrySize()})
	room.Slack = Amount{max(leastSlack, limit/slackShare), bound.Bytes / slackShare}
	if v.floor != nil || undated || v.Known&Groups == 0 {
		room.Turn = room.Slack.Plus(room.Slack)
	}
	if seen { // sixteen proxies can share what is left under the cap
		room.Turn.Entries = max(room.Turn.Entries, headroom/16)
	}
	return room
}

// RefuseFull refuses writes for want of room. It quotes Redis's sentence, since some clients take any other error for success.
func (r *Rule) RefuseFull(stream Name, room *Room) Refusal {
	cure := "remove them with: " + operate("purge", stream.DB, stream.Key)
	if room.group != nil && room.undated == "" {
		cure = "let it catch up, or free the stream with: " + operate("release", stream.DB, stream.Key, room.group.Name)
	}
	return Refusal{ReasonFull, "STREAMFULL rule " + Quote(r.Name) + ": the backlog is at max_backlog, which is to a stream what " +
		`"OOM command not allowed when used memory > 'maxmemory'" is to Redis; ` + room.Cause() + "; " + cure}
}

// Cause says what keeps the backlog.
func (r *Room) Cause() string {
	if r.group != nil && r.undated == "" {
		return fmt.Sprintf("group %s still needs entries from %s on", Quote(r.group.Name), r.group.Needs)
	}
	return r.undated + ", and they count as backlog"
}

// Troubles is the facts that a Status needs to tell of all that is wrong with a stream.
func (r *Rule) Troubles() Facts { return when(r.Guards(SetsExpiry), TTL|r.protection()) }

// trouble says what keeps the stream from being held to its rule, or returns "".
func (v *view) trouble() string {
	switch {
	case v.doubt != "":
		return v.doubt
	case v.TTL > 0 && v.Guards(SetsExpiry) && (v.floor != nil || v.Promises()):
		return "the stream has a TTL, which will take its protected entries; remove it with PERSIST"
	case v.MaxBytes > 0 && v.Overhead > v.MaxBytes/2:
		return fmt.Sprintf("consumers and pending lists take about %s, which no trim frees and max_bytes does not count; "+
			"acknowledge what is pending, and remove idle consumers or set consumer_ttl", humanize.SIWithDigits(float64(v.Overhead), 0, "B"))
	}
	return ""
}
