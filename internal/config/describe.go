package config

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/hako/durafmt"

	"streamguard/rules"
)

// Words spells a duration out, so that "3m" is not taken for months.
func Words(d time.Duration) string {
	if d == rules.Forever {
		return "forever"
	}
	return durafmt.Parse(d).LimitToUnit("days").String()
}

// Size spells bytes out.
func Size(bytes int64) string { return humanize.IBytes(uint64(max(0, bytes))) }

// Count spells a number of things out.
func Count(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(min(n, 2)), noun, "")
}

// Describe returns the settings of a rule that are not at their defaults, by their keys, with values in words.
func Describe(r *rules.Rule) string {
	var settings []string
	add := func(set bool, format string, args ...any) {
		if set {
			settings = append(settings, fmt.Sprintf(format, args...))
		}
	}
	entries := func(key string, n int64) {
		add(n > 0, "%s %s", key, Count(n, "entry"))
	}
	size := func(key string, n int64) { add(n > 0, "%s %s", key, Size(n)) }
	age := func(key string, d time.Duration) { add(d > 0, "%s %s", key, Words(d)) }
	add(r.Observe, "mode observe")
	add(r.DB != rules.AnyDB, "db %d", r.DB)
	entries("max_len", r.MaxLen)
	add(r.Exact, "exact")
	if r.MaxAge != r.HardMaxAge {
		age("max_age", r.MaxAge)
	}
	size("max_bytes", r.MaxBytes)
	size("max_total_bytes", r.MaxTotalBytes)
	add(r.DeleteAcked, "delete_acked")
	age("hard_max_age", r.HardMaxAge)
	age("max_idle", r.MaxIdle)
	age("group_ttl", r.GroupTTL)
	if r.MaxTrim != rules.DefaultMaxTrim {
		entries("max_trim", r.MaxTrim)
	}
	entries("min_len", r.MinLen)
	age("min_age", r.MinAge)
	add(r.DropUnacked, "unacked drop")
	if r.MaxBacklog.Bytes == rules.Unlimited {
		entries("max_backlog", r.MaxBacklog.Entries)
	} else {
		size("max_backlog", r.MaxBacklog.Bytes)
	}
	add(r.DropWhenFull, "when_full drop")
	for i := range r.IgnoreGroups {
		add(true, "ignore_groups %s", rules.Quote(r.IgnoreGroups[i].String()))
	}
	for i := range r.Exclude {
		add(true, "exclude %s", rules.Quote(r.Exclude[i].String()))
	}
	add(r.ClampTrim, "unsafe_trim clamp")
	add(r.AllowTrim, "allow trim")
	add(r.AllowXDel, "allow xdel")
	add(r.AllowDelete, "allow delete")
	add(r.AllowExpire, "allow expire")
	if r.Reclaim != nil {
		age("reclaim after", r.Reclaim.MinIdle)
		age("consumer_ttl", r.Reclaim.ConsumerTTL)
	}
	if r.Archive != nil {
		add(true, "archive to %s, keep %s", rules.Quote(r.Archive.To), Words(r.Archive.Keep))
	}
	add(r.Owner != "", "owner %s", rules.Escape(r.Owner))
	return strings.Join(settings, ", ")
}

// Hash tells sets of rules apart, whatever the layout of their files.
func Hash(set rules.Set) string {
	h := sha256.New()
	for _, r := range set {
		_ = json.NewEncoder(h).Encode(r) // a hash takes every write
	}
	return fmt.Sprintf("%.6x", h.Sum(nil))
}
