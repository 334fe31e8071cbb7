// Package redistest gives a test real servers, and clients that show replies as their bytes.
package redistest

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"streamguard/internal/launch"
)

// A Server is a Redis that lasts as long as a test, with a direct client.
type Server struct {
	*launch.Process
	*redis.Client
	t        testing.TB
	granted  []string
	password string
}

// Start starts a server for t, and prints its log if t fails.
func Start(t testing.TB, options ...string) *Server {
	t.Helper()
	s := &Server{t: t, password: Password, granted: Permissions("always")}
	p, err := launch.RedisWith(t.TempDir(), func() []string { return slices.Concat([]string{"--user", User}, s.granted, options) })
	require.NoError(t, err)
	s.Process, s.Client = EndsWith(t, p), Client(t, &redis.Options{Addr: p.Addr})
	return s
}

// EndsWith has p killed when t ends, and its log printed if t has failed.
func EndsWith(t testing.TB, p *launch.Process) *launch.Process {
	t.Cleanup(func() {
		if p.Kill(); t.Failed() {
			t.Log(p.Log())
		}
	})
	return p
}

// Client returns a client that never retries and lasts as long as t.
func Client(t testing.TB, o *redis.Options) *redis.Client {
	o.MaxRetries, o.DialerRetries, o.ReadTimeout = -1, 1, time.Minute
	c := redis.NewClient(o)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// Knows reports whether the server has a command.
func (s *Server) Knows(command string) bool {
	info, _ := s.Do(context.Background(), "COMMAND", "INFO", command).Slice()
	return len(info) == 1 && info[0] != nil
}

// Fill adds n entries to a stream. id gives each one's ID, counting from 1; nil lets Redis choose.
func Fill(c *redis.Client, key string, n int, id func(i int) string) (err error) {
	ctx, pipe := context.Background(), c.Pipeline()
	for i := 1; i <= n; i++ {
		args := &redis.XAddArgs{Stream: key, Values: []string{"f", "v"}}
		if id != nil {
			args.ID = id(i)
		}
		if pipe.XAdd(ctx, args); i%1000 == 0 || i == n {
			_, failure := pipe.Exec(ctx)
			err = errors.Join(err, failure)
		}
	}
	return err
}
