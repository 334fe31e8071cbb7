package main

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"streamguard/internal/config"
)

type checkCommand struct {
	JSON bool `help:"Report as JSON."`
}

func (*checkCommand) Help() string {
	return `Example:

	streamguard check --config /etc/streamguard/config.toml && systemctl reload streamguard`
}

type checkResult struct {
	Valid    bool            `json:"valid"`
	Rules    int             `json:"rules"`
	Mistakes config.Mistakes `json:"mistakes"`
}

func (c *checkCommand) Run(flags *Flags) error {
	loaded, err := flags.load()
	if err == nil && loaded.Empty {
		err = errEmpty
	} else if err == nil {
		_, _, err = certificates(loaded)
	}
	if mistakes, ok := errors.AsType[config.Mistakes](err); ok && c.JSON {
		return errors.Join(errors.New("the config is not valid"), report(true, checkResult{Mistakes: mistakes}, ""))
	} else if err != nil {
		return err
	}
	return report(c.JSON, checkResult{true, len(loaded.Rules), config.Mistakes{}},
		fmt.Sprintf("%s is valid, with %s.", flags.path(), english.Plural(len(loaded.Rules), "rule", "")))
}
