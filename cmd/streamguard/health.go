package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"streamguard/internal/clock"
	"streamguard/internal/inspect"
	"streamguard/internal/monitor"
)

// checkPermissions names what the proxy's own user lacks, once Redis is up, and until it is granted.
// The proxy serves on meanwhile, as it does whenever it is in doubt.
func (p *process) checkPermissions(ctx context.Context) {
	for wait := time.Duration(0); clock.Sleep(ctx, wait); wait = min(2*wait+time.Second, time.Minute) {
		switch err := p.redis.CheckPermissions(ctx, p.record.Rules().Set); {
		case err == nil:
			p.monitor.Report(monitor.Lacking, nil)
			return
		case errors.Is(err, inspect.ErrPermission):
			if was := p.monitor.Reported(monitor.Lacking); was == nil || was.Error() != err.Error() {
				slog.Error(err.Error())
			}
			p.monitor.Report(monitor.Lacking, err)
		}
	}
}

var errDraining = errors.New("streamguard is shutting down")

func (p *process) ready(ctx context.Context) error {
	if err := p.monitor.Reported(monitor.Draining); err != nil {
		return err
	}
	if !p.serving.Load() {
		return errors.New("streamguard is starting")
	}
	return p.redis.Ping(ctx)
}
