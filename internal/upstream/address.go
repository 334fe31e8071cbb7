package upstream

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"regexp"
	"strings"
	"sync"
	"time"

	"streamguard/internal/resp"
)

// A name in DNS or a managed endpoint can move to a new primary and leave the connections to
// the old one open. Only a new connection shows it.

const (
	probeEvery = 250 * time.Millisecond
	// deniedPause spares Redis's ACL LOG, which keeps denials under a minute apart in one entry.
	deniedPause = 30 * time.Second
)

var (
	errMoved = errors.New("the upstream address now leads to another primary")
	runID    = regexp.MustCompile(`(?m)^run_id:(\w+)`)
)

// A probe is what a new connection has found.
type probe struct {
	runID                     string // empty if the server has not said
	primary, denied, rejected bool
	dialErr                   error
}

// watchAddress replaces a standalone upstream's node when its address leads to another primary.
func (n *Node) watchAddress(ctx context.Context) {
	var probing sync.WaitGroup
	defer probing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Probes overlap, since those that went to the old server may hang.
	results, next := make(chan probe), time.After(0)
	var last probe
	for {
		select {
		case <-ctx.Done():
			return
		case <-next:
			next = time.After(probeEvery)
			probing.Go(func() {
				select {
				case results <- n.probe(ctx):
				case <-ctx.Done():
				}
			})
		case p := <-results:
			n.dialErr.Store(&p.dialErr)
			hungUp := n.hungUp.Swap(false)
			switch {
			case hungUp: // a restart leaves no old connection to cut
				n.runID = ""
			case p.rejected:
				next = time.After(rejectedFor / 3)
			case p.denied:
				next = time.After(deniedPause)
			case n.runID == "":
				n.runID = p.runID
			case p.primary && p.runID != n.runID && p == last: // twice in a row, since servers may take turns
				n.upstream.moved(n, p.runID)
				return
			}
			if p.runID != "" {
				last = p
			}
		}
	}
}

func (n *Node) probe(ctx context.Context) (p probe) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	conn, socket, err := n.connect(ctx)
	if socket == nil {
		return probe{dialErr: err}
	} else if err != nil { // at maxclients, Redis does not start TLS
		return p
	}
	if tcp, ok := socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // a reset leaves no TIME_WAIT
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() })

	// Redis 6.2 takes one section at a time.
	tried := n.login.get()
	commands := append(n.login.commands(), resp.Command("INFO", "server"), resp.Command("INFO", "replication"))
	_, _ = conn.Write(bytes.Join(commands, nil)) // the read fails too
	var in resp.Buffer
	var info string
	for range commands {
		reply, err := in.ReadFrame(conn)
		if err != nil {
			return p
		}
		if resp.HasPrefix(reply, "-WRONGPASS") {
			return probe{rejected: !n.login.reject(tried)}
		} else if resp.HasPrefix(reply, "-NOPERM") {
			return probe{denied: true}
		}
		info += resp.Text(reply)
	}
	if match := runID.FindStringSubmatch(info); match != nil {
		return probe{runID: match[1], primary: strings.Contains(info, "\nrole:master")}
	}
	return p
}

func (u *Upstream) moved(old *Node, runID string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.Layout().Cluster { // found since the probes began
		return
	}
	next := u.newNode(old.Address, old.login)
	next.seed, next.runID = true, runID
	u.seeds = []*Node{next}
	u.replace(&Layout{Primaries: u.seeds}) // it is not yet known to be standalone
	old.retire(errMoved)
	slog.Warn("the upstream address leads to a new primary, so clients are disconnected", "upstream", u.config, "run_id", runID)
}
