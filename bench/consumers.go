package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/tidwall/redcon"

	"streamguard/internal/resp"
)

func element(array redcon.RESP, i int) (found redcon.RESP) {
	for e := range array.ForEach {
		if i--; i < 0 {
			return e
		}
	}
	return found
}

// ack acknowledges a list of entries, and returns how many that were.
func (c *client) ack(group string, entries redcon.RESP) int {
	command := []string{"XACK", c.stream(), group}
	for entry := range entries.ForEach {
		command = append(command, element(entry, 0).String())
	}
	if len(command) == 3 {
		return 0
	}
	return int(c.do(command...).Int())
}

// ackThenDelete finishes pending entries as a queue worker does, a command at a time.
func ackThenDelete(c *client, _ int) (finished int) {
	for entry := c.n; entry < c.commands && c.err == nil; entry += c.load.clients {
		id := strconv.Itoa(entry + 1)
		finished += int(min(c.do("XACK", c.stream(), group, id).Int(), c.do("XDEL", c.stream(), id).Int()))
	}
	return finished
}

// readAndAck is a consumer with no recovery code. It stops after its share of the entries.
func readAndAck(group string, options ...string) work {
	return func(c *client, share int) (finished int) {
		read := slices.Concat([]string{"XREADGROUP", "GROUP", group, fmt.Sprint(c.n)}, options, []string{"STREAMS", c.stream(), ">"})
		for n := 1; n > 0 && finished < share; finished += n {
			n = c.ack(group, element(element(c.do(read...), 0), 1))
		}
		return finished
	}
}

// autoClaim is the recovery loop that reclaim replaces.
func autoClaim(c *client, _ int) (finished int) {
	for cursor := "0"; cursor != "0-0" && c.err == nil; {
		reply := c.do("XAUTOCLAIM", c.stream(), group, "live", fmt.Sprint(minIdle.Milliseconds()), cursor, "COUNT", "100")
		cursor = element(reply, 0).String()
		finished += c.ack(group, element(reply, 1))
	}
	return finished
}

// blockingGroup reads enough at a time that a peer's MAXLEN never overtakes it.
func blockingGroup(name string) follower {
	return follower{
		join: func(c *client) { c.do("XGROUP", "CREATE", c.stream(), name, "0", "MKSTREAM") },
		work: readAndAck(name, "COUNT", "1000", "BLOCK", "5000"),
	}
}

// subscriber listens on the channel that has the stream's name.
var subscriber = follower{
	join: func(c *client) { c.do("SUBSCRIBE", c.stream()) },
	work: func(c *client, messages int) (finished int) {
		for ; finished < messages && c.err == nil; finished += c.load.clients {
			c.exchange(nil, c.load.clients)
		}
		return finished
	},
}

// readAll counts only the replies that hold every entry. Unlike redis-benchmark it does
// not unpack them, which would take longer than serving them.
func readAll(c *client, share int) (finished int) {
	request, whole := resp.Command("XRANGE", c.stream(), "-", "+"), fmt.Appendf(nil, "*%d\r\n", maxLen)
	for finished < share && bytes.HasPrefix(c.exchange(request, 1), whole) {
		finished++
	}
	return finished
}

// skipToEnd keeps a group up at no cost, so that the load shows what the proxy adds
// and not what a consumer takes from the same cores.
func skipToEnd(ctx context.Context, t *trial) error {
	time.Sleep(5 * time.Millisecond)
	return t.direct.XGroupSetID(ctx, t.stream(), group, "$").Err()
}

func consume(ctx context.Context, t *trial) error {
	time.Sleep(2 * time.Millisecond)
	read, err := t.direct.XReadGroup(ctx, &redis.XReadGroupArgs{Group: group, Consumer: "c", Streams: []string{t.stream(), ">"}, Count: 2000, Block: -1}).Result()
	if errors.Is(err, redis.Nil) {
		return nil
	} else if err != nil {
		return err
	}
	var ids []string
	for _, entry := range read[0].Messages {
		ids = append(ids, entry.ID)
	}
	return t.direct.XAck(ctx, t.stream(), group, ids...).Err()
}
