package redistest

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"streamguard/internal/resp"
)

// Patience is how long a test waits for what should be quick.
const Patience = 20 * time.Second

// A Conn is a client that shows replies as their bytes.
type Conn struct {
	*net.TCPConn
	t  testing.TB
	in resp.Buffer
}

// Dial connects for as long as t lasts.
func Dial(t testing.TB, addr string) *Conn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &Conn{TCPConn: conn.(*net.TCPConn), t: t}
}

// Encode returns a pipeline of commands, each given as words with spaces between.
func Encode(commands ...string) string {
	var b []byte
	for _, command := range commands {
		b = append(b, resp.Command(strings.Split(command, " ")...)...)
	}
	return string(b)
}

// SendRaw writes bytes.
func (c *Conn) SendRaw(b string) {
	c.t.Helper()
	require.NoError(c.t, c.SetWriteDeadline(time.Now().Add(3*Patience)))
	_, err := io.WriteString(c, b)
	require.NoError(c.t, err)
}

// Send writes a pipeline.
func (c *Conn) Send(commands ...string) {
	c.t.Helper()
	c.SendRaw(Encode(commands...))
}

// Reply reads one frame.
func (c *Conn) Reply() string {
	c.t.Helper()
	require.NoError(c.t, c.SetReadDeadline(time.Now().Add(Patience)))
	reply, err := c.in.ReadFrame(c)
	require.NoError(c.t, err)
	return string(reply)
}

// Do runs one command.
func (c *Conn) Do(command string) string {
	c.t.Helper()
	return c.Pipeline(command)[0]
}

// Pipeline sends commands in one write, and reads a reply to each.
func (c *Conn) Pipeline(commands ...string) (replies []string) {
	c.t.Helper()
	c.Send(commands...)
	for range commands {
		replies = append(replies, c.Reply())
	}
	return replies
}

// Rest reads until the other side closes.
func (c *Conn) Rest() string {
	c.t.Helper()
	require.NoError(c.t, c.SetReadDeadline(time.Now().Add(Patience)))
	rest, err := io.ReadAll(c)
	if timeout, ok := err.(net.Error); ok { //nolint:errorlint // ReadAll does not wrap
		require.False(c.t, timeout.Timeout(), "the connection stayed open after %q", rest)
	}
	return string(c.in.Bytes()) + string(rest)
}

// Eventually waits until ok holds.
func Eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !ok(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out waiting until %s", what)
	}
}
