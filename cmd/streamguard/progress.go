package main

import (
	"fmt"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

// progress counts streams on standard error, if that is a terminal and the run is long.
type progress struct {
	terminal bool
	next     time.Time
}

const progressEvery = 200 * time.Millisecond

func newProgress() *progress {
	return &progress{term.IsTerminal(int(os.Stderr.Fd())), time.Now().Add(progressEvery)}
}

func (p *progress) show(streams int) {
	if p.terminal && time.Now().After(p.next) {
		fmt.Fprintf(os.Stderr, "\r%s streams so far…", humanize.Comma(int64(streams)))
		p.next = time.Now().Add(progressEvery)
	}
}

func (p *progress) clear() {
	if p.terminal {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
}
