package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/clock"
)

// askEvery is how often each Sentinel is asked. Asking sees a promotion sooner than the
// +switch-master event, which waits for the other replicas, and cannot miss one.
const askEvery = 100 * time.Millisecond

var (
	errFailedOver = errors.New("Sentinel has replaced this primary")
	errReplica    = errors.New("it is a replica")
)

// A sentinel is one Sentinel, and its last answer. The upstream's mutex guards that.
type sentinel struct {
	*Node
	primary string
	epoch   int64
}

func (u *Upstream) askSentinel(ctx context.Context, s *sentinel) error {
	// In this order, the address is never older than the epoch.
	state := redis.NewMapStringStringCmd(ctx, "sentinel", "master", u.config.Primary)
	address := redis.NewStringSliceCmd(ctx, "sentinel", "get-master-addr-by-name", u.config.Primary)
	_, err := s.DB(0).Pipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.BatchProcess(ctx, state, address) })
	switch {
	case rejected(err) || redis.IsPermissionError(err):
		return fmt.Errorf("%w: Sentinel %s rejects its login (%s); set sentinel_user and sentinel_password", ErrSettings, s, err.Error())
	case err != nil || len(address.Val()) != 2:
		return fmt.Errorf("Sentinel %s: %w", s, cmp.Or(err, errUnknown))
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	s.primary = net.JoinHostPort(address.Val()[0], address.Val()[1])
	s.epoch, _ = strconv.ParseInt(state.Val()["config-epoch"], 10, 64)
	return nil
}

// askSentinels hears them all before it chooses, since one may have missed a failover.
func (u *Upstream) askSentinels(ctx context.Context) error {
	errs := make([]error, len(u.sentinels))
	var asking sync.WaitGroup
	for i, s := range u.sentinels {
		asking.Go(func() { errs[i] = u.askSentinel(ctx, s) })
	}
	asking.Wait()
	if !slices.Contains(errs, nil) {
		return errors.Join(errs...)
	}
	return u.choosePrimary(ctx)
}

func (u *Upstream) follow(ctx context.Context, s *sentinel) {
	for failing := false; clock.Sleep(ctx, askEvery); {
		err := u.askSentinel(ctx, s)
		if err != nil && !failing && ctx.Err() == nil {
			slog.Warn("a Sentinel is not answering", "error", err)
		}
		failing = err != nil
		if named, current := u.named(); named != current {
			_ = u.choosePrimary(ctx) // Ping reports why not
		}
	}
}

// named returns the node that the Sentinels name, and the one in use. It goes by the answer with
// the highest epoch, and on a tie stays where it is. A silent Sentinel's last answer still
// counts, so one that is behind can never lead back.
func (u *Upstream) named() (named, current *Node) {
	u.mu.Lock()
	defer u.mu.Unlock()
	current = u.Layout().Primaries[0]
	var best *sentinel
	for _, s := range u.sentinels {
		if s.primary != "" && (best == nil || s.epoch > best.epoch || s.epoch == best.epoch && s.primary == current.Addr) {
			best = s
		}
	}
	if best == nil {
		return current, current
	}
	return u.node(best.primary), current
}

// choosePrimary uses the node that the Sentinels name, if it agrees that it is a primary, and otherwise none.
func (u *Upstream) choosePrimary(ctx context.Context) error {
	named, current := u.named()
	if named != current {
		// Clients that are cut off should find the new primary in place, but what they write meanwhile is lost.
		defer time.AfterFunc(askEvery, func() { current.retire(errFailedOver) }).Stop()
	}
	err := named.checkRole(ctx)
	if err != nil {
		err = fmt.Errorf("Sentinel names %s: %w", named, err)
	}
	stillNamed, _ := u.named()
	u.mu.Lock()
	defer u.mu.Unlock()
	old := u.Layout()
	switch {
	case stillNamed != named || old.Primaries[0] != current: // a later call has overtaken this one
	case named == current && !errors.Is(err, errReplica):
	case err == nil:
		for addr, n := range u.nodes {
			if n != named {
				n.retire(errFailedOver)
				delete(u.nodes, addr)
			}
		}
		u.replace(&Layout{Known: true, Primaries: []*Node{named}})
		if old.Known {
			slog.Warn("Sentinel has named a new primary, so clients are disconnected", "old", current.Addr, "new", named.Addr)
		}
	case current.Life.Err() == nil:
		current.retire(err)
		slog.Warn("there is no primary, so clients are disconnected", "error", err)
	}
	return err
}

// checkRole does without ROLE, which the proxy's user may not run. If a server answers but
// will not tell, Sentinel's word stands.
func (n *Node) checkRole(ctx context.Context) error {
	ctx = Repeatable(ctx)
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello")
	err := n.DB(0).Process(ctx, hello)
	if hello.Val()["role"] == "replica" ||
		redis.HasErrorPrefix(err, "unknown command") && n.DB(0).InfoMap(ctx, "replication").Item("Replication", "role") == "slave" {
		return errReplica
	}
	if _, answered := errors.AsType[redis.Error](err); answered {
		return nil
	}
	return err
}
