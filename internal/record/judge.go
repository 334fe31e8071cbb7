package record

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"streamguard/internal/audit"
	"streamguard/internal/inspect"
	"streamguard/rules"
)

// Judge gives the config's rules their verdict, unless theirs is the newest policy in the record.
func (r *Record) Judge(ctx context.Context) error {
	if err := r.CheckVersion(ctx); err != nil {
		return err
	}
	was, err := r.Rules().Held(), r.judge(ctx)
	if errors.Is(err, errNotKept) {
		if r.redis.Mode == inspect.Full {
			slog.Error(r.Trouble().Error())
		}
		err = r.judge(ctx)
	}
	for _, rule := range r.Rules().Held() {
		if err == nil && r.redis.Mode == inspect.Full && !slices.ContainsFunc(was, func(old *rules.Rule) bool { return old.Name == rule.Name && r.Trouble() != nil }) {
			slog.Warn(rule.HoldNotice())
			r.audit.Record(audit.Event{Action: audit.Defer, Rule: rule.Name, Error: rule.HoldNotice()})
		}
	}
	return err
}

// CheckVersion returns an error if Redis is too old to enforce rules on. They then only observe.
func (r *Record) CheckVersion(ctx context.Context) error {
	if len(r.policy) == 0 || r.redis.Mode != inspect.Full {
		return nil
	}
	err := r.redis.CheckVersion(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	if tooOld := errors.Is(err, inspect.ErrTooOld); tooOld != r.tooOld && (tooOld || err == nil) {
		r.tooOld = tooOld
		r.trouble.Store(&err)
		r.publish()
	}
	return err
}

func (r *Record) judge(ctx context.Context) error {
	if err := r.Refresh(ctx); err != nil {
		return err
	}
	r.mu.Lock()
	judged, newest, lasting := slices.Clone(r.policy), r.known.index(r.policy) == 0, r.denied.IsZero()
	r.mu.Unlock()
	if len(judged) == 0 || newest && (lasting || r.Rules().Held() == nil) {
		return nil
	}
	judgements, err := r.Weigh(ctx)
	if err != nil {
		return err
	}
	for i := range judged {
		judged[i].Hold = judgements[i].Hold()
	}
	return r.update(ctx, func(known policies) policies {
		if lasting && known.index(judged) == 0 { // another process was first, and an operator may have confirmed it since
			return known
		}
		return append(policies{judged}, known...)
	})
}

// Confirm gives each rule of the config the hold that remains returns for it. They must have been judged.
func (r *Record) Confirm(ctx context.Context, remains func(*rules.Rule) rules.Hold) error {
	set := r.Rules().Set
	return r.update(ctx, func(known policies) policies {
		at := known.index(r.policy)
		if at < 0 {
			return known
		}
		confirmed := slices.Clone(known[at])
		for i := range confirmed {
			rule := *set[i]
			rule.Hold = confirmed[i].Hold
			confirmed[i].Hold = remains(&rule)
		}
		return append(policies{confirmed}, known...)
	})
}
