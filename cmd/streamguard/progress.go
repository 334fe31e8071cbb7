package main

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progress is a bar on standard error, if that is a terminal.
type progress struct{ bar *progressbar.ProgressBar }

// unknown is the total of a bar that only counts.
const unknown = -1

func newProgress(what string, total int64) progress {
	return progress{progressbar.NewOptions64(total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetVisibility(toTerminal(os.Stderr)),
		progressbar.OptionSetDescription(what), progressbar.OptionShowCount(), progressbar.OptionThrottle(200*time.Millisecond),
		progressbar.OptionClearOnFinish(), progressbar.OptionSetSpinnerChangeInterval(0))}
}

// A bar that cannot be drawn stops nothing.
func (p progress) add(n int64) { _ = p.bar.Add64(n) }
func (p progress) clear()      { _ = p.bar.Finish() }

func toTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }
