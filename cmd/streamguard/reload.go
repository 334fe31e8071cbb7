package main

import (
	"crypto/tls"
	"errors"
	"log/slog"

	"streamguard/internal/audit"
	"streamguard/internal/config"
)

func certificates(c *config.Config) (forClients, forRedis *tls.Config, err error) {
	forClients, err = c.TLSForClients()
	forRedis, errRedis := c.TLSForRedis()
	return forClients, forRedis, errors.Join(err, errRedis)
}

// errEmpty is for a file that is more likely cut off than meant.
var errEmpty = errors.New("the config file is empty")

// keep leaves a setting that takes a restart as it was.
func keep[T comparable](setting string, next *T, old T) {
	if *next != old {
		slog.Warn("this setting has changed, but takes a restart", "setting", setting)
		*next = old
	}
}

// reload applies the config file and the certificates if all are valid, and otherwise changes nothing.
func (p *process) reload() {
	var forClients, forRedis *tls.Config
	next, err := p.flags.load()
	if err == nil && next.Empty {
		err = errEmpty
	} else if old := p.config; err == nil {
		if next.Upstream != old.Upstream { // its certificates are for the new one
			next.UpstreamTLS, next.UpstreamName = old.UpstreamTLS, old.UpstreamName
		}
		keep("listen", &next.Listen, old.Listen)
		keep("admin", &next.Admin, old.Admin)
		keep("upstream", &next.Upstream, old.Upstream)
		keep("sentinel_user and sentinel_password", &next.Sentinel, old.Sentinel)
		keep("advertise", &next.Advertise, old.Advertise)
		keep("node_port", &next.NodePort, old.NodePort)
		keep("share_connections", &next.ShareConnections, old.ShareConnections)
		p.watched.add(next.CertificateFiles()...)
		forClients, forRedis, err = certificates(next)
	}
	if err != nil {
		p.monitor.ReloadFailed(err)
		p.audit.Record(audit.Event{Action: audit.Reload, Error: err.Error()})
		slog.Error("the config was not reloaded, and the old one still applies", "error", err)
		return
	}

	p.stopKeeping()
	p.server.SetTLS(forClients)
	p.redis.SetTLS(forRedis)
	p.config = next
	p.audit.Reopen(next.AuditLog)
	p.record.Load(next.Rules)
	p.loaded()
	p.startKeeping()
	p.audit.Record(audit.Event{Action: audit.Reload})
	slog.Info("the config was reloaded", "rules", len(next.Rules))
}
