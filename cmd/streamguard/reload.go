package main

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"syscall"
	"time"

	"streamguard/internal/audit"
)

// watchEvery is how often --watch reads the file. Reading it, rather than waiting for
// events, also sees a Kubernetes ConfigMap swap its symlink.
const watchEvery = 500 * time.Millisecond

// watch signals when the file's content has changed from loaded, and then stayed the same
// for one more look: an editor may be halfway through saving it.
func watch(ctx context.Context, path string, loaded []byte, changed chan<- os.Signal) {
	for last := loaded; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(watchEvery):
		}
		now, _ := os.ReadFile(path) // a missing file is a change, which the reload reports
		if bytes.Equal(now, last) && !bytes.Equal(now, loaded) {
			select {
			case changed <- syscall.SIGHUP:
			default: // one is waiting already
			}
			loaded = now
		}
		last = now
	}
}

// errEmpty is for a file that is more likely cut off than meant.
var errEmpty = errors.New("the config file is empty")

// reload applies the config file if it is valid, and otherwise changes nothing.
func (p *process) reload() {
	next, err := p.flags.load()
	if err == nil && next.Empty {
		err = errEmpty
	}
	if err != nil {
		p.monitor.ReloadFailed(err)
		p.audit.Record(audit.Event{Action: audit.Reload, Error: err.Error()})
		slog.Error("the config was not reloaded, and the old one still applies", "error", err)
		return
	}
	old := p.config
	for setting, changed := range map[string]bool{
		"listen": next.Listen != old.Listen, "admin": next.Admin != old.Admin,
		"upstream": next.Upstream != old.Upstream, "share_connections": next.ShareConnections != old.ShareConnections,
	} {
		if changed {
			slog.Warn("this setting has changed, but takes a restart", "setting", setting)
		}
	}
	next.Listen, next.Admin, next.Upstream, next.ShareConnections = old.Listen, old.Admin, old.Upstream, old.ShareConnections

	p.stopSweeping()
	p.config = next
	p.audit.Reopen(next.AuditLog)
	p.keeper.Load(next.Rules)
	p.loaded()
	p.startSweeping()
	p.audit.Record(audit.Event{Action: audit.Reload})
	slog.Info("the config was reloaded", "rules", len(next.Rules))
}
