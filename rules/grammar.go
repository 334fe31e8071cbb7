package rules

import "strconv"

// A Strategy says what a trim's threshold is.
type Strategy uint8

// The strategies.
const (
	NoTrim Strategy = iota
	ByLen           // MAXLEN
	ByID            // MINID
)

// Refs says what a trim does about consumer groups, on Redis 8.2 and later.
type Refs uint8

// The choices. The zero value sends no option.
const (
	KeepRef Refs = iota + 1
	DelRef
	Acked
)

var refsNames = [...]string{KeepRef: "KEEPREF", DelRef: "DELREF", Acked: "ACKED"}

func (r Refs) String() string { return refsNames[r] }

// A Trim is the trim clause of an XADD or an XTRIM.
type Trim struct {
	By       Strategy
	Approx   bool
	HasLimit bool
	Refs     Refs
	Len      int64
	ID       ID
	Limit    int64
}

// AppendWords appends the clause to b, with a space before each word.
func (t Trim) AppendWords(b []byte) []byte {
	if t.Refs != 0 {
		b = append(append(b, ' '), t.Refs.String()...)
	}
	if t.By != NoTrim {
		b = t.appendThreshold(append(b, ' '), true)
	}
	if t.HasLimit {
		b = strconv.AppendInt(append(b, " LIMIT "...), t.Limit, 10)
	}
	return b
}

// Threshold returns the strategy and its value, such as "MAXLEN 100".
func (t Trim) Threshold() string {
	if t.By == NoTrim {
		return ""
	}
	return string(t.appendThreshold(nil, false))
}

func (t Trim) appendThreshold(b []byte, signed bool) []byte {
	sign := ""
	if signed {
		if sign = "= "; t.Approx {
			sign = "~ "
		}
	}
	if t.By == ByID {
		return t.ID.appendText(append(append(b, "MINID "...), sign...))
	}
	return strconv.AppendInt(append(append(b, "MAXLEN "...), sign...), t.Len, 10)
}

// Options is all that stands between the key and, in an XADD, the entry's ID.
type Options struct {
	Trim       Trim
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
	o.Malformed = o.Malformed || o.Trim.By == NoTrim
}

// parse follows Redis: a word is an option only if its arguments follow it, and
// in XADD the first word that is no option is the ID.
func (o *Options) parse(args [][]byte, add bool) {
	*o = Options{}
	t := &o.Trim
	i := 2
	for ; i < len(args) && !o.Malformed; i++ {
		word, following := args[i], len(args)-1-i
		if add && Is(word, "*") {
			break
		}
		if by := strategy(word); by != NoTrim && following > 0 {
			if following > 1 && (Is(args[i+1], "~") || Is(args[i+1], "=")) {
				i++
				t.Approx = args[i][0] == '~'
			}
			i++
			o.threshold(by, args, i)
		} else if Is(word, "LIMIT") && following > 0 {
			i++
			t.Limit, t.HasLimit = o.count(args, i), true
		} else if refs := refsOption(word); refs != 0 && t.Refs == 0 {
			t.Refs = refs
		} else if add && Is(word, "NOMKSTREAM") {
			o.NoMkStream = true
		} else if n := idempotentArgs(word); add && n > 0 && following >= n {
			o.Malformed = o.Idempotent != nil
			o.Idempotent = args[i : i+n+1]
			i += n
		} else if _, isID := parseID(word, true); add && isID {
			break
		} else {
			o.Malformed, o.Unknown = true, i
		}
	}
	o.IDAt = i
	o.Malformed = o.Malformed || t.HasLimit && !t.Approx
}

func (o *Options) threshold(by Strategy, args [][]byte, i int) {
	if o.Trim.By != NoTrim {
		o.Malformed = true
		return
	}
	o.Trim.By = by
	if by == ByLen {
		o.Trim.Len = o.count(args, i)
	} else if id, ok := ParseID(args[i]); ok {
		o.Trim.ID = id
	} else {
		o.Malformed, o.Unknown = true, i
	}
}

func (o *Options) count(args [][]byte, i int) int64 {
	n, ok := ParseInt(args[i])
	if !ok {
		o.Unknown = i
	}
	o.Malformed = !ok || n < 0
	return n
}

func strategy(word []byte) Strategy {
	switch {
	case Is(word, "MAXLEN"):
		return ByLen
	case Is(word, "MINID"):
		return ByID
	}
	return NoTrim
}

func refsOption(word []byte) Refs {
	for r := KeepRef; r <= Acked; r++ {
		if Is(word, r.String()) {
			return r
		}
	}
	return 0
}

func idempotentArgs(word []byte) int {
	switch {
	case Is(word, "IDMP"):
		return 2
	case Is(word, "IDMPAUTO"):
		return 1
	}
	return 0
}
