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

	"streamguard/internal/clock"

	"github.com/redis/go-redis/v9"
)

// askEvery is how often each Sentinel is asked. Asking sees a promotion sooner than the
// +switch-master event, which waits for the other replicas, and cannot miss one.
const askEvery = 100 * time.Millisecond

var errFailedOver = errors.New("Sentinel has replaced this primary")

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
	if asking.Wait(); !slices.Contains(errs, nil) {
		return errors.Join(errs...)
	}
	u.choosePrimary()
	return nil
}

func (u *Upstream) follow(ctx context.Context, s *sentinel) {
	for failing := false; clock.Sleep(ctx, askEvery); {
		err := u.askSentinel(ctx, s)
		if err == nil {
			u.choosePrimary()
		} else if !failing && ctx.Err() == nil {
			slog.Warn("a Sentinel is not answering", "error", err)
		}
		failing = err != nil
	}
}

// choosePrimary goes by the answer with the highest epoch, and on a tie stays where it is.
// A silent Sentinel's last answer still counts, so one that is behind can never lead back.
func (u *Upstream) choosePrimary() {
	u.mu.Lock()
	defer u.mu.Unlock()
	old := u.Layout()
	current := old.Primaries[0]
	var best *sentinel
	for _, s := range u.sentinels {
		if s.primary != "" && (best == nil || s.epoch > best.epoch || s.epoch == best.epoch && s.primary == current.Addr) {
			best = s
		}
	}
	if best == nil || old.Known && best.primary == current.Addr {
		return
	}
	current.retire(errFailedOver)
	clear(u.nodes)
	if u.replace(&Layout{Known: true, Primaries: []*Node{u.node(best.primary)}}); old.Known {
		slog.Warn("Sentinel has named a new primary, so clients are disconnected", "old", current.Addr, "new", best.primary)
	}
}
