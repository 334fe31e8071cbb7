package proxy

import (
	"log/slog"
	"net"
	"slices"
	"sync"

	"streamguard/internal/config"
	"streamguard/internal/upstream"
)

// mostPorts is how far past the first port a free one is sought.
const mostPorts = 2000

// doors are the listeners that stand for a Cluster's nodes, one each. Ports go out in the
// order of the nodes' addresses, so a proxy that restarts gives the same ones again.
type doors struct {
	mu      sync.Mutex
	first   *net.TCPAddr // nil: none may open
	open    map[*upstream.Node]net.Listener
	serving sync.WaitGroup
}

// keepDoors keeps a door open for each member, beside the listener at main, until stop is called.
func (s *Server) keepDoors(main net.Addr) (stop func()) {
	d := &s.doors
	if at, ok := main.(*net.TCPAddr); ok {
		if d.first = (&net.TCPAddr{IP: at.IP, Zone: at.Zone, Port: s.config.NodePort}); d.first.Port == config.AfterListen {
			d.first.Port = at.Port + 1
		}
	}
	d.open = map[*upstream.Node]net.Listener{}
	stopped := make(chan struct{})
	d.serving.Go(func() {
		for {
			layout := s.openDoors()
			if _, ok := main.(*net.TCPAddr); !ok && layout.Cluster {
				s.complain.Do(func() { slog.Error("a Cluster redirects clients to host:port, so listen cannot be a Unix socket") })
			}
			select {
			case <-layout.Replaced:
			case <-stopped:
				return
			}
		}
	})
	return func() {
		close(stopped)
		d.mu.Lock()
		for _, ln := range d.open {
			_ = ln.Close()
		}
		d.first = nil // their ports are still told to the clients that are draining
		d.mu.Unlock()
		d.serving.Wait()
	}
}

// openDoors makes the doors match the layout that it returns.
func (s *Server) openDoors() *upstream.Layout {
	d := &s.doors
	d.mu.Lock()
	defer d.mu.Unlock()
	layout := s.Redis.Layout()
	for node, ln := range d.open {
		if !slices.ContainsFunc(layout.Members, func(m upstream.Member) bool { return m.Node == node }) {
			_ = ln.Close()
			delete(d.open, node)
		}
	}
	for _, m := range layout.Members {
		if d.first == nil || d.open[m.Node] != nil {
			continue
		}
		ln, err := listenFrom(*d.first)
		if err != nil {
			s.complain.Do(func() { slog.Error("cannot listen for a Cluster node; change node_port", "node", m.Addr, "error", err) })
			continue
		}
		slog.Info("listening for a Cluster node", "node", m.Addr, "listen", ln.Addr())
		d.open[m.Node] = ln
		d.serving.Go(func() { _ = s.accept(ln, func() *upstream.Node { return m.Node }) }) // it returns only when closed
	}
	return layout
}

func listenFrom(at net.TCPAddr) (ln net.Listener, err error) {
	for last := at.Port + mostPorts; at.Port < last; at.Port++ {
		if ln, err = net.Listen("tcp", at.String()); err == nil {
			break
		}
	}
	return ln, err
}

// doorOf returns the port that stands for a node, or 0.
func (s *Server) doorOf(node *upstream.Node) int {
	port := func() int {
		s.doors.mu.Lock()
		defer s.doors.mu.Unlock()
		if ln := s.doors.open[node]; ln != nil {
			return ln.Addr().(*net.TCPAddr).Port
		}
		return 0
	}
	if port() == 0 { // it may have been found only now
		s.openDoors()
	}
	return port()
}
