package main

import (
	"cmp"
	"errors"
	"os"

	"streamguard/internal/config"
)

// Flags are those that every verb takes. A nil one leaves the file's setting alone.
type Flags struct {
	Config    string  `help:"The config file (default config.toml)." env:"STREAMGUARD_CONFIG" placeholder:"FILE"`
	Listen    *string `help:"Where clients connect, in place of the file's listen." env:"STREAMGUARD_LISTEN" placeholder:"ADDRESS"`
	Upstream  *string `help:"Redis, in place of the file's upstream. Its password can come from $$STREAMGUARD_PASSWORD." env:"STREAMGUARD_UPSTREAM" placeholder:"URL"`
	Advertise *string `help:"The host by which a Cluster's clients reach this proxy, in place of the file's advertise." env:"STREAMGUARD_ADVERTISE" placeholder:"HOST"`
	Admin     *string `help:"Where the status page and metrics are, in place of the file's admin." env:"STREAMGUARD_ADMIN" placeholder:"ADDRESS"`
}

func (f *Flags) path() string { return cmp.Or(f.Config, "config.toml") }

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
