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
	Group                 string // the one that the backlog stays for, if any
	Fits                  int64  // how many such entries the count and byte limits allow; 0 without them
	Weight                Weight
	Doubt                 string // why the stream cannot be held to its rule

	// What is still to be done:
	Drop     GuardedTrim // what when_full = "drop" and hard_max_age must remove
	Around   *Around
	Archive  Urgency     // Now means that writes should wait for it
	overflow GuardedTrim // of when_full alone
}

// BacklogBound returns max_backlog, or its default.
func (r *Rule) BacklogBound() Amount { return cmp.Or(r.MaxBacklog, defaultBacklog) }

// backlogLimit returns max_backlog, and how many of this stream's entries that is.
func (v *view) backlogLimit() (bound Amount, entries int64) {
	bound = v.BacklogBound()
	return bound, max(1, min(bound.Entries, bound.Bytes/v.entrySize()))
}

// Status judges a stream that was just trimmed. It asks for no more than it must: a stream that
// is within its cap costs nothing, and only a long backlog is counted.
func (s *Stream) Status() Status {
	r := s.Rule
	v, ok := s.view(r.limits())
	over := ok && (s.Len > v.fits() || v.expired != ID{})
	if over {
		v, ok = s.view(r.limits() | r.protection() | when(r.Archive != nil, Size))
	}
	if !ok {
		return Status{}
	}
	backlog, removable := v.mostBacklog(), int64(0)
	weighs := v.weighs(backlog)
	if _, limit := v.backlogLimit(); weighs || backlog >= min(nodeEntries, limit/2) || backlog > 0 && r.MaxBacklog.Entries == Unlimited {
		if v, ok = s.view(Size | when(!r.DropUnacked, Floor)); !ok {
			return Status{}
		}
		backlog = v.mostBacklog()
	}
	_, limit := v.backlogLimit()
	archives := r.Archives() && !r.Unconfirmed
	if 2*backlog > limit || weighs && (r.UsesAge() || r.Observe || backlog*v.entrySize() <= 2*nodeBytes) || archives && over {
		removable, backlog = v.excess()
	}

	status := Status{BacklogLimit: limit, Doubt: v.trouble()}
	if backlog > limit && v.drops() && !v.Unconfirmed && !v.unbounded && !v.Observe {
		status.overflow = v.drop(removable, backlog-limit)
	}
	status.Drop = status.overflow
	waiting := int64(0)
	if archives {
		status.Drop, status.Archive = GuardedTrim{}, v.archiveUrgency(removable, backlog)
		if v.ArchiveDown != "" {
			waiting = removable
		}
	}
	if erasure := v.erasure(); erasure != nil {
		status.Drop = v.guardedTrim(append(erasure, status.Drop.Cuts...))
	}

	left := v.Len
	if r.Observe || archives && v.ArchiveDown == "" {
		left -= removable
	}
	status.Weight = v.weight(left, backlog+waiting)
	if r.Observe {
		status.Weight.Size, status.Weight.Kept = v.weight(v.Len, 0).Size, 0
	}
	status.Room, status.Backlog = v.room(backlog+waiting, status.Weight), backlog+waiting
	if waiting > 0 && waiting >= backlog {
		status.awaitsArchive, status.why = true, "entries wait for the archive, which takes nothing: "+v.ArchiveDown
	}
	if backlog > 0 && (v.GoingAround || v.nearlyFull(backlog, status.Weight)) {
		status.Around = v.around()
	}
	if fits := v.fits(); fits < Unlimited {
		status.Fits = fits
	}
	if 2*status.Backlog <= limit && status.Backlog < nodeEntries && status.Weight.Backlog == 0 {
		status.Backlog = 0 // it may be only the rest of a node
	}
	if (status.Backlog > 0 || status.Full) && v.floor != nil && (waiting == 0 || waiting < backlog) {
		status.Group = v.floor.Name
	}
	return status
}

// archiveUrgency says how soon the archive must take the entries that may go. Later lets them gather into one file.
func (v *view) archiveUrgency(removable, backlog int64) Urgency {
	_, limit := v.backlogLimit()
	if backlog > limit && v.drops() {
		removable += backlog - limit
	}
	switch size := removable * v.entrySize(); {
	case removable == 0 && !v.anyAcknowledged():
		return NotDue
	case v.ArchiveDown != "":
		return Later
	case size >= mostWaiting || removable >= max(limit, leastSlack):
		return Now
	case 3*size >= mostWaiting || 2*removable >= max(limit, leastSlack):
		return Soon
	}
	return Later
}

// anyAcknowledged reports whether delete_acked lets the oldest entry go.
func (v *view) anyAcknowledged() bool {
	return v.DeleteAcked && v.hasReaders() && v.Len > v.MinLen && v.Has(Oldest) && v.First.Before(MinID(v.acknowledged(), v.promised))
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

// drops reports whether entries go at max_backlog. Those that min_age may cover never do, nor those that an archive cannot take.
func (v *view) drops() bool {
	return v.DropWhenFull && (v.MinAge == 0 || v.doubt == "") && v.ArchiveDown == ""
}

// drop first takes what no group needs, so that the audit does not call it lost.
func (v *view) drop(removable, lose int64) GuardedTrim {
	loss := v.cut(Cut{Before: End, Keep: v.Len - removable - lose, Most: lose, Loss: true})
	room := v.ownRoom(0)
	loss.Why = "the backlog was over max_backlog: " + room.Cause()
	if v.floor != nil {
		loss.Group = v.floor.Name
	}
	if v.doubt == "" && loss.Keep < v.fits() { // the count may be an estimate, but the age is not
		loss.Before = MinID(loss.Before, v.expired)
	}
	return v.guardedTrim([]Cut{v.cut(Cut{Before: loss.Before, Keep: v.Len - removable, Most: removable}), loss})
}

func (v *view) room(backlog int64, w Weight) Room {
	room := v.ownRoom(backlog)
	v.press(&room, w)
	return room
}

// ownRoom is the room under max_backlog.
func (v *view) ownRoom(backlog int64) Room {
	room := InDoubt
	room.Known, room.Left = true, Amount{v.Len, v.Bytes}
	undated := v.undatable()
	if v.floor != nil {
		room.group = &pin{Name: v.floor.Name, Needs: v.floor.Needs}
		if v.floor.Needs == End {
			room.group.Needs = v.floor.Delivered.Next()
		}
	}
	if undated && (v.fits() == Unlimited || !v.floorID().Before(v.promised)) {
		room.why = v.doubt + ", and they count as backlog"
	}
	if v.unbounded || v.DropUnacked && !undated && v.Archive == nil {
		return room
	}
	bound, limit := v.backlogLimit()
	room.Refuses = !v.drops()
	room.Full = room.Refuses && backlog >= limit
	// Writes add to the backlog only past a count or byte limit, and never what min_age covers.
	seen, headroom := v.Known != 0, int64(0)
	switch fits := v.fits(); {
	case fits < Unlimited && (undated || !seen || v.Archive != nil || v.MinAge == 0 || v.floorID().Before(v.promised)):
		headroom = max(0, fits-v.Len)
	case seen && !undated && v.Archive == nil:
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

// A Limit is one that makes a stream full.
type Limit uint8

// The limits.
const (
	BacklogLimit Limit = iota
	TotalBacklogLimit
	TotalBytesLimit
)

func (l Limit) String() string {
	return [...]string{"max_backlog", "max_total_backlog", "max_total_bytes"}[l]
}

// Reached says how a stream has come to the limit.
func (l Limit) Reached() string {
	return [...]string{
		"the backlog is at max_backlog",
		"this is among the largest backlogs, and together they are at max_total_backlog",
		"this is among the rule's largest streams, and together they are at max_total_bytes",
	}[l]
}

// RefuseFull refuses writes for want of room. It quotes Redis's sentence, since some clients take any other error for success.
func (r *Rule) RefuseFull(stream Name, room *Room) Refusal {
	cure := "remove them with: " + Operate("purge", stream.DB, stream.Key)
	switch {
	case room.awaitsArchive:
		cure = "writes resume when it is back"
	case room.group != nil && room.why == "":
		cure = "let it catch up, or free the stream with: " + Operate("release", stream.DB, stream.Key, room.group.Name)
	}
	return Refusal{ReasonFull, "STREAMFULL " + r.title() + ": " + room.Limit.Reached() + ", which is to a stream what " +
		`"OOM command not allowed when used memory > 'maxmemory'" is to Redis; ` + room.Cause() + "; " + cure}
}

// Cause says what keeps the backlog.
func (r *Room) Cause() string {
	if r.group != nil && r.why == "" {
		return fmt.Sprintf("group %s still needs entries from %s on", Quote(r.group.Name), r.group.Needs) + r.group.lacking
	}
	return cmp.Or(r.why, "min_len or min_age promises its entries")
}

// CannotGoAround notes, for refusals, that an Around was denied.
func (r *Room) CannotGoAround() {
	if r.group != nil {
		r.group.lacking = ", and streamguard's own user lacks +xdel to remove the acknowledged entries behind that one"
	}
}

// Troubles is the facts that a Status needs to tell of all that is wrong with a stream.
func (r *Rule) Troubles() Facts { return when(r.Guards(SetsExpiry), TTL|r.protection()) }

// trouble says what keeps the stream from being held to its rule, or returns "".
func (v *view) trouble() string {
	switch {
	case v.doubt != "":
		return v.doubt
	case v.TTL > 0 && v.Guards(SetsExpiry) && (v.floor != nil || v.Promises() || v.Archive != nil):
		return "the stream has a TTL, which will take its protected entries; remove it with PERSIST"
	case v.outgrown() != "":
		return v.outgrown() + " keeps more than the limits allow, so they do not bound the stream; shorten the promise, raise the limit, or add an archive in its place"
	case v.MaxBytes > 0 && v.Overhead > v.MaxBytes/2:
		return fmt.Sprintf("consumers and pending lists take about %s, which no trim frees and max_bytes does not count; "+
			"acknowledge what is pending, and remove idle consumers or set consumer_ttl", humanize.SIWithDigits(float64(v.Overhead), 0, "B"))
	}
	return ""
}

// outgrown names the promise that keeps the stream well over a count or byte limit, or returns "".
func (v *view) outgrown() string {
	fits := v.fits()
	most := fits + max(fits/10, min(nodeEntries, 2*nodeBytes/v.entrySize()))
	switch {
	case v.Len <= most || fits == 0:
	case v.MinLen > most:
		return "min_len"
	case v.MinAge > 0 && v.Len-v.CountOlder(v.promised).Most > most:
		return "min_age"
	}
	return ""
}
