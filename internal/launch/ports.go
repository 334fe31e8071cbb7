package launch

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
)

// Ports come from below the range that the kernel hands out, so that no connection takes one
// between the check and its use. The next 10,000 are left for Cluster buses.
const firstPort, blocks, blockSize = 10_000, 200, 50

// ports are this process's own. Test packages run side by side, so each claims a block at a
// time by holding the UDP port at its start, until it exits.
var ports struct {
	sync.Mutex
	claims    []net.PacketConn
	next, end int
}

// FreePort returns a loopback port that nothing listens on, and that no other caller gets,
// in any process.
func FreePort() (string, error) {
	ports.Lock()
	defer ports.Unlock()
	for {
		if ports.next == ports.end {
			if err := claimBlock(); err != nil {
				return "", err
			}
		}
		port := strconv.Itoa(ports.next)
		ports.next++
		if ln, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			return port, ln.Close()
		}
	}
}

func claimBlock() (err error) {
	for _, block := range rand.Perm(blocks) {
		first := firstPort + block*blockSize
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp", "127.0.0.1:"+strconv.Itoa(first)); err == nil {
			ports.claims = append(ports.claims, claim)
			ports.next, ports.end = first, first+blockSize
			return nil
		}
	}
	return fmt.Errorf("no block of ports is free: %w", err)
}
