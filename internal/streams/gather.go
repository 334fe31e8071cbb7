package streams

import (
	"context"
	"runtime"
	"sync"
)

// A gathering is the look-ups that guards want in one database at about the same time.
// They share their round trips, as commands do on a lane.
type gathering struct {
	lookups []*Lookup
	done    chan struct{}
}

type gatherings struct {
	mu   sync.Mutex
	open map[int]*gathering
}

// Look fills in look-ups for a guard. Check each one's Err after judging it.
func (r *Redis) Look(db int, lookups ...*Lookup) {
	gs := &r.gatherings
	gs.mu.Lock()
	g, joined := gs.open[db]
	if !joined {
		g = &gathering{done: make(chan struct{})}
		if gs.open == nil {
			gs.open = map[int]*gathering{}
		}
		gs.open[db] = g
	}
	g.lookups = append(g.lookups, lookups...)
	gs.mu.Unlock()
	if joined {
		<-g.done
		return
	}

	runtime.Gosched()
	gs.mu.Lock()
	delete(gs.open, db)
	gs.mu.Unlock()
	defer close(g.done)
	r.look(context.Background(), db, g.lookups, anyPages)
}
