package main

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"streamguard/internal/config"
	"streamguard/rules"
)

// Flags are those that every verb takes. A nil one leaves the file's setting alone.
type Flags struct {
	Config    []string `help:"The config file (default config.toml)." sep:"none" env:"STREAMGUARD_CONFIG" placeholder:"FILE"`
	Listen    *string  `help:"Where clients connect, in place of the file's listen." env:"STREAMGUARD_LISTEN" placeholder:"ADDRESS"`
	Upstream  *string  `help:"Redis, in place of the file's upstream. Its password can come from $$STREAMGUARD_PASSWORD." env:"STREAMGUARD_UPSTREAM" placeholder:"URL"`
	Advertise *string  `help:"The host by which a Cluster's clients reach this proxy, in place of the file's advertise." env:"STREAMGUARD_ADVERTISE" placeholder:"HOST"`
	Admin     *string  `help:"Where the status page and metrics are, in place of the file's admin." env:"STREAMGUARD_ADMIN" placeholder:"ADDRESS"`
}

// Validate implements kong's check of the arguments.
func (f *Flags) Validate() error {
	if len(f.Config) > 1 {
		return errors.New("--config takes one file; check each by itself, or join them with include")
	}
	return nil
}

// given returns the config's path, or "" for the default.
func (f *Flags) given() string { return cmp.Or(f.Config...) }

func (f *Flags) path() string { return cmp.Or(f.given(), "config.toml") }

// repeated returns the flags that make a verb act on the same rules and Redis, from any folder.
func (f *Flags) repeated() string {
	path, _ := filepath.Abs(f.path()) // the working folder was there to load it from
	flags := "--config " + rules.QuoteWhole(path)
	if f.Upstream != nil {
		flags += " --upstream " + rules.QuoteWhole(config.WithoutPassword(*f.Upstream))
	}
	return flags
}

// load reads the config and applies the flags.
func (f *Flags) load() (*config.Config, error) {
	c, err := config.Load(f.path())
	if err != nil {
		return nil, err
	}
	return c, f.apply(c)
}

func (f *Flags) apply(c *config.Config) (err error) {
	for key, text := range map[string]*string{"listen": f.Listen, "upstream": f.Upstream, "admin": f.Admin, "advertise": f.Advertise} {
		if text != nil {
			err = errors.Join(err, c.Override(key, *text))
		}
	}
	c.Sentinel.Password = cmp.Or(os.Getenv("STREAMGUARD_SENTINEL_PASSWORD"), c.Sentinel.Password)
	return errors.Join(err, c.FindPassword(os.Getenv("STREAMGUARD_PASSWORD")))
}
