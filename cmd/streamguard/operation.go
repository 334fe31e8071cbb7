package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/user"

	"streamguard/internal/audit"
	"streamguard/internal/command"
	"streamguard/internal/trim"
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
	parsed, ok := rules.ParseID(text)
	id.ID = parsed
	if !ok {
		return fmt.Errorf("%q is not an entry's ID, such as 1700000000000-0", text)
	}
	return nil
}

type database int

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *database) UnmarshalText(text []byte) error {
	n, ok := command.ParseDB(text)
	*d = database(n)
	if !ok {
		return fmt.Errorf("%q is not a database's number", text)
	}
	return nil
}

// open returns the stream, and its rule if it has one.
func (o *operation) open(ctx context.Context, a *app) (*trim.Target, *rules.Rule, error) {
	if o.Yes {
		if err := a.audit.Writable(); err != nil {
			return nil, nil, err
		}
	}
	if err := a.record.Refresh(ctx); err != nil && a.record.Trouble() == nil {
		return nil, nil, err
	}
	rule := a.record.For(int(o.DB), []byte(o.Key))
	target, err := a.trimmer.Target(ctx, rules.Name{DB: int(o.DB), Key: o.Key}, rule)
	return target, rule, err
}

func (o *operation) record(a *app, rule *rules.Rule, e audit.Event, failure error) {
	if o.Yes {
		o.audit(a, rule, e, failure)
	}
}

// audit records what the operator did, also if it failed midway.
func (p *place) audit(a *app, rule *rules.Rule, e audit.Event, failure error) {
	e.DB, e.Key = int(p.DB), p.Key
	if rule != nil {
		e.Rule = rule.Name
	}
	a.recordOperator(e, failure)
}

func (a *app) recordOperator(e audit.Event, failure error) {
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
