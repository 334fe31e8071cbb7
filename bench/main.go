// Command bench measures streamguard beside a direct connection and other proxies. It
// starts every server itself, on loopback, unless it is given a Redis and a proxy.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path"
	"slices"
	"syscall"

	"github.com/alecthomas/kong"

	"streamguard/internal/config"
)

type options struct {
	List   bool     `help:"List the loads, and run none."`
	Only   []string `help:"The loads to run, by id or glob: xadd-50,'rule*'." default:"*" placeholder:"ID"`
	Rounds int      `help:"How many times each side of a load runs." default:"5"`
	Scale  float64  `help:"Multiplies the number of commands in a round." default:"1"`
	Binary string   `help:"The streamguard to start." default:"bin/streamguard"`

	Redis  string `group:"Your own servers" help:"Redis, as redis[s]://[user:password@]host:port[/db]. Under make or go run, keep a password in the variable: their arguments show in the process list." env:"BENCH_REDIS" placeholder:"URL"`
	Proxy  string `group:"Your own servers" help:"The proxy in front of that Redis. The two flags go together." env:"BENCH_PROXY" placeholder:"URL"`
	Prefix string `group:"Your own servers" help:"Starts every key, so that a rule can match it. A part unique to the run follows." default:"streamguard-bench:"`

	JSON  string `group:"Output" help:"Save the results." placeholder:"FILE"`
	Chart string `group:"Output" help:"Draw the results as an SVG." placeholder:"FILE"`
	From  string `group:"Output" help:"Take the results from a file that --json saved, and run nothing." placeholder:"FILE"`
}

func main() {
	var o options
	parser := kong.Must(&o)
	_, err := parser.Parse(config.HideArguments(os.Args[1:]))
	if err == nil {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		err = o.run(ctx, os.Stdout)
		stop()
	}
	if err != nil {
		parser.Fatalf("%s", config.Masked(err.Error())) // the parser quotes arguments
	}
}

func (o *options) Validate() error {
	switch {
	case o.Rounds < 1 || !(o.Scale > 0):
		return errors.New("--rounds and --scale must be above 0")
	case (o.Redis == "") != (o.Proxy == ""):
		return errors.New("--redis and --proxy go together")
	}
	return nil
}

func (o *options) run(ctx context.Context, out io.Writer) error {
	chosen, err := choose(o.Only)
	if err != nil {
		return err
	}
	if o.From != "" {
		return o.replay(chosen, out)
	}
	if o.List {
		for _, l := range chosen {
			mark := "*"
			if !l.portable {
				mark = " "
			}
			fmt.Fprintf(out, "%-16s %s %s\n", l.id, mark, l.title)
		}
		fmt.Fprintln(out, "* runs on your own servers too")
		return nil
	}
	open := ownRig
	if o.Redis != "" {
		open = borrowedRig
	}
	r, err := open(ctx, o)
	if err != nil {
		return err
	}
	defer r.close()
	return o.compare(ctx, r, chosen, out)
}

// compare runs the loads. It saves after each, and goes on past a failure, so that a long run is never lost.
func (o *options) compare(ctx context.Context, r *rig, chosen []load, out io.Writer) (failures error) {
	all := newReport(r)
	if err := o.save(all); err != nil { // now, not after the first load
		return err
	}
	if all.printHeading(out); r.warning != "" {
		fmt.Fprintln(out, r.warning)
	}
	for _, l := range chosen {
		found, err := r.run(ctx, &l)
		if ctx.Err() != nil {
			return errors.Join(failures, errors.New("interrupted"), leftBehind(err))
		}
		if err != nil {
			found.Failed = err.Error()
			failures = errors.Join(failures, fmt.Errorf("%s: %w", l.id, err))
		}
		all.Loads = append(all.Loads, found)
		if err := errors.Join(found.print(out), o.save(all)); err != nil {
			return errors.Join(failures, err)
		}
	}
	return failures
}

// choose returns the loads that any of the patterns matches.
func choose(patterns []string) ([]load, error) {
	all, wanted := loads(), map[string]bool{}
	for _, pattern := range patterns {
		known := false
		for _, l := range all {
			if ok, _ := path.Match(pattern, l.id); ok {
				wanted[l.id], known = true, true
			}
		}
		if !known {
			return nil, fmt.Errorf("no load is called %q; --list shows them", pattern)
		}
	}
	return slices.DeleteFunc(all, func(l load) bool { return !wanted[l.id] }), nil
}
