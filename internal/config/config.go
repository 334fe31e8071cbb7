// Package config reads the one file that operators write, and reports every mistake in
// it at once, each with its line and its fix.
package config

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"streamguard/rules"
)

// Config is a valid configuration, with defaults filled in.
type Config struct {
	Listen                   Address
	Upstream                 Upstream
	Admin                    Address // zero: off
	ShareConnections         bool
	AuditLog                 string // empty: standard error
	SweepInterval            time.Duration
	DrainDelay, DrainTimeout time.Duration
	PasswordFile             string
	Sentinel                 Login
	Advertise                string // empty: the address that the client connected to
	NodePort                 int    // AfterListen, or the first port for a Cluster's nodes
	ListenTLS, UpstreamTLS   Certificates
	UpstreamName             string // to expect in Redis's certificate; empty: its host
	Rules                    rules.Set
	Empty                    bool // the file sets nothing
}

// A Login is a user, or none for the default one, and a password.
type Login struct{ User, Password string }

// AfterListen is the NodePort that follows the port of Listen.
const AfterListen = -1

// Default returns the config of an empty file.
func Default() *Config {
	return &Config{
		Listen:           Address{"tcp", "127.0.0.1:6380"},
		Upstream:         Upstream{Address: Address{"tcp", "127.0.0.1:6379"}},
		Admin:            Address{"tcp", "127.0.0.1:9380"},
		NodePort:         AfterListen,
		ShareConnections: true,
		SweepInterval:    10 * time.Second,
		DrainTimeout:     20 * time.Second,
	}
}

// Load reads the file at path. If the file is wrong, the error is a [Mistakes].
func Load(path string) (*Config, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the config (set its path with --config): %w", err)
	}
	c, err := Parse(path, string(data))
	if err != nil {
		return nil, err
	}
	// So that the proxy and a sweep from cron mean the same files.
	for _, file := range slices.Concat([]*string{&c.AuditLog, &c.PasswordFile}, c.ListenTLS.files(), c.UpstreamTLS.files()) {
		if *file != "" && !filepath.IsAbs(*file) {
			*file = filepath.Join(filepath.Dir(path), *file)
		}
	}
	return c, nil
}

// FindPassword gives Upstream the password from the environment, or else from password_file,
// in place of any in its URL.
func (c *Config) FindPassword(environment string) error {
	if environment != "" {
		c.Upstream.Password = environment
	} else if c.PasswordFile != "" {
		data, err := os.ReadFile(c.PasswordFile)
		if err != nil {
			return fmt.Errorf("cannot read password_file: %w", err)
		}
		c.Upstream.Password = strings.TrimRight(string(data), "\r\n")
	}
	return nil
}

// Override sets a top-level key from a flag.
func (c *Config) Override(key, text string) error {
	if err := topSettings[key].set(c, value{text}); err != nil {
		return fmt.Errorf("--%s: %w", key, err)
	}
	return nil
}
