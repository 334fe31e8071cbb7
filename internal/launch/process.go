// Package launch starts real servers on free loopback ports, for the demo, the benchmark
// and the tests. The streamguard program does not use it.
package launch

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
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

// Ports come in turn from below the range that the kernel hands out, so that nothing else
// takes one between the check and its use. Each process starts at a random place. The next
// 10,000 are left for Cluster buses.
const firstPort, ports = 10_000, 10_000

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

// Start runs the command made for a free port, and returns once it listens there.
func Start(command func(port string) *exec.Cmd) (p *Process, err error) {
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
