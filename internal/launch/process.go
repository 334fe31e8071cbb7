// Package launch starts real servers on free loopback ports, for the demo, the benchmark
// and the tests. The streamguard program does not use it.
package launch

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"time"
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

// Start runs the command made for a free port, and returns once it listens there.
func Start(command func(port string) *exec.Cmd) (*Process, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	p := &Process{Addr: "127.0.0.1:" + port, command: command}
	if err := p.Restart(); err != nil {
		return nil, err
	}
	return p, nil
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
