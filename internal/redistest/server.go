// Package redistest starts real servers on free loopback ports, for the tests, the
// benchmark and the demo.
package redistest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Process is a program that listens on Addr.
type Process struct {
	Addr string

	command func(port string) *exec.Cmd
	cmd     *exec.Cmd
	exited  chan struct{}
	mu      sync.Mutex
	log     bytes.Buffer
}

// Ports come in turn from below the range that the kernel hands out, so that nothing else
// takes one between the check and its use. Each process starts at a random place.
const firstPort, ports = 10_000, 20_000

var portsTried, portOffset = atomic.Int64{}, rand.Int64N(ports)

// FreePort returns a loopback port that nothing listens on.
func FreePort() (port string, err error) {
	for range 100 {
		var ln net.Listener
		port = fmt.Sprint(firstPort + (portOffset+portsTried.Add(1))%ports)
		if ln, err = net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			return port, ln.Close()
		}
	}
	return "", err
}

// Launch runs the command made for a free port, and returns once it listens there.
func Launch(command func(port string) *exec.Cmd) (p *Process, err error) {
	for range 3 { // another process may take the port first
		var port string
		if port, err = FreePort(); err != nil {
			break
		}
		p = &Process{Addr: "127.0.0.1:" + port, command: command}
		if err = p.Restart(); err == nil {
			return p, nil
		}
	}
	return nil, err
}

// Port returns the port of Addr.
func (p *Process) Port() string {
	_, port, _ := net.SplitHostPort(p.Addr)
	return port
}

// OS returns the running process.
func (p *Process) OS() *os.Process { return p.cmd.Process }

// Restart runs the program again on the same port.
func (p *Process) Restart() error {
	p.Kill()
	cmd, exited := p.command(p.Port()), make(chan struct{})
	cmd.Stdout, cmd.Stderr = p, p
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // Wait reports the status
		close(exited)
	}()
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); {
		select {
		case <-exited:
			return fmt.Errorf("%s exited at once:\n%s", cmd.Path, p.Log())
		case <-time.After(5 * time.Millisecond):
		}
		if conn, err := net.Dial("tcp", p.Addr); err == nil {
			return conn.Close()
		}
	}
	p.Kill()
	return fmt.Errorf("%s is not listening:\n%s", cmd.Path, p.Log())
}

// Kill ends the program at once.
func (p *Process) Kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill() // it may have exited already
		p.Wait()
	}
}

// Wait waits for the program to end, and returns its exit status.
func (p *Process) Wait() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Write collects the program's output.
func (p *Process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.Write(b)
}

// Log returns the program's output so far.
func (p *Process) Log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log.String()
}

// Find returns the first of the programs that is on PATH.
func Find(programs ...string) (string, error) {
	for _, program := range programs {
		if path, err := exec.LookPath(program); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not on PATH; the make targets install it", programs[0])
}

// LaunchRedis starts the redis-server or valkey-server on PATH, keeping its files in dir.
func LaunchRedis(dir string, options ...string) (*Process, error) {
	path, err := Find("redis-server", "valkey-server")
	if err != nil {
		return nil, err
	}
	return Launch(func(port string) *exec.Cmd {
		return exec.Command(path, append([]string{"--port", port, "--bind", "127.0.0.1", "--save", "", "--dir", dir}, options...)...)
	})
}

// A Server is a Redis that lasts as long as a test, with a direct client.
type Server struct {
	*Process
	*redis.Client
}

// Start starts a server for t, and prints its log if t fails.
func Start(t testing.TB, options ...string) *Server {
	t.Helper()
	p, err := LaunchRedis(t.TempDir(), options...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			t.Log(p.Log())
		}
	})
	return &Server{p, Client(t, &redis.Options{Addr: p.Addr})}
}

// Client returns a client that never retries and lasts as long as t.
func Client(t testing.TB, o *redis.Options) *redis.Client {
	o.MaxRetries, o.DialerRetries, o.ReadTimeout = -1, 1, time.Minute
	c := redis.NewClient(o)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Knows reports whether the server has a command.
func (s *Server) Knows(command string) bool {
	info, _ := s.Do(context.Background(), "COMMAND", "INFO", command).Slice()
	return len(info) == 1 && info[0] != nil
}

// Fill adds n entries to a stream. id gives each one's ID, counting from 1; nil lets Redis choose.
func Fill(c *redis.Client, key string, n int, id func(i int) string) (err error) {
	ctx, pipe := context.Background(), c.Pipeline()
	for i := 1; i <= n; i++ {
		args := &redis.XAddArgs{Stream: key, Values: []string{"f", "v"}}
		if id != nil {
			args.ID = id(i)
		}
		if pipe.XAdd(ctx, args); i%1000 == 0 || i == n {
			_, failure := pipe.Exec(ctx)
			err = errors.Join(err, failure)
		}
	}
	return err
}
