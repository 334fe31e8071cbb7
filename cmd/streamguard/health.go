package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"streamguard/internal/clock"
	"streamguard/internal/inspect"
)

// checkPermissions names what the proxy's own user lacks, once Redis is up, and until it is granted.
// The proxy serves on meanwhile, as it does whenever it is in doubt.
func (p *process) checkPermissions(ctx context.Context) {
	for wait := time.Duration(0); clock.Sleep(ctx, wait); wait = min(2*wait+time.Second, time.Minute) {
		switch err := p.redis.CheckPermissions(ctx, p.record.Rules().Set); {
		case err == nil:
			p.lacking.Store(nil)
			return
		case errors.Is(err, inspect.ErrPermission):
			if was := p.lacking.Swap(&err); was == nil || (*was).Error() != err.Error() {
				slog.Error(err.Error())
			}
		}
	}
}

var errDraining = errors.New("streamguard is shutting down")

func (p *process) ready(ctx context.Context) error {
	if p.draining.Load() {
		return errDraining
	}
	if !p.serving.Load() {
		return errors.New("streamguard is starting")
	}
	return p.redis.Ping(ctx)
}

// trouble is what the status page says is wrong with the process itself.
func (p *process) trouble() (problems []string) {
	if p.draining.Load() {
		problems = append(problems, errDraining.Error()+".")
	}
	if !p.redis.Connected() {
		problems = append(problems, "Redis cannot be reached.")
	}
	if err := p.lacking.Load(); err != nil {
		problems = append(problems, (*err).Error()+".")
	}
	if err := p.record.Trouble(); err != nil {
		problems = append(problems, err.Error()+".")
	}
	for _, rule := range p.record.Rules().Held() {
		problems = append(problems, "The "+rule.HoldNotice())
	}
	if p.audit.Failing() {
		problems = append(problems, "audit_log cannot be written, so sweeps remove nothing.")
	}
	return problems
}
