package proxy

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"streamguard/internal/audit"
	"streamguard/internal/reclaim"
	"streamguard/internal/resp"
	"streamguard/rules"
)

const (
	// shortestBlock keeps blocked readers from spinning while entries fall due one by one.
	shortestBlock = 50 * time.Millisecond
	// mostClaims is how often a read tries again when all that it claimed had gone.
	mostClaims = 10
	// A wait that ends this much too soon was ended by CLIENT UNBLOCK.
	tooSoon = 10 * time.Millisecond
)

func (s *session) xread(r *resp.Request) {
	if rules.Has(r.Args[1:], "BLOCK") {
		s.forward(blocking, r)
	} else {
		s.forward(shared, r)
	}
}

// A groupRead is an XREADGROUP that may be answered with stuck entries.
type groupRead struct {
	rules.GroupRead
	groups []*reclaim.Group
}

func (s *session) xreadgroup(r *resp.Request) {
	var read groupRead
	var ok bool
	if read.GroupRead, ok = rules.ParseGroupRead(r.Args); !ok || !s.accepted {
		s.xread(r)
		return
	}
	if s.findGroups(&read); read.groups == nil {
		s.xread(r)
	} else {
		s.reclaimingRead(r, &read)
	}
}

// findGroups sets those of a read's groups that the rules now in force reclaim for.
func (s *session) findGroups(read *groupRead) {
	read.groups = nil
	eligible := read.Reclaimable() && s.tx == nil && !s.replies.muted
	for _, key := range read.Keys {
		if rule := s.consult(s.database(), key); rule != nil {
			if s.server.Keeper.Notice(key); eligible && !rule.Observe && rule.Reclaims(read.Group) {
				read.groups = append(read.groups, s.server.Reclaimer.Group(s.db, key, read.Group, rule))
			}
		}
	}
}

// reclaimingRead splits a blocked read into short waits, and between them looks for stuck entries.
func (s *session) reclaimingRead(r *resp.Request, read *groupRead) {
	if s.mayBlock && !s.settle() { // its time starts when those before it are done
		return
	}
	end := time.Now().Add(time.Duration(read.Block) * time.Millisecond)
	for first := true; ; first = false {
		wait, answered := s.handOver(read)
		left := time.Until(end)
		switch wait = max(wait, shortestBlock); {
		case answered:
			return
		case first && (!read.Blocks || read.Block > 0 && left <= wait):
			s.xread(r)
			return
		case read.Block > 0 && left <= wait:
			s.send(blocking, read.command(max(0, left)+time.Millisecond, ">"), expectation{})
			return
		}
		if empty := s.tryRead(read, wait); empty == nil {
			return
		}
		s.findGroups(read)
	}
}

// tryRead reads new entries, waiting up to block. If there are none it returns Redis's empty
// reply, which the client has not seen. Otherwise the client has been answered.
func (s *session) tryRead(read *groupRead, block time.Duration) (empty []byte) {
	var reply []byte
	start := time.Now()
	to := shared
	if block > 0 {
		to = blocking
	}
	s.send(to, read.command(block, ">"), expectation{mutedIfNil: true, answered: func(head []byte) {
		if isNil(head) {
			reply = append(reply, head...)
			_ = s.client.SetReadDeadline(longAgo)
		}
	}})
	// Wait by reading the client, as after any other command: most reads are answered with
	// entries and need nothing more, and a client that leaves is noticed at once.
	if s.flush(); block > 0 && s.in.Buffered() == 0 && !s.ended() {
		if err := s.in.ReadAhead(s.client); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			s.end()
		}
		s.readClock()
	}
	if !s.awaitAnswers() || reply == nil {
		return nil
	}
	_ = s.client.SetReadDeadline(time.Time{})
	if time.Since(start) < block-tooSoon || block > 0 && isClosed(s.server.draining) {
		s.reply(reply)
		return nil
	}
	return reply
}

func isNil(line []byte) bool { return hasPrefix(line, "*-1") || hasPrefix(line, "_") }

// pastTheEnd makes XREADGROUP check the client's permission and its groups, and deliver nothing.
const pastTheEnd = "18446744073709551615-0"

// handOver answers a read with stuck entries if there are any. If not, it returns how long
// until there may be.
func (s *session) handOver(read *groupRead) (wait time.Duration, answered bool) {
	var permit []byte // a reply that shows that the client may read
	for range mostClaims {
		wait = reclaim.LongestWait
		for _, g := range read.groups {
			wait = min(wait, g.Wait(context.Background(), read.Consumer, s.settle))
		}
		if wait > 0 {
			break
		}
		switch {
		case permit != nil:
		case slices.ContainsFunc(read.groups, (*reclaim.Group).NewFirst): // that read shows as much
			if permit = s.tryRead(read, 0); permit == nil {
				return 0, true
			}
		default:
			if permit = s.ask(read.command(0, pastTheEnd), false); failed(permit) {
				s.reply(permit)
				return 0, true
			}
		}
		if s.hungUp() {
			return reclaim.LongestWait, false
		}
		if reply := s.claim(read, permit[0] != '*'); reply != nil {
			s.reply(reply)
			return 0, true
		}
	}
	return wait, false
}

// claim returns the reply that Redis would give if the stuck entries were new, or nil.
func (s *session) claim(read *groupRead, resp3 bool) []byte {
	var body []byte
	streams := 0
	by := audit.Event{Client: s.address(), User: s.userName()}
	for _, g := range read.groups {
		entries := g.Claim(context.Background(), read.Consumer, read.Count, by)
		if len(entries) == 0 {
			continue
		}
		if streams++; !resp3 {
			body = redcon.AppendArray(body, 2)
		}
		body = redcon.AppendArray(redcon.AppendBulkString(body, g.Key()), len(entries))
		for _, entry := range entries {
			body = append(body, entry...)
		}
	}
	if streams == 0 {
		return nil
	}
	reply := append(redcon.AppendArray(nil, streams), body...)
	if resp3 {
		reply[0] = '%'
	}
	return reply
}

// command returns the read with another wait (0 for none), and id for each stream.
func (r *groupRead) command(block time.Duration, id string) []byte {
	words := make([][]byte, 0, 16)
	words = append(words, []byte("XREADGROUP"), []byte("GROUP"), r.Group, r.Consumer)
	if r.Count > 0 {
		words = append(words, []byte("COUNT"), strconv.AppendInt(nil, r.Count, 10))
	}
	if block > 0 {
		words = append(words, []byte("BLOCK"), strconv.AppendInt(nil, block.Milliseconds(), 10))
	}
	words = append(append(words, []byte("STREAMS")), r.Keys...)
	for range r.Keys {
		words = append(words, []byte(id))
	}
	return resp.Command(words...)
}
