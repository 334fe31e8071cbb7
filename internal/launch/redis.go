package launch

import "os/exec"

// Redis starts the redis-server or valkey-server on PATH, keeping its files in dir.
func Redis(dir string, options ...string) (*Process, error) {
	return RedisWith(dir, func() []string { return options })
}

// RedisWith is Redis with options that are asked for again at each restart.
func RedisWith(dir string, options func() []string) (*Process, error) {
	path, err := Find("redis-server", "valkey-server")
	if err != nil {
		return nil, err
	}
	return Start(func(port string) *exec.Cmd {
		return exec.Command(path, append([]string{"--port", port, "--bind", "127.0.0.1", "--save", "", "--dir", dir}, options()...)...)
	})
}
