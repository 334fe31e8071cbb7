package proxy

import (
	"bytes"
	"context"
	"slices"
	"time"

	"streamguard/internal/archive"
	"streamguard/internal/command"
	"streamguard/internal/guard"
	"streamguard/internal/link"
	"streamguard/internal/resp"
	"streamguard/rules"
)

// A read of a stream with an archive goes to Redis first, which authorises it and mostly has it
// all. Its reply is held back for a probe that follows it: if Redis still has an entry that is
// as old as the range's start, no trim can have come before the read.

const (
	// mostHeld is as much of a reply as is kept in memory.
	mostHeld = 4 << 20
	// firstWait is how long a blocking read waits, in milliseconds, before it is known that the archive has nothing for it.
	firstWait = 100
)

// A read is an XRANGE, an XREVRANGE or an XREAD that may need an archive.
type read struct {
	*session
	command.Reading
	request *resp.Request
	parts   []*part
}

// A part is one of its ranges that may.
type part struct {
	command.Range
	name    rules.Name
	rule    *rules.Rule
	inRedis bool // its probe has shown that Redis's reply was whole
	history *archive.History
}

func (s *session) read(spec *command.Spec, r *resp.Request) {
	if spec.Name != "XREAD" {
		s.enforcer.awaitTrim(spec, r)
	}
	rd := s.openRead(spec, r)
	switch {
	case rd == nil || !s.mayCommand():
		s.forward(spec.RouteOf(r.Args), r)
	case s.inTransaction():
		rd.queue(spec)
	default:
		rd.serve()
	}
}

// openRead returns nil if no archive is concerned.
func (s *session) openRead(spec *command.Spec, r *resp.Request) *read {
	in := s.server.Record.Rules()
	if !in.Archives || s.Quiet {
		return nil
	}
	reading, ok := command.ParseReading(spec, r.Args)
	var parts []*part
	for _, span := range reading.Ranges {
		if rule := in.For(s.database(), span.Key); ok && rule.Archives() && (span.Explicit || span.To != rules.End) {
			parts, s.rule = append(parts, &part{Range: span, name: rules.Name{DB: s.database(), Key: string(span.Key)}, rule: rule}), rule
		}
	}
	if parts == nil {
		return nil
	}
	return &read{s, reading, r, parts}
}

func (r *read) serve() {
	if r.MayBlock() { // its time starts when those before it are done
		r.Settle()
	}
	next, p := r.replaying, r.parts[0]
	if r.replaying = nil; next != nil && len(r.Ranges) == 1 && p.Explicit && p.name == next.name && p.rule == next.rule && p.From == next.From && r.replay(next.history) {
		return
	}
	if !r.Blocks || 0 < r.Block && r.Block <= firstWait {
		if nothing := r.attempt(r.request.Raw, r.Blocks); nothing != nil {
			r.Reply(nothing)
		}
		return
	}
	start, wait := time.Now(), int64(firstWait)
	if r.AtTail() { // an entry that came between two waits would be missed
		wait = -1
	}
	nothing := r.attempt(command.XRead(r.Ranges, r.Count, wait), wait > 0)
	waited := time.Since(start)
	if nothing != nil && !r.Draining() && waited > time.Duration(wait)*time.Millisecond-tooSoon {
		if wait = 0; r.Block > 0 {
			wait = max(1, r.Block-waited.Milliseconds())
		}
		nothing = r.attempt(command.XRead(r.Ranges, r.Count, wait), true)
	}
	if nothing != nil {
		r.Reply(nothing)
	}
}

// replay serves the page that follows one from the archive, and reports whether it did. Redis is asked
// for one entry meanwhile, only to authorise it.
func (r *read) replay(history *archive.History) bool {
	request := command.XRead(r.Ranges, 1, -1)
	if !r.Named {
		request = resp.Command(append(r.request.Args[:4:4], []byte("COUNT"), []byte("1"))...)
	}
	var reply []byte
	r.Settle()
	r.Send(command.Own, request, link.Expect{Muted: true, Done: func(line []byte) []byte {
		reply = bytes.Clone(line)
		return nil
	}})
	r.parts[0].history = history
	all, failure := r.offloadExcerpts(false)
	return !r.Settle() || !resp.Failed(reply) && r.answerWith(all, failure, nil, false)
}

// attempt answers the read, unless there is nothing to read. Then it returns Redis's reply, which the client has not seen.
func (r *read) attempt(request []byte, blocks bool) (nothing []byte) {
	var reply []byte
	route, held := command.Own, link.Expect{Muted: true, Whole: true, Most: mostHeld, Done: func(b []byte) []byte {
		reply = b
		return nil
	}}
	if blocks {
		route = command.Blocking
	}
	if blocks && r.AtTail() { // it could not be read again
		held.Most = 0
	}
	r.Send(route, request, held)
	for _, p := range r.parts {
		p.history = nil
		r.probe(p)
	}
	if !r.Settle() {
		return nil
	}
	n, _ := resp.Header(reply)
	cut := held.Most > 0 && len(reply) > mostHeld
	whole := resp.Failed(reply) || !cut && (r.Newest && n == r.Count || !slices.ContainsFunc(r.parts, func(p *part) bool { return !p.inRedis }))
	switch {
	case !whole && r.answerFromHistory(reply, cut):
	case cut: // and since deleted
		return r.attempt(request, blocks)
	case r.Named && resp.IsNil(reply):
		return reply
	default:
		r.Reply(reply)
	}
	return nil
}

func (r *read) probe(p *part) {
	if p.inRedis = false; r.noProbes || r.server.Trimmer.Archives.Rewound(p.name) {
		return
	}
	upTo := p.From
	if !p.Explicit {
		upTo = p.To
	}
	r.Send(command.Own, resp.Command("XRANGE", p.name.Key, "-", upTo.String(), "COUNT", "1"), link.Expect{Muted: true, Done: func(line []byte) []byte {
		p.inRedis, r.noProbes = resp.HasPrefix(line, "*1"), resp.HasPrefix(line, "-NOPERM") && bytes.Contains(line, []byte("to run"))
		return nil
	}})
}

// open reports whether the archive has entries of the range. It blocks.
func (p *part) open(ctx context.Context, archives *archive.Archives) (archived bool, err error) {
	from := rules.MaxID(p.From, rules.ID{}.Next())
	if p.history == nil || !p.history.Resume(ctx) {
		if p.history, err = archives.For(p.rule).OpenFrom(ctx, p.name, p.rule, from); err != nil {
			return false, err
		}
	}
	if !p.Explicit { // the range must end before Redis's first entry, or before where that would be
		first, err := p.history.Live(ctx, "xrange", rules.ID{}, rules.End, 1)
		if err != nil || len(first) > 0 && !p.To.Before(first[0].ID) || len(first) == 0 && p.history.UpTo.Before(p.To) {
			if len(first) > 0 {
				p.From = first[0].ID
			}
			return false, err
		}
	}
	return p.history.Archived(ctx, from, p.To)
}

// queue serves a read inside MULTI, and refuses one that needs the archive. A trim may come before
// EXEC, so its reply is checked too; if that is then too long to take back, the client is disconnected.
func (r *read) queue(spec *command.Spec) {
	c, parts, newest, count := &r.connection, r.parts, r.Newest, r.Count
	check := func() (refusal *guard.Refusal, failure []byte) {
		for _, p := range parts {
			p.history = nil
			if archived, err := p.open(context.Background(), c.server.Trimmer.Archives); err != nil {
				return nil, c.server.unreadable(p, err)
			} else if archived {
				return &guard.Refusal{Refusal: p.rule.RefuseInMulti(p.name), Name: p.name, Rule: p.rule, Command: spec.Name}, nil
			}
		}
		return nil, nil
	}
	var refusal *guard.Refusal
	if !newest || count == rules.Unlimited { // or else Redis may have enough
		r.Offload(func() { refusal, _ = check() })
	}
	if refusal != nil {
		r.enforcer.refuse(refusal, spec, r.request)
		return
	}
	by := c.event()
	r.Send(spec.Route, r.request.Raw, link.Expect{Whole: true, Most: mostHeld, Done: func(reply []byte) []byte {
		if n, _ := resp.Header(reply); resp.Failed(reply) || reply[0] == '+' || newest && n == count {
			return reply
		}
		c.Delay(func() []byte {
			refusal, failure := check()
			if refusal != nil {
				failure = c.server.refuseLate(by, refusal)
			}
			if failure == nil {
				return reply
			} else if len(reply) > mostHeld {
				c.Cut()
			}
			return failure
		})
		return nil
	}})
}
