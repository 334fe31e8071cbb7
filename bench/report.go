package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

// A report is a whole run, as --json saves it. It holds no address or login.
type report struct {
	Server string   `json:"server"`
	Cores  int      `json:"cores"`
	Rounds int      `json:"rounds"`
	Scale  float64  `json:"scale"`
	Loads  []result `json:"loads"`
}

type result struct {
	ID      string   `json:"id"`
	Title   string   `json:"title"`
	Sides   []row    `json:"sides,omitempty"`
	Notes   []string `json:"notes,omitempty"`
	Skipped string   `json:"skipped,omitempty"`
	Failed  string   `json:"failed,omitempty"`
}

// A sample is one round of one side. What was not measured is 0.
type sample struct {
	Rate      float64 `json:"per_second,omitempty"`
	P50       float64 `json:"p50_ms,omitempty"`
	P99       float64 `json:"p99_ms,omitempty"`
	ClientCPU float64 `json:"client_cpu_us,omitempty"`
	ProxyCPU  float64 `json:"proxy_cpu_us,omitempty"`
	RedisCPU  float64 `json:"redis_cpu_us,omitempty"`
	Memory    float64 `json:"kib_per_client,omitempty"`
}

// A row is a side's medians, and the medians of how the load's last side compared with it in each round.
type row struct {
	Name string `json:"name"`
	sample
	Speed       float64 `json:"last_side_speed,omitempty"`
	PerProxyCPU float64 `json:"last_side_commands_per_proxy_cpu,omitempty"`
	RedisShare  float64 `json:"last_side_redis_cpu,omitempty"`
}

func newReport(r *rig) *report {
	return &report{Server: r.version, Cores: runtime.NumCPU(), Rounds: r.Rounds, Scale: r.Scale}
}

func (r *report) Heading() string {
	return fmt.Sprintf("%s; %d cores; medians of %d interleaved rounds", r.Server, r.Cores, r.Rounds)
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}

func summarise(sides []side, samples [][]sample) (rows []row) {
	ours := samples[len(samples)-1]
	for i, theirs := range samples {
		var r row
		rounds := map[*float64][]float64{}
		for round, s := range theirs {
			for field, value := range map[*float64]float64{
				&r.Rate: s.Rate, &r.P50: s.P50, &r.P99: s.P99, &r.Memory: s.Memory,
				&r.ClientCPU: s.ClientCPU, &r.ProxyCPU: s.ProxyCPU, &r.RedisCPU: s.RedisCPU,
				&r.Speed:       ratio(ours[round].Rate, s.Rate),
				&r.PerProxyCPU: ratio(s.ProxyCPU, ours[round].ProxyCPU),
				&r.RedisShare:  ratio(ours[round].RedisCPU, s.RedisCPU),
			} {
				rounds[field] = append(rounds[field], value)
			}
		}
		for field, values := range rounds {
			*field = median(values)
		}
		r.Name = sides[i].name
		rows = append(rows, r)
	}
	return rows
}

var columns = []struct {
	heading, format string
	of              func(row) float64
}{
	{"per second", "%.0f", func(r row) float64 { return r.Rate }},
	{"KiB a client", "%.1f", func(r row) float64 { return r.Memory }},
	{"p50 ms", "%.2f", func(r row) float64 { return r.P50 }},
	{"p99 ms", "%.2f", func(r row) float64 { return r.P99 }},
	{"client µs", "%.2f", func(r row) float64 { return r.ClientCPU }},
	{"proxy µs", "%.2f", func(r row) float64 { return r.ProxyCPU }},
	{"Redis µs", "%.2f", func(r row) float64 { return r.RedisCPU }},
	{"speed", "%.2f×", func(r row) float64 { return r.Speed }},
	{"per CPU-second", "%.2f×", func(r row) float64 { return r.PerProxyCPU }},
	{"Redis CPU", "%.0f%%", func(r row) float64 { return 100 * r.RedisShare }},
}

func (r *report) printHeading(out io.Writer) {
	fmt.Fprintf(out, "%s; µs are CPU time for each command or entry.\n"+
		"The last three columns give the last row against each row: its speed, its commands for each proxy CPU-second, and its cost to Redis.\n", r.Heading())
}

// print writes a load as a table, without the columns that no side has.
func (r *result) print(out io.Writer) error {
	switch {
	case r.Skipped != "":
		_, err := fmt.Fprintf(out, "\n%s: skipped, since %s\n", r.ID, r.Skipped)
		return err
	case r.Failed != "":
		_, err := fmt.Fprintf(out, "\n%s: failed: %s\n", r.ID, r.Failed)
		return err
	}
	fmt.Fprintf(out, "\n%s: %s\n", r.ID, r.Title)
	for _, note := range r.Notes {
		fmt.Fprintf(out, "  %s\n", note)
	}
	if len(r.Sides) == 0 {
		return nil
	}
	lines := []string{"\t"}
	for _, side := range r.Sides {
		lines = append(lines, side.Name+"\t")
	}
	for _, column := range columns {
		if !slices.ContainsFunc(r.Sides, func(side row) bool { return column.of(side) != 0 }) {
			continue
		}
		lines[0] += column.heading + "\t"
		for i, side := range r.Sides {
			cell := "-"
			if value := column.of(side); value != 0 {
				cell = fmt.Sprintf(column.format, value)
			}
			lines[i+1] += cell + "\t"
		}
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, strings.Join(lines, "\n"))
	return table.Flush()
}

// save writes the files that were asked for.
func (o *options) save(r *report) error {
	for path, render := range map[string]func(*report) ([]byte, error){o.JSON: encode, o.Chart: draw} {
		if path == "" {
			continue
		}
		content, err := render(r)
		if err == nil {
			err = os.WriteFile(path, content, 0o644)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func encode(r *report) ([]byte, error) {
	content, err := json.MarshalIndent(r, "", "  ")
	return append(content, '\n'), err
}

// replay prints and saves the chosen loads of an earlier run.
func (o *options) replay(chosen []load, out io.Writer) error {
	var r report
	content, err := os.ReadFile(o.From)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(content, &r); err != nil {
		return fmt.Errorf("%s: %w", o.From, err)
	}
	r.Loads = slices.DeleteFunc(r.Loads, func(found result) bool {
		return !slices.ContainsFunc(chosen, func(l load) bool { return l.id == found.ID })
	})
	if len(r.Loads) == 0 {
		return fmt.Errorf("%s has no results for these loads", o.From)
	}
	r.printHeading(out)
	for _, found := range r.Loads {
		if err := found.print(out); err != nil {
			return err
		}
	}
	return o.save(&r)
}
