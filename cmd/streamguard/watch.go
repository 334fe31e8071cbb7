package main

import (
	"context"
	"maps"
	"os"
	"sync"
	"syscall"
	"time"

	"streamguard/internal/clock"
)

// watchEvery is how often --watch reads the files. Reading them, rather than waiting for
// events, also sees a Kubernetes ConfigMap swap its symlink.
const watchEvery = 500 * time.Millisecond

// watched is the content of files as they were last loaded, by path.
type watched struct {
	mu     sync.Mutex
	loaded map[string]string
}

func content(path string) string {
	data, _ := os.ReadFile(path) // a missing file is a change, which the reload reports
	return string(data)
}

// add must precede the loading of files.
func (w *watched) add(paths ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.loaded == nil {
		w.loaded = map[string]string{}
	}
	for _, path := range paths {
		w.loaded[path] = content(path)
	}
}

// watch signals when a file has changed, and then all have stayed the same for one more
// look: an editor may be halfway through saving one.
func (w *watched) watch(ctx context.Context, changed chan<- os.Signal) {
	var last map[string]string
	for clock.Sleep(ctx, watchEvery) {
		now := map[string]string{}
		w.mu.Lock()
		for path := range w.loaded {
			now[path] = content(path)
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
