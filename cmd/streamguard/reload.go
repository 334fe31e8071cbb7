package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"

	"github.com/dustin/go-humanize/english"

	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/internal/monitor"
)

func certificates(c *config.Config) (forClients, forRedis *tls.Config, err error) {
	forClients, err = c.TLSForClients()
	forRedis, errRedis := c.TLSForRedis()
	return forClients, forRedis, errors.Join(err, errRedis)
}

// errEmpty is for a file that is more likely cut off than meant.
var errEmpty = errors.New("the config file is empty")

// keep leaves a setting that takes a restart as it was, and adds it to changed if it is not.
func keep[T comparable](changed *[]string, setting string, next *T, old T) {
	if *next != old {
		slog.Warn("this setting has changed, but takes a restart", "setting", setting)
		*next, *changed = old, append(*changed, setting)
	}
}

// keepFixed gives next the old settings that take a restart, and returns an error that names those that differed.
func keepFixed(next, old *config.Config) error {
	var changed []string
	redis := old.Upstream
	if redis.Password = next.Upstream.Password; next.Upstream != redis { // its password and certificates are for the new one
		redis, next.PasswordFile, next.UpstreamTLS, next.UpstreamName = old.Upstream, old.PasswordFile, old.UpstreamTLS, old.UpstreamName
	}
	keep(&changed, "listen", &next.Listen, old.Listen)
	keep(&changed, "admin", &next.Admin, old.Admin)
	keep(&changed, "upstream", &next.Upstream, redis)
	keep(&changed, "the login at Sentinel", &next.Sentinel, old.Sentinel)
	keep(&changed, "advertise", &next.Advertise, old.Advertise)
	keep(&changed, "node_port", &next.NodePort, old.NodePort)
	keep(&changed, "share_connections", &next.ShareConnections, old.ShareConnections)
	if changed == nil {
		return nil
	}
	return fmt.Errorf("The config has changed, but it takes a restart to apply %s", english.WordSeries(changed, "and"))
}

// reload applies the config and the certificates if all are valid, and otherwise changes nothing.
func (p *process) reload() {
	var forClients, forRedis *tls.Config
	var needsRestart error
	next, err := p.flags.load()
	if mistakes, ok := errors.AsType[config.Mistakes](err); ok { // a file that is new may be the one to be mended
		for _, m := range mistakes {
			p.watched.add(config.Literal(m.Path))
		}
	}
	if err == nil && next.Empty {
		err = errEmpty
	} else if err == nil {
		needsRestart = keepFixed(next, p.config)
		p.watched.add(next.Files()...)
		forClients, forRedis, err = certificates(next)
	}
	if err != nil {
		p.monitor.Report(monitor.ReloadFailed, err)
		p.audit.Record(audit.Event{Action: audit.Reload, Hash: config.Hash(p.config.Rules), Error: err.Error()})
		slog.Error("the config was not reloaded, and the old one still applies", "error", err)
		return
	}

	p.stopKeeping()
	p.server.SetTLS(forClients)
	p.server.SetBalancers(next.Balancers)
	p.redis.SetTLS(forRedis)
	p.redis.SetPassword(next)
	p.config = next
	p.audit.Reopen(next.AuditLog)
	p.trimmer.Ledger.SetLimit(next.TotalBacklog)
	p.record.Load(next)
	p.loaded()
	p.monitor.Report(monitor.NeedsRestart, needsRestart)
	p.startKeeping()
	p.audit.Record(audit.Event{Action: audit.Reload, Hash: config.Hash(next.Rules)})
	slog.Info("the config was reloaded", "rules", len(next.Rules))
}
