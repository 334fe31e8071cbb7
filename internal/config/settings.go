package config

import (
	"errors"
	"net/netip"
	"time"

	"streamguard/rules"
)

// A setting is one key of the file. Its errors read on from the key's name: "must be …".
type setting[T any] struct {
	example string
	set     func(*T, value) error
}

// field makes the setting that stores what read returns in the field that at points to.
func field[T, V any](example string, read func(value) (V, error), at func(*T) *V) setting[T] {
	return setting[T]{example, func(target *T, v value) error {
		got, err := read(v)
		if err == nil {
			*at(target) = got
		}
		return err
	}}
}

var topSettings = map[string]setting[Config]{
	"listen":            field(`"127.0.0.1:6380"`, value.address, func(c *Config) *Address { return &c.Listen }),
	"upstream":          field(`"redis://127.0.0.1:6379"`, value.upstream, func(c *Config) *Upstream { return &c.Upstream }),
	"admin":             field(`"127.0.0.1:9380"`, value.optionalAddress, func(c *Config) *Address { return &c.Admin }),
	"share_connections": field(`true`, value.boolean, func(c *Config) *bool { return &c.ShareConnections }),
	"audit_log":         field(`"audit.jsonl"`, value.optionalFile, func(c *Config) *string { return &c.AuditLog }),
	"password_file":     field(`"/run/secrets/redis"`, value.optionalFile, func(c *Config) *string { return &c.PasswordFile }),
	"drain_delay":       field(`"5s"`, value.durationOrZero, func(c *Config) *time.Duration { return &c.DrainDelay }),
	"drain_timeout":     field(`"20s"`, value.duration, func(c *Config) *time.Duration { return &c.DrainTimeout }),
	"sweep_interval":    field(`"10s"`, value.duration, func(c *Config) *time.Duration { return &c.SweepInterval }),

	"include":             field(`["teams/*.toml"]`, value.files, func(c *Config) *[]string { return &c.Include }),
	"max_total_backlog":   field(`"25%" or "2GiB"`, value.totalBacklog, func(c *Config) *rules.TotalBacklog { return &c.TotalBacklog }),
	"proxy_protocol_from": field(`["10.0.0.0/24"]`, value.networks, func(c *Config) *[]netip.Prefix { return &c.Balancers }),

	"tls_cert":      field(`"proxy.crt"`, value.file, func(c *Config) *string { return &c.ListenTLS.Cert }),
	"tls_key":       field(`"proxy.key"`, value.file, func(c *Config) *string { return &c.ListenTLS.Key }),
	"tls_client_ca": field(`"clients-ca.crt"`, value.file, func(c *Config) *string { return &c.ListenTLS.CA }),
	"upstream_cert": field(`"client.crt"`, value.file, func(c *Config) *string { return &c.UpstreamTLS.Cert }),
	"upstream_key":  field(`"client.key"`, value.file, func(c *Config) *string { return &c.UpstreamTLS.Key }),
	"upstream_ca":   field(`"redis-ca.crt"`, value.file, func(c *Config) *string { return &c.UpstreamTLS.CA }),
	"upstream_name": field(`"redis.internal"`, value.host, func(c *Config) *string { return &c.UpstreamName }),

	"sentinel_user":     field(`"streamguard"`, value.text, func(c *Config) *string { return &c.Sentinel.User }),
	"sentinel_password": field(`"…"`, value.text, func(c *Config) *string { return &c.Sentinel.Password }),
	"advertise":         field(`"proxy-1.internal"`, value.host, func(c *Config) *string { return &c.Advertise }),
	"node_port":         field(`7000`, value.port, func(c *Config) *int { return &c.NodePort }),
}

var ruleSettings = map[string]setting[rules.Rule]{
	"name":          field(`"orders"`, value.text, func(r *rules.Rule) *string { return &r.Name }),
	"match":         field(`"orders:*"`, value.someGlobs, func(r *rules.Rule) *rules.Globs { return &r.Match }),
	"exclude":       field(`["cache:*"]`, value.globs, func(r *rules.Rule) *rules.Globs { return &r.Exclude }),
	"unsafe_trim":   field(`"clamp"`, either("refuse", "clamp"), func(r *rules.Rule) *bool { return &r.ClampTrim }),
	"db":            field(`0`, value.database, func(r *rules.Rule) *int { return &r.DB }),
	"mode":          field(`"observe"`, either("enforce", "observe"), func(r *rules.Rule) *bool { return &r.Observe }),
	"max_len":       field(`100_000`, value.count, func(r *rules.Rule) *int64 { return &r.MaxLen }),
	"max_age":       field(`"7d"`, value.duration, func(r *rules.Rule) *time.Duration { return &r.MaxAge }),
	"max_bytes":     field(`"512MiB"`, value.size, func(r *rules.Rule) *int64 { return &r.MaxBytes }),
	"exact":         field(`true`, value.boolean, func(r *rules.Rule) *bool { return &r.Exact }),
	"max_trim":      field(`100_000`, value.count, func(r *rules.Rule) *int64 { return &r.MaxTrim }),
	"min_len":       field(`1_000`, value.count, func(r *rules.Rule) *int64 { return &r.MinLen }),
	"min_age":       field(`"24h"`, value.duration, func(r *rules.Rule) *time.Duration { return &r.MinAge }),
	"unacked":       field(`"keep"`, either("keep", "drop"), func(r *rules.Rule) *bool { return &r.DropUnacked }),
	"max_backlog":   field(`1_000_000 or "1GiB"`, value.amount, func(r *rules.Rule) *rules.Amount { return &r.MaxBacklog }),
	"when_full":     field(`"reject"`, either("reject", "drop"), func(r *rules.Rule) *bool { return &r.DropWhenFull }),
	"ignore_groups": field(`["debug-*"]`, value.globs, func(r *rules.Rule) *rules.Globs { return &r.IgnoreGroups }),
	"allow":         {`["trim"]`, allow},

	"owner":           field(`"team-payments"`, value.text, func(r *rules.Rule) *string { return &r.Owner }),
	"max_total_bytes": field(`"2GiB"`, value.size, func(r *rules.Rule) *int64 { return &r.MaxTotalBytes }),
	"max_idle":        field(`"7d"`, value.duration, func(r *rules.Rule) *time.Duration { return &r.MaxIdle }),
	"group_ttl":       field(`"7d"`, value.duration, func(r *rules.Rule) *time.Duration { return &r.GroupTTL }),
	"delete_acked":    field(`true`, value.boolean, func(r *rules.Rule) *bool { return &r.DeleteAcked }),
	"hard_max_age":    field(`"30d"`, value.duration, func(r *rules.Rule) *time.Duration { return &r.HardMaxAge }),
}

var archiveSettings = map[string]setting[rules.Archive]{
	"to":   field(`"archive" or "s3://bucket/prefix"`, value.location, func(a *rules.Archive) *string { return &a.To }),
	"keep": field(`"90d" or "forever"`, value.keep, func(a *rules.Archive) *time.Duration { return &a.Keep }),
}

var reclaimSettings = map[string]setting[rules.Reclaim]{
	"min_idle":         field(`"90s"`, value.duration, func(r *rules.Reclaim) *time.Duration { return &r.MinIdle }),
	"max_deliveries":   field(`5`, value.count, func(r *rules.Reclaim) *int64 { return &r.MaxDeliveries }),
	"max_dead_letters": field(`10_000`, value.count, func(r *rules.Reclaim) *int64 { return &r.MaxDeadLetters }),
	"consumer_ttl":     field(`"24h"`, value.duration, func(r *rules.Reclaim) *time.Duration { return &r.ConsumerTTL }),
}

func allow(r *rules.Rule, v value) error {
	words, err := v.list()
	for _, word := range words {
		switch word {
		case "trim":
			r.AllowTrim = true
		case "xdel":
			r.AllowXDel = true
		case "delete":
			r.AllowDelete = true
		case "expire":
			r.AllowExpire = true
		default:
			return errors.New(`takes only "trim", "xdel", "delete" and "expire"`)
		}
	}
	return err
}
