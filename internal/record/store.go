package record

import (
	"cmp"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/rules"
)

// Users store the record, so later releases must read it: see docs/confirming.md.
const (
	key    = "streamguard:policies"
	format = "1"
	// mostPolicies bounds the record. A proxy that still runs one that was dropped adds it again, if there is room.
	mostPolicies = 32
)

// A policy is rules in order, with the verdict on each.
type policy []entry

// An entry is all of a rule that decides what its limits remove.
type entry struct {
	Match          rules.Globs `json:"match"`
	Exclude        rules.Globs `json:"exclude,omitempty"`
	DB             int         `json:"db"`
	Observe        bool        `json:"observe,omitempty"`
	MaxLen         int64       `json:"max_len,omitempty"`
	MaxAge         int64       `json:"max_age_ms,omitempty"`
	MaxBytes       int64       `json:"max_bytes,omitempty"`
	MinLen         int64       `json:"min_len,omitempty"`
	MinAge         int64       `json:"min_age_ms,omitempty"`
	DropUnacked    bool        `json:"drop_unacked,omitempty"`
	IgnoreGroups   rules.Globs `json:"ignore_groups,omitempty"`
	BacklogEntries int64       `json:"max_backlog_entries,omitempty"`
	BacklogBytes   int64       `json:"max_backlog_bytes,omitempty"`
	DropWhenFull   bool        `json:"drop_when_full,omitempty"`
	MaxTotalBytes  int64       `json:"max_total_bytes,omitempty"`
	DeleteAcked    bool        `json:"delete_acked,omitempty"`
	HardMaxAge     int64       `json:"hard_max_age_ms,omitempty"`
	MaxIdle        int64       `json:"max_idle_ms,omitempty"`
	GroupTTL       int64       `json:"group_ttl_ms,omitempty"`
	ArchiveTo      string      `json:"archive_to,omitempty"`
	ArchiveKeep    int64       `json:"archive_keep_ms,omitempty"` // 0: forever
	Hold           rules.Hold  `json:"held,omitzero"`
}

// policyOf has no holds. A rule that observes is there only for the keys that it takes from later ones.
func policyOf(set rules.Set) (p policy) {
	for len(set) > 0 && set[len(set)-1].Observe {
		set = set[:len(set)-1]
	}
	for _, r := range set {
		e := entry{Match: r.Match, Exclude: r.Exclude, DB: r.DB, Observe: true}
		if !r.Observe {
			e = entry{r.Match, r.Exclude, r.DB, false, r.MaxLen, r.MaxAge.Milliseconds(), r.MaxBytes, r.MinLen, r.MinAge.Milliseconds(),
				r.DropUnacked, r.IgnoreGroups, r.MaxBacklog.Entries, r.MaxBacklog.Bytes, r.DropWhenFull,
				r.MaxTotalBytes, r.DeleteAcked, r.HardMaxAge.Milliseconds(), r.MaxIdle.Milliseconds(), r.GroupTTL.Milliseconds(), "", 0, rules.Hold{}}
		}
		if r.Archives() {
			e.ArchiveTo, e.ArchiveKeep = r.Archive.To, (r.Archive.Keep % rules.Forever).Milliseconds()
		}
		p = append(p, e)
	}
	return p
}

func ms(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

func (p policy) matcher() *rules.Matcher {
	set := make(rules.Set, len(p))
	for i, e := range p {
		set[i] = &rules.Rule{
			Match: e.Match, Exclude: e.Exclude, DB: e.DB, Observe: e.Observe, Hold: e.Hold,
			MaxLen: e.MaxLen, MaxAge: ms(e.MaxAge), MaxBytes: e.MaxBytes,
			MinLen: e.MinLen, MinAge: ms(e.MinAge), DropUnacked: e.DropUnacked, IgnoreGroups: e.IgnoreGroups,
			MaxBacklog: rules.Amount{Entries: e.BacklogEntries, Bytes: e.BacklogBytes}, DropWhenFull: e.DropWhenFull,
			MaxTotalBytes: e.MaxTotalBytes, DeleteAcked: e.DeleteAcked, HardMaxAge: ms(e.HardMaxAge), MaxIdle: ms(e.MaxIdle), GroupTTL: ms(e.GroupTTL),
		}
		if e.ArchiveTo != "" {
			set[i].Archive = &rules.Archive{To: e.ArchiveTo, Keep: cmp.Or(ms(e.ArchiveKeep), rules.Forever)}
		}
	}
	return set.Matcher()
}

// digest tells policies apart by a part of each entry.
func (p policy) digest(part func(entry) entry) [sha256.Size]byte {
	h := sha256.New()
	for _, e := range p {
		_ = json.NewEncoder(h).Encode(part(e)) // a hash takes every write
	}
	return [sha256.Size]byte(h.Sum(nil))
}

func content(e entry) entry {
	e.Hold = rules.Hold{}
	return e
}

func keys(e entry) entry {
	return entry{Match: e.Match, Exclude: e.Exclude, DB: e.DB, Observe: e.Observe}
}

// policies is the record, newest first.
type policies []policy

func (ps policies) index(p policy) int {
	id := p.digest(content)
	return slices.IndexFunc(ps, func(other policy) bool { return other.digest(content) == id })
}

// pruned drops the policies that no longer have a say: repeats, and those whose keys a newer one has confirmed.
func (ps policies) pruned() (kept policies) {
	seen := map[[sha256.Size]byte]bool{}
	for _, p := range ps {
		if len(kept) < mostPolicies && !seen[p.digest(content)] && !seen[p.digest(keys)] {
			kept, seen[p.digest(content)] = append(kept, p), true
			seen[p.digest(keys)] = !slices.ContainsFunc(p, func(e entry) bool { return e.Hold.Held() })
		}
	}
	return kept
}

func (ps policies) encode() (text []byte, revision string) {
	text, _ = json.Marshal(ps) // it holds nothing that cannot be encoded
	return text, fmt.Sprintf("%.12x", sha256.Sum256(text))
}

var errUnreadable = errors.New("the key " + key + " holds no record that this release can read")

// fetch returns the record's revision, which is empty if there is none, and its policies unless that is the known one.
func fetch(ctx context.Context, client *redis.Client, known string) (ps policies, revision string, err error) {
	for _, fields := range [][]string{{"revision", "format"}, {"revision", "format", "policies"}} {
		values, err := client.HMGet(ctx, key, fields...).Result()
		switch {
		case redis.HasErrorPrefix(err, "WRONGTYPE"):
			return nil, "", errUnreadable
		case err != nil || values[0] == nil:
			return nil, "", err
		case values[1] != format:
			return nil, "", errUnreadable
		case values[0] == known:
			return nil, known, nil
		}
		revision = fmt.Sprint(values[0])
		if len(values) > 2 && json.Unmarshal(fmt.Append(nil, values[2]), &ps) != nil {
			return nil, "", errUnreadable
		}
	}
	return ps, revision, nil
}

//go:embed replace.lua
var replaceSource string

var replaceScript = redis.NewScript(replaceSource)

// replace writes the record if it is still at the old revision, and reports whether it was.
func replace(ctx context.Context, client *redis.Client, old string, text []byte, revision string) (bool, error) {
	return replaceScript.Run(ctx, client, []string{key}, old, format, revision, text).Bool()
}
