package command

import (
	"streamguard/internal/resp"
	"streamguard/rules"
)

// Options is all that stands between the key and, in an XADD, the entry's ID.
type Options struct {
	Trim       rules.Trim
	NoMkStream bool
	Idempotent [][]byte // IDMP or IDMPAUTO with its arguments
	IDAt       int      // the index of the entry's ID
	Flaw
}

// A Flaw is what is wrong with a command, if anything.
type Flaw struct {
	// Malformed commands are left to Redis to reject.
	Malformed bool
	// Unknown is the index of the word that made no sense, or 0. A later server might
	// understand it and go on to remove entries, so it must not reach Redis as it is.
	Unknown int
}

// ParseAdd reads a whole XADD command.
func (o *Options) ParseAdd(args [][]byte) {
	o.parse(args, true)
	fields := len(args) - o.IDAt - 1
	o.Malformed = o.Malformed || fields < 2 || fields%2 != 0
}

// ParseTrim reads a whole XTRIM command.
func (o *Options) ParseTrim(args [][]byte) {
	o.parse(args, false)
	o.Malformed = o.Malformed || o.Trim.By == rules.NoTrim
}

// parse follows Redis: a word is an option only if its arguments follow it, and
// in XADD the first word that is no option is the ID.
func (o *Options) parse(args [][]byte, add bool) {
	*o = Options{}
	t := &o.Trim
	i := 2
	for ; i < len(args) && !o.Malformed; i++ {
		word, following := args[i], len(args)-1-i
		if add && resp.Is(word, "*") {
			break
		}
		if by := strategy(word); by != rules.NoTrim && following > 0 {
			if following > 1 && (resp.Is(args[i+1], "~") || resp.Is(args[i+1], "=")) {
				i++
				t.Approx = args[i][0] == '~'
			}
			i++
			o.threshold(by, args, i)
		} else if resp.Is(word, "LIMIT") && following > 0 {
			i++
			t.Limit, t.HasLimit = o.count(args, i), true
		} else if refs := refsOption(word); refs != 0 && t.Refs == 0 {
			t.Refs = refs
		} else if add && resp.Is(word, "NOMKSTREAM") {
			o.NoMkStream = true
		} else if n := idempotentArgs(word); add && n > 0 && following >= n {
			o.Malformed = o.Idempotent != nil
			o.Idempotent = args[i : i+n+1]
			i += n
		} else if add && rules.IsNewID(word) {
			break
		} else {
			o.Malformed, o.Unknown = true, i
		}
	}
	o.IDAt = i
	o.Malformed = o.Malformed || t.HasLimit && !t.Approx
}

func (o *Options) threshold(by rules.Strategy, args [][]byte, i int) {
	if o.Trim.By != rules.NoTrim {
		o.Malformed = true
		return
	}
	o.Trim.By = by
	if by == rules.ByLen {
		o.Trim.Len = o.count(args, i)
	} else if id, ok := rules.ParseID(args[i]); ok {
		o.Trim.ID = id
	} else {
		o.Malformed, o.Unknown = true, i
	}
}

func (o *Options) count(args [][]byte, i int) int64 {
	n, ok := resp.ParseInt(args[i])
	if !ok {
		o.Unknown = i
	}
	o.Malformed = !ok || n < 0
	return n
}

func strategy(word []byte) rules.Strategy {
	switch {
	case resp.Is(word, "MAXLEN"):
		return rules.ByLen
	case resp.Is(word, "MINID"):
		return rules.ByID
	}
	return rules.NoTrim
}

func refsOption(word []byte) rules.Refs {
	for r := rules.KeepRef; r <= rules.Acked; r++ {
		if resp.Is(word, r.String()) {
			return r
		}
	}
	return 0
}

func idempotentArgs(word []byte) int {
	switch {
	case resp.Is(word, "IDMP"):
		return 2
	case resp.Is(word, "IDMPAUTO"):
		return 1
	}
	return 0
}
