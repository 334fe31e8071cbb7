package proxy

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"streamguard/internal/command"
	"streamguard/internal/link"
	"streamguard/internal/reclaim"
	"streamguard/internal/resp"
)

const (
	// shortestBlock keeps blocked readers from spinning while entries fall due one by one.
	shortestBlock = 50 * time.Millisecond
	// mostClaims is how often a read tries again when all that it claimed had gone.
	mostClaims = 10
	// A wait that ends this much too soon was ended by CLIENT UNBLOCK.
	tooSoon = 10 * time.Millisecond
)

// A reclaimingRead is an XREADGROUP that may be answered with stuck entries.
type reclaimingRead struct {
	*connection
	command.GroupRead
	groups []*reclaim.Group
}

// serveReclaiming serves an XREADGROUP if a rule reclaims for it, and reports whether it did.
// It splits a blocked read into short waits, and between them looks for stuck entries.
func serveReclaiming(c *connection, parsed command.GroupRead) bool {
	read := reclaimingRead{connection: c, GroupRead: parsed}
	read.findGroups()
	if read.groups == nil || !c.mayCommand() {
		return false
	}
	if c.MayBlock() { // its time starts when those before it are done
		c.Settle()
	}
	end := time.Now().Add(time.Duration(read.Block) * time.Millisecond)
	for first := true; !c.Ended(); first = false {
		wait, answered := read.handOver()
		wait = max(wait, shortestBlock)
		switch left := time.Until(end); {
		case answered:
			return true
		case first && (!read.Blocks || read.Block > 0 && left <= wait):
			return false
		case read.Block > 0 && left <= wait:
			c.Send(command.Blocking, read.request(max(0, left)+time.Millisecond, ">"), link.Expect{})
			return true
		}
		if empty := read.readNew(wait); empty == nil {
			break
		}
		read.findGroups()
	}
	return true
}

// findGroups sets those of the read's groups that the rules now in force reclaim for.
func (r *reclaimingRead) findGroups() {
	r.groups = nil
	eligible := r.Reclaimable() && r.tx == nil && !r.Quiet
	for _, key := range r.Keys {
		if rule := r.ruleFor(key); rule != nil && eligible && !rule.Observe && rule.Reclaims(r.Group) {
			r.groups = append(r.groups, r.server.Reclaimer.Group(r.Identity.DB, key, r.Group, rule))
		}
	}
}

// readNew reads new entries, waiting up to block. If there are none it returns Redis's empty
// reply, which the client has not seen. Otherwise the client has been answered.
func (r *reclaimingRead) readNew(block time.Duration) []byte {
	var empty []byte
	start, route := time.Now(), command.Own
	if block > 0 {
		route = command.Blocking
	}
	r.Send(route, r.request(block, ">"), link.Expect{Done: func(line []byte) []byte {
		if resp.IsNil(line) {
			empty = bytes.Clone(line)
			return nil
		}
		return line
	}})
	if !r.Settle() || empty == nil {
		return nil
	}
	if time.Since(start) < block-tooSoon || block > 0 && r.Draining() {
		r.Reply(empty)
		return nil
	}
	return empty
}

// pastTheEnd makes XREADGROUP check the client's permission and its groups, and deliver nothing.
const pastTheEnd = "18446744073709551615-0"

// handOver answers the read with stuck entries if there are any. If not, it returns how long
// until there may be.
func (r *reclaimingRead) handOver() (wait time.Duration, answered bool) {
	var permit []byte // a reply that shows that the client may read
	for range mostClaims {
		if wait = r.untilStuck(); wait > 0 {
			break
		}
		switch {
		case permit != nil:
		case slices.ContainsFunc(r.groups, (*reclaim.Group).NewFirst): // that read shows as much
			if permit = r.readNew(0); permit == nil {
				return 0, true
			}
		default:
			if permit = r.Ask(command.Own, r.request(0, pastTheEnd), false); resp.Failed(permit) {
				r.Reply(permit)
				return 0, true
			}
		}
		if r.HungUp() && r.In.Buffered() == 0 {
			return reclaim.LongestWait, false
		}
		var reply []byte
		r.Offload(func() { reply = r.claim(permit[0] != '*') })
		if reply != nil {
			r.wroteAside = true
			r.Reply(reply)
			return 0, true
		}
	}
	return wait, false
}

func (r *reclaimingRead) untilStuck() time.Duration {
	soonest := reclaim.LongestWait
	for _, g := range r.groups {
		wait, known := g.Wait(r.Consumer)
		if !known && r.Settle() {
			r.Offload(func() { wait = g.Look(context.Background(), r.Consumer) })
		}
		soonest = min(soonest, wait)
	}
	return soonest
}

// claim returns the reply that Redis would give if the stuck entries were new, or nil. It blocks.
func (r *reclaimingRead) claim(resp3 bool) []byte {
	var body []byte
	streams := 0
	by := r.event()
	for _, g := range r.groups {
		entries, alone := g.Claim(context.Background(), r.Consumer, r.Count, streams == 0, by)
		if len(entries) == 0 {
			continue
		}
		streams++
		if !resp3 {
			body = redcon.AppendArray(body, 2)
		}
		body = redcon.AppendArray(redcon.AppendBulkString(body, g.Key()), len(entries))
		for _, entry := range entries {
			body = append(body, entry...)
		}
		if alone {
			break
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

// request returns the read with another wait (0 for none), and id for each stream.
func (r *reclaimingRead) request(block time.Duration, id string) []byte {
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
