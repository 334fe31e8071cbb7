package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"streamguard/internal/audit"
	"streamguard/internal/config"
	"streamguard/rules"
)

type checkCommand struct {
	SkipFiles bool `help:"The config is for another machine or user: do not try its audit_log, password_file and certificates."`
	JSON      bool `help:"Report as JSON."`
}

func (*checkCommand) Help() string {
	return `Example:

	streamguard check --config /etc/streamguard/config.toml && systemctl reload streamguard`
}

type checkResult struct {
	Valid    bool            `json:"valid"`
	Rules    int             `json:"rules"`
	Mistakes config.Mistakes `json:"mistakes"`
	Warnings []string        `json:"warnings,omitempty"`
}

func (c *checkCommand) Run(flags *Flags) error {
	load := flags.load
	if c.SkipFiles {
		load = func() (*config.Config, error) { return config.Load(flags.path()) }
	}
	loaded, err := load()
	if err == nil && loaded.Empty {
		err = errEmpty
	} else if err == nil && !c.SkipFiles {
		_, _, err = certificates(loaded)
		if err = errors.Join(err, audit.CheckPath(loaded.AuditLog)); err != nil {
			err = fmt.Errorf("%w\nIf the config is for another machine, add --skip-files", err)
		}
	}
	if mistakes, ok := errors.AsType[config.Mistakes](err); ok && c.JSON {
		return errors.Join(errors.New("the config is not valid"), report(true, checkResult{Mistakes: mistakes}, ""))
	} else if err != nil {
		return err
	}
	result, text := checkResult{Valid: true, Rules: len(loaded.Rules), Mistakes: config.Mistakes{}}, &strings.Builder{}
	fmt.Fprintf(text, "%s is valid, with %s.", flags.path(), english.Plural(len(loaded.Rules), "rule", ""))
	for _, rule := range loaded.Rules {
		fmt.Fprintf(text, "\n  %s: %s", rules.Quote(rule.Name), config.Describe(rule))
	}
	for _, o := range loaded.Rules.Overlaps() {
		result.Warnings = append(result.Warnings, o.String())
		fmt.Fprintf(text, "\nWarning: %s.", &o)
	}
	return report(c.JSON, result, text.String())
}
