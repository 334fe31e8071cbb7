package rules

import "time"

// Injects reports whether every XADD carries the rule's MAXLEN. That trim cannot see a group
// that was made a moment ago, so it is only for a rule that protects nothing.
func (r *Rule) Injects() bool { return r.MaxLen > 0 && r.protectsNothing() && !r.Unconfirmed }

// InjectionSuffices reports whether the injected MAXLEN is all that the rule's streams need after writes.
func (r *Rule) InjectionSuffices() bool {
	return r.Injects() && !r.Exact && r.MaxAge == 0 && r.MaxBytes == 0 && r.MaxTotalBytes == 0 && !r.DeleteAcked && r.MaxTrim >= nodeEntries
}

// Rewrite replaces an XADD's own clause with the one to send, which a server rejects if it
// would reject the client's. LIMIT is always given, since its default grows with the server's nodes.
func (r *Rule) Rewrite(t *Trim) {
	*t = Trim{Refs: t.Refs}
	if r.Injects() {
		t.By, t.Approx, t.Len, t.HasLimit, t.Limit = ByLen, true, r.MaxLen, true, r.MaxTrim
		if t.Refs == Acked { // it would rescan a backlog on every write
			t.Refs = KeepRef
		}
	}
}

// Honours reports whether a client's own clause counts beside the rule's limits, so that the
// guarded trim must apply it.
func (r *Rule) Honours(own *Trim, now time.Time) bool {
	tighter := own.By == ByID || r.MaxLen == 0 || own.Len < r.MaxLen
	return own.By != NoTrim && (r.Unconfirmed || r.AllowTrim && tighter) && own.impossible(now) == ""
}

// A Room is what the last trim left of a stream, and what that allows the XADDs that follow.
type Room struct {
	Known bool
	Left  Amount
	Free  Amount // what can be added before the backlog might reach max_backlog
	Slack Amount // how far past that concurrent writes may run before they wait
	Turn  Amount // how much may be added without a look at what other proxies have added
	Step  int64  // how many bytes may be added without a look at the limits that streams share
	// Refuses means that writes are refused at max_backlog, and Full that they are now, for Limit.
	Refuses, Full bool
	Limit         Limit
	// What keeps a backlog: a group, or else why.
	awaitsArchive bool
	group         *pin
	why           string
}

// MayPile reports whether writes may add to a backlog.
func (r *Room) MayPile() bool { return !r.Full && (r.group != nil || !r.Known || r.why != "") }

// A pin is a group, with the entry that it needs.
type pin struct {
	Name    string
	Needs   ID
	lacking string
}

// InDoubt is the room after a look-up that failed: writes pass.
var InDoubt = Room{Free: boundless, Turn: boundless, Step: Unlimited}

var boundless = Amount{Unlimited, Unlimited}

var unseen Stream // never changed

// Unseen returns the room of a stream that is not known to be near max_backlog. step is the
// lowest Step of any node's backlogs.
func (r *Rule) Unseen(step int64) Room {
	v := view{Rule: r, Stream: &unseen}
	room := v.ownRoom(0)
	room.Known, room.Step = false, min(step, Pool{Limit: r.MaxTotalBytes, Total: r.MaxTotalBytes}.Step(0))
	return room
}

// An Admission is what becomes of writes.
type Admission uint8

// The admissions.
const (
	Admit Admission = iota
	LookFirst
	RefuseAsFull
)

// mostLooks is how many look-ups one write waits for.
const mostLooks = 3

// Admission decides writes that follow others since the look-up. alone says that those have
// all run, and looks is how many look-ups these have waited for.
func (r *Room) Admission(since, writes Amount, alone bool, looks int) Admission {
	total, most := since.Plus(writes), r.Free.Plus(r.Slack)
	switch {
	case r.Full:
		return RefuseAsFull
	case looks == 0 && (total.exceeds(r.Turn) || since.Bytes > r.Step):
		return LookFirst
	case looks == 0 && alone && r.Refuses && (total.Entries > r.Free.Entries || total.Bytes > r.Free.Bytes):
		return LookFirst // a lone producer can be stopped exactly at the limit
	case !total.exceeds(most):
		return Admit
	case looks > 0 && writes.exceeds(most) && r.Refuses && (r.group != nil || r.why != ""):
		return RefuseAsFull // a transaction, whose writes no look-up will see before they all run
	case looks < mostLooks && !writes.exceeds(most) || looks == 0:
		return LookFirst
	}
	return Admit
}

func (a Amount) exceeds(most Amount) bool {
	return a.Entries > most.Entries || a.Bytes > most.Bytes && a.Entries > leastSlack
}

// An Urgency is how soon a stream needs its guarded trim.
type Urgency uint8

// The urgencies.
const (
	NotDue Urgency = iota
	Later          // within a second
	Soon
	Now // a client is waiting
)

// Urgency says when the trim must follow the writes since the last one.
func (r *Rule) Urgency(room *Room, since Amount) Urgency {
	twice := since.Plus(since)
	switch {
	case twice.exceeds(room.Turn) || twice.Bytes > room.Step || twice.exceeds(room.Free.Plus(room.Slack)):
		return Soon // so that writes need not wait for it
	case r.Archive != nil && 6*since.Bytes > mostWaiting:
		return Soon
	case r.Archive == nil && r.PastCap(room, since) && (r.MaxLen == 0 || room.Left.Entries-r.MaxLen < nodeEntries) && !r.overBytes(room.Left.Bytes):
		return Soon // unless the last trim was held back, as the next is likely to be
	case !room.Known || r.MaxAge > 0 || r.DeleteAcked || since.Entries >= nodeEntries || r.PastCap(room, since):
		return Later
	case r.MaxTotalBytes > 0 && since.Bytes >= nodeBytes, r.Archive != nil && r.MaxBytes > 0:
		return Later
	case r.Archive != nil && r.MaxLen > 0 && room.Left.Entries+since.Entries > r.MaxLen:
		return Later
	case r.MaxLen > 0 && room.Left.Entries+since.Entries > r.MaxLen+r.over():
		return Later // the rule removes nothing, but the backlog grows
	}
	return NotDue
}

// PastCap reports whether writes have taken a stream a node past max_len or max_bytes, so that a trim is due.
func (r *Rule) PastCap(room *Room, since Amount) bool {
	if since.Entries == 0 || r.Observe || r.Unconfirmed {
		return false
	}
	over := room.Left.Entries + since.Entries - r.MaxLen
	return r.MaxLen > 0 && (over > r.over() || over*(since.Bytes/since.Entries) >= nodeBytes) || r.overBytes(room.Left.Bytes+since.Bytes)
}

// overBytes allows a large stream more than a node, since measuring it takes Redis a while.
func (r *Rule) overBytes(size int64) bool {
	return r.MaxBytes > 0 && size-r.MaxBytes >= max(nodeBytes, r.MaxBytes/256)
}

// A Use is what a command or a transaction does to one governed stream, as far as the proxy's
// other clients are concerned.
type Use struct {
	Name
	Rule    *Rule
	Writes  Amount
	Own     *ClientTrim // for the guarded trim, if Redis accepts the commands
	Changes bool        // it may change what is protected
	// While a removal is judged and sent, it holds other clients' changes and writes back.
	PausesChanges, PausesWrites bool
}
