package config

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/prometheus/common/model"

	"streamguard/rules"
)

// Describe returns the settings of a rule that are not at their defaults, in the file's words.
func Describe(r *rules.Rule) string {
	var settings []string
	add := func(set bool, format string, args ...any) {
		if set {
			settings = append(settings, fmt.Sprintf(format, args...))
		}
	}
	add(r.Observe, "mode observe")
	add(r.DB != rules.AnyDB, "db %d", r.DB)
	add(r.MaxLen > 0, "max_len %d", r.MaxLen)
	add(r.Exact, "exact")
	add(r.MaxAge > 0, "max_age %s", model.Duration(r.MaxAge))
	add(r.MaxBytes > 0, "max_bytes %s", humanize.IBytes(uint64(r.MaxBytes)))
	add(r.MaxTrim != rules.DefaultMaxTrim, "max_trim %d", r.MaxTrim)
	add(r.MinLen > 0, "min_len %d", r.MinLen)
	add(r.MinAge > 0, "min_age %s", model.Duration(r.MinAge))
	add(r.DropUnacked, "unacked drop")
	add(r.MaxBacklog.Bytes == rules.Unlimited, "max_backlog %d", r.MaxBacklog.Entries)
	add(r.MaxBacklog.Entries == rules.Unlimited, "max_backlog %s", humanize.IBytes(uint64(r.MaxBacklog.Bytes)))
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
		add(true, "reclaim after %s", model.Duration(r.Reclaim.MinIdle))
	}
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
