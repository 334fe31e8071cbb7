// Package config reads the one file that operators write, and reports every mistake in
// it at once, each with its line and its fix.
package config

import (
	"cmp"
	"fmt"
	"net/netip"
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
	UpstreamName             string         // to expect in Redis's certificate; empty: its host
	Balancers                []netip.Prefix // that send the PROXY protocol
	TotalBacklog             rules.TotalBacklog
	Include                  []string // patterns, from the working folder
	Rules                    rules.Set
	Empty                    bool // the file sets nothing
}

// A Login is a user, or none for the default one, and a password.
type Login struct{ User, Password string }

// AfterListen is the NodePort that follows the port of Listen.
const AfterListen = -1

// Default returns the config of an empty file. In a container, nobody could reach a loopback address.
func Default() *Config {
	admin := cmp.Or(os.Getenv("STREAMGUARD_DEFAULT_ADMIN"), "127.0.0.1:9380")
	return &Config{
		Listen:           Address{"tcp", "127.0.0.1:6380"},
		Upstream:         Upstream{Address: Address{"tcp", "127.0.0.1:6379"}},
		Admin:            Address{"tcp", admin},
		NodePort:         AfterListen,
		ShareConnections: true,
		SweepInterval:    10 * time.Second,
		DrainTimeout:     20 * time.Second,
	}
}

// Load reads the file at path. If the file is wrong, the error is a [Mistakes].
func Load(path string) (*Config, error) {
	text, err := readText(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the config (set its path with --config): %w", err)
	}
	c, err := Parse(path, text)
	if err != nil {
		return nil, err
	}
	// So that the proxy and a sweep from cron mean the same files.
	for _, file := range slices.Concat([]*string{&c.AuditLog, &c.PasswordFile}, c.ListenTLS.files(), c.UpstreamTLS.files()) {
		*file = beside(path, *file)
	}
	return c, nil
}

func readText(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	return string(data), err
}

// beside returns where a path leads that the file at config names.
func beside(config, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(config), path)
}

// FindPassword gives Upstream the password from the environment, or else from password_file,
// in place of any in its URL. PasswordFile stays set only if it is the source.
func (c *Config) FindPassword(environment string) (err error) {
	if environment != "" {
		c.Upstream.Password, c.PasswordFile = environment, ""
	} else if c.PasswordFile != "" {
		c.Upstream.Password, err = ReadPassword(c.PasswordFile)
	}
	return err
}

// ReadPassword reads a password_file.
func ReadPassword(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read password_file: %w", err)
	}
	return strings.TrimRight(string(data), "\r\n"), nil
}

// Override sets a top-level key from a flag.
func (c *Config) Override(key, text string) error {
	if err := topSettings[key].set(c, value{text}); err != nil {
		return fmt.Errorf("--%s: %w", key, err)
	}
	return nil
}
