package command

import (
	"bytes"
	"math"
	"slices"
	"strconv"

	"streamguard/internal/resp"
	"streamguard/rules"
)

// A Reading is an XRANGE, an XREVRANGE or an XREAD. It points into the command's arguments.
type Reading struct {
	Ranges []Range
	Count  int64 // for each
	Newest bool  // first
	// The rest is for XREAD.
	Named  bool // the reply names each stream
	Blocks bool
	Block  int64 // in milliseconds; 0: for ever
}

// A Range is what is asked of one stream.
type Range struct {
	Key, ID  []byte // ID is as XREAD was given it
	From, To rules.ID
	// Explicit means that From was given as an ID. Otherwise it is the oldest entry or, with Tail, one at the end.
	Explicit, Tail bool
}

// ParseReading reads a whole command. It is not ok if that is malformed, or asks for nothing.
func ParseReading(spec *Spec, args [][]byte) (r Reading, ok bool) {
	r.Count, r.Newest, r.Named = rules.Unlimited, spec.Name == "XREVRANGE", spec.Name == "XREAD"
	if r.Named {
		ok = r.parseStreams(args)
		return r, ok
	}
	if len(args) < 4 || len(args)%2 != 0 {
		return r, false
	}
	for i := 4; i < len(args); i += 2 {
		if r.Count, ok = resp.ParseInt(args[i+1]); !ok || !resp.Is(args[i], "COUNT") {
			return r, false
		}
	}
	start, end := args[2], args[3]
	if r.Newest {
		start, end = end, start
	}
	from, afterFrom, okFrom := parseBound(start, 0)
	to, beforeTo, okTo := parseBound(end, math.MaxUint64)
	span := Range{Key: args[1], From: from, To: to, Explicit: from != rules.ID{}}
	if afterFrom {
		span.From = from.Next()
	}
	if beforeTo {
		span.To = to.Previous()
	}
	r.Ranges = []Range{span}
	return r, okFrom && okTo && r.Count > 0 && !span.To.Before(span.From)
}

func parseBound(word []byte, missingSeq uint64) (id rules.ID, exclusive, ok bool) {
	word, exclusive = bytes.CutPrefix(word, []byte("("))
	switch {
	case resp.Is(word, "-"):
		return id, false, !exclusive
	case resp.Is(word, "+"):
		return rules.End, false, !exclusive
	}
	id, ok = rules.ParseID(word)
	if word, _, _ = bytes.Cut(word, []byte{0}); !bytes.Contains(word, []byte("-")) {
		id.Seq = missingSeq
	}
	return id, exclusive, ok
}

func (r *Reading) parseStreams(args [][]byte) bool {
	for i := 1; i < len(args)-1; i += 2 {
		n, isNumber := resp.ParseInt(args[i+1])
		switch {
		case resp.Is(args[i], "STREAMS"):
			rest := args[i+1:]
			for j, key := range rest[:len(rest)/2] {
				word := rest[len(rest)/2+j]
				id, isID := rules.ParseID(word)
				r.Ranges = append(r.Ranges, Range{key, word, id.Next(), rules.End, isID && id != rules.ID{} && id != rules.End, !isID})
			}
			return len(rest)%2 == 0
		case resp.Is(args[i], "COUNT") && isNumber:
			if r.Count = n; n <= 0 {
				r.Count = rules.Unlimited
			}
		case resp.Is(args[i], "BLOCK") && isNumber && 0 <= n && n < longestBlock:
			r.Blocks, r.Block = true, n
		default:
			return false
		}
	}
	return false
}

// AtTail reports whether a stream is read from wherever its end is when the command runs.
func (r *Reading) AtTail() bool {
	return slices.ContainsFunc(r.Ranges, func(s Range) bool { return s.Tail })
}

// XRead encodes an XREAD. A negative block is none.
func XRead(ranges []Range, count, block int64) []byte {
	words := append(make([][]byte, 0, 6+2*len(ranges)), []byte("XREAD"))
	if count < rules.Unlimited {
		words = append(words, []byte("COUNT"), strconv.AppendInt(nil, count, 10))
	}
	if block >= 0 {
		words = append(words, []byte("BLOCK"), strconv.AppendInt(nil, block, 10))
	}
	words = append(words, []byte("STREAMS"))
	for _, s := range ranges {
		words = append(words, s.Key)
	}
	for _, s := range ranges {
		words = append(words, s.ID)
	}
	return resp.Command(words...)
}

// Placement returns the ID that an XGROUP CREATE or SETID puts its group at. It is not ok for
// any other command, or for the oldest entry or the end.
func Placement(spec *Spec, args [][]byte) (id rules.ID, ok bool) {
	if spec.Name == "XGROUP" && len(args) > 4 && resp.Has(args[1:2], "CREATE", "SETID") {
		id, ok = rules.ParseID(args[4])
	}
	return id, ok && id != rules.ID{} && id != rules.End
}
