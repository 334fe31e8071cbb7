package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/tidwall/redcon"
	"golang.org/x/sync/errgroup"

	"streamguard/internal/resp"
)

// A client is a thin connection, for what redis-benchmark cannot send. After its first
// error it does nothing.
type client struct {
	*trial
	ctx   context.Context
	conn  net.Conn
	n     int // which of the load's clients it is
	in    resp.Buffer
	waits []time.Duration
	err   error
}

// dial returns a client that is logged in, and lasts as long as the trial.
func (t *trial) dial(ctx context.Context, n int) *client {
	c, o := &client{trial: t, ctx: ctx, n: n}, t.target
	o.DialTimeout = patience
	if c.conn, c.err = redis.NewDialer(&o)(ctx, o.Network, o.Addr); c.err != nil {
		return c
	}
	// An interrupt leaves time for the replies in flight, or a late write could bring a removed key back.
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(3*time.Second, func() { _ = c.conn.Close() }) })
	t.atEnd(func() error { stop(); _ = c.conn.Close(); return nil })
	switch {
	case o.Username != "":
		c.do("AUTH", o.Username, o.Password)
	case o.Password != "":
		c.do("AUTH", o.Password)
	}
	if o.DB != 0 {
		c.do("SELECT", strconv.Itoa(o.DB))
	}
	c.waits = nil
	return c
}

// exchange sends a pipeline, reads that many replies, and returns the last.
func (c *client) exchange(pipeline []byte, replies int) (last []byte) {
	start := time.Now()
	if c.err = cmp.Or(c.err, c.ctx.Err()); c.err == nil {
		c.err = c.conn.SetDeadline(start.Add(patience))
	}
	if c.err == nil && len(pipeline) > 0 {
		_, c.err = c.conn.Write(pipeline)
	}
	var refusal error // the replies after one are still read, so that nothing stays in flight
	for ; replies > 0 && c.err == nil; replies-- {
		if last, c.err = c.in.ReadFrame(c.conn); c.err == nil && last[0] == '-' && refusal == nil {
			refusal = errors.New(string(last[1 : len(last)-2]))
		}
	}
	c.err, c.waits = cmp.Or(refusal, c.err), append(c.waits, time.Since(start))
	return last
}

func (c *client) do(command ...string) redcon.RESP {
	_, reply := redcon.ReadNextRESP(c.exchange(resp.Command(command...), 1))
	return reply
}

// A work is what one client does. It must finish exactly its share of commands or entries.
type work func(c *client, share int) (finished int)

// A follower is one more client, which must see all that the others send.
type follower struct {
	join func(*client) // before the clock starts
	work work
}

// crowd returns the driver that shares the load among its clients. The clock stops when
// the last follower is done too; the latencies leave the followers out.
func crowd(each work, followers ...follower) driver {
	return func(ctx context.Context, t *trial) (sample, error) {
		ctx, fail := context.WithCancelCause(ctx) // or followers would wait for a client that has failed
		defer fail(nil)
		all := make([]*client, t.load.clients+len(followers))
		for n := range all {
			if all[n] = t.dial(ctx, n); n >= t.load.clients {
				followers[n-t.load.clients].join(all[n])
			}
			if all[n].err != nil {
				return sample{}, all[n].err
			}
		}
		return t.together(len(all), func(n int) (waits []time.Duration, err error) {
			if c := all[n]; n < t.load.clients {
				err = c.finish(each, t.commands/t.load.clients)
				waits = c.waits
			} else {
				err = c.finish(followers[n-t.load.clients].work, t.commands)
			}
			if err != nil {
				fail(err)
			}
			return waits, context.Cause(ctx)
		})
	}
}

func (c *client) finish(w work, share int) error {
	if finished := w(c, share); c.err == nil && finished != share {
		return fmt.Errorf("a client finished %d of its %d", finished, share)
	}
	return c.err
}

// together times that many clients, each of which returns how long it waited for its replies.
func (t *trial) together(clients int, run func(n int) ([]time.Duration, error)) (sample, error) {
	each := make([][]time.Duration, clients)
	var running errgroup.Group
	start := time.Now()
	for n := range each {
		running.Go(func() (err error) {
			each[n], err = run(n)
			return err
		})
	}
	if err := running.Wait(); err != nil {
		return sample{}, err
	}
	rate, waits := float64(t.commands)/time.Since(start).Seconds(), slices.Concat(each...)
	slices.Sort(waits)
	return sample{Rate: rate, P50: waits[len(waits)/2].Seconds() * 1e3, P99: waits[len(waits)*99/100].Seconds() * 1e3}, nil
}
