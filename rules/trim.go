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
		return t.ID.AppendTo(append(append(b, "MINID "...), sign...))
	}
	return strconv.AppendInt(append(append(b, "MAXLEN "...), sign...), t.Len, 10)
}
