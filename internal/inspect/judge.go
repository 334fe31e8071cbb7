package inspect

import (
	"cmp"
	"context"
	"slices"

	"streamguard/internal/guard"
	"streamguard/internal/upstream"
	"streamguard/rules"
)

// A Case is a command that a guard has yet to decide.
type Case interface{ Verdict() guard.Verdict }

// Judge finds out what each case asks for, in round trips that they share, and returns the first
// one's verdict. at is the node whose databases a flush would take.
func (r *Redis) Judge(ctx context.Context, at *upstream.Node, cases ...Case) guard.Verdict {
	for {
		var first guard.Verdict
		var wanted []*rules.Stream
		for i, c := range cases {
			v := c.Verdict()
			for v.Action == guard.ListStreams {
				c.(*guard.Case).Found(r.List(ctx, at, v.DB))
				v = c.Verdict()
			}
			if i == 0 {
				first = v
			}
			wanted = append(wanted, v.Streams...)
		}
		if len(wanted) == 0 {
			return first
		}
		r.Look(ctx, slices.DeleteFunc(wanted, func(s *rules.Stream) bool {
			exists, err := r.HasDB(ctx, s.DB) // a command may name any number
			if !exists {
				s.Known, s.Err = s.Wanted, err
			}
			return !exists
		})...)
	}
}

// List finds the streams of a node in a database, or in rules.AnyDB.
func (r *Redis) List(ctx context.Context, at *upstream.Node, db int) (streams []rules.Name, _ error) {
	dbs, err := r.Databases(ctx, rules.Set{{DB: db}}, at)
	unlisted := EachStream(ctx, dbs, nil, func(db int, keys []string) bool {
		for _, key := range keys {
			streams = append(streams, rules.Name{DB: db, Key: key})
		}
		return true
	})
	return streams, cmp.Or(err, unlisted)
}
