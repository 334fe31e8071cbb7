// Command demo shows streamguard at work in front of a throw-away Redis.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/term"

	"streamguard/internal/launch"
)

const rule = `sweep_interval = "1s"

[[rule]]
name        = "orders"
match       = "orders:*"
max_len     = 1000
max_backlog = 5000

[[rule]]
name    = "logs"
match   = "logs:*"
max_len = 1000
unacked = "drop"

[[rule]]
name    = "events"
match   = "events:*"
max_len = 1000

[rule.archive]
to   = "archive"
keep = "90d"
`

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: demo PATH-TO-STREAMGUARD")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(binary string) error {
	dir, err := os.MkdirTemp("", "streamguard-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	config := filepath.Join(dir, "config.toml")
	if err := os.WriteFile(config, []byte(rule), 0o600); err != nil {
		return err
	}
	server, err := launch.Redis(dir)
	if err != nil {
		return err
	}
	defer server.Kill()
	adminPort, err := launch.FreePort()
	if err != nil {
		return err
	}
	proxy, err := launch.Start(func(port string) *exec.Cmd {
		return exec.Command(binary, "run", "--config", config, "--listen", "127.0.0.1:"+port, "--upstream", server.Addr, "--admin", "127.0.0.1:"+adminPort)
	})
	if err != nil {
		return err
	}
	defer proxy.Kill()

	fmt.Printf("Redis is on %s, and streamguard on %s with this config:\n\n%s", server.Addr, proxy.Addr, rule)
	d := demo{client: redis.NewClient(&redis.Options{Addr: proxy.Addr}), direct: redis.NewClient(&redis.Options{Addr: server.Addr})}
	defer d.direct.Close()
	defer d.client.Close()
	d.show()
	d.live("http://127.0.0.1:" + adminPort + "/")
	return d.err
}

type demo struct {
	client, direct *redis.Client
	err            error
}

func (d *demo) show() {
	fmt.Println("\nA capped log gets the rule's MAXLEN on every XADD:")
	d.trace("XADD logs:app MAXLEN 10 * item 42")

	fmt.Println("\nThree producers with different habits add 5,000 entries each, and get one cap:")
	d.produce("logs:uncapped", "", 5000)
	d.produce("logs:generous", "MAXLEN ~ 1000000 ", 5000)
	d.produce("logs:stingy", "MAXLEN 10 ", 5000)

	fmt.Println("\nWhere groups are protected, the clause comes off, and a guarded trim applies the cap:")
	d.trace("XADD orders:uncapped MAXLEN 10 * item 42")
	d.produce("orders:uncapped", "", 5000)

	fmt.Println("\nA wipe is refused:")
	d.refused("XTRIM orders:uncapped MAXLEN 0")

	fmt.Println("\nA consumer group that has fallen behind loses nothing, whatever anyone sends:")
	d.do("XGROUP CREATE orders:billed billing 0 MKSTREAM")
	d.produce("orders:billed", "MAXLEN 10 ", 5000)
	d.refused("DEL orders:billed")

	fmt.Println("\nOnce it has caught up, the next write brings the stream back to its cap:")
	d.do("XREADGROUP GROUP billing worker NOACK STREAMS orders:billed >")
	d.produce("orders:billed", "", 1)

	fmt.Println("\nWith an archive, Redis keeps the cap, and an ordinary XREAD gets all of the history:")
	d.replay("events:clicks", 100_000)
}

// replay writes n entries, and reads them back from the start.
func (d *demo) replay(key string, n int) {
	ctx, pipe := context.Background(), d.client.Pipeline()
	for i := 1; i <= n && d.err == nil; i++ {
		if pipe.XAdd(ctx, &redis.XAddArgs{Stream: key, Values: []string{"click", strconv.Itoa(i)}}); i%1000 == 0 {
			_, d.err = pipe.Exec(ctx)
		}
	}
	for end := time.Now().Add(15 * time.Second); d.direct.XLen(ctx, key).Val() > 1000 && time.Now().Before(end); {
		time.Sleep(50 * time.Millisecond)
	}
	fmt.Printf("  %d × %-50s length %v\n", n, "XADD "+key+" * click N", d.do("XLEN "+key).Val())

	start, read := time.Now(), 0
	for after := "0-1"; read < n && d.err == nil; {
		var streams []redis.XStream
		if streams, d.err = d.client.XRead(ctx, &redis.XReadArgs{Streams: []string{key, after}, Count: 1000, Block: -1}).Result(); d.err != nil {
			return
		}
		for _, entry := range streams[0].Messages {
			if read, after = read+1, entry.ID; entry.Values["click"] != strconv.Itoa(read) {
				d.err = fmt.Errorf("entry %d was read as %v", read, entry.Values)
			}
		}
	}
	fmt.Printf("  %-59s %d entries, in order, in %s\n", "XREAD COUNT 1000 STREAMS "+key+" 0-1, and on", read, time.Since(start).Round(time.Millisecond))
}

// live keeps traffic going for the status page, until Ctrl-C or, with no terminal, for a moment.
func (d *demo) live(page string) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Printf("\nTraffic is now flowing, and the group \"reports\" is too slow. Watch it pin its stream:\n\n  %s\n\n", page)
	length := 10 * time.Minute
	if term.IsTerminal(int(os.Stdin.Fd())) {
		fmt.Println("Press Ctrl-C to stop.")
	} else {
		length = 3 * time.Second
	}
	d.do("XGROUP CREATE orders:live shipping 0 MKSTREAM")
	d.do("XGROUP CREATE orders:live reports 0")
	for end := time.Now().Add(length); ctx.Err() == nil && time.Now().Before(end); time.Sleep(50 * time.Millisecond) {
		for range 10 {
			d.send("XADD orders:live * item 42") // in time it is full
			d.send("XADD orders:billed * item 42")
		}
		d.send("XREADGROUP GROUP billing worker NOACK STREAMS orders:billed >")
		d.send("XREADGROUP GROUP shipping worker NOACK STREAMS orders:live >")
		d.send("XREADGROUP GROUP reports worker COUNT 2 STREAMS orders:live >")
	}
}

func (d *demo) send(command string) *redis.Cmd {
	var args []any
	for word := range strings.FieldsSeq(command) {
		args = append(args, word)
	}
	return d.client.Do(context.Background(), args...)
}

func (d *demo) do(command string) *redis.Cmd {
	reply := d.send(command)
	d.err = errors.Join(d.err, reply.Err())
	return reply
}

func (d *demo) produce(key, clause string, n int) {
	command := "XADD " + key + " " + clause + "* item 42"
	for i := 0; i < n && d.err == nil; i++ {
		d.do(command)
	}
	fmt.Printf("  %4d × %-52s length %v\n", n, command, d.do("XLEN "+key).Val())
}

// trace shows what Redis received for an XADD, from its slow log.
func (d *demo) trace(command string) {
	ctx := context.Background()
	d.err = errors.Join(d.err, d.direct.ConfigSet(ctx, "slowlog-log-slower-than", "0").Err())
	d.do(command)
	logged, err := d.direct.SlowLogGet(ctx, 100).Result()
	at := slices.IndexFunc(logged, func(entry redis.SlowLog) bool { return entry.Args[0] == "XADD" })
	if at < 0 {
		d.err = errors.Join(d.err, err, errors.New("Redis received no XADD"))
		return
	}
	fmt.Printf("  sent:           %s\n  Redis received: %s\n", command, strings.Join(logged[at].Args, " "))
}

func (d *demo) refused(command string) {
	err := d.send(command).Err()
	fmt.Printf("  %s\n  (error) %v\n", command, err)
	if !redis.HasErrorPrefix(err, "RETENTION") {
		d.err = errors.Join(d.err, fmt.Errorf("%s was not refused", command))
	}
}
