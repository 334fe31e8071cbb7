package proxy

import (
	"bytes"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"streamguard/internal/resp"
	"streamguard/rules"
)

const waitPoll = 2 * time.Millisecond

// wait serves WAIT and WAITAOF. Redis answers them for the writes of one connection, and
// this client's may have gone by lanes too, so it gets the lowest of all their counts.
// From then on it keeps to its own connection.
func (s *session) wait(r *resp.Request) {
	if len(s.joined) == 0 || s.inTransaction() {
		s.forward(blocking, r)
		s.pinned.Store(true)
		return
	}
	if s.learnID(); !s.settle() {
		return
	}
	start := time.Now()
	s.mayBlock = true
	reply := s.askOn(s.own, r.Raw, false)
	if failed(reply) {
		s.reply(reply)
		return
	}
	s.pinned.Store(true)

	// What the lanes have once confirmed stays confirmed, as the client writes there no more.
	counts, aof := integers(reply), len(r.Args) > 3
	if !atLeast(s.replicated[aof], counts) {
		if counts = s.waitOnLanes(r.Args, counts, start); counts == nil {
			s.reply([]byte(lost))
			s.end()
			return
		}
		if s.replicated == nil {
			s.replicated = map[bool][]int64{}
		}
		s.replicated[aof] = counts
	}
	if reply = nil; aof {
		reply = redcon.AppendArray(nil, len(counts))
	}
	for _, n := range counts {
		reply = redcon.AppendInt(reply, n)
	}
	s.reply(reply)
}

// waitOnLanes lowers counts to what each lane confirms in time. It returns nil if a lane
// cannot tell. Redis has accepted args, so they are the wanted counts and a timeout.
func (s *session) waitOnLanes(args [][]byte, counts []int64, start time.Time) []int64 {
	var wanted []int64
	for _, word := range args[1:] {
		n, _ := rules.ParseInt(word)
		wanted = append(wanted, n)
	}
	wanted, timeout := wanted[:len(wanted)-1], wanted[len(wanted)-1]
	hungUp, stop := s.watch()
	defer stop()

	// A short real wait makes Redis ask its replicas for news. After that, waiting for
	// nothing reads the count without blocking the lane.
	nudge := resp.Command(append(slices.Clone(args[:len(args)-1]), []byte("1"))...)
	poll := resp.Command(append([][]byte{args[0]}, slices.Repeat([][]byte{[]byte("0")}, len(args)-1)...)...)
	for _, l := range s.joined {
		// While a lane is frozen, the offset that it waits for stands still.
		command := poll
		if l.frozen.Add(1) == 1 {
			command = nudge
		}
		defer l.frozen.Add(-1)
		for ; ; command = poll {
			if !l.alive() {
				return nil
			}
			got := integers(s.askOn(l.link, command, false))
			if len(got) != len(counts) {
				return nil
			}
			if atLeast(got, wanted) || isClosed(s.server.draining) || timeout > 0 && time.Since(start).Milliseconds() >= timeout {
				for i := range counts {
					counts[i] = min(counts[i], got[i])
				}
				break
			}
			select {
			case <-hungUp:
				return nil
			case <-time.After(waitPoll):
			}
		}
	}
	return counts
}

func atLeast(got, wanted []int64) bool {
	return slices.EqualFunc(got, wanted, func(g, w int64) bool { return g >= w })
}

// integers returns the integers of a reply that is one, or an array of them.
func integers(reply []byte) (all []int64) {
	for line := range bytes.FieldsSeq(reply) {
		if n, ok := rules.ParseInt(line[1:]); ok && line[0] == ':' {
			all = append(all, n)
		}
	}
	return all
}
