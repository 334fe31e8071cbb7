package rules

import (
	"fmt"
	"strings"
)

// An Overlap is a rule that loses some keys to an earlier one, which is no plain exception to it.
type Overlap struct {
	Earlier, Later *Rule
	Example        string
}

// mostCompared bounds the rules whose patterns are compared, since that is done in pairs.
const mostCompared = 1000

// Overlaps returns, for each rule, the first earlier one that it loses keys to.
func (s Set) Overlaps() (all []Overlap) {
	for i, later := range s[:min(len(s), mostCompared)] {
		for _, earlier := range s[:i] {
			if key, ok := later.losesTo(earlier); ok {
				all = append(all, Overlap{earlier, later, string(key)})
				break
			}
		}
	}
	return all
}

func (r *Rule) losesTo(earlier *Rule) (key []byte, ok bool) {
	db := max(r.DB, earlier.DB)
	for i := range earlier.Match {
		for j := range r.Match {
			a, b := &earlier.Match[i], &r.Match[j]
			if a.isPrefix && b.isPrefix && !strings.HasPrefix(b.prefix, a.prefix) {
				continue
			}
			if key, ok := a.common(b); ok && !r.Match.Covers(*a) && earlier.governs(db, key) && r.governs(db, key) {
				return key, true
			}
		}
	}
	return nil, false
}

// Takes reports whether the later rule would govern a key that the earlier one does.
func (o *Overlap) Takes(db int, key []byte) bool {
	return o.Later.governs(db, key) && o.Earlier.governs(db, key)
}

func (o *Overlap) String() string {
	lost := "limits"
	if o.Later.MinLen > o.Earlier.MinLen || o.Later.MinAge > o.Earlier.MinAge {
		lost = "replay promise"
	} else if o.Later.Archive != nil && o.Earlier.Archive == nil {
		lost = "archive"
	}
	return fmt.Sprintf("rule %s loses keys such as %s to the earlier rule %s, so they do without its %s; move it above that one, or exclude those keys from one of them",
		Quote(o.Later.Name), Quote(o.Example), Quote(o.Earlier.Name), lost)
}
