package proxy

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/redcon"

	"streamguard/internal/command"
	"streamguard/internal/link"
	"streamguard/internal/resp"
)

// durability keeps WAIT and WAITAOF true. Redis answers them for the last write of one
// connection, and a client's writes may have gone by others. So before a client can wait, one
// more write is made on its own connection, and from then on it keeps to that.
type durability struct{ *connection }

func (d durability) behind() bool { return d.UsedLane || d.wroteAside }

// beforeScript precedes a script, which may wait.
func (d durability) beforeScript(r *resp.Request) {
	if d.behind() && d.tx == nil && len(r.Args) > 1 {
		d.catchUpIfDurable(bytes.Contains(r.Args[1], []byte("WAIT")))
	}
}

// beforeMulti precedes MULTI, since nothing can be written for a WAIT once it is being queued.
func (d durability) beforeMulti() {
	if !d.behind() {
		return
	}
	for ahead := d.In.Ahead(); ; {
		r, _ := ahead.Next()
		if r == nil || len(r.Args) == 0 {
			break
		}
		kind := command.Named(r.Args[0]).Kind
		if kind == command.Exec {
			return
		}
		if kind == command.Wait || kind == command.Eval {
			break
		}
	}
	d.catchUpIfDurable(false)
}

func (d durability) catchUpIfDurable(durable bool) {
	if !durable {
		d.Offload(func() { durable = d.Node().Durable(context.Background()) })
	}
	if durable {
		d.catchUp()
	} else { // any replica that comes will have those writes before it can count
		d.UsedLane, d.wroteAside = false, false
	}
}

// catchUp makes the write, and reports whether it could.
func (d durability) catchUp() bool {
	if !d.mayCommand() || d.Subscribed() {
		return false
	}
	d.Pinned = true
	key := "streamguard:wait:{0}"
	for tag := 1; tag < 1<<17 && d.server.Redis.For(0, key) != d.Node().DB(0); tag++ {
		key = fmt.Sprintf("streamguard:wait:{%d}", tag)
	}
	write := resp.Command("SET", key, "", "PX", "1")
	reply := d.Ask(command.Private, write, false)
	if resp.HasPrefix(reply, "-NOPERM") && !d.loginUnknown {
		reply = d.askAsProxy(write)
	}
	if !resp.Failed(reply) {
		d.UsedLane, d.wroteAside = false, false
	}
	return !d.behind()
}

// askAsProxy runs one command on the client's own connection with the proxy's login. No command
// of the client's comes in between, and if its own login cannot be put back, it is disconnected.
func (d durability) askAsProxy(request []byte) (reply []byte) {
	own, proxy := resp.Command("AUTH", d.user(), d.Identity.Password), d.server.Redis.Login()
	if resp.Failed(d.logIn(own, false)) || resp.Failed(d.logIn(resp.Command("AUTH", cmp.Or(proxy.User, "default"), proxy.Password), false)) {
		return nil
	}
	reply = d.Ask(command.Private, request, false)
	if resp.Failed(d.logIn(own, false)) {
		d.Abort()
	}
	return reply
}

const cannotCount = "ERR streamguard cannot count this client's earlier writes; its own user needs +set on ~streamguard:*"

func (d durability) wait(spec *command.Spec, r *resp.Request) {
	d.Pinned = true
	switch {
	case !d.behind() || !d.inTransaction() && d.catchUp():
		d.forward(spec.Route, r)
	case d.tx != nil || spec.Name == "WAITAOF":
		d.reject(link.Fence, cannotCount, nil)
	default:
		d.waitByOffsets(r)
	}
}

// askReplicas makes replicas report their offsets, which they otherwise do once a second.
var askReplicas = resp.Command("WAIT", "1000000", "5")

// waitByOffsets lowers Redis's count to the replicas that have all that it has written so far.
func (d durability) waitByOffsets(r *resp.Request) {
	start, reply := time.Now(), d.Ask(command.Blocking, r.Raw, false)
	if resp.Failed(reply) {
		d.Reply(reply)
		return
	}
	wanted, _ := resp.ParseInt(r.Args[1])
	timeout, _ := resp.ParseInt(r.Args[2])
	for needed := int64(-1); ; d.Ask(command.Blocking, askReplicas, false) {
		var offset int64
		var replicas []int64
		var err error
		d.Offload(func() { offset, replicas, err = d.Node().Replication(context.Background()) })
		if needed < 0 {
			needed = offset
		}
		count := int64(len(slices.DeleteFunc(replicas, func(acknowledged int64) bool { return acknowledged < needed })))
		switch {
		case err != nil:
			d.Reply(resp.Error(cannotCount))
		case count >= wanted || timeout > 0 && time.Since(start).Milliseconds() >= timeout || d.Ended() || d.HungUp() || d.Draining():
			d.Reply(redcon.AppendInt(nil, min(count, resp.Integers(reply)[0])))
		default:
			continue
		}
		return
	}
}
