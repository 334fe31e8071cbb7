package guard

import (
	"math"
	"time"

	"streamguard/internal/command"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// pipelineLength bounds how many commands are judged ahead.
const pipelineLength = 256

// Ahead returns the case of each of the requests that follow first, or nil for none, so that they
// can share its look-ups. It stops at one that may change what is protected, or take long.
//
// Their facts are then older than the commands before them. That is allowed for as far as a
// verdict lets a command pass. One that refuses must be made again in its turn.
func Ahead(in *rules.InForce, first *Case, requests *resp.Requests, db int, now time.Time) (cases []*Case) {
	written, reset := map[string]bool{}, map[string]bool{}
	inert := func(c *Case) bool {
		for _, s := range c.Subjects {
			if s.Harm&(changes|rules.TakesDB) != 0 {
				return false
			}
			reset[s.Key] = reset[s.Key] || s.Harm&rules.TakesKey != 0
		}
		return true
	}
	if !inert(first) {
		return nil
	}
	for len(cases) < pipelineLength {
		r, _ := requests.Next()
		if r == nil || len(r.Args) < 2 {
			break
		}
		spec := command.Named(r.Args[0])
		if route := spec.RouteOf(r.Args); route != command.Lane && route != command.Own {
			break
		}
		c := Open(in, spec, r.Args, db, now)
		switch {
		case spec.Kind == command.XAdd:
			written[string(r.Args[1])] = true
		case spec.Name == "PERSIST":
			reset[string(r.Args[1])] = true
		case c == nil:
		case c.Settled != nil || c.Attempt() != nil:
			c = nil
		default:
			c.turnPage()
			for _, t := range c.page {
				t.stream.Growing = written[t.Key]
				if reset[t.Key] { // its TTL may be gone by then, or not
					t.stream.Known, t.stream.TTL = rules.TTL, math.MaxInt64
				}
			}
			if !inert(c) || len(c.page) == pageLength {
				return cases
			}
		}
		cases = append(cases, c)
	}
	return cases
}

// Refreshes reports whether the case is only an expiry that must be looked up, and if so lets
// that be done while XADDs are in flight. A refusal must then be made again in its turn.
func (c *Case) Refreshes() bool {
	if len(c.Subjects) != 1 || c.Subjects[0].Harm != rules.SetsExpiry || c.Verdict().Action != LookUp {
		return false
	}
	c.page[0].stream.Growing = true
	return true
}
