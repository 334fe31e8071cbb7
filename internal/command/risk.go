package command

import (
	"bytes"
	"cmp"
	"math"
	"strings"
	"time"

	"streamguard/internal/resp"
	"streamguard/rules"
)

// ClientDB is a Span's DB where that is the one that the client has selected.
const ClientDB = -2

// A Span is the arguments of a command, From up to To, that name keys at risk. With
// rules.TakesDB, it stands for all the keys of DB. The zero Span has none.
type Span struct {
	Harm           rules.Harm
	From, To, Step int
	DB             int
}

// A Finder returns a span of a command that has at least Spec.Least words.
type Finder func(args [][]byte, now time.Time) Span

// Effect describes what a command, sent in db, does to the key that is argument i of a span.
func (s *Spec) Effect(args [][]byte, db int, span Span, i int) *rules.Effect {
	e := &rules.Effect{Name: rules.Name{DB: span.In(db), Key: string(args[i])}, Command: s.Name, Harm: span.Harm}
	switch {
	case e.Harm&rules.TakesDB != 0:
		e.Key = ""
	case s.Name == "XGROUP":
		subcommand, _, _ := strings.Cut(string(args[1]), "\x00")
		e.Command, e.Group, e.Consumer = "XGROUP "+strings.ToUpper(subcommand), string(args[3]), string(args[len(args)-1])
	case e.Harm&(rules.TakesEntries|rules.Acknowledges) != 0:
		parseIDs(args, e)
	case e.Harm == rules.SetsExpiry:
		e.Expiry, _ = parseExpiry(args)
	case e.Harm == rules.MovesGroup && s.Name != "XSETID":
		e.Group = string(args[2])
	case e.Harm&rules.BringsStream != 0 && !strings.HasPrefix(s.Name, "RESTORE"):
		e.Source = &rules.Name{DB: db, Key: string(args[1])}
	}
	return e
}

// In returns the span's database, for a command sent in db.
func (s Span) In(db int) int {
	if s.DB == ClientDB {
		return db
	}
	return s.DB
}

// parseIDs reads XACK, XDEL, XDELEX or XACKDEL. A malformed one names no ID.
func parseIDs(args [][]byte, e *rules.Effect) (flaw Flaw) {
	ids := func(from, to int) {
		for i := from; i < to && !flaw.Malformed; i++ {
			id, ok := rules.ParseID(args[i])
			e.IDs = append(e.IDs, id)
			if !ok {
				flaw = Flaw{true, i}
			}
		}
	}
	i, refs := 2, rules.Refs(0)
	if resp.Has(args[:1], "XACK", "XACKDEL") {
		e.Group, i = string(args[2]), 3
	}
	if resp.Has(args[:1], "XACK", "XDEL") {
		ids(i, len(args))
		i = len(args)
	}
	for ; i < len(args) && !flaw.Malformed; i++ {
		if option := refsOption(args[i]); option != 0 && refs == 0 {
			refs = option
		} else if !resp.Is(args[i], "IDS") || i+1 == len(args) {
			flaw = Flaw{true, i}
		} else if n, ok := resp.ParseInt(args[i+1]); !ok || n <= 0 || n > int64(len(args)-i-2) {
			flaw.Malformed = true
		} else {
			ids(i+2, i+2+int(n))
			i += 1 + int(n)
		}
	}
	e.Spares = refs == rules.Acked
	if flaw.Malformed {
		e.IDs = nil
	}
	return flaw
}

func deletionFlaw(args [][]byte) Flaw { return parseIDs(args, &rules.Effect{}) }

func endsAt(words int) func([][]byte) Flaw {
	return func(args [][]byte) Flaw {
		if len(args) > words {
			return Flaw{true, words}
		}
		return Flaw{}
	}
}

func swapFlaw(args [][]byte) Flaw {
	for i := 1; i < len(args); i++ {
		if _, ok := ParseDB(args[i]); !ok || i > 2 {
			return Flaw{true, i}
		}
	}
	return Flaw{}
}

func flushFlaw(args [][]byte) Flaw {
	if len(args) > 2 || len(args) == 2 && !resp.Has(args[1:], "SYNC", "ASYNC") {
		return Flaw{true, 1}
	}
	return Flaw{}
}

func setFlaw(args [][]byte) Flaw {
	for i := 3; i < len(args); i++ {
		if resp.Has(args[i:i+1], "EX", "PX", "EXAT", "PXAT") && i+1 < len(args) {
			i++
			if _, ok := resp.ParseInt(args[i]); !ok {
				return Flaw{true, i}
			}
		} else if !resp.Has(args[i:i+1], "XX", "KEEPTTL") {
			return Flaw{true, i}
		}
	}
	return Flaw{}
}

func one(i int, harm rules.Harm) Span { return Span{harm, i, i + 1, 1, ClientDB} }

func at(i int, harm rules.Harm) Finder {
	return func([][]byte, time.Time) Span { return one(i, harm) }
}

func each(from, step int) Finder {
	return func(args [][]byte, _ time.Time) Span { return Span{rules.TakesKey, from, len(args), step, ClientDB} }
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
	return f.only(func(args [][]byte) bool { return resp.Has(args[1:2], names...) })
}

// words applies f to a command of just that length. Redis 6.2 queues others, which then fail.
func (f Finder) words(n int) Finder {
	return f.only(func(args [][]byte) bool { return len(args) == n })
}

// when applies f if one of the options is given, from argument i on.
func (f Finder) when(i int, options ...string) Finder {
	return f.only(func(args [][]byte) bool { return resp.Has(args[i:], options...) })
}

func (f Finder) unless(i int, options ...string) Finder {
	return f.only(func(args [][]byte) bool { return !resp.Has(args[i:], options...) })
}

// renames reports whether a RENAME does anything.
func renames(args [][]byte) bool { return !bytes.Equal(args[1], args[2]) }

func parseExpiry(args [][]byte) (e rules.Expiry, ok bool) {
	e.Ms, ok = resp.ParseInt(args[2])
	e.Ms = max(0, min(e.Ms, math.MaxInt64/4000))
	if !resp.Has(args[:1], "PEXPIRE", "PEXPIREAT") {
		e.Ms *= 1000
	}
	e.Absolute, e.IfSet = resp.Has(args[:1], "EXPIREAT", "PEXPIREAT"), resp.Has(args[3:], "XX")
	return e, ok
}

// expires takes an expiry in the past for a DEL. One with GT can only put an expiry off.
func expires(args [][]byte, now time.Time) Span {
	switch e, ok := parseExpiry(args); {
	case !ok || resp.Has(args[3:], "GT"):
		return Span{}
	case e.Ms == 0 || e.Absolute && e.Ms <= now.UnixMilli():
		return one(1, rules.TakesKey)
	}
	return one(1, rules.SetsExpiry)
}

func flushed(db int) Finder {
	return func([][]byte, time.Time) Span { return Span{rules.TakesKey | rules.TakesDB, 0, 1, 1, db} }
}

func swapped(i int) Finder {
	return func(args [][]byte, _ time.Time) Span {
		if bytes.Equal(args[1], args[2]) {
			return Span{}
		}
		return inDB(Span{rules.TakesKey | rules.TakesDB | rules.BringsStream, 0, 1, 1, 0}, args[i])
	}
}

func groupRead(args [][]byte, _ time.Time) Span {
	read, _ := ParseGroupRead(args)
	from := len(args) - len(read.Keys) - len(read.IDs)
	return Span{rules.Delivers, from, from + len(read.Keys), 1, ClientDB}
}

// ParseDB reads a database's number.
func ParseDB(word []byte) (int, bool) {
	n, ok := resp.ParseInt(word)
	return int(n), ok && 0 <= n && n <= math.MaxInt32
}

func inDB(s Span, word []byte) Span {
	db, ok := ParseDB(word)
	if !ok {
		return Span{}
	}
	s.DB = db
	return s
}

func moveTarget(args [][]byte, _ time.Time) Span { return inDB(replaced(1, args[3:]), args[2]) }

func replaced(i int, options [][]byte) Span {
	if resp.Has(options, "REPLACE") {
		return one(i, rules.TakesKey|rules.BringsStream)
	}
	return one(i, rules.BringsStream)
}

func copyTarget(args [][]byte, _ time.Time) Span {
	s := replaced(2, args[3:])
	for i := 3; i < len(args)-1; i++ {
		if resp.Is(args[i], "DB") {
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
		s.Harm &^= rules.BringsStream
	} else if ttl, _ := resp.ParseInt(args[2]); ttl > 0 {
		s.Harm |= rules.BringsExpiry
	}
	return s
}

func migrated(args [][]byte, _ time.Time) Span {
	for i := 6; i < len(args); i++ {
		switch {
		case resp.Is(args[i], "COPY"):
			return Span{}
		case resp.Is(args[i], "AUTH"):
			i++
		case resp.Is(args[i], "AUTH2"):
			i += 2
		case resp.Is(args[i], "KEYS"):
			return Span{rules.TakesKey, i + 1, len(args), 1, ClientDB}
		}
	}
	return one(3, rules.TakesKey)
}

func counted(args [][]byte, _ time.Time) Span {
	n, ok := resp.ParseInt(args[1])
	if !ok || n < 0 || n > int64(len(args)-2)/2 || resp.Has(args[2+2*n:], "NX") {
		return Span{}
	}
	return Span{rules.TakesKey, 2, 2 + 2*int(n), 2, ClientDB}
}

// stored covers all from the first STORE's argument to the last's, since any of those
// words may itself be another option's argument.
func stored(args [][]byte, _ time.Time) Span {
	s := Span{Harm: rules.TakesKey | rules.Stores, Step: 1, DB: ClientDB}
	for i, word := range args[:len(args)-1] {
		if i > 1 && (resp.Is(word, "STORE") || resp.Is(word, "STOREDIST")) {
			s.From, s.To = cmp.Or(s.From, i+1), i+2
		}
	}
	return s
}
