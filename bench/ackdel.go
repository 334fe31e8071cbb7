package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"streamguard/internal/redistest"
	"streamguard/internal/resp"
)

const handedOut = 50_000

// handOut leaves the entries 1 to handedOut pending.
func handOut(ctx context.Context, c *redis.Client) error {
	return errors.Join(redistest.Fill(c, key, handedOut, strconv.Itoa), addGroup(ctx, c),
		c.Do(ctx, "XREADGROUP", "GROUP", "g", "c", "STREAMS", key, ">").Err())
}

// ackThenDelete finishes each pending entry as a queue worker does, a command at a time.
// redis-benchmark cannot send pairs.
func ackThenDelete(_ context.Context, target *redistest.Process, l *load, _ *side, commands int) (sample, error) {
	waits := make([]time.Duration, commands)
	var clients errgroup.Group
	start := time.Now()
	for first := range l.clients {
		clients.Go(func() error {
			conn, err := net.Dial("tcp", target.Addr)
			if err != nil {
				return err
			}
			defer conn.Close()
			replies := bufio.NewReader(conn)
			for entry := first; entry < commands/2; entry += l.clients {
				id := strconv.Itoa(entry + 1)
				for i, command := range [][]string{{"XACK", key, "g", id}, {"XDEL", key, id}} {
					sent := time.Now()
					if _, err := conn.Write(resp.Command(command...)); err != nil {
						return err
					}
					if reply, err := replies.ReadString('\n'); reply != ":1\r\n" {
						return errors.Join(fmt.Errorf("%s got %q", command, reply), err)
					}
					waits[2*entry+i] = time.Since(sent)
				}
			}
			return nil
		})
	}
	err := clients.Wait()
	rate := float64(commands) / time.Since(start).Seconds()
	slices.Sort(waits)
	return sample{rate: rate, p50: waits[commands/2].Seconds() * 1e3, p99: waits[commands*99/100].Seconds() * 1e3}, err
}
