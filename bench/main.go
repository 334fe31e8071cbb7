// Command bench measures streamguard beside a direct connection and other proxies. It
// starts every server itself, on loopback.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"syscall"
	"text/tabwriter"

	"github.com/alecthomas/kong"
)

type options struct {
	Binary string         `help:"The streamguard to measure." default:"bin/streamguard" type:"existingfile"`
	Rounds int            `help:"How many times each side of a load runs." default:"5"`
	Only   *regexp.Regexp `help:"Run only the loads whose names match." default:"."`
}

func main() {
	var o options
	parsed := kong.Parse(&o)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := o.run(ctx)
	stop()
	parsed.FatalIfErrorf(err)
}

func (o *options) run(ctx context.Context) error {
	r, err := newRig(ctx, o.Binary)
	if err != nil {
		return err
	}
	defer r.close()
	fmt.Printf("%s; medians of %d interleaved rounds; CPU in µs per command or entry\n", r.version, o.Rounds)
	for _, l := range r.loads() {
		if !o.Only.MatchString(l.name) {
			continue
		}
		samples := make([][]sample, len(l.sides))
		for round := range max(1, o.Rounds) {
			for turn := range l.sides {
				i := (round + turn) % len(l.sides) // no side always goes first
				s, err := r.measure(ctx, &l, &l.sides[i])
				if err != nil {
					return fmt.Errorf("%s, %s: %w", l.name, l.sides[i].name, err)
				}
				samples[i] = append(samples[i], s)
			}
		}
		if err := report(&l, samples); err != nil {
			return err
		}
	}
	if o.Only.MatchString("sweep") {
		if err := r.sweep(ctx); err != nil {
			return err
		}
	}
	if o.Only.MatchString("plan") {
		return r.survey(ctx, max(1, o.Rounds))
	}
	return nil
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

// report prints a load. Its last side is the one that the others are compared with.
func report(l *load, samples [][]sample) error {
	fmt.Printf("\n%s\n", l.name)
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\tper second\tp50 ms\tp99 ms\tclient CPU\tproxy CPU\tRedis CPU\tlast row's speed\tits Redis CPU\t")
	ours := samples[len(samples)-1]
	for i, theirs := range samples {
		middle := func(of func(round int) float64) float64 {
			values := make([]float64, len(theirs))
			for round := range values {
				values[round] = of(round)
			}
			return median(values)
		}
		fmt.Fprintf(table, "%s\t%.0f\t%.2f\t%.2f\t%.2f\t%.2f\t%.2f\t%.2f×\t%.0f%%\t\n", l.sides[i].name,
			middle(func(r int) float64 { return theirs[r].rate }),
			middle(func(r int) float64 { return theirs[r].p50 }),
			middle(func(r int) float64 { return theirs[r].p99 }),
			middle(func(r int) float64 { return theirs[r].clientCPU }),
			middle(func(r int) float64 { return theirs[r].proxyCPU }),
			middle(func(r int) float64 { return theirs[r].redisCPU }),
			middle(func(r int) float64 { return ours[r].rate / theirs[r].rate }),
			middle(func(r int) float64 { return 100 * ours[r].redisCPU / theirs[r].redisCPU }))
	}
	return table.Flush()
}
