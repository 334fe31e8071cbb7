package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"streamguard/internal/clock"
	"streamguard/internal/config"
	"streamguard/internal/upstream"
)

// mostPorts is how far past the first port a free one is sought.
const mostPorts = 2000

// doors are the listeners that stand for a Cluster's nodes, one each. Ports go out in the
// order of the nodes' addresses, so a proxy that restarts gives the same ones again.
type doors struct {
	mu      sync.Mutex
	life    context.Context
	first   *net.TCPAddr // nil: none may open
	byNode  map[*upstream.Node]*door
	serving sync.WaitGroup
}

type door struct {
	port   int
	remove context.CancelFunc
	down   chan struct{} // signalled when the node cannot be reached
}

// keepDoors keeps a door for each member, beside the listener at main, until stop is called.
func (s *Server) keepDoors(main net.Addr) (stop func()) {
	d := &s.doors
	if at, ok := main.(*net.TCPAddr); ok {
		if d.first = (&net.TCPAddr{IP: at.IP, Zone: at.Zone, Port: s.config.NodePort}); d.first.Port == config.AfterListen {
			d.first.Port = at.Port + 1
		}
	}
	life, end := context.WithCancel(context.Background())
	d.life, d.byNode = life, map[*upstream.Node]*door{}
	d.serving.Go(func() {
		for life.Err() == nil {
			select {
			case <-s.placeDoors().Replaced:
			case <-life.Done():
			}
		}
	})
	return func() {
		d.mu.Lock()
		end() // their ports are still told to the clients that are draining
		d.mu.Unlock()
		d.serving.Wait()
	}
}

// placeDoors makes the doors match the layout that it returns.
func (s *Server) placeDoors() *upstream.Layout {
	d := &s.doors
	d.mu.Lock()
	defer d.mu.Unlock()
	layout := s.Redis.Layout()
	for node, door := range d.byNode {
		if !slices.ContainsFunc(layout.Members, func(m upstream.Member) bool { return m.Node == node }) {
			door.remove()
			delete(d.byNode, node)
		}
	}
	for _, m := range layout.Members {
		if d.life.Err() != nil || d.byNode[m.Node] != nil {
			continue
		}
		ln, err := d.listen(layout.Members)
		if err != nil {
			s.complain.Do(func() { slog.Error("cannot listen for a Cluster node", "node", m.Addr, "error", err) })
			continue
		}
		slog.Info("listening for a Cluster node", "node", m.Addr, "listen", ln.Addr())
		life, remove := context.WithCancel(d.life)
		down := make(chan struct{}, 1)
		d.byNode[m.Node] = &door{ln.Addr().(*net.TCPAddr).Port, remove, down}
		d.serving.Go(func() { s.tendDoor(life, ln, m.Node, down) })
	}
	return layout
}

// listen takes no port of a member or of another door, even a free one: its node may be down.
func (d *doors) listen(members []upstream.Member) (ln net.Listener, err error) {
	if d.first == nil {
		return nil, errors.New("a Cluster redirects clients to host:port, so listen cannot be a Unix socket")
	}
	for at := *d.first; at.Port < d.first.Port+mostPorts; at.Port++ {
		if slices.ContainsFunc(members, func(m upstream.Member) bool {
			return strings.HasSuffix(m.Addr, fmt.Sprint(":", at.Port)) || d.byNode[m.Node] != nil && d.byNode[m.Node].port == at.Port
		}) {
			continue
		}
		if ln, err = net.Listen("tcp", at.String()); err == nil {
			return ln, nil
		}
	}
	return nil, fmt.Errorf("%w; change node_port", err)
}

// tendDoor serves a door until life ends, and keeps it shut while its node is down. A refused
// connection is what makes clients ask who has taken over.
func (s *Server) tendDoor(life context.Context, ln net.Listener, node *upstream.Node, down <-chan struct{}) {
	for at := ln.Addr().String(); ln != nil; ln = s.reopenDoor(life, at, node) {
		open := ln
		s.doors.serving.Go(func() { _ = s.accept(open, func() *upstream.Node { return node }) }) // it returns only when closed
		select {
		case <-life.Done():
		case <-down:
		}
		_ = open.Close()
	}
}

// reopenDoor listens again once node can be reached. It returns nil if life ends first.
func (s *Server) reopenDoor(life context.Context, at string, node *upstream.Node) net.Listener {
	for clock.Sleep(life, 50*time.Millisecond) {
		conn, _, err := node.Dial(life)
		if err != nil {
			continue
		}
		_ = conn.Close()
		ln, err := net.Listen("tcp", at)
		if err == nil {
			return ln
		}
		s.complain.Do(func() { slog.Error("cannot listen again for a Cluster node", "node", node.Addr, "error", err) })
	}
	return nil
}

func (d *doors) of(node *upstream.Node) *door {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.byNode[node]
}

// shut follows a failure to reach a node.
func (d *doors) shut(node *upstream.Node) {
	if door := d.of(node); door != nil {
		select {
		case door.down <- struct{}{}:
		default:
		}
	}
}

// doorOf returns the port that stands for a node, or 0.
func (s *Server) doorOf(node *upstream.Node) int {
	if s.doors.of(node) == nil { // it may have been found only now
		s.placeDoors()
	}
	if door := s.doors.of(node); door != nil {
		return door.port
	}
	return 0
}
