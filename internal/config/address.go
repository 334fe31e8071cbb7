package config

import (
	"errors"
	"math"
	"net"
	"net/netip"
	"regexp"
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

// Upstream is Redis, and the proxy's own login there. It prints without the login.
type Upstream struct {
	Address                   // those of Sentinels or a Cluster's nodes have commas between
	Primary            string // the name by which Sentinel knows Redis; empty without Sentinel
	TLS                bool
	Username, Password string
}

func (u Upstream) String() string {
	if u.Primary != "" {
		return u.Primary + " (Sentinel " + u.Addr + ")"
	}
	return u.Address.String()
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
	return err == nil && !strings.ContainsAny(host, "/@ ,")
}

func (v value) optionalAddress() (Address, error) {
	if v.raw == "" {
		return Address{}, nil
	}
	return v.address()
}

func (v value) upstream() (u Upstream, err error) {
	s, _ := v.raw.(string)
	if s = strings.TrimSpace(s); s != "" && !strings.Contains(s, "://") {
		s = "redis://" + s
	}
	scheme, rest, _ := strings.Cut(s, "://")
	if scheme == "unix" {
		return parseURL(s)
	}
	login := rest[:strings.LastIndexByte(rest, '@')+1]
	hosts, path, _ := strings.Cut(rest[len(login):], "/")
	name, port := "", ""
	if plain, sentinel := strings.CutSuffix(scheme, "+sentinel"); sentinel {
		name, path, _ = strings.Cut(path, "/")
		if scheme, port = plain, ":26379"; name == "" || hosts == "" || strings.ContainsAny(name, "?#") {
			return Upstream{}, errors.New("must be redis+sentinel://[user:password@]host:port[,host:port]/name, with the name that Sentinel monitors")
		}
	}
	var addrs []string
	for host := range strings.SplitSeq(hosts, ",") {
		if host = strings.TrimSpace(host); host == "" {
			return u, errors.New("lacks a host")
		} else if !hostAndPort(host) {
			host += port
		}
		if u, err = parseURL(scheme + "://" + login + host + "/" + path); err != nil {
			return u, err
		}
		addrs = append(addrs, u.Addr)
	}
	u.Addr, u.Primary = strings.Join(addrs, ","), name
	return u, nil
}

func parseURL(s string) (Upstream, error) {
	o, err := redis.ParseURL(s) // its error can quote the password
	switch {
	case err != nil || strings.ContainsAny(s, "?#") || o.Network == "tcp" && !hostAndPort(o.Addr):
		return Upstream{}, errors.New("must be host:port, redis://[user:password@]host:port, rediss://… for TLS, unix:///path or " +
			"redis+sentinel://host:port/name, with any special characters in the password percent-encoded")
	case o.DB != 0:
		return Upstream{}, errors.New("takes no database, since each client selects its own; drop the number and set db in a rule")
	}
	return Upstream{Address: Address{o.Network, o.Addr}, TLS: o.TLSConfig != nil, Username: o.Username, Password: o.Password}, nil
}

// host reads the name by which clients know this machine.
func (v value) host() (string, error) {
	s, _ := v.raw.(string)
	s = strings.Trim(s, " []")
	if ip, err := netip.ParseAddr(s); ip.IsUnspecified() || err != nil && !hostName.MatchString(s) {
		return "", errors.New("must be a host's name or IP address, without a port")
	}
	return s, nil
}

var hostName = regexp.MustCompile(`^[\w.-]+$`)

func (v value) port() (int, error) {
	if n, ok := v.integer(); ok && 0 <= n && n <= math.MaxUint16 {
		return int(n), nil
	}
	return 0, errors.New("must be a port's number")
}

// networks reads CIDRs. A bare address stands for itself.
func (v value) networks() (all []netip.Prefix, err error) {
	texts, err := v.list()
	for _, text := range texts {
		text = strings.TrimSpace(text)
		if ip, err := netip.ParseAddr(text); err == nil {
			text += "/" + strconv.Itoa(ip.BitLen())
		}
		network, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, errors.New("must be a list of IP addresses or networks in CIDR form")
		}
		all = append(all, network.Masked())
	}
	return all, err
}
