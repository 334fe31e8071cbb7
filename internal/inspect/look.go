package inspect

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/upstream"
	"streamguard/rules"
)

// Batch is how many streams share a pipeline of look-ups. Redis runs one in one go, so this
// bounds how long other clients wait behind it.
const Batch = 128

// Resolve calls judge for each stream, and again after each look-up, until none is incomplete.
func (r *Redis) Resolve(ctx context.Context, streams []*rules.Stream, judge func(i int)) {
	open := make([]int, len(streams))
	for i := range open {
		open[i] = i
	}
	for len(open) > 0 {
		var incomplete []*rules.Stream
		open = slices.DeleteFunc(open, func(i int) bool {
			if streams[i].Err == nil {
				judge(i)
			}
			return !streams[i].Incomplete()
		})
		for _, i := range open {
			incomplete = append(incomplete, streams[i])
		}
		r.Look(ctx, incomplete...)
	}
}

// Look finds out what is wanted of the streams, in a few round trips that it shares with other callers.
func (r *Redis) Look(ctx context.Context, streams ...*rules.Stream) {
	for len(streams) > 0 {
		if s := streams[0]; r.Mode == Offline || ctx.Err() != nil {
			s.Known, s.Uncounted, s.Now, s.ConsumerHolds, s.Err = s.Wanted, nil, time.Now(), rules.End, ctx.Err()
			s.First, s.FirstDated, streams = rules.End, rules.End, streams[1:]
			continue
		}
		b := &batch{redis: r, ctx: ctx, client: r.For(streams[0].DB, streams[0].Key)}
		var rest []*rules.Stream
		for i, s := range streams {
			if len(b.then) >= 4*Batch {
				rest = append(rest, streams[i:]...)
				break
			}
			if i == 0 || r.For(s.DB, s.Key) == b.client {
				b.start(s)
			} else {
				rest = append(rest, s)
			}
		}
		b.run()
		streams = rest
	}
}

// A batch is look-ups on one server and database. Each question brings a function that reads
// the answer, and may ask more for the next round trip.
type batch struct {
	redis   *Redis
	ctx     context.Context
	client  *redis.Client
	cmds    []redis.Cmder
	then    []func()
	clock   *redis.TimeCmd
	clients *redis.StringCmd
	sent    time.Time
}

func (b *batch) run() {
	for len(b.then) > 0 {
		cmds, then := b.cmds, b.then
		b.cmds, b.then, b.sent = nil, nil, time.Now()
		if len(cmds) > 0 {
			b.redis.lookups.Share(b.client, cmds, b.send)
		}
		for _, read := range then {
			read()
		}
	}
}

// send serves other callers too, so it does not end with this one's context.
func (b *batch) send(cmds []redis.Cmder) {
	ctx, pipe := upstream.Repeatable(context.Background()), b.client.Pipeline()
	_ = pipe.BatchProcess(ctx, cmds...) // it only queues
	_, _ = pipe.Exec(ctx)               // each command holds its own error
}

// Share sends commands that change nothing to a stream's node, in a round trip with other callers' look-ups.
func (r *Redis) Share(name rules.Name, cmds ...redis.Cmder) {
	b := &batch{client: r.For(name.DB, name.Key)}
	r.lookups.Share(b.client, cmds, b.send)
}

// A lookup is one stream of a batch.
type lookup struct {
	*batch
	*rules.Stream
}

// ask has read called with the answer. A key that holds no stream is no error, but an empty stream.
func (l lookup) ask(cmd redis.Cmder, read func()) {
	l.cmds = append(l.cmds, cmd)
	l.afterwards(func() {
		if l.fail(cmd.Err()) {
			return
		}
		read()
	})
}

// afterwards has do called once all that has been asked so far is answered.
func (l lookup) afterwards(do func()) {
	l.then = append(l.then, func() {
		if l.Err == nil {
			do()
		}
	})
}

func (l lookup) fail(err error) bool {
	if err != nil && !Absent(err) {
		l.Err = err
	}
	return l.Err != nil
}
