package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"streamguard/internal/launch"
)

// launch puts a program in front of the trial's target. Its config is given the port to
// listen on and the target's address.
func (t *trial) launch(config string, program string, args ...string) error {
	path := filepath.Join(t.dir, "proxy.conf")
	front, err := launch.Start(func(port string) *exec.Cmd {
		_ = os.WriteFile(path, fmt.Appendf(nil, config, port, t.target.Addr), 0o600) // the program reports a missing file
		return exec.Command(program, append(args, path)...)
	})
	if err == nil {
		t.front, t.target.Addr = t.own(front), front.Addr
	}
	return err
}

var haproxy = haproxyWith("", "")

func haproxyWith(bindOptions, serverOptions string) step {
	return func(_ context.Context, t *trial) error {
		return t.launch(`
defaults
  mode tcp
  timeout connect 1s
  timeout client 1h
  timeout server 1h
listen redis
  bind 127.0.0.1:%s `+bindOptions+`
  server redis %s `+serverOptions+`
`, "haproxy", "-C", t.dir, "-db", "-f")
	}
}

func twemproxy(_ context.Context, t *trial) error {
	statsPort, err := launch.FreePort()
	if err != nil {
		return err
	}
	return t.launch(`
redis:
  listen: 127.0.0.1:%s
  redis: true
  servers:
    - %s:1
`, "nutcracker", "-a", "127.0.0.1", "-s", statsPort, "-c")
}

// streamguard starts the binary. Its settings are top-level keys, if any, and then rules.
func streamguard(settings string, flags ...string) step {
	return func(_ context.Context, t *trial) error {
		return t.launch(streamguardConfig+settings, t.Binary, slices.Concat([]string{"run"}, flags, []string{"--config"})...)
	}
}

const streamguardConfig = `
listen = "127.0.0.1:%s"
upstream = "%s"
admin = "127.0.0.1:0"
audit_log = "audit.jsonl"
`

func rule(match, limits string) string {
	return fmt.Sprintf("[[rule]]\nmatch = %q\n%s\n", match, limits)
}
