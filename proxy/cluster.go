package proxy

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/redcon"

	"streamguard/internal/resp"
	"streamguard/internal/upstream"
)

// In a Cluster, clients route their own commands. A node's address would lead them around
// the policy, so wherever Redis names one they get that node's door.

func (s *session) maybeCluster() bool {
	layout := s.server.Redis.Layout()
	return layout.Cluster || !layout.Known
}

// doorHost is where this client finds the doors.
func (s *session) doorHost() string {
	return cmp.Or(s.server.config.Advertise, ipOf(s.client.LocalAddr()).String())
}

// redirect returns what the client gets for an error from Redis.
func (s *session) redirect(line []byte) []byte {
	if hasPrefix(line, "-REDIRECT ") { // from a Valkey replica to its primary
		return []byte("-READONLY You can't write against a read only replica.\r\n")
	}
	if !s.maybeCluster() {
		return line
	}
	to, ok := upstream.ParseRedirection(string(line[1:]))
	if !ok {
		return line
	}
	port := s.server.doorOf(s.server.Redis.Find(context.Background(), s.node, to))
	if port == 0 {
		return []byte("-TRYAGAIN streamguard has no listener for the node that holds this key; see its log\r\n")
	}
	return fmt.Appendf(nil, "-%s %s %s:%d\r\n", to.Kind, to.Slot, s.doorHost(), port)
}

var askingCommand = resp.Command("ASKING")

// asking holds for one command, and the proxy's own probes must not use it up: see expect.
func (s *session) asking(r *resp.Request) {
	if s.inTransaction() {
		s.forward(private, r)
	} else {
		s.asked.next = !failed(s.ask(r.Raw, true))
	}
}

func (s *session) cluster(r *resp.Request) {
	var disguise func(reply []byte) []byte
	switch {
	case !s.maybeCluster():
	case subcommandIs(r, "FLUSHSLOT"):
		s.guardDatabases(r)
		return
	case subcommandIs(r, "SLOTS"):
		disguise = eachElement(s.disguiseSlots)
	case subcommandIs(r, "SHARDS"):
		disguise = eachElement(s.disguiseShard)
	case subcommandIs(r, "NODES"):
		disguise = s.disguiseNodes
	case subcommandIs(r, "REPLICAS", "SLAVES"):
		disguise = eachElement(s.disguiseNodes)
	}
	if disguise != nil && s.inTransaction() {
		s.refuse(fenceCommand, "ERR streamguard cannot list a Cluster's nodes inside MULTI; send this on its own", nil)
	} else {
		s.send(private, r.Raw, expectation{edit: disguise})
	}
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

func (s *session) doorByID(id string) int {
	return s.server.doorOf(s.server.Redis.FindID(context.Background(), s.node, id))
}

// disguiseSlots edits [first, last, [host, port, id, {other names}]…].
func (s *session) disguiseSlots(span []byte) []byte {
	return eachElement(func(node []byte) []byte {
		parts := resp.Elements(node)
		if len(parts) < 3 {
			return node
		}
		parts[0], parts[1] = bulk(s.doorHost()), redcon.AppendInt(nil, int64(s.doorByID(resp.Text(parts[2]))))
		if len(parts) > 3 {
			parts[3] = resp.Refill(parts[3], without(resp.Elements(parts[3]), "ip", "hostname"))
		}
		return resp.Refill(node, parts)
	})(span)
}

// disguiseShard edits {slots: […], nodes: [{id, port, ip, …}…]}.
func (s *session) disguiseShard(shard []byte) []byte {
	fields := resp.Elements(shard)
	if i := valueAt(fields, "nodes"); i > 0 {
		fields[i] = eachElement(func(node []byte) []byte {
			fields, host := resp.Elements(node), bulk(s.doorHost())
			port := redcon.AppendInt(nil, int64(s.doorByID(resp.Text(fields[valueAt(fields, "id")]))))
			fields = append(without(fields, "ip", "endpoint", "hostname", "port", "tls-port"), bulk("ip"), host, bulk("endpoint"), host, bulk("port"), port)
			if s.client.secure != nil {
				fields = append(fields, bulk("tls-port"), port)
			}
			return resp.Refill(node, fields)
		})(fields[i])
	}
	return resp.Refill(shard, fields)
}

// disguiseNodes edits lines of "id host:port@bus-port,hostname flags…".
func (s *session) disguiseNodes(reply []byte) []byte {
	if failed(reply) {
		return reply
	}
	var text strings.Builder
	for line := range strings.Lines(resp.Text(reply)) {
		if fields := strings.SplitN(line, " ", 3); len(fields) == 3 {
			fmt.Fprintf(&text, "%s %s:%d@0 %s", fields[0], s.doorHost(), s.doorByID(fields[0]), fields[2])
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
