package main

import (
	"fmt"
	"net"
	"os"

	"streamguard/internal/config"
)

// listen opens the address that the named setting gives.
func listen(setting string, at config.Address) (net.Listener, error) {
	if at.Network == "unix" {
		removeStaleSocket(at.Addr)
	}
	ln, err := net.Listen(at.Network, at.Addr)
	if err != nil {
		return nil, fmt.Errorf("%w; change %s in the config, or pass --%[2]s", err, setting)
	}
	return ln, nil
}

// removeStaleSocket clears what a proxy that was killed has left behind.
func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != os.ModeSocket {
		return
	}
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
	} else {
		_ = os.Remove(path) // Listen reports it if this fails
	}
}

// loops reports whether connecting to upstream would plainly reach the proxy itself.
func loops(upstream config.Address, listening net.Addr) bool {
	to, err := net.ResolveTCPAddr(upstream.Network, upstream.Addr)
	at, ok := listening.(*net.TCPAddr)
	if err != nil || !ok {
		return upstream.Addr == listening.String()
	}
	return to.Port == at.Port && (to.IP.Equal(at.IP) || to.IP.IsLoopback() && at.IP.IsUnspecified())
}
