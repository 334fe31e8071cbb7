package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"sync"
	"syscall"
	"time"

	"streamguard/internal/clock"
	"streamguard/internal/config"
)

// watchEvery is how often --watch reads the files. Reading them, rather than waiting for
// events, also sees a Kubernetes ConfigMap swap its symlink.
const watchEvery = 500 * time.Millisecond

// watched is the content of files as they were last loaded, by their pattern.
type watched struct {
	mu     sync.Mutex
	loaded map[string]string
}

// content changes with that of any file that a pattern matches, and with which those are.
func content(pattern string) string {
	sum := sha256.New()
	for _, path := range config.Matching(pattern) {
		data, _ := os.ReadFile(path) // a file that cannot be read is a change, which the reload reports
		fmt.Fprintf(sum, "%q %d %s", path, len(data), data)
	}
	return string(sum.Sum(nil))
}

// add should precede the loading of files. One that is watched already keeps any change that is on its way.
func (w *watched) add(patterns ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.loaded == nil {
		w.loaded = map[string]string{}
	}
	for _, pattern := range patterns {
		if _, known := w.loaded[pattern]; !known {
			w.loaded[pattern] = content(pattern)
		}
	}
}

// watch signals when a file has changed, and then all have stayed the same for one more
// look: an editor may be halfway through saving one.
func (w *watched) watch(ctx context.Context, changed chan<- os.Signal) {
	var last map[string]string
	for clock.Sleep(ctx, watchEvery) {
		now := map[string]string{}
		w.mu.Lock()
		for pattern := range w.loaded {
			now[pattern] = content(pattern)
		}
		if maps.Equal(now, last) && !maps.Equal(now, w.loaded) {
			maps.Copy(w.loaded, now)
			select {
			case changed <- syscall.SIGHUP:
			default: // one is waiting already
			}
		}
		w.mu.Unlock()
		last = now
	}
}
