package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"time"

	"github.com/prometheus/common/model"

	"streamguard/internal/audit"
	"streamguard/internal/command"
	"streamguard/rules"
)

// A place is the stream that a verb is about.
type place struct {
	Key  string   `arg:"" help:"The stream."`
	DB   database `help:"The stream's database (default 0)." placeholder:"N"`
	JSON bool     `help:"Report as JSON."`
}

// consent is for a verb that previews what it would do.
type consent struct {
	Yes bool `help:"Do it. Without this, only show what would be done."`
}

// A moment is a place in a stream: an ID, or the first ID of a time.
type moment struct {
	rules.ID
	timed bool
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *moment) UnmarshalText(text []byte) error {
	ago, err := model.ParseDuration(string(text))
	at, notTime := time.Now().Add(-time.Duration(ago)), err
	for _, layout := range []string{time.RFC3339, time.DateOnly, time.DateTime, "2006-01-02T15:04:05"} {
		if notTime != nil {
			at, notTime = time.Parse(layout, string(text))
		}
	}
	switch id, isID := rules.ParseID(text); {
	case isID && !yearAndMonth.Match(text):
		m.ID = id
	case notTime != nil:
		return fmt.Errorf("%q is not an entry's ID, a date such as 2027-01-31 or 2027-01-31T12:00:00Z, or a duration such as 7d", text)
	default:
		m.ID, m.timed = rules.IDAt(at), true
	}
	return nil
}

var yearAndMonth = regexp.MustCompile(`^20\d\d-0\d$`)

// fits returns an error if the moment is a time, and the stream's oldest ID is none.
func (m *moment) fits(key string, oldest rules.ID) error {
	if m != nil && m.timed && oldest.Before(rules.FirstDated) {
		return fmt.Errorf("the IDs of %s, from %s on, are not timestamps, so give an ID in place of a date or a duration", rules.Quote(key), oldest)
	}
	return nil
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

// prepare precedes an operator's work on streams.
func (c consent) prepare(ctx context.Context, a *app) error {
	if c.Yes {
		if err := a.audit.Writable(); err != nil {
			return err
		}
	}
	if err := a.record.Refresh(ctx); err != nil && a.record.Trouble() == nil {
		return err
	}
	return nil
}

func (p *place) name() rules.Name { return rules.Name{DB: int(p.DB), Key: p.Key} }

func noSuchStream(name rules.Name) error {
	return fmt.Errorf("there is no stream %s in database %d; choose another with --db", rules.Quote(name.Key), name.DB)
}

// recordOn records what the operator did to a stream, also if that failed midway.
func (a *app) recordOn(name rules.Name, e audit.Event, failure error) {
	e.DB, e.Key = name.DB, name.Key
	if rule := a.record.Rules().Matcher.For(name.DB, []byte(name.Key)); rule != nil {
		e.Rule = rule.Name
	}
	a.recordOperator(e, failure)
}

func (a *app) recordOperator(e audit.Event, failure error) {
	if failure != nil {
		e.Error = failure.Error()
	}
	a.audit.Record(e)
}

func (c consent) tense(participle string) string {
	if c.Yes {
		return participle
	}
	return "would be " + participle
}

func (c consent) advise(text string) string {
	if c.Yes {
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
