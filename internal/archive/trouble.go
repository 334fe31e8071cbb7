package archive

import (
	"fmt"
	"time"

	"streamguard/rules"
)

// failingFor is how long a failure stands, if nothing is tried again.
const failingFor = 30 * time.Second

// Trouble says why the archive takes nothing, or returns nil.
func (a *Archive) Trouble() error {
	a.state.Lock()
	defer a.state.Unlock()
	if a.foreign == nil && a.failure != nil && time.Since(a.failed) < failingFor {
		return fmt.Errorf("archive %s: %w", a, a.failure)
	}
	return a.foreign
}

// Tried notes whether a stream could be archived. Its own trouble, such as a damaged file, stops no other stream.
func (a *Archive) Tried(name rules.Name, err error) {
	a.state.Lock()
	defer a.state.Unlock()
	delete(a.stuck, name)
	if len(a.stuck) == mostStuck {
		clear(a.stuck)
	}
	if err != nil {
		a.stuck[name] = streamFailure{err, time.Now()}
	}
}

// TroubleOf is Trouble, or else why a stream could not be archived.
func (a *Archive) TroubleOf(name rules.Name) error {
	err := a.Trouble()
	a.state.Lock()
	defer a.state.Unlock()
	if f := a.stuck[name]; err == nil && time.Since(f.at) < failingFor {
		return f.err
	}
	return err
}

// AnyTrouble is Trouble, or else why some stream could not be archived.
func (a *Archive) AnyTrouble() error {
	err := a.Trouble()
	a.state.Lock()
	defer a.state.Unlock()
	for name, f := range a.stuck {
		if err == nil && time.Since(f.at) < failingFor {
			return fmt.Errorf("stream %s: %w", rules.Quote(name.Key), f.err)
		}
	}
	return err
}

type streamFailure struct {
	err error
	at  time.Time
}

const mostStuck = 10_000

func (a *Archive) fail(err error) {
	a.state.Lock()
	defer a.state.Unlock()
	a.failure, a.failed = err, time.Now()
}
