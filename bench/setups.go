package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/launch"
)

// setupLoads are for TLS and Cluster.
func setupLoads() []load {
	secure := side{command: write, flags: []string{"--tls", "--insecure"}, prepare: issue}
	// redis-benchmark puts a tag for each node's slots in place of {tag}, so there are 16,384 streams.
	// An untimed run makes them. It times a Cluster in steps of 250 ms, so the runs are long.
	warm := func(ctx context.Context, t *trial) error {
		_, err := redisBenchmark(ctx, t)
		return err
	}
	spread := side{command: xadd(streamKey+":{tag}", smallValue), flags: []string{"--cluster"}, servers: cluster, warm: warm}
	churn := side{command: write, flags: []string{"-k", "0"}, servers: secureRedis}
	return []load{
		{id: "tls", title: "XADD with TLS to the proxy, 50 clients", clients: 50, depth: 1, commands: 70_000, sides: []side{
			secure.sending(trim...).through("HAProxy", haproxyWith("ssl crt proxy.pem", "")),
			secure.through("streamguard", streamguard("tls_cert = 'proxy.crt'\ntls_key = 'proxy.key'\n"+plainRule)),
		}},
		{id: "tls-connect", title: "XADD on a new connection each time, with TLS to Redis, 50 clients", clients: 50, depth: 1, commands: 3_000, sides: []side{
			churn.sending(trim...).through("HAProxy", haproxyWith("", "ssl verify required ca-file ca.crt")),
			churn.through("streamguard", func(ctx context.Context, t *trial) error {
				t.target.Addr = "rediss://" + t.target.Addr
				return streamguard("upstream_ca = 'ca.crt'\n"+plainRule)(ctx, t)
			}),
		}},
		{id: "cluster", title: "XADD to a Cluster of three primaries, 50 clients", clients: 50, depth: 1, commands: 300_000, sides: []side{
			spread.sending(trim...).through("direct", nil),
			spread.through("streamguard", streamguard("node_port = 0\n"+plainRule)),
		}},
	}
}

// issue makes the proxy's certificate, and for HAProxy a file that has the key too.
func issue(_ context.Context, t *trial) error {
	ca, err := launch.NewCA(t.dir, "ca")
	if err != nil {
		return err
	}
	_, err = ca.Issue("proxy")
	path := filepath.Join(t.dir, "proxy")
	certificate, err1 := os.ReadFile(path + ".crt")
	key, err2 := os.ReadFile(path + ".key")
	return errors.Join(err, err1, err2, os.WriteFile(path+".pem", append(certificate, key...), 0o600))
}

// secureRedis is a server that the proxy reaches with TLS.
func secureRedis(ctx context.Context, t *trial) error {
	port, err := launch.FreePort()
	if err = errors.Join(err, issue(ctx, t)); err != nil {
		return err
	}
	path := filepath.Join(t.dir, "proxy")
	server, err := launch.Redis(t.dir, "--tls-port", port, "--tls-cert-file", path+".crt", "--tls-key-file", path+".key", "--tls-auth-clients", "no")
	if err == nil {
		t.backends, t.target.Addr = []*launch.Process{t.own(server)}, "127.0.0.1:"+port
	}
	return err
}

func cluster(ctx context.Context, t *trial) error {
	const primaries = 3
	var nodes []*redis.Client
	for range primaries {
		dir, err := os.MkdirTemp(t.dir, "node")
		if err != nil {
			return err
		}
		node, err := launch.Redis(dir, launch.ClusterOptions...)
		if err != nil {
			return fmt.Errorf("a Cluster node: %w", err)
		}
		client := connect(redis.Options{Addr: node.Addr})
		t.backends, t.direct, t.target.Addr, nodes = append(t.backends, t.own(node)), client, node.Addr, append(nodes, client)
		t.atEnd(client.Close)
	}
	return launch.Join(ctx, primaries, nodes...)
}
