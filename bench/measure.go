package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"streamguard/internal/launch"
)

// A load is one row of the comparison.
type load struct {
	id, title      string
	clients, depth int
	commands       int // for a round of about a second
	keys           int // how many numbered keys it spreads over
	// The last side is the one under test, and the one before it is its peer in the chart.
	sides []side
	// portable lets the user's servers run it. Its first side must then be a direct one
	// that touches no keys but the trial's stream and numbered keys.
	portable bool
	// job replaces the sides, for figures that are not a rate.
	job func(context.Context, *trial) (notes []string, err error)
}

// A side is one way to serve a load.
type side struct {
	name     string
	command  []string // its first argument is a key, which gets the trial's prefix
	commands int      // if not the load's
	flags    []string // more for redis-benchmark
	drive    driver   // nil: repeat the command

	// These run in order and are not timed. Any may be nil.
	servers step // in place of the rig's Redis: sets the trial's backends, direct and target
	prepare step
	proxy   step
	warm    step

	beside step // repeated during the run
}

type step func(context.Context, *trial) error

// A driver is the clients of a load.
type driver func(context.Context, *trial) (sample, error)

// A trial is one run of one side.
type trial struct {
	*rig
	load     *load
	side     *side
	commands int
	prefix   string

	backends []*launch.Process // whose CPU time is Redis's
	front    *launch.Process
	direct   redis.UniversalClient
	target   redis.Options // where clients connect

	notes []string
	undo  []func() error
}

// A skip is the reason that a load cannot run here.
type skip string

func (s skip) Error() string { return string(s) }

func (t *trial) atEnd(undo func() error) { t.undo = append(t.undo, undo) }

// own has p end with the trial.
func (t *trial) own(p *launch.Process) *launch.Process {
	t.atEnd(func() error { p.Kill(); return nil })
	return p
}

// run takes a load through all its rounds.
func (r *rig) run(ctx context.Context, l *load) (found result, err error) {
	found = result{ID: l.id, Title: l.title}
	switch {
	case r.borrowed() && !l.portable:
		err = skip("it needs a server or a proxy config of its own")
	case l.job != nil:
		err = r.try(ctx, l, &side{}, func(t *trial) (err error) {
			found.Notes, err = l.job(ctx, t)
			return err
		})
	default:
		found.Sides, found.Notes, err = r.interleave(ctx, l)
	}
	if reason, ok := errors.AsType[skip](err); ok {
		found.Skipped, err = string(reason), nil
	}
	return found, err
}

func (r *rig) interleave(ctx context.Context, l *load) (_ []row, notes []string, _ error) {
	sides := l.sides
	if r.borrowed() {
		// These clients send their own trim, so the streams are bounded even if no rule matches.
		sides = []side{sides[0], sides[0].through("proxy", r.theirProxy)}
	}
	samples := make([][]sample, len(sides))
	for round := range r.Rounds {
		for turn := range sides {
			i := (round + turn) % len(sides) // no side always goes first
			err := r.try(ctx, l, &sides[i], func(t *trial) error {
				s, err := t.measure(ctx)
				samples[i], notes = append(samples[i], s), t.notes
				return err
			})
			if err != nil {
				return nil, nil, fmt.Errorf("%s: %w", sides[i].name, err)
			}
		}
	}
	return summarise(sides, samples), notes, nil
}

// try sets a side up, with no keys and a fresh proxy, calls do, and clears up whatever happens.
func (r *rig) try(ctx context.Context, l *load, s *side, do func(*trial) error) (err error) {
	t := &trial{rig: r, load: l, side: s, direct: r.client, target: r.address}
	if batch := l.clients * l.depth; batch > 0 { // every client gets the same whole pipelines
		t.commands = batch * max(1, int(r.Scale*float64(cmp.Or(s.commands, l.commands)))/batch)
	}
	defer func() {
		for _, undo := range slices.Backward(t.undo) {
			err = errors.Join(err, undo())
		}
	}()
	servers := s.servers
	if servers == nil {
		servers = r.servers
	}
	for _, next := range []step{servers, s.prepare, s.proxy, s.warm} {
		if next != nil && err == nil {
			err = next(ctx, t)
		}
	}
	if err != nil {
		return err
	}
	return do(t)
}

func (t *trial) measure(ctx context.Context) (sample, error) {
	drive := t.side.drive
	switch {
	case drive != nil:
	case t.borrowed(): // redis-benchmark takes a password only where the process list shows it
		drive = crowd(repeat)
	default:
		drive = redisBenchmark
	}
	var beside errgroup.Group
	running, stop := context.WithCancel(ctx)
	beside.Go(func() (err error) {
		for t.side.beside != nil && err == nil && running.Err() == nil {
			err = t.side.beside(ctx, t)
		}
		return err
	})
	before, err1 := t.cpu()
	s, err := drive(ctx, t)
	after, err2 := t.cpu()
	stop()
	each := 1e6 / float64(t.commands)
	s.ClientCPU, s.ProxyCPU, s.RedisCPU = (after.client-before.client)*each, (after.proxy-before.proxy)*each, (after.redis-before.redis)*each
	return s, errors.Join(err, err1, err2, beside.Wait())
}
