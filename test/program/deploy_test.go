//go:build deploy

package program_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/internal/config"
	"streamguard/test/redistest"
)

// make test-deploy runs these, after it has installed their programs and built dist/.

func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s: %s", cmd, out)
	return string(out)
}

func TestDeployAlerts(t *testing.T) {
	succeed(t, exec.Command("promtool", "test", "rules", "../../deploy/alerts_test.yml"))
	s := newSite(t, "")
	s.busy()
	lint := exec.Command("promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(s.shows("/metrics"))
	succeed(t, lint)
}

// doesTheMainJob runs an installed program outside the checkout.
func (s *site) doesTheMainJob(program string) {
	s.program = program
	c := redistest.Dial(s.t, s.run().Addr)
	for range 500 {
		c.Do("XADD s MAXLEN 5 * f v")
	}
	assert.Equal(s.t, ":100\r\n", c.Do("XLEN s"))
	assert.Contains(s.t, c.Do("XTRIM s MAXLEN 0"), "-RETENTION")
}

func commit(t *testing.T) string {
	return strings.TrimSpace(succeed(t, exec.Command("git", "rev-parse", "--short=7", "HEAD")))
}

func TestDeployTheDebianPackage(t *testing.T) {
	s, root := newSite(t, capped), t.TempDir()
	debs, _ := filepath.Glob("../../dist/*.deb")
	require.Len(t, debs, 1)
	succeed(t, exec.Command("dpkg-deb", "--extract", debs[0], root))
	s.doesTheMainJob(filepath.Join(root, "usr/bin/streamguard"))
	s.verb(0, "check --skip-files --config "+filepath.Join(root, "etc/streamguard/config.toml"))
	packaged := strings.TrimSpace(succeed(t, exec.Command("dpkg-deb", "--field", debs[0], "Version")))
	assert.Contains(t, s.verb(0, "version"), "streamguard "+packaged+" ")
}

func TestDeployGoInstallFromAClone(t *testing.T) {
	s, clone := newSite(t, capped), t.TempDir()
	succeed(t, exec.Command("git", "clone", "--quiet", "--no-tags", "../..", clone))
	install := exec.Command("go", "install", "-buildvcs=auto", "./cmd/streamguard")
	install.Dir, install.Env = clone, append(os.Environ(), "GOBIN="+s.dir)
	succeed(t, install)
	s.doesTheMainJob(filepath.Join(s.dir, "streamguard"))
	assert.Contains(t, s.verb(0, "version"), commit(t))
}

func TestDeployTheManifestsConfigLoads(t *testing.T) {
	manifest, err := os.ReadFile("../../deploy/kubernetes.yaml")
	require.NoError(t, err)
	c, err := config.Parse("kubernetes.yaml", regexp.MustCompile(`(?s)config.toml: \|\n(.*?)---`).FindStringSubmatch(string(manifest))[1])
	require.NoError(t, err)
	assert.Positive(t, c.DrainDelay)
}
