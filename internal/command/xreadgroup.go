package command

import "streamguard/internal/resp"

// A GroupRead is an XREADGROUP. It points into the command's arguments.
type GroupRead struct {
	Group, Consumer []byte
	Keys, IDs       [][]byte
	Count           int64 // 0: no limit
	Blocks          bool
	Block           int64 // in milliseconds; 0: for ever
	Plain           bool  // it has no option but GROUP, COUNT and BLOCK
}

// ParseGroupRead reads a whole command. It is not ok unless that is a well-formed XREADGROUP.
func ParseGroupRead(args [][]byte) (r GroupRead, ok bool) {
	r.Plain, ok = true, resp.Is(args[0], "XREADGROUP")
	for i := 1; ok && i < len(args)-1; i++ {
		switch word := args[i]; {
		case resp.Is(word, "STREAMS"):
			rest := args[i+1:]
			r.Keys, r.IDs = rest[:len(rest)/2], rest[len(rest)/2:]
			return r, len(rest)%2 == 0 && r.Group != nil
		case resp.Is(word, "GROUP") && i+2 < len(args):
			r.Group, r.Consumer = args[i+1], args[i+2]
			i += 2
		case resp.Is(word, "COUNT"):
			i++
			r.Count, ok = resp.ParseInt(args[i])
			r.Count = max(0, r.Count)
		case resp.Is(word, "BLOCK"):
			i++
			r.Block, ok = resp.ParseInt(args[i])
			r.Blocks, ok = true, ok && r.Block >= 0
		default:
			r.Plain = false
		}
	}
	return r, false
}

// longestBlock is in milliseconds. Redis rejects times not far above.
const longestBlock = 1 << 40

// Reclaimable reports whether a read is of the kind that may be given stuck entries.
func (r *GroupRead) Reclaimable() bool {
	for _, id := range r.IDs {
		if !resp.Is(id, ">") {
			return false
		}
	}
	return r.Plain && r.Block < longestBlock
}
