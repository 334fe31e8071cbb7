package rules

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
	r.Plain, ok = true, Is(args[0], "XREADGROUP")
	for i := 1; ok && i < len(args)-1; i++ {
		switch word := args[i]; {
		case Is(word, "STREAMS"):
			rest := args[i+1:]
			r.Keys, r.IDs = rest[:len(rest)/2], rest[len(rest)/2:]
			return r, len(rest)%2 == 0 && r.Group != nil
		case Is(word, "GROUP") && i+2 < len(args):
			r.Group, r.Consumer = args[i+1], args[i+2]
			i += 2
		case Is(word, "COUNT"):
			i++
			r.Count, ok = ParseInt(args[i])
			r.Count = max(0, r.Count)
		case Is(word, "BLOCK"):
			i++
			r.Block, ok = ParseInt(args[i])
			r.Blocks, ok = true, ok && r.Block >= 0
		default:
			r.Plain = false
		}
	}
	return r, false
}
