package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/redis/go-redis/v9"
)

var errUnknown = errors.New("no primary is known yet")

// identify asks the configured addresses in turn what they are.
func (u *Upstream) identify(ctx context.Context) (err error) {
	u.mu.Lock()
	seeds := u.seeds
	u.mu.Unlock()
	for _, seed := range seeds {
		failure := u.identifyAt(ctx, seed, len(seeds) > 1)
		if failure == nil {
			return nil
		}
		err = errors.Join(err, failure)
	}
	return err
}

func (u *Upstream) identifyAt(ctx context.Context, seed *Node, oneOfSeveral bool) error {
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello") // it needs no permission
	err := seed.DB(0).Process(ctx, hello)
	hidden := redis.HasErrorPrefix(err, "unknown command")
	switch mode := hello.Val()["mode"]; {
	case mode == "sentinel":
		seed.retire(fmt.Errorf(`%w: %s is a Sentinel; write "redis+sentinel://%[2]s/NAME"`, ErrSettings, seed))
		return context.Cause(seed.Life)
	case mode == "cluster" || hidden && seed.DB(0).ClusterNodes(ctx).Err() == nil:
		return u.askCluster(ctx, seed)
	case err != nil && !hidden:
		return err
	case oneOfSeveral:
		return fmt.Errorf("%w: several addresses are for a Cluster, and %s is not in one", ErrSettings, seed)
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if seed == u.seeds[0] { // or else its address has moved meanwhile
		u.replace(&Layout{Known: true, Primaries: u.seeds})
	}
	return nil
}

// ErrSettings means that Redis is up, but that waiting will not make it serve the proxy.
var ErrSettings = errors.New("streamguard cannot use this upstream")

// Ping returns an error unless Redis is serving the proxy.
func (u *Upstream) Ping(ctx context.Context) error {
	_, err := u.Locate(ctx)
	if err == nil {
		n := u.Entry() // its old connections may work, but each new client needs a new one
		err = cmp.Or(n.DB(0).Ping(Repeatable(ctx)).Err(), *n.dialErr.Load())
	}
	hint := ""
	switch _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); {
	case err == nil || errors.Is(err, ErrSettings):
		return err
	case rejected(err):
		return fmt.Errorf("%w: Redis rejects its login (%w); put USER:PASSWORD@ before the host in upstream, "+
			"or give the password in STREAMGUARD_PASSWORD or password_file", ErrSettings, err)
	case redis.IsPermissionError(err):
		return fmt.Errorf("%w: %w; give the user in upstream the permissions in docs/deployment.md", ErrSettings, err)
	case untrusted:
		hint = "; set upstream_ca to its CA's certificate, or upstream_name to the name in its own"
	case u.config.TLS && !errors.Is(err, syscall.ECONNREFUSED):
		hint = "; check that this port takes TLS, and whether it needs upstream_cert"
	case errors.Is(err, syscall.ECONNRESET) || errors.Is(err, io.EOF):
		hint = "; if this port takes TLS, write rediss://"
	}
	return fmt.Errorf("cannot reach Redis at %s: %w%s", u.config, err, hint)
}

func rejected(err error) bool { return redis.IsAuthError(err) || redis.HasErrorPrefix(err, "AUTH") }
