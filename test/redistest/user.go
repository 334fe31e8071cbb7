package redistest

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/stretchr/testify/require"
)

// The proxy's own login on every server that Start starts.
const User, Password = "streamguard", "PASSWORD"

// Permissions returns the ACL rules that the manual gives the proxy's own user for a purpose.
// Tests run under these and no more.
func Permissions(purpose string) []string {
	_, here, _, _ := runtime.Caller(0)
	manual, _ := os.ReadFile(filepath.Join(here, "../../../docs/deployment.md"))
	line := regexp.MustCompile(`(?m)^# ` + purpose + `.*\nACL SETUSER ` + User + ` (.*)`).FindSubmatch(manual)
	if line == nil {
		panic("docs/deployment.md has no ACL line for " + purpose)
	}
	return strings.Fields(string(line[1]))
}

// Grant adds the manual's lines for some purposes to the proxy's own user, for later restarts too.
func (s *Server) Grant(purposes ...string) {
	for _, purpose := range purposes {
		s.granted = append(s.granted, Permissions(purpose)...)
		require.NoError(s.t, s.ACLSetUser(context.Background(), User, Permissions(purpose)...).Err())
	}
}

// ChangePassword gives the proxy's own user a password that no test input can know.
func (s *Server) ChangePassword(to string) {
	s.password, s.granted = to, append(s.granted, "resetpass", ">"+to)
	require.NoError(s.t, s.ACLSetUser(context.Background(), User, "resetpass", ">"+to).Err())
}

// URL is the upstream for a proxy with its own login.
func (s *Server) URL() string { return "redis://" + User + ":" + s.password + "@" + s.Addr }
