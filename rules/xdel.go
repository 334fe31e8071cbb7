package rules

import (
	"slices"
)

// A Deletion is an XDEL, an XDELEX or an XACKDEL.
type Deletion struct {
	IDs   []ID
	Refs  Refs
	Acks  bool // it first acknowledges them for Group
	Group string
	Flaw
}

// ParseDeletion reads a whole command.
func ParseDeletion(args [][]byte) (d Deletion) {
	ids := func(from, to int) {
		for i := from; i < to && !d.Malformed; i++ {
			id, ok := ParseID(args[i])
			if d.IDs = append(d.IDs, id); !ok {
				d.Flaw = Flaw{true, i}
			}
		}
	}
	i := 2
	if Is(args[0], "XDEL") {
		ids(i, len(args))
		return d
	}
	if d.Acks = Is(args[0], "XACKDEL"); d.Acks {
		d.Group, i = string(args[2]), 3
	}
	for ; i < len(args) && !d.Malformed; i++ {
		if refs := refsOption(args[i]); refs != 0 && d.Refs == 0 {
			d.Refs = refs
		} else if !Is(args[i], "IDS") || i+1 == len(args) {
			d.Flaw = Flaw{true, i}
		} else if n, ok := ParseInt(args[i+1]); !ok || n <= 0 || n > int64(len(args)-i-2) {
			d.Malformed = true
		} else {
			ids(i+2, i+2+int(n))
			i += 1 + int(n)
		}
	}
	return d
}

// JudgeDeletion returns the refusal of d, or "". The look-up must have been given d.IDs.
func (r *Rule) JudgeDeletion(command string, d *Deletion, s *Stream) string {
	if !r.Guards(TakesEntries) {
		return ""
	}
	v := r.view(s)
	// Newest first: if min_len does not cover one entry, it covers no older one.
	beyondMinLen := r.MinLen == 0
	for _, id := range slices.Backward(slices.SortedFunc(slices.Values(d.IDs), ID.Compare)) {
		keeper := v.groupNeeding(id, d)
		if keeper == "" && r.MinAge > 0 && !id.Before(v.promised) {
			keeper = "min_age promises"
		}
		if keeper == "" && !beyondMinLen {
			if beyondMinLen = v.beyondMinLen(id); !beyondMinLen {
				keeper = "min_len promises"
			}
		}
		if keeper == "" {
			continue
		}
		if entry, found := v.From(id); found && entry == id || !found && s.Growing {
			return r.Refuse("%s would remove entry %s, which %s; wait until it is no longer needed, or remove it on purpose with: %s",
				command, id, keeper, operate("purge", s.DB, s.Key, id.String()))
		}
	}
	return ""
}

// beyondMinLen reports whether at least min_len entries are newer than id. It reads at most
// about that many from either side.
func (v *view) beyondMinLen(id ID) bool {
	if upTo := v.count(id.Next(), v.MinLen+1); upTo <= v.MinLen {
		return v.Len-upTo >= v.MinLen
	}
	return v.CountFrom(id.Next(), v.MinLen) == v.MinLen
}

func (v *view) groupNeeding(id ID, d *Deletion) string {
	for i := range v.Groups {
		g := &v.Groups[i]
		acked := d.Acks && g.Name == d.Group
		// Under ACKED, Redis itself spares what any group needs.
		if d.Refs != Acked && v.Protects(g.Name) && (g.Delivered.Before(id) || g.Pending[id] && !acked) {
			return unfinishedBy(g)
		}
	}
	return ""
}
