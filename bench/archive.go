package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"streamguard/internal/resp"
)

const archiveTable = "[rule.archive]\nto = 'archive'\nkeep = '1d'\n"

func archiving(ctx context.Context, t *trial) error {
	t.atEnd(func() error { return os.RemoveAll(filepath.Join(t.dir, "archive")) })
	return streamguard(plainRule+archiveTable)(ctx, t)
}

// orders are JSON of 100 bytes. They repeat only at a distance that no compressor spans.
var orders = sync.OnceValue(func() []string {
	random, all := rand.New(rand.NewPCG(1, 2)), make([]string, 1<<17)
	for i := range all {
		all[i] = fmt.Sprintf(`{"order":%d,"customer":"c-%05d","sku":"SKU-%04d","qty":%d,"cents":%d,"status":"%s","eu":true}`,
			10_000_000+i, random.IntN(50_000), random.IntN(2000), 1+random.IntN(5), 1000+random.IntN(9000), []string{"paid", "sent", "open"}[random.IntN(3)])
	}
	return all
})

// sendOrders sends a client's share, a pipeline at a time.
func (c *client) sendOrders(share int, encode func([]byte, string) []byte, send func([]byte, int)) (finished int) {
	var pipeline []byte
	for ; finished < share && c.err == nil; finished += c.load.depth {
		pipeline = pipeline[:0]
		for i := range c.load.depth {
			pipeline = encode(pipeline, orders()[(finished*c.load.clients+c.n*c.load.depth+i)%len(orders())])
		}
		send(pipeline, c.load.depth)
	}
	return finished
}

func addOrders(c *client, share int) int {
	head := bytes.TrimSuffix(resp.Command(xadd(streamKey, "")...), []byte("$0\r\n\r\n"))
	return c.sendOrders(share, func(b []byte, order string) []byte {
		return fmt.Appendf(append(b, head...), "$%d\r\n%s\r\n", len(order), order)
	},
		func(pipeline []byte, n int) { c.exchange(pipeline, n) })
}

// keepingUp fails a run that has left the archive more than 8 MiB behind.
func keepingUp(drive driver) driver {
	return func(ctx context.Context, t *trial) (sample, error) {
		s, err := drive(ctx, t)
		if left := t.client.XLen(ctx, streamKey).Val() - maxLen; err == nil && left*100 > 8<<20 {
			err = fmt.Errorf("%d entries have yet to be archived", left)
		}
		return s, err
	}
}

// filled has the trial's entries written first, and waits until Redis holds no more than so many.
func filled(write work, most int64) step {
	return func(ctx context.Context, t *trial) error {
		c := t.dial(ctx, 0)
		return errors.Join(c.finish(write, t.commands), await(ctx, func() bool { return t.client.XLen(ctx, streamKey).Val() <= most }))
	}
}

// lastID returns that of the last entry in a reply to XREAD, and how many there are.
func lastID(reply []byte) (id string, n int) {
	at := bytes.LastIndex(reply, []byte("\r\n*2\r\n$1\r\nf\r\n"))
	if at < 0 {
		return "", 0
	}
	_, list, _ := bytes.Cut(reply, []byte(streamKey+"\r\n"))
	count, _ := resp.Header(list)
	return string(reply[bytes.LastIndexByte(reply[:at], '\n')+1 : at]), int(count)
}

// readOn reads with XREAD from an ID on.
func readOn(options ...string) work {
	return func(c *client, share int) (finished int) {
		for after := "0-1"; finished < share && c.err == nil; {
			id, n := lastID(c.exchange(resp.Command(slices.Concat([]string{"XREAD"}, options, []string{"STREAMS", streamKey, after})...), 1))
			if n == 0 {
				break
			}
			after, finished = id, finished+n
		}
		return finished
	}
}

// pollTail asks again and again for the newest entry.
func pollTail(c *client, share int) (finished int) {
	newest := c.direct.XRevRangeN(c.ctx, streamKey, "+", "-", 2).Val()
	read := resp.Command("XREAD", "COUNT", "10", "STREAMS", streamKey, newest[1].ID)
	for ; finished < share && c.err == nil; finished++ {
		c.exchange(read, 1)
	}
	return finished
}

func archiveLoads() []load {
	const page = 1000
	replay := crowd(readOn("COUNT", strconv.Itoa(page)))
	tailing := follower{func(*client) {}, readOn("BLOCK", "0")}
	both := func(s side) []side { return []side{s.through("no archive", capped), s.through("archive", archiving)} }
	return []load{
		{id: "archive-write", title: "100-byte JSON with the archive keeping up, 50 clients 16 deep", clients: 50, depth: 16, commands: 1_600_000, sides: []side{
			{name: "JetStream", servers: jetStream, commands: 800_000, drive: crowd(publishOrders)},
			{name: "no archive", proxy: capped, drive: crowd(addOrders)},
			{name: "archive", proxy: archiving, drive: keepingUp(crowd(addOrders))},
		}},
		{id: "archive-replay", title: "Replay in pages of 1,000, 1 client", clients: 1, depth: page, commands: 1_000_000, sides: []side{
			{name: "JetStream", servers: jetStream, warm: filled(publishOrders, 1<<40), drive: crowd(pullOrders)},
			{name: "from Redis", warm: filled(addOrders, 1<<40), drive: replay},
			{name: "archive", proxy: archiving, warm: filled(addOrders, maxLen), drive: replay},
		}},
		{id: "archive-tail", title: "50 producers to 4 blocking readers at the tail, end to end", clients: 50, depth: 1, commands: 60_000,
			sides: both(side{drive: crowd(addOrders, tailing, tailing, tailing, tailing)})},
		{id: "archive-poll", title: "XREAD of the newest entry, 50 clients", clients: 50, depth: 1, commands: 50_000,
			sides: both(side{prepare: fillToCap, drive: crowd(pollTail)})},
		{id: "archive-size", title: "An archive of 1 and 10 million entries", clients: 1, depth: page, commands: 1_000_000, job: growArchive},
	}
}

// growArchive measures the size of an archive, a first page from its middle, and the proxy's memory.
func growArchive(ctx context.Context, t *trial) (notes []string, err error) {
	redisAt, step := t.target.Addr, t.commands
	if err := filled(addOrders, 1<<40)(ctx, t); err != nil {
		return nil, err
	}
	inRedis := t.client.MemoryUsage(ctx, streamKey, 0).Val()
	if err := errors.Join(t.client.FlushAll(ctx).Err(), archiving(ctx, t)); err != nil {
		return nil, err
	}
	var peak uint64
	var marks []string
	for steps := 1; steps <= 10; steps++ {
		for range 2 {
			c := t.dial(ctx, 0)
			if err := c.finish(addOrders, step/2); err != nil {
				return nil, err
			}
			held, _ := resident(t.front.OS()) // without it, the figure is 0
			marks, peak = append(marks, t.client.XRevRangeN(ctx, streamKey, "+", "-", 1).Val()[0].ID), max(peak, held)
		}
		if steps != 1 && steps != 10 {
			continue
		}
		err = await(ctx, func() bool { return t.client.XLen(ctx, streamKey).Val() <= maxLen })
		var waits []float64
		for range max(5, t.Rounds) { // each proxy starts with nothing in memory
			t.front.Kill()
			if t.target.Addr = redisAt; err != nil || streamguard(plainRule+archiveTable)(ctx, t) != nil {
				return nil, errors.Join(err, errors.New("the proxy did not start again"))
			}
			c := t.dial(ctx, 0)
			c.do("PING")
			c.exchange(resp.Command("XREAD", "COUNT", "1000", "STREAMS", streamKey, marks[steps-1]), 1)
			waits, err = append(waits, c.waits[1].Seconds()*1e3), c.err
		}
		size := sizeOf(filepath.Join(t.dir, "archive"))
		notes = append(notes, fmt.Sprintf("%s entries: %s, %.2f of Redis's memory for them; a first page from the middle takes %.1f ms",
			humanize.Comma(int64(steps*step)), humanize.IBytes(uint64(size)), float64(size)/float64(inRedis*int64(steps)), median(waits)))
	}
	c, start := t.dial(ctx, 0), time.Now()
	err = errors.Join(err, c.finish(readOn("COUNT", "1000"), 10*step))
	held, _ := resident(t.front.OS())
	return append(notes, fmt.Sprintf("replaying all takes %.1f s; the proxy held %s while it wrote, and %s after that", time.Since(start).Seconds(), humanize.IBytes(peak), humanize.IBytes(held))), err
}

func sizeOf(dir string) (size int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error { // a merge may take a file away
		if err == nil && !info.IsDir() {
			size += info.Size()
		}
		return nil
	})
	return size
}
