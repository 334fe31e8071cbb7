package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/resp"
)

// repeat sends the side's command as redis-benchmark would.
func repeat(c *client, share int) (finished int) {
	command := c.command()
	pipeline := bytes.Repeat(resp.Command(command...), c.load.depth)
	for ; finished < share && c.err == nil; finished += c.load.depth {
		if c.load.keys > 0 {
			pipeline = pipeline[:0]
			for range c.load.depth {
				command[1] = c.numberedKey(rand.IntN(c.load.keys))
				pipeline = append(pipeline, resp.Command(command...)...)
			}
		}
		c.exchange(pipeline, c.load.depth)
	}
	return finished
}

// vary is repeat with sizes as uneven as real ones: each doubling is half as common.
func vary(c *client, share int) (finished int) {
	command, value := c.command(), strings.Repeat("x", 4096)
	for ; finished < share && c.err == nil; finished += c.load.depth {
		var pipeline []byte
		for range c.load.depth {
			command[1], command[len(command)-1] = c.numberedKey(rand.IntN(c.load.keys)), value[:4096/(1+rand.IntN(256))]
			pipeline = append(pipeline, resp.Command(command...)...)
		}
		c.exchange(pipeline, c.load.depth)
	}
	return finished
}

// chat sends each token with a refresh of the stream's TTL, and starts another stream every 200.
func chat(c *client, share int) (finished int) {
	command := c.command()
	for ; finished < share && c.err == nil; finished += 2 {
		command[1] = c.numberedKey(finished/400*c.load.clients + c.n)
		c.exchange(append(resp.Command(command...), resp.Command("EXPIRE", command[1], "3600")...), 2)
	}
	return finished
}

// transact sends each pipeline of XADDs as a transaction.
func transact(c *client, share int) (finished int) {
	depth := c.load.depth
	batch := slices.Concat(resp.Command("MULTI"), bytes.Repeat(resp.Command(c.command()...), depth), resp.Command("EXEC"))
	for sent := 0; sent < share && c.err == nil; sent += depth {
		finished += bytes.Count(c.exchange(batch, depth+2), []byte("\n$")) // the IDs, and so not the errors
	}
	return finished
}

// asUser has clients log in as an ACL user, on database 1.
func asUser(ctx context.Context, t *trial) error {
	t.target.Username, t.target.Password, t.target.DB = "app", "app", 1
	return t.direct.ACLSetUser(ctx, "app", "on", ">app", "~"+streamKey, "+@stream", "+@connection").Err()
}

// goRedis is an application whose goroutines share one client with the library's defaults.
func goRedis(ctx context.Context, t *trial) (sample, error) {
	o := t.target
	c := redis.NewClient(&o)
	defer c.Close()
	return t.together(t.load.clients, func(int) (waits []time.Duration, err error) {
		command := arguments(t.command())
		for len(waits) < t.commands/t.load.clients && err == nil {
			start := time.Now()
			err = c.Do(ctx, command...).Err()
			waits = append(waits, time.Since(start))
		}
		return waits, err
	})
}

// arguments gives words the type that go-redis takes.
func arguments(words []string) (args []any) {
	for _, word := range words {
		args = append(args, word)
	}
	return args
}

const idleClients = 10_000

// sitIdle measures how much the proxy grows for clients that write once and stay.
func sitIdle(ctx context.Context, t *trial) (sample, error) {
	const spareFiles = 200
	if t.commands = min(t.load.clients, (t.fileLimit-spareFiles)/2); t.commands < 1 {
		return sample{}, skip("the limit on open files is too low")
	} else if t.commands < t.load.clients {
		t.notes = append(t.notes, fmt.Sprintf("only %d clients: a proxy needs two files for each, and ulimit -n is %d; %d would allow all",
			t.commands, t.fileLimit, 2*t.load.clients+spareFiles))
	}
	before, err := resident(t.front.OS())
	handshake := slices.Concat(resp.Command("HELLO", "3"), resp.Command("CLIENT", "SETNAME", "idle"))
	for n := 0; n < t.commands && err == nil; n++ {
		c := t.dial(ctx, n)
		c.exchange(handshake, 2)
		c.do(t.command()...)
		err = c.err
	}
	if err != nil {
		return sample{}, err
	}
	time.Sleep(time.Second) // for buffers that are given back after a pause
	after, err := resident(t.front.OS())
	return sample{Memory: (float64(after) - float64(before)) / 1024 / float64(t.commands)}, err
}
