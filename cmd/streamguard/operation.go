package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/user"

	"streamguard/internal/audit"
	"streamguard/internal/streams"
	"streamguard/rules"
)

// A place is the stream that a verb is about.
type place struct {
	Key  string   `arg:"" help:"The stream."`
	DB   database `help:"The stream's database (default 0)." placeholder:"N"`
	JSON bool     `help:"Report as JSON."`
}

// An operation is what release and purge share: a preview, and an audit line.
type operation struct {
	place
	Before *entryID `help:"Apply to the entries older than this ID." placeholder:"ID"`
	Yes    bool     `help:"Do it. Without this, only show what would be done."`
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

type database int

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *database) UnmarshalText(text []byte) error {
	n, ok := rules.ParseDB(text)
	if *d = database(n); !ok {
		return fmt.Errorf("%q is not a database's number", text)
	}
	return nil
}

// open returns the stream, and its rule if it has one.
func (o *operation) open(ctx context.Context, a *app) (*streams.Target, *rules.Rule, error) {
	if o.Yes {
		if err := a.audit.Writable(); err != nil {
			return nil, nil, err
		}
	}
	target, err := a.redis.Target(ctx, int(o.DB), o.Key)
	return target, a.keeper.Rules().For(int(o.DB), []byte(o.Key)), err
}

func (o *operation) record(a *app, rule *rules.Rule, e audit.Event, failure error) {
	if o.Yes {
		o.audit(a, rule, e, failure)
	}
}

// audit records what the operator did, also if it failed midway.
func (p *place) audit(a *app, rule *rules.Rule, e audit.Event, failure error) {
	if e.DB, e.Key = int(p.DB), p.Key; rule != nil {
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

func (o *operation) advise(text string) string {
	if o.Yes {
		return text
	}
	return text + "\nNothing was changed. Add --yes to do it."
}

func report[Result any](asJSON bool, result Result, text string) error {
	if asJSON {
		return json.NewEncoder(os.Stdout).Encode(result)
	}
	_, err := fmt.Println(text)
	return err
}
