package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"time"

	"streamguard/internal/launch"
)

// jetStream is a NATS server with one stream in its file store. Its clients are as thin as those for Redis.
func jetStream(ctx context.Context, t *trial) error {
	dir, err := os.MkdirTemp(t.dir, "jetstream")
	if err != nil {
		return err
	}
	t.atEnd(func() error { return os.RemoveAll(dir) })
	server, err := launch.Start(func(port string) *exec.Cmd {
		return exec.Command("nats-server", "--addr", "127.0.0.1", "--port", port, "--jetstream", "--store_dir", dir)
	})
	if err != nil {
		return err
	}
	t.backends, t.target.Addr = []*launch.Process{t.own(server)}, server.Addr
	c := newPublisher(t.dial(ctx, 0))
	c.request("$JS.API.STREAM.CREATE.S", `{"name":"S","subjects":["s"],"storage":"file"}`, 1)
	return c.err
}

// A publisher is a client that speaks NATS.
type publisher struct {
	*client
	in    *bufio.Reader
	inbox string
}

func newPublisher(c *client) *publisher {
	p := &publisher{c, bufio.NewReaderSize(c.conn, 64<<10), fmt.Sprint("i.", c.conn.LocalAddr().String()[len("127.0.0.1:"):])}
	p.send(fmt.Appendf(nil, "CONNECT {\"verbose\":false}\r\nSUB %s 1\r\n", p.inbox), 0)
	return p
}

func (p *publisher) appendPublish(b []byte, subject, payload string) []byte {
	return fmt.Appendf(b, "PUB %s %s %d\r\n%s\r\n", subject, p.inbox, len(payload), payload)
}

func (p *publisher) request(subject, payload string, replies int) {
	p.send(p.appendPublish(nil, subject, payload), replies)
}

// send writes, and then reads so many messages.
func (p *publisher) send(b []byte, messages int) {
	start := time.Now()
	if p.err = cmp.Or(p.err, p.conn.SetDeadline(start.Add(patience))); p.err == nil {
		_, p.err = p.conn.Write(b)
	}
	for messages > 0 && p.err == nil {
		var line, payload []byte
		switch line, p.err = p.in.ReadSlice('\n'); {
		case bytes.HasPrefix(line, []byte("MSG ")):
			size, _ := strconv.Atoi(string(line[bytes.LastIndexByte(line, ' ')+1 : len(line)-2]))
			if payload, p.err = p.in.Peek(size + 2); size == 0 || bytes.Contains(payload, []byte(`"error"`)) {
				p.err = fmt.Errorf("JetStream says %q", payload)
			}
			_, _ = p.in.Discard(size + 2)
			messages--
		case bytes.HasPrefix(line, []byte("PING")):
			_, p.err = io.WriteString(p.conn, "PONG\r\n")
		}
	}
	p.waits = append(p.waits, time.Since(start))
}

// publishOrders waits for each one's acknowledgement.
func publishOrders(c *client, share int) int {
	p := newPublisher(c)
	return c.sendOrders(share, func(b []byte, order string) []byte { return p.appendPublish(b, "s", order) }, p.send)
}

// pullOrders reads the stream from its start, with no acknowledgements.
func pullOrders(c *client, share int) (finished int) {
	p := newPublisher(c)
	p.request("$JS.API.CONSUMER.DURABLE.CREATE.S.C", `{"stream_name":"S","config":{"durable_name":"C","ack_policy":"none"}}`, 1)
	for ; finished < share && c.err == nil; finished += c.load.depth {
		p.request("$JS.API.CONSUMER.MSG.NEXT.S.C", strconv.Itoa(c.load.depth), c.load.depth)
	}
	return finished
}
