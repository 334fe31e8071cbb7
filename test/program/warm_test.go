package program_test

import (
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Connections to Redis are dialled ahead, and used again where nothing of a client is left on them.

// visit runs commands as a new client, which the proxy has let go when it returns.
func (s *scene) visit(commands ...string) []string {
	c := s.client()
	replies := c.Pipeline(commands...)
	require.NoError(s.t, c.CloseWrite())
	c.Rest()
	require.NoError(s.t, c.Close())
	return replies
}

func (s *scene) connectionsReceived() int {
	n, err := strconv.Atoi(s.redis.InfoMap(s.t.Context(), "stats").Item("Stats", "total_connections_received"))
	require.NoError(s.t, err)
	return n
}

func TestClientsThatOnlyWriteAndLeaveCostRedisFewConnections(t *testing.T) {
	const clients = 1000
	s := newScene(t, ruled("max_len = 100"))
	s.start()
	before := s.connectionsReceived()
	for range clients {
		require.Regexp(t, `^\$`, s.visit("XADD s * f v")[0])
	}
	assert.Less(t, s.connectionsReceived()-before, clients/4)
}

func TestNothingOfAClientReachesTheNext(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"))
	s.start()
	s.must("ACL SETUSER other on >pw ~* &* +@all")
	state := regexp.MustCompile(` (name|flags|db|sub|psub|multi|watch|user|redir|resp|lib-name|lib-ver)=\S*`)
	fresh := state.FindAllString(s.bypass().Do("CLIENT INFO"), -1)
	for _, trace := range split("AUTH other pw; HELLO 3 AUTH other pw SETNAME n; CLIENT SETNAME n; CLIENT SETINFO LIB-NAME lib; CLIENT ID; CLIENT NO-EVICT ON; " +
		"CLIENT NO-TOUCH ON; CLIENT TRACKING ON; WATCH watched; SELECT 3; MULTI; SUBSCRIBE news; READONLY; XADD s * f v") {
		s.visit(trace)
		s.must("SET watched v")
		replies := s.visit("CLIENT INFO", "MULTI", "PING", "EXEC")
		assert.Equal(t, fresh, state.FindAllString(replies[0], -1), trace)
		assert.Equal(t, "*1\r\n+PONG\r\n", replies[3], trace)
	}

	// A client may tell others its ID, for CLIENT KILL, UNBLOCK or REDIRECT.
	told := map[string]bool{}
	for i := range 40 {
		reply := s.visit([]string{"CLIENT ID", "HELLO"}[i%2])[0]
		id := regexp.MustCompile(`(?:^|id\r\n):(\d+)`).FindStringSubmatch(reply)[1]
		require.False(t, told[id], "two clients were connection %s", id)
		told[id] = true
	}
}

func TestAConnectionThatWasDialledAheadNeedsThePasswordThatWasSetSince(t *testing.T) {
	s := newScene(t, ruled("max_len = 100"))
	s.start()
	for range 10 {
		s.visit("XADD s * f v")
	}
	s.must("ACL SETUSER default >pw")
	for range 10 {
		assert.Regexp(t, "^-NOAUTH", s.visit("XADD s * f v")[0])
	}
}
