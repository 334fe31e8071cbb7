// Command demo shows streamguard at work in front of a throw-away Redis.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/redistest"
)

const rule = `[[rule]]
name    = "orders"
match   = "orders:*"
max_len = 1000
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
	server, err := redistest.LaunchRedis(dir)
	if err != nil {
		return err
	}
	defer server.Kill()
	proxy, err := redistest.Launch(func(port string) *exec.Cmd {
		return exec.Command(binary, "run", "--config", config, "--listen", "127.0.0.1:"+port, "--upstream", server.Addr, "--admin", "")
	})
	if err != nil {
		return err
	}
	defer proxy.Kill()

	fmt.Printf("Redis is on %s, and streamguard on %s with this config:\n\n%s", server.Addr, proxy.Addr, rule)
	d := demo{client: redis.NewClient(&redis.Options{Addr: proxy.Addr})}
	defer d.client.Close()
	d.show()
	return d.err
}

type demo struct {
	client *redis.Client
	err    error
}

func (d *demo) show() {
	fmt.Println("\nThree producers with different habits add 5,000 entries each, and get one cap:")
	d.produce("orders:uncapped", "", 5000)
	d.produce("orders:generous", "MAXLEN ~ 1000000 ", 5000)
	d.produce("orders:stingy", "MAXLEN 10 ", 5000)

	fmt.Println("\nA wipe is refused:")
	d.refused("XTRIM orders:uncapped MAXLEN 0")

	fmt.Println("\nA consumer group that has fallen behind loses nothing, whatever anyone sends:")
	d.do("XGROUP CREATE orders:billed billing 0 MKSTREAM")
	d.produce("orders:billed", "MAXLEN 10 ", 5000)
	d.refused("DEL orders:billed")

	fmt.Println("\nOnce it has caught up, the next write brings the stream back to its cap:")
	d.do("XREADGROUP GROUP billing worker NOACK STREAMS orders:billed >")
	d.produce("orders:billed", "", 1)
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
	time.Sleep(300 * time.Millisecond) // for the trim that follows writes
	fmt.Printf("  %4d × %-52s length %v\n", n, command, d.do("XLEN "+key).Val())
}

func (d *demo) refused(command string) {
	err := d.send(command).Err()
	if fmt.Printf("  %s\n  (error) %v\n", command, err); !redis.HasErrorPrefix(err, "RETENTION") {
		d.err = errors.Join(d.err, fmt.Errorf("%s was not refused", command))
	}
}
