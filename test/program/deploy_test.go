//go:build deploy

package program_test

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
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

func (s *site) screenshot(width int, dark bool) image.Image {
	file := filepath.Join(s.t.TempDir(), "page.png")
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--hide-scrollbars", "--user-data-dir=" + s.t.TempDir(),
		fmt.Sprintf("--window-size=%d,900", width), "--screenshot=" + file, "http://" + s.admin,
	}
	if dark {
		args = append(args, "--blink-settings=preferredColorScheme=0")
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	succeed(s.t, exec.Command("chromium", args...))
	data, err := os.ReadFile(file)
	require.NoError(s.t, err)
	picture, err := png.Decode(bytes.NewReader(data))
	require.NoError(s.t, err)
	return picture
}

// longestRun returns the most pixels of a colour that any row of a picture has.
func longestRun(picture image.Image, colour uint32) (longest int) {
	for y := range picture.Bounds().Dy() {
		n := 0
		for x := range picture.Bounds().Dx() {
			if r, g, b, _ := picture.At(x, y).RGBA(); r>>8<<16|g>>8<<8|b>>8 == colour {
				n++
			}
		}
		longest = max(longest, n)
	}
	return longest
}

func TestDeployThePageDrawsItsBarsInChromium(t *testing.T) {
	s := newSite(t, "")
	s.busy()
	for _, c := range []struct {
		width           int
		dark            bool
		pending, unread uint32
	}{{1000, false, 0xe69500, 0x2f6fde}, {1000, true, 0xf0a82a, 0x5b96f7}, {390, false, 0xe69500, 0x2f6fde}} {
		picture := s.screenshot(c.width, c.dark)
		pending, unread := longestRun(picture, c.pending), longestRun(picture, c.unread)
		assert.Greater(t, pending, c.width/5, "%+v", c)
		assert.InEpsilon(t, 2*pending, unread, 0.03, "300 pending and 600 unread, all within the window: %+v", c)
	}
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
	s.verb(0, "check --config "+filepath.Join(root, "etc/streamguard/config.toml"))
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
