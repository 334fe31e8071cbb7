package main

import (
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

	"streamguard/internal/redistest"
	"streamguard/internal/resp"
)

// The loads here are consumers, whose commands depend on replies. redis-benchmark cannot
// send those, so a thin client does. They count entries in place of commands.

type consumer struct {
	net.Conn
	n     int // which of the load's clients it is
	in    resp.Buffer
	waits []time.Duration
	err   error
}

// consumers returns the driver that runs work on each client. Together they must finish all entries.
func consumers(work func(c *consumer, clients, entries int) (finished int)) driver {
	return func(_ context.Context, target *redistest.Process, l *load, _ *side, entries int) (sample, error) {
		all, finished := make([]consumer, l.clients), make([]int, l.clients)
		var running errgroup.Group
		start := time.Now()
		for n := range all {
			running.Go(func() error {
				c := &all[n]
				if c.Conn, c.err = net.Dial("tcp", target.Addr); c.err == nil {
					defer c.Close()
					c.n = n
					finished[n] = work(c, l.clients, entries)
				}
				return c.err
			})
		}
		if err := running.Wait(); err != nil {
			return sample{}, err
		}
		rate := float64(entries) / time.Since(start).Seconds()
		var waits []time.Duration
		for n := range all {
			waits, entries = append(waits, all[n].waits...), entries-finished[n]
		}
		if entries != 0 {
			return sample{}, fmt.Errorf("%d entries were not finished", entries)
		}
		slices.Sort(waits)
		return sample{rate: rate, p50: waits[len(waits)/2].Seconds() * 1e3, p99: waits[len(waits)*99/100].Seconds() * 1e3}, nil
	}
}

func (c *consumer) do(command ...string) (reply redcon.RESP) {
	start := time.Now()
	if c.err == nil {
		_, c.err = c.Write(resp.Command(command...))
	}
	var frame []byte
	if c.err == nil {
		frame, c.err = c.in.ReadFrame(c)
	}
	if _, reply = redcon.ReadNextRESP(frame); reply.Type == redcon.Error {
		c.err = fmt.Errorf("%s: %s", command[0], reply)
	}
	c.waits = append(c.waits, time.Since(start))
	return reply
}

func element(array redcon.RESP, i int) (found redcon.RESP) {
	for e := range array.ForEach {
		if i--; i < 0 {
			return e
		}
	}
	return found
}

// ack acknowledges a list of entries, and returns how many that were.
func (c *consumer) ack(entries redcon.RESP) int {
	command := []string{"XACK", key, "g"}
	for entry := range entries.ForEach {
		command = append(command, element(entry, 0).String())
	}
	if len(command) == 3 {
		return 0
	}
	return int(c.do(command...).Int())
}

// ackThenDelete finishes pending entries as a queue worker does, a command at a time.
func ackThenDelete(c *consumer, clients, entries int) (finished int) {
	for entry := c.n; entry < entries && c.err == nil; entry += clients {
		id := strconv.Itoa(entry + 1)
		finished += int(min(c.do("XACK", key, "g", id).Int(), c.do("XDEL", key, id).Int()))
	}
	return finished
}

// readAndAck is a consumer with no recovery code. It stops after its share of the entries.
func readAndAck(options ...string) driver {
	return consumers(func(c *consumer, clients, entries int) (finished int) {
		read := slices.Concat([]string{"XREADGROUP", "GROUP", "g", fmt.Sprint(c.n)}, options, []string{"STREAMS", key, ">"})
		for n := 1; n > 0 && finished < entries/clients; finished += n {
			n = c.ack(element(element(c.do(read...), 0), 1))
		}
		return finished
	})
}

// autoClaim is the recovery loop that reclaim replaces.
func autoClaim(c *consumer, _, _ int) (finished int) {
	for cursor := "0"; cursor != "0-0" && c.err == nil; {
		reply := c.do("XAUTOCLAIM", key, "g", "live", fmt.Sprint(minIdle.Milliseconds()), cursor, "COUNT", "100")
		cursor = element(reply, 0).String()
		finished += c.ack(element(reply, 1))
	}
	return finished
}

const minIdle = 500 * time.Millisecond

// queue returns the preparation of a group with n entries to read.
func queue(n int) func(context.Context, *redis.Client) error {
	return func(ctx context.Context, c *redis.Client) error {
		return errors.Join(redistest.Fill(c, key, n, strconv.Itoa), addGroup(ctx, c))
	}
}

// stranded is queue, with all of them pending for minIdle.
func stranded(n int) func(context.Context, *redis.Client) error {
	return func(ctx context.Context, c *redis.Client) error {
		defer time.Sleep(minIdle + 10*time.Millisecond)
		return errors.Join(queue(n)(ctx, c), c.Do(ctx, "XREADGROUP", "GROUP", "g", "crashed", "STREAMS", key, ">").Err())
	}
}
