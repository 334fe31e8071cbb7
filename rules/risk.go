package rules

import (
	"bytes"
	"math"
	"strings"
	"time"
)

// A Harm is what a command may do to a stream.
type Harm uint16

// The harms.
const (
	TakesKey     Harm = 1 << iota // removes or overwrites the key
	Stores                        // with TakesKey: also when it replies 0
	SetsExpiry                    // removes it later
	BringsStream                  // may put a stream there, with its groups
	BringsExpiry                  // puts a stream there that will expire
	MovesGroup                    // changes what a group needs
	DropsPending                  // forgets a consumer's pending entries
	TakesEntries                  // removes the entries that it names
	TrimsEntries                  // removes the oldest entries
	TakesDB                       // removes or displaces whole databases
)

// A Span is the arguments of a command, From up to To, that name keys at risk.
type Span struct {
	Harm           Harm
	From, To, Step int
	DB             int // where they are, or AnyDB for the client's database
}

// A Risk says which arguments of a command are at risk.
type Risk struct {
	Least int // with fewer words than this, Redis rejects the command
	Spans []Finder
	// Parsed is set in place of Spans for a command with a grammar and a verdict of its own.
	Parsed Harm
	// odd returns the index of a word that no server takes, or 0.
	odd func(args [][]byte) int
}

func keys(least int, spans ...Finder) Risk { return Risk{Least: least, Spans: spans} }

// exactly is keys, for a command that takes no further word.
func exactly(words int, spans ...Finder) Risk {
	return Risk{Least: words, Spans: spans, odd: func(args [][]byte) int {
		if len(args) > words {
			return words
		}
		return 0
	}}
}

// FlawIn returns what is plainly wrong with a command.
func (r *Risk) FlawIn(args [][]byte) Flaw {
	if r.odd == nil {
		return Flaw{}
	}
	i := r.odd(args)
	return Flaw{i > 0, i}
}

func oddSetOption(args [][]byte) int {
	for i := 3; i < len(args); i++ {
		if Has(args[i:i+1], "EX", "PX", "EXAT", "PXAT") && i+1 < len(args) {
			i++
			if _, ok := ParseInt(args[i]); !ok {
				return i
			}
		} else if !Has(args[i:i+1], "XX", "KEEPTTL") {
			return i
		}
	}
	return 0
}

// A Finder returns a span of a command that has at least Risk.Least words.
type Finder func(args [][]byte, now time.Time) Span

// risks classes every write command. COMMAND INFO cannot: it calls SET and EXPIRE plain
// updates, and names the wrong key for a repeated STORE.
var risks = map[string]Risk{
	"XADD":         {Least: 5, Parsed: TrimsEntries},
	"XTRIM":        {Least: 4, Parsed: TrimsEntries},
	"XDEL":         {Least: 3, Parsed: TakesEntries},
	"XDELEX":       {Least: 5, Parsed: TakesEntries},
	"XACKDEL":      {Least: 6, Parsed: TakesEntries},
	"XGROUP":       keys(4, at(2, MovesGroup).sub("CREATE", "SETID", "DESTROY"), at(2, DropsPending).sub("DELCONSUMER")),
	"XSETID":       keys(3, at(1, MovesGroup)),
	"XCLAIM XNACK": keys(6, at(1, MovesGroup).when(4, "FORCE", "LASTID")),

	"DEL UNLINK": keys(2, each(1, 1)),
	"DELEX":      keys(2, at(1, TakesKey).unless(2, "IFEQ", "IFNE", "IFDEQ", "IFDNE")),
	"RENAME":     exactly(3, at(1, TakesKey), at(2, TakesKey|BringsStream)),
	"RENAMENX":   exactly(3, at(1, TakesKey), at(2, BringsStream)),
	"MOVE":       keys(3, at(1, TakesKey), moveTarget),
	"COPY":       keys(3, copyTarget),
	"MIGRATE":    keys(6, migrated),

	"FLUSHDB FLUSHALL SWAPDB": {Least: 1, Parsed: TakesDB},

	"RESTORE RESTORE-ASKING": keys(4, restored),

	"EXPIRE PEXPIRE": keys(3, expiry(func(time.Time) int64 { return 0 })),
	"EXPIREAT":       keys(3, expiry(time.Time.Unix)),
	"PEXPIREAT":      keys(3, expiry(time.Time.UnixMilli)),

	"SET":          {Least: 3, odd: oddSetOption, Spans: []Finder{at(1, TakesKey).unless(3, "NX", "GET", "IFEQ", "IFNE", "IFDEQ", "IFDNE")}},
	"SETEX PSETEX": exactly(4, at(1, TakesKey)),
	"MSET":         keys(3, each(1, 2)),
	"MSETEX":       keys(4, counted),
	"BITOP":        keys(4, at(2, TakesKey|Stores)),

	"SUNIONSTORE SINTERSTORE SDIFFSTORE":                            keys(3, at(1, TakesKey|Stores)),
	"ZUNIONSTORE ZINTERSTORE ZDIFFSTORE ZRANGESTORE GEOSEARCHSTORE": keys(4, at(1, TakesKey|Stores)),
	"SORT GEORADIUS GEORADIUSBYMEMBER":                              keys(4, stored),

	// These fail on a stream, or leave its entries as they are.
	`APPEND DECR DECRBY DELIFEQ GETDEL GETEX GETSET INCR INCRBY INCRBYFLOAT INCREX MSETNX SETNX SETRANGE
	BITFIELD SETBIT PERSIST PFADD PFDEBUG PFMERGE GEOADD ARDEL ARDELRANGE ARINSERT ARMSET ARRING ARSEEK ARSET
	HDEL HEXPIRE HEXPIREAT HGETDEL HGETEX HINCRBY HINCRBYFLOAT HMSET HPERSIST HPEXPIRE HPEXPIREAT HSET HSETEX HSETNX
	BLMOVE BLMPOP BLPOP BRPOP BRPOPLPUSH LINSERT LMOVE LMPOP LPOP LPUSH LPUSHX LREM LSET LTRIM RPOP RPOPLPUSH RPUSH RPUSHX
	SADD SMOVE SPOP SREM BZMPOP BZPOPMAX BZPOPMIN ZADD ZINCRBY ZMPOP ZPOPMAX ZPOPMIN ZREM
	ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE XACK XAUTOCLAIM XCFGSET XIDMPRECORD XREADGROUP`: {},
	// These load code, or remove only keys that a node has handed over. CLUSTER FLUSHSLOT counts as FLUSHALL.
	"FUNCTION CLUSTER TRIMSLOTS": {},
}

// Risks returns the table of write commands, by name in upper case.
func Risks() map[string]Risk {
	byName := map[string]Risk{}
	for names, risk := range risks {
		for name := range strings.FieldsSeq(names) {
			byName[name] = risk
		}
	}
	return byName
}

// Has reports whether any of words is one of the option names.
func Has(words [][]byte, names ...string) bool {
	for _, word := range words {
		for _, name := range names {
			if Is(word, name) {
				return true
			}
		}
	}
	return false
}

func one(i int, harm Harm) Span { return Span{harm, i, i + 1, 1, AnyDB} }

func at(i int, harm Harm) Finder {
	return func([][]byte, time.Time) Span { return one(i, harm) }
}

func each(from, step int) Finder {
	return func(args [][]byte, _ time.Time) Span { return Span{TakesKey, from, len(args), step, AnyDB} }
}

func (f Finder) only(applies func(args [][]byte) bool) Finder {
	return func(args [][]byte, now time.Time) Span {
		if applies(args) {
			return f(args, now)
		}
		return Span{}
	}
}

func (f Finder) sub(names ...string) Finder {
	return f.only(func(args [][]byte) bool { return Has(args[1:2], names...) })
}

// when applies f if one of the options is given, from argument i on.
func (f Finder) when(i int, options ...string) Finder {
	return f.only(func(args [][]byte) bool { return Has(args[i:], options...) })
}

func (f Finder) unless(i int, options ...string) Finder {
	return f.only(func(args [][]byte) bool { return !Has(args[i:], options...) })
}

// expiry finds an expiry whose time is past once it is at most zero(now). That one is a DEL.
func expiry(zero func(now time.Time) int64) Finder {
	return func(args [][]byte, now time.Time) Span {
		switch when, ok := ParseInt(args[2]); {
		case !ok:
			return Span{}
		case when <= zero(now):
			return one(1, TakesKey)
		}
		return one(1, SetsExpiry)
	}
}

// ParseDB reads a database's number.
func ParseDB(word []byte) (int, bool) {
	n, ok := ParseInt(word)
	return int(n), ok && 0 <= n && n <= math.MaxInt32
}

func inDB(s Span, word []byte) Span {
	var ok bool
	if s.DB, ok = ParseDB(word); !ok {
		return Span{}
	}
	return s
}

func moveTarget(args [][]byte, _ time.Time) Span { return inDB(replaced(1, args[3:]), args[2]) }

func replaced(i int, options [][]byte) Span {
	if Has(options, "REPLACE") {
		return one(i, TakesKey|BringsStream)
	}
	return one(i, BringsStream)
}

func copyTarget(args [][]byte, _ time.Time) Span {
	s := replaced(2, args[3:])
	for i := 3; i < len(args)-1; i++ {
		if Is(args[i], "DB") {
			s = inDB(s, args[i+1])
		}
	}
	return s
}

// streamPayloads is the first bytes that DUMP gives a stream, from Redis 5 to 8.8.
var streamPayloads = []byte{15, 19, 21, 26, 27}

func restored(args [][]byte, _ time.Time) Span {
	s := replaced(1, args[4:])
	if len(args[3]) == 0 || bytes.IndexByte(streamPayloads, args[3][0]) < 0 {
		s.Harm &^= BringsStream
	} else if ttl, _ := ParseInt(args[2]); ttl > 0 {
		s.Harm |= BringsExpiry
	}
	return s
}

func migrated(args [][]byte, _ time.Time) Span {
	for i := 6; i < len(args); i++ {
		switch {
		case Is(args[i], "COPY"):
			return Span{}
		case Is(args[i], "AUTH"):
			i++
		case Is(args[i], "AUTH2"):
			i += 2
		case Is(args[i], "KEYS"):
			return Span{TakesKey, i + 1, len(args), 1, AnyDB}
		}
	}
	return one(3, TakesKey)
}

func counted(args [][]byte, _ time.Time) Span {
	n, ok := ParseInt(args[1])
	if !ok || n < 0 || n > int64(len(args)-2)/2 || Has(args[2+2*n:], "NX") {
		return Span{}
	}
	return Span{TakesKey, 2, 2 + 2*int(n), 2, AnyDB}
}

// stored covers all from the first STORE's argument to the last's, since any of those
// words may itself be another option's argument.
func stored(args [][]byte, _ time.Time) Span {
	s := Span{Harm: TakesKey | Stores, Step: 1, DB: AnyDB}
	for i, word := range args[:len(args)-1] {
		if i > 1 && (Is(word, "STORE") || Is(word, "STOREDIST")) {
			if s.To = i + 2; s.From == 0 {
				s.From = i + 1
			}
		}
	}
	return s
}
