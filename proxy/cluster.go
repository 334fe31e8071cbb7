package proxy

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/redcon"

	"streamguard/internal/command"
	"streamguard/internal/link"
	"streamguard/internal/resp"
	"streamguard/internal/upstream"
)

// addresses rewrites those that Redis names. In a Cluster, clients route their own commands, and
// a node's address would lead them around the policy, so they get that of its listener.
type addresses struct{ *connection }

func (a addresses) maybeCluster() bool {
	layout := a.server.Redis.Layout()
	return layout.Cluster || !layout.Known
}

// host is where this client finds the listeners.
func (a addresses) host() string {
	return cmp.Or(a.server.config.Advertise, ipOf(a.Socket().Local).String())
}

// redirect implements link.Session.Redirect.
func (a addresses) redirect(line []byte) func() []byte {
	if resp.HasPrefix(line, "-REDIRECT ") { // from a Valkey replica to its primary
		return func() []byte { return resp.Error("READONLY You can't write against a read only replica.") }
	}
	if !a.maybeCluster() {
		return nil
	}
	to, ok := upstream.ParseRedirection(string(line[1:]))
	if !ok {
		return nil
	}
	return func() []byte {
		port := a.server.listeners.portOf(a.server.Redis.Find(context.Background(), a.Node(), to))
		if port == 0 {
			return resp.Error("TRYAGAIN streamguard has no listener for the node that holds this key; see its log")
		}
		return fmt.Appendf(nil, "-%s %s %s:%d\r\n", to.Kind, to.Slot, a.host(), port)
	}
}

// list serves a CLUSTER command if it lists nodes, and reports whether it does.
func (a addresses) list(r *resp.Request) bool {
	var rewrite func(reply []byte) []byte
	switch {
	case !a.maybeCluster():
		return false
	case subcommandIs(r, "SLOTS"):
		rewrite = eachElement(a.inSlots)
	case subcommandIs(r, "SHARDS"):
		rewrite = eachElement(a.inShard)
	case subcommandIs(r, "NODES"):
		rewrite = a.inNodes
	case subcommandIs(r, "REPLICAS", "SLAVES"):
		rewrite = eachElement(a.inNodes)
	default:
		return false
	}
	if a.inTransaction() {
		a.reject(link.Fence, "ERR streamguard cannot list a Cluster's nodes inside MULTI; send this on its own", nil)
	} else if reply := a.Ask(command.Own, r.Raw, false); reply != nil {
		a.Offload(func() { reply = rewrite(reply) })
		a.Reply(reply)
	}
	return true
}

// eachElement returns the edit that applies another to each element of an array.
func eachElement(edit func([]byte) []byte) func([]byte) []byte {
	return func(reply []byte) []byte {
		elements := resp.Elements(reply)
		for i := range elements {
			elements[i] = edit(elements[i])
		}
		return resp.Refill(reply, elements)
	}
}

func (a addresses) portByID(id string) int {
	return a.server.listeners.portOf(a.server.Redis.FindID(context.Background(), a.Node(), id))
}

// inSlots edits [first, last, [host, port, id, {other names}]…].
func (a addresses) inSlots(span []byte) []byte {
	return eachElement(func(node []byte) []byte {
		parts := resp.Elements(node)
		if len(parts) < 3 {
			return node
		}
		parts[0], parts[1] = bulk(a.host()), redcon.AppendInt(nil, int64(a.portByID(resp.Text(parts[2]))))
		if len(parts) > 3 {
			parts[3] = resp.Refill(parts[3], without(resp.Elements(parts[3]), "ip", "hostname"))
		}
		return resp.Refill(node, parts)
	})(span)
}

// inShard edits {slots: […], nodes: [{id, port, ip, …}…]}.
func (a addresses) inShard(shard []byte) []byte {
	fields := resp.Elements(shard)
	if i := valueAt(fields, "nodes"); i > 0 {
		fields[i] = eachElement(func(node []byte) []byte {
			fields, host := resp.Elements(node), bulk(a.host())
			port := redcon.AppendInt(nil, int64(a.portByID(resp.Text(fields[valueAt(fields, "id")]))))
			fields = append(without(fields, "ip", "endpoint", "hostname", "port", "tls-port"), bulk("ip"), host, bulk("endpoint"), host, bulk("port"), port)
			if a.Socket().Secure() {
				fields = append(fields, bulk("tls-port"), port)
			}
			return resp.Refill(node, fields)
		})(fields[i])
	}
	return resp.Refill(shard, fields)
}

// inNodes edits lines of "id host:port@bus-port,hostname flags…".
func (a addresses) inNodes(reply []byte) []byte {
	if resp.Failed(reply) {
		return reply
	}
	var text strings.Builder
	for line := range strings.Lines(resp.Text(reply)) {
		if fields := strings.SplitN(line, " ", 3); len(fields) == 3 {
			fmt.Fprintf(&text, "%s %s:%d@0 %s", fields[0], a.host(), a.portByID(fields[0]), fields[2])
		}
	}
	if reply[0] == '=' {
		return append([]byte("="), bulk("txt:" + text.String())[1:]...)
	}
	return bulk(text.String())
}

func bulk(text string) []byte { return redcon.AppendBulkString(nil, text) }

// valueAt returns where a name's value is among names and values in turn, or 0.
func valueAt(fields [][]byte, name string) int {
	for i := 1; i < len(fields); i += 2 {
		if bytes.Equal(fields[i-1], bulk(name)) {
			return i
		}
	}
	return 0
}

func without(fields [][]byte, names ...string) [][]byte {
	for _, name := range names {
		if i := valueAt(fields, name); i > 0 {
			fields = slices.Delete(fields, i-1, i+1)
		}
	}
	return fields
}
