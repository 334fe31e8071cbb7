package config

import (
	"errors"
	"net"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// An Address is where to listen or to connect, in the terms of package net.
type Address struct{ Network, Addr string }

func (a Address) String() string {
	if a.Network == "unix" {
		return "unix://" + a.Addr
	}
	return a.Addr
}

// Upstream is Redis, and the proxy's own login there. It prints as its address alone.
type Upstream struct {
	Address
	Username, Password string
}

func (v value) address() (Address, error) {
	s, _ := v.raw.(string)
	s = strings.TrimSpace(s)
	if path, ok := strings.CutPrefix(s, "unix://"); ok && path != "" {
		return Address{"unix", path}, nil
	}
	if !hostAndPort(s) {
		return Address{}, errors.New("must be host:port or unix:///path")
	}
	return Address{"tcp", s}, nil
}

func hostAndPort(s string) bool {
	host, port, err := net.SplitHostPort(s)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	return err == nil && !strings.ContainsAny(host, "/@ ")
}

func (v value) optionalAddress() (Address, error) {
	if v.raw == "" {
		return Address{}, nil
	}
	return v.address()
}

func (v value) upstream() (Upstream, error) {
	s, _ := v.raw.(string)
	if s = strings.TrimSpace(s); s != "" && !strings.Contains(s, "://") {
		s = "redis://" + s
	}
	o, err := redis.ParseURL(s) // its error can quote the password
	switch {
	case strings.HasPrefix(s, "rediss:"), strings.HasPrefix(s, "redis+sentinel:"):
		return Upstream{}, errors.New("cannot use TLS or Sentinel in this version; give a plain address")
	case err != nil || strings.ContainsAny(s, "?#") || o.Network == "tcp" && !hostAndPort(o.Addr):
		return Upstream{}, errors.New("must be host:port, redis://[user:password@]host:port or unix:///path, with any special characters in the password percent-encoded")
	case o.DB != 0:
		return Upstream{}, errors.New("takes no database, since each client selects its own; drop the number and set db in a rule")
	}
	return Upstream{Address{o.Network, o.Addr}, o.Username, o.Password}, nil
}
