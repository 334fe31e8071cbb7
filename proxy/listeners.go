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

// nodeListeners stand for a Cluster's nodes, one each. Ports go out in the
// order of the nodes' addresses, so a proxy that restarts gives the same ones again.
type nodeListeners struct {
	server  *Server
	mu      sync.Mutex
	life    context.Context
	first   *net.TCPAddr // nil: none may open
	byNode  map[*upstream.Node]*nodeListener
	serving sync.WaitGroup
}

type nodeListener struct {
	port   int
	remove context.CancelFunc
	down   chan struct{} // signalled when the node cannot be reached
}

// keep keeps a listener for each member, beside the listener at main, until stop is called.
func (ls *nodeListeners) keep(main net.Addr) (stop func()) {
	if at, ok := main.(*net.TCPAddr); ok {
		ls.first = &net.TCPAddr{IP: at.IP, Zone: at.Zone, Port: ls.server.config.NodePort}
		if ls.first.Port == config.AfterListen {
			ls.first.Port = at.Port + 1
		}
	}
	life, end := context.WithCancel(context.Background())
	ls.life, ls.byNode = life, map[*upstream.Node]*nodeListener{}
	ls.serving.Go(func() {
		for life.Err() == nil {
			select {
			case <-ls.place().Replaced:
			case <-life.Done():
			}
		}
	})
	return func() {
		ls.mu.Lock()
		end() // their ports are still told to the clients that are draining
		ls.mu.Unlock()
		ls.serving.Wait()
	}
}

// place makes the listeners match the layout that it returns.
func (ls *nodeListeners) place() *upstream.Layout {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	layout := ls.server.Redis.Layout()
	for node, l := range ls.byNode {
		if !slices.ContainsFunc(layout.Members, func(m upstream.Member) bool { return m.Node == node }) {
			l.remove()
			delete(ls.byNode, node)
		}
	}
	for _, m := range layout.Members {
		if ls.life.Err() != nil || ls.byNode[m.Node] != nil {
			continue
		}
		ln, err := ls.listen(layout.Members)
		if err != nil {
			ls.server.complain.Do(func() { slog.Error("cannot listen for a Cluster node", "node", m.Addr, "error", err) })
			continue
		}
		slog.Info("listening for a Cluster node", "node", m.Addr, "listen", ln.Addr())
		life, remove := context.WithCancel(ls.life)
		down := make(chan struct{}, 1)
		ls.byNode[m.Node] = &nodeListener{ln.Addr().(*net.TCPAddr).Port, remove, down}
		ls.serving.Go(func() { ls.serve(life, ln, m.Node, down) })
	}
	return layout
}

// listen takes no port of a member or of another listener, even a free one: its node may be down.
func (ls *nodeListeners) listen(members []upstream.Member) (ln net.Listener, err error) {
	if ls.first == nil {
		return nil, errors.New("a Cluster redirects clients to host:port, so listen cannot be a Unix socket")
	}
	for at := *ls.first; at.Port < ls.first.Port+mostPorts; at.Port++ {
		if slices.ContainsFunc(members, func(m upstream.Member) bool {
			return strings.HasSuffix(m.Addr, fmt.Sprint(":", at.Port)) || ls.byNode[m.Node] != nil && ls.byNode[m.Node].port == at.Port
		}) {
			continue
		}
		if ln, err = net.Listen("tcp", at.String()); err == nil {
			return ln, nil
		}
	}
	return nil, fmt.Errorf("%w; change node_port", err)
}

// serve serves a listener until life ends, and keeps it shut while its node is down. A refused
// connection is what makes clients ask who has taken over.
func (ls *nodeListeners) serve(life context.Context, ln net.Listener, node *upstream.Node, down <-chan struct{}) {
	for at := ln.Addr().String(); ln != nil; ln = ls.reopen(life, at, node) {
		open := ln
		ls.serving.Go(func() { _ = ls.server.accept(open, func() *upstream.Node { return node }) }) // it returns only when closed
		select {
		case <-life.Done():
		case <-down:
		}
		_ = open.Close()
	}
}

// reopen listens again once node can be reached. It returns nil if life ends first.
func (ls *nodeListeners) reopen(life context.Context, at string, node *upstream.Node) net.Listener {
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
		ls.server.complain.Do(func() { slog.Error("cannot listen again for a Cluster node", "node", node.Addr, "error", err) })
	}
	return nil
}

func (ls *nodeListeners) of(node *upstream.Node) *nodeListener {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.byNode[node]
}

// shut follows a failure to reach a node.
func (ls *nodeListeners) shut(node *upstream.Node) {
	if l := ls.of(node); l != nil {
		clock.Wake(l.down)
	}
}

// portOf returns the port that stands for a node, or 0.
func (ls *nodeListeners) portOf(node *upstream.Node) int {
	if ls.of(node) == nil { // it may have been found only now
		ls.place()
	}
	if l := ls.of(node); l != nil {
		return l.port
	}
	return 0
}
