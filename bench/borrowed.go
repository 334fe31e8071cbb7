package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// borrowedRig is the user's Redis and proxy, where only the run's own keys may be touched.
func borrowedRig(ctx context.Context, o *options) (*rig, error) {
	direct, err1 := parseURL("--redis", o.Redis)
	front, err2 := parseURL("--proxy", o.Proxy)
	if err := errors.Join(err1, err2); err != nil {
		return nil, err
	}
	prefix, trials := o.Prefix+rand.Text()[:10], 0
	r := &rig{options: o, address: direct, client: connect(direct)}
	r.servers = func(_ context.Context, t *trial) error {
		// New names each time, since the proxy remembers streams that were removed behind its back.
		trials++
		t.prefix = fmt.Sprintf("%s:%d:", prefix, trials)
		t.atEnd(t.removeKeys)
		return nil
	}
	r.theirProxy = func(_ context.Context, t *trial) error {
		t.target = front
		return nil
	}
	if err := sameDatabase(ctx, r.client, front, prefix+":probe"); err != nil {
		r.close()
		text := err.Error()
		for _, password := range []string{direct.Password, front.Password} { // a server that does not know AUTH quotes it
			if password != "" {
				text = strings.ReplaceAll(text, password, "***")
			}
		}
		return nil, errors.New(text)
	}
	r.identify(ctx)
	through := connect(front)
	defer through.Close()
	if !redis.HasErrorPrefix(through.XTrimMaxLenApprox(ctx, prefix+":probe", 0, math.MaxInt32).Err(), "RETENTION") {
		r.warning = "No rule of --proxy enforces on these keys, so this measures only forwarding. Set --prefix to match one."
	}
	return r, nil
}

// sameDatabase makes sure that what is written through the proxy can be removed without
// it, since a proxy may refuse to delete a stream.
func sameDatabase(ctx context.Context, direct *redis.Client, front redis.Options, probe string) error {
	if err := direct.Set(ctx, probe, "", time.Minute).Err(); err != nil {
		return fmt.Errorf("--redis: %w", err)
	}
	through := connect(front)
	defer through.Close()
	err := through.Get(ctx, probe).Err()
	if errors.Is(err, redis.Nil) {
		err = errors.New("it does not lead to the server and database of --redis")
	}
	if err != nil {
		err = fmt.Errorf("--proxy: %w", err)
	}
	return errors.Join(err, direct.Unlink(context.WithoutCancel(ctx), probe).Err())
}

// A removalError is worth reporting even after an interrupt.
type removalError struct{ error }

func leftBehind(err error) error {
	if found, ok := errors.AsType[removalError](err); ok {
		return found
	}
	return nil
}

// removeKeys names every key that the load can make, which spares a large server a SCAN.
func (t *trial) removeKeys() error {
	for keys := range slices.Chunk(append(t.numberedKeys(), t.stream()), 500) {
		if err := t.direct.Unlink(context.Background(), keys...).Err(); err != nil {
			return removalError{fmt.Errorf("keys that start with %s are left in Redis: %w", t.prefix, err)}
		}
	}
	return nil
}

// parseURL drops the library's errors, which quote the URL.
func parseURL(flag, url string) (redis.Options, error) {
	o, err := redis.ParseURL(url)
	if err != nil || strings.Contains(url, "@") && o.Password == "" {
		return redis.Options{}, fmt.Errorf("%s must be a redis or rediss URL, with any login as user:password, percent-encoded", flag)
	}
	return *o, nil
}
