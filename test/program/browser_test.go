//go:build deploy

package program_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"streamguard/test/redistest"
)

// A browser is one tab of Chromium, driven over its DevTools pipe.
type browser struct {
	*site
	out, in *os.File
	replies *bufio.Reader
	session string
	calls   int
}

type object = map[string]any

func (s *site) browser() *browser {
	theirIn, out, err := os.Pipe()
	require.NoError(s.t, err)
	in, theirOut, err := os.Pipe()
	require.NoError(s.t, err)
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--hide-scrollbars", "--user-data-dir=" + s.t.TempDir(), "--remote-debugging-pipe",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	cmd := exec.Command("chromium", args...)
	cmd.ExtraFiles, cmd.Stderr, cmd.WaitDelay = []*os.File{theirIn, theirOut}, new(bytes.Buffer), redistest.Patience // its helpers hold that open
	require.NoError(s.t, cmd.Start())
	s.t.Cleanup(func() { _, _ = out.Close(), cmd.Wait() })
	b := &browser{site: s, out: out, in: in, replies: bufio.NewReader(in)}
	target := b.call("Target.createTarget", object{"url": "about:blank"}).TargetID
	b.session = b.call("Target.attachToTarget", object{"targetId": target, "flatten": true}).SessionID
	b.resize(1000, false)
	return b
}

type devtoolsResult struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value string }
}

func (b *browser) call(method string, params object) devtoolsResult {
	b.calls++
	request := object{"id": b.calls, "method": method, "params": params}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	text, _ := json.Marshal(request)
	_, err := b.out.Write(append(text, 0))
	require.NoError(b.t, err)
	require.NoError(b.t, b.in.SetReadDeadline(time.Now().Add(3*redistest.Patience)))
	for {
		var reply struct {
			ID     int
			Result devtoolsResult
		}
		text, err := b.replies.ReadBytes(0)
		require.NoError(b.t, err)
		if require.NoError(b.t, json.Unmarshal(text[:len(text)-1], &reply)); reply.ID == b.calls {
			return reply.Result
		}
	}
}

// value returns that of a script, as text.
func (b *browser) value(script string) string {
	return b.call("Runtime.evaluate", object{"expression": "String((() => {" + script + "})())"}).Result.Value
}

func (b *browser) reads(text string) {
	b.t.Helper()
	redistest.Eventually(b.t, "the browser shows "+text, func() bool {
		return strings.Contains(b.value("return document.readyState === 'complete' && document.body.innerText"), text)
	})
}

func (b *browser) open(path, text string) {
	b.call("Page.navigate", object{"url": "http://" + b.admin + path})
	b.reads(text)
}

func (b *browser) click(link, text string) {
	b.value("[...document.links].find(a => a.textContent === " + strconv.Quote(link) + ").click()")
	b.reads(text)
}

func (b *browser) resize(width int, dark bool) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false})
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": map[bool]string{true: "dark", false: "light"}[dark]}}})
}

// screenshot also saves the picture, if SCREENSHOTS names a folder.
func (b *browser) screenshot(name string) image.Image {
	data := b.call("Page.captureScreenshot", object{}).Data
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		require.NoError(b.t, os.WriteFile(filepath.Join(dir, name+".png"), data, 0o600))
	}
	picture, err := png.Decode(bytes.NewReader(data))
	require.NoError(b.t, err)
	return picture
}

// longestRun returns the most pixels of a colour in any row of a picture that has another too.
func longestRun(picture image.Image, colour, beside uint32) (longest int) {
	for y := range picture.Bounds().Dy() {
		counts := map[uint32]int{}
		for x := range picture.Bounds().Dx() {
			r, g, b, _ := picture.At(x, y).RGBA()
			counts[r>>8<<16|g>>8<<8|b>>8]++
		}
		if counts[beside] > 0 {
			longest = max(longest, counts[colour])
		}
	}
	return longest
}

func TestDeployThePageLeadsToAConsumerAndDrawsItsBars(t *testing.T) {
	s := newSite(t, "")
	s.busy()
	b := s.browser()
	b.open("/", "s:<script>")
	b.reads("The last ")
	b.screenshot("overview")
	b.click("orders", "Matches s*")
	b.screenshot("rule")
	b.value("document.getElementById('find').value = 'pinn'; document.forms[0].submit()")
	b.reads("Showing 1 of 1")
	b.click("s:pinned", "Consumers of <b>slow")
	for _, c := range []struct {
		width           int
		dark            bool
		pending, unread uint32
	}{{1000, false, 0xe69500, 0x2f6fde}, {1000, true, 0xf0a82a, 0x5b96f7}, {390, false, 0xe69500, 0x2f6fde}} {
		b.resize(c.width, c.dark)
		b.value("document.querySelector('[data-key=groups]').scrollIntoView({block: 'end'})")
		picture := b.screenshot(fmt.Sprint("stream-", c.width, "-", c.dark))
		pending, unread := longestRun(picture, c.pending, c.unread), longestRun(picture, c.unread, c.pending)
		assert.Greater(t, pending, c.width/5, "%+v", c)
		assert.InEpsilon(t, 2*pending, unread, 0.03, "300 pending and 600 unread: %+v", c)
		assert.Equal(t, "true", b.value("return document.documentElement.scrollWidth <= innerWidth"))
	}
	b.click("fast", "Consumers of fast")
}

func TestDeployUpdatesKeepTheSelectionAndTheFocus(t *testing.T) {
	s := newScene(t, sweeping+ruled("max_len = 100\nmax_backlog = 200"))
	const key = `s  two\spaces 订单 👍`
	s.add("s-other", 100, 1, 100)
	s.add(key, 1, 1, 1)
	s.start()
	b := s.browser()
	b.open("/", "is healthy")
	b.value("getSelection().selectAllChildren([...document.querySelectorAll('code b')].find(b => b.textContent.includes('two')))")
	selection := b.value("return getSelection()")
	assert.Equal(t, strings.ReplaceAll(key, `\`, `\\`), selection)

	s.direct("XGROUP", "CREATE", key, "g", 0)
	s.add(key, 500, 2, 1) // a problem appears above it, and its row moves up
	b.reads("needs attention")
	assert.Equal(t, selection, b.value("return getSelection()"))
	assert.Contains(t, b.value("getSelection().selectAllChildren(document.querySelector('.command')); return getSelection()"), "release '"+key+"' g")
	b.screenshot("full")

	b.value("document.getElementById('find').focus()")
	b.call("Input.insertText", object{"text": "half typed"})
	s.add("s-new", 1, 1, 1)
	b.reads("s-new")
	assert.Equal(t, "half typed", b.value("return document.activeElement.value"))
	s.stop()
	b.reads("is not answering")
}

func TestDeployThePageCoversACluster(t *testing.T) {
	c := newCluster(t, sweeping+ruled("max_len = 100"))
	for _, key := range []string{"s:a", "s:c", "s:d"} {
		require.NoError(t, c.client("").XGroupCreateMkStream(t.Context(), key, "of-"+key, "0").Err())
	}
	b := c.browser()
	b.open("/", "Showing 3 of 3")
	for _, node := range c.nodes {
		b.reads(node.Addr)
	}
	b.screenshot("cluster")
	b.click("s:d", "Consumers of of-s:d")
}
