package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"

	"streamguard/internal/audit"
	"streamguard/internal/streams"
	"streamguard/rules"
)

// An operation is what release and purge share: one stream, a preview, and an audit line.
type operation struct {
	Key    string   `arg:"" help:"The stream."`
	Before *entryID `help:"Apply to the entries older than this ID." placeholder:"ID"`
	DB     int      `help:"The stream's database." default:"0"`
	Yes    bool     `help:"Do it. Without this, only show what would be done."`
	JSON   bool     `help:"Report as JSON."`
}

type entryID struct{ rules.ID }

// UnmarshalText implements encoding.TextUnmarshaler.
func (id *entryID) UnmarshalText(text []byte) error {
	var ok bool
	if id.ID, ok = rules.ParseID(text); !ok {
		return fmt.Errorf("%q is not an entry's ID, such as 1700000000000-0", text)
	}
	return nil
}

// Validate implements kong's check of the arguments.
func (o *operation) Validate() error {
	if o.DB < 0 {
		return errors.New("--db must be a database's number")
	}
	return nil
}

// open returns the stream, and its rule if it has one.
func (o *operation) open(ctx context.Context, a *app) (*streams.Target, *rules.Rule, error) {
	err := a.redis.Ping(ctx)
	if err == nil && o.Yes {
		err = a.audit.Writable()
	}
	if err != nil {
		return nil, nil, err
	}
	target, err := a.redis.Target(ctx, o.DB, o.Key)
	return target, a.config.Rules.For(o.DB, []byte(o.Key)), err
}

// record audits what was done, also if it failed midway.
func (o *operation) record(a *app, rule *rules.Rule, e audit.Event, failure error) {
	if !o.Yes {
		return
	}
	if e.DB, e.Key = o.DB, o.Key; rule != nil {
		e.Rule = rule.Name
	}
	if operator, err := user.Current(); err == nil {
		e.User = operator.Username
	}
	if failure != nil {
		e.Error = failure.Error()
	}
	a.audit.Record(e)
}

func (o *operation) tense(participle string) string {
	if o.Yes {
		return participle
	}
	return "would be " + participle
}

func report[Result any](o operation, result Result, text string) error {
	if o.JSON {
		return json.NewEncoder(os.Stdout).Encode(result)
	}
	if !o.Yes {
		text += "\nNothing was changed. Add --yes to do it."
	}
	_, err := fmt.Println(text)
	return err
}
