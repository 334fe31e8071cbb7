package rules

import (
	"slices"
	"time"
)

// A Name is where a stream is.
type Name struct {
	DB  int
	Key string
}

// Facts names the parts of a Stream that are looked up separately.
type Facts uint32

// The facts, each with the fields that it fills in.
const (
	Kind     Facts = 1 << iota // Exists
	Length                     // Len
	Clock                      // Now and Skew
	TTL                        // TTL
	Groups                     // Groups, where Needs may be older than what a group really needs
	Floor                      // Groups and Len afresh, where Needs is an entry or End
	Size                       // Bytes and Overhead
	HeadSize                   // HeadSize
	Dates                      // First, FirstDated and Ahead
	Oldest                     // First, exactly
	Newest                     // Last
	Named                      // Present and each group's Holds, for IDs
	Consumer                   // ConsumerHolds
	Ends                       // First, Last, LastID, Deleted and Added, with Len
	Tallied                    // Moved; ask for it together with Ends
	Activity                   // each group's Idle
	Gone                       // each group's Gone
	Noted                      // Notes
	Readers                    // SinceGroupRead
)

// A Stream is what is known of one key. A key that holds no stream is an empty one.
//
// A function of this package that lacks a fact or a count notes that here. Its result is then
// void: while Incomplete reports true, look the stream up and call the function again.
type Stream struct {
	Name
	Rule *Rule
	// Err, once set, means that a look-up failed and that no fact may be relied on.
	Err           error
	Known, Wanted Facts
	Uncounted     []ID // wanted in Older

	// What the caller gives the look-up:
	IDs             []ID                   // the entries that a command names
	Group, Consumer string                 // the consumer that it names
	Acks            map[string]map[ID]bool // by group: what will be acknowledged along with it
	Destroyed       []string               // groups that will be gone before it runs
	Growing         bool                   // entries will be added before it runs
	CountUpTo       int64                  // counts are exact up to here, and estimates past it
	AllGroups       bool                   // Needs is wanted of groups that get no protection too

	// What the caller knows of its surroundings:
	Pressure    Pressure
	WrittenSize int64  // of each of the latest entries, roughly
	Large       bool   // its entries are too large to fetch for their IDs
	GoingAround bool   // an Around is under way
	ArchiveDown string // why the archive takes nothing

	Exists          bool
	Len             int64
	Now             time.Time     // by Redis's clock
	Skew            time.Duration // how far the proxy's clock is from it
	TTL             time.Duration // 0: none
	Groups          []Group
	Bytes, Overhead int64 // of the entries; of consumers and pending lists, which no trim frees
	HeadSize        int64 // of each of the oldest entries
	First           ID    // no entry is older
	FirstDated      ID    // no entry that bears a time is older
	Ahead           bool  // there is an entry from the future
	Last            ID
	LastID, Deleted ID    // the newest that was ever added; that XDEL removed
	Added           int64 // ever. Before 7.0, this and Deleted are zero.
	Moved           Count // to the archive, as its mark counts them
	Notes           Notes
	SinceGroupRead  time.Duration // on the whole server; 0 if a read is blocked, or that is not known
	Present         map[ID]bool
	ConsumerHolds   ID           // the oldest that is pending with it, or End
	Older           map[ID]Count // how many entries are older than an ID
}

// A Group is a consumer group, with the oldest ID that it has yet to read or acknowledge.
type Group struct {
	Name               string
	Needs              ID
	Delivered          ID // it has read up to here
	Pending, Consumers int64
	OldestPending      ID            // whether or not its entry is there; or End
	Idle               time.Duration // its most recent consumer's; Forever if it has none
	GoneFrom           ID            // where the caller wants Gone counted from
	Gone               int64         // pending IDs that are older than every entry
	Read, Lag          int64         // as Redis reports them, which can be wrong: never remove by them
	Holds              map[ID]bool   // which of the stream's IDs are pending
}

// A Count is a number of entries. It is an estimate where its two ends differ.
type Count struct{ Least, Most int64 }

// Incomplete reports whether the stream must be looked up.
func (s *Stream) Incomplete() bool {
	return s.Err == nil && (s.Wanted&^s.Known != 0 || len(s.Uncounted) > 0)
}

// Has reports whether the facts are known, and asks for them if not.
func (s *Stream) Has(facts Facts) bool {
	s.Wanted |= facts
	return s.Known&facts == facts
}

// CountOlder returns how many entries are older than id, and asks for that if it is not known.
func (s *Stream) CountOlder(id ID) Count {
	count, known := s.Older[id]
	switch {
	case known:
		return count
	case s.Len == 0 || !s.First.Before(id):
		return Count{}
	case id == End:
		return Count{s.Len, s.Len}
	case !slices.Contains(s.Uncounted, id):
		s.Uncounted = append(s.Uncounted, id)
	}
	return Count{0, s.Len}
}

// Trimmed notes that a trim has left so many entries.
func (s *Stream) Trimmed(left int64) {
	const stale = Size | HeadSize | Floor | Oldest
	s.Len, s.Older, s.Known, s.Wanted = left, nil, s.Known&^stale, s.Wanted&^stale
}

// maxSkew is how far two clocks may disagree before neither is trusted.
const maxSkew = 2 * time.Minute

// Horizon tells a look-up which entries the Dates depend on: those older than past, and those
// from future on. No other need be fetched, which matters where entries are large.
func (s *Stream) Horizon() (past, future ID) {
	past = FirstDated
	if expired := IDAt(s.Now.Add(-s.Rule.MaxAge)); s.Rule.MaxAge > 0 && past.Before(expired) {
		past = expired
	}
	return past, IDAt(s.Now.Add(maxSkew))
}

// Skewed reports whether Redis's clock and the proxy's differ by so much that no entry can be dated.
func Skewed(by time.Duration) bool { return by.Abs() > maxSkew }
