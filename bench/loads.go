package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

const maxLen = 10_000

var (
	plainLimit = fmt.Sprint("max_len = ", maxLen)
	plainRule  = rule("*", plainLimit)
	capped     = streamguard(plainRule)
	injecting  = streamguard(plainRule + "unacked = 'drop'")
	// The peers' clients send the trim that streamguard adds.
	trim  = []string{"MAXLEN", "~", strconv.Itoa(maxLen)}
	write = xadd(streamKey, smallValue)
)

func xadd(key, value string) []string { return []string{"XADD", key, "*", "f", value} }

func (s side) through(name string, proxy step) side {
	s.name, s.proxy = name, proxy
	return s
}

// sending returns s with a clause in its command, if that is an XADD.
func (s side) sending(clause ...string) side {
	if len(s.command) > 0 && s.command[0] == "XADD" {
		s.command = slices.Concat(s.command[:2], clause, s.command[2:])
	}
	return s
}

// peers serves the same clients directly, through HAProxy and through ours. twemproxy
// knows no streams, transactions or pub/sub.
func peers(s side, ours step) []side {
	peer := s.sending(trim...)
	return []side{peer.through("direct", nil), peer.through("HAProxy", haproxy), s.through("streamguard", ours)}
}

func loads() []load {
	return slices.Concat(producerLoads(), injectedLoads(), chatLoads(), setupLoads(), ruleLoads(), consumerLoads(), archiveLoads(), budgetLoads(), otherLoads())
}

func producerLoads() []load {
	plain := peers(side{command: write}, capped)
	return []load{
		{id: "xadd-50", title: "XADD, 50 clients", clients: 50, depth: 1, commands: 100_000, portable: true, sides: plain},
		{id: "xadd-50x16", title: "XADD, 50 clients 16 deep", clients: 50, depth: 16, commands: 800_000, portable: true, sides: plain},
		{id: "xadd-1", title: "XADD, 1 client", clients: 1, depth: 1, commands: 12_000, portable: true, sides: plain},
		{id: "xadd-4x128", title: "XADD, 4 clients 128 deep", clients: 4, depth: 128, commands: 800_000, portable: true, sides: plain},
		{id: "xadd-1000", title: "XADD, 1,000 clients", clients: 1000, depth: 1, commands: 60_000, portable: true, sides: plain},
		{id: "xadd-16k", title: "XADD of 16 KiB, 50 clients", clients: 50, depth: 1, commands: 30_000, portable: true,
			sides: peers(side{command: xadd(streamKey, strings.Repeat("x", 16<<10))}, capped)},
		{id: "xadd-160k", title: "XADD of 160 KiB, 50 clients", clients: 50, depth: 1, commands: 5_000, sides: peers(side{
			command: append(xadd(streamKey, strings.Repeat("x", 80<<10)), "g", strings.Repeat("y", 80<<10)), // Linux limits an argument to 128 KiB
		}, capped)},
		{id: "xadd-connect", title: "XADD on a new connection each time, 50 clients", clients: 50, depth: 1, commands: 4_000,
			sides: peers(side{command: write, flags: []string{"-k", "0"}}, capped)},
		{id: "xadd-new", title: "XADD to 1,000,000 streams, most of them new, 50 clients 16 deep", clients: 50, depth: 16, commands: 200_000, keys: 10 * manyStreams,
			sides: peers(side{command: xadd(anyKey, smallValue)}, capped)},
		{id: "xadd-streams", title: "XADD to 100,000 streams, 50 clients 16 deep", clients: 50, depth: 16, commands: 400_000, keys: manyStreams, portable: true,
			sides: peers(side{command: xadd(anyKey, smallValue), prepare: writeToEach, warm: writeToEach}, capped)},
		{id: "xadd-varied", title: "XADD of 16 B to 4 KiB to 1,000 streams, 50 clients 16 deep", clients: 50, depth: 16, commands: 300_000, keys: 1000,
			sides: peers(side{command: write, drive: crowd(vary)}, capped)},
		{id: "go-redis", title: "XADD from go-redis as an ACL user on database 1, 50 goroutines", clients: 50, depth: 1, commands: 60_000,
			sides: peers(side{command: write, prepare: asUser, drive: goRedis}, capped)},
		{id: "multi", title: "XADD in MULTI/EXEC batches of 100, 50 clients", clients: 50, depth: 100, commands: 600_000, portable: true,
			sides: peers(side{command: write, drive: crowd(transact)}, capped)},
	}
}

// injectedLoads are some of the producers' again, under a rule that protects nothing.
func injectedLoads() (all []load) {
	for _, l := range producerLoads() {
		if kind := strings.TrimPrefix(l.id, "xadd-"); slices.Contains([]string{"50", "50x16", "4x128", "1000", "new", "streams"}, kind) {
			l.id, l.title, l.portable = "injected-"+kind, "Injected: "+l.title, false
			l.sides = []side{l.sides[0], l.sides[1], l.sides[2].through("streamguard", injecting)}
			all = append(all, l)
		}
	}
	return all
}

func chatLoads() []load {
	chats := func(id, with string, ours step) load {
		return load{id: id, title: "A stream for each chat, XADD and EXPIRE for each token" + with + ", 20 clients", clients: 20, depth: 2, commands: 80_000,
			sides: peers(side{command: write, drive: crowd(chat)}, ours)}
	}
	return []load{chats("chat", "", capped), chats("chat-allowed", ", expiries allowed", streamguard(plainRule+"allow = ['expire']"))}
}

// ruleLoads compare streamguard with itself. They are pipelined, or the cost of system calls would hide the difference.
func ruleLoads() []load {
	deep := func(id, with string, sides ...side) load {
		return load{id: id, title: "XADD with " + with + ", 50 clients 16 deep", clients: 50, depth: 16, commands: 800_000, sides: sides}
	}
	writer := side{command: write}
	limited := func(id, with, limits string) load {
		return deep(id, with, writer.through("plain rule", capped), writer.through(with, streamguard(rule("*", limits))))
	}
	many := func(id, kind, pattern string) load {
		var rules []string
		for i := range 1000 {
			rules = append(rules, rule(fmt.Sprintf(pattern, i), plainLimit))
		}
		last := side{command: xadd("tenant:999:orders", smallValue)}
		return deep(id, "the last of 1,000 "+kind+" rules",
			last.through("one rule", streamguard(rules[999])), last.through("1,000 rules", streamguard(strings.Join(rules, ""))))
	}
	return []load{
		many("rules-prefix", "prefix", "tenant:%d:*"),
		many("rules-glob", "glob", "*:%d:ord*"),
		limited("rule-cap10", "a cap of 10", "max_len = 10"),
		limited("rule-age", "an age rule", "max_age = '100ms'"), // short enough to trim within a round
		limited("rule-bytes", "a byte rule", "max_bytes = '1MiB'"),
		limited("rule-promise", "a replay promise", plainLimit+"\nmin_len = 5_000"),
		deep("metrics", "metrics", writer.through("admin off", streamguard(plainRule, "--admin=")), writer.through("admin on", capped)),
	}
}

func consumerLoads() []load {
	grouped := []side{
		{name: "no group", proxy: capped, command: write},
		{name: "a group", proxy: capped, command: write, prepare: addGroup, beside: skipToEnd},
	}
	roomy := rule("*", "max_len = 1_000_000")
	reclaiming := func(minIdle time.Duration) step {
		return streamguard(fmt.Sprintf("%s[rule.reclaim]\nmin_idle = '%dms'", roomy, minIdle.Milliseconds()))
	}
	loop := side{drive: crowd(readAndAck(group, "COUNT", "1", "BLOCK", "0")), prepare: queued}
	return []load{
		{id: "group-50", title: "XADD with a group that keeps up, 50 clients", clients: 50, depth: 1, commands: 100_000, sides: grouped},
		{id: "group-50x16", title: "XADD with a group that keeps up, 50 clients 16 deep", clients: 50, depth: 16, commands: 800_000, sides: grouped},
		{id: "group-consumer", title: "XADD beside a consumer that reads and acknowledges, 50 clients", clients: 50, depth: 1, commands: 70_000, portable: true,
			sides: peers(side{command: write, prepare: addGroup, beside: consume}, capped)},
		{id: "groups-e2e", title: "50 producers to two blocking groups, end to end", clients: 50, depth: 1, commands: 60_000, portable: true,
			sides: peers(side{command: write, drive: crowd(repeat, blockingGroup("a"), blockingGroup("b"))}, capped)},
		{id: "group-stalled", title: "XADD behind a stalled group, 50 clients 16 deep", clients: 50, depth: 16, commands: 800_000, sides: []side{
			side{name: "direct, ACKED", command: write, commands: 2_400, prepare: stalled}.sending("ACKED").sending(trim...),
			{name: "streamguard", proxy: streamguard(plainRule + "max_backlog = 1_000_000_000"), command: write, prepare: stalled},
		}},
		{id: "xack-xdel", title: "XACK then XDEL of one entry, 50 clients", clients: 50, depth: 1, commands: 20_000, portable: true,
			sides: peers(side{drive: crowd(ackThenDelete), prepare: stranded}, streamguard(roomy))},
		{id: "read-ack", title: "XREADGROUP then XACK of one entry, 50 clients", clients: 50, depth: 1, commands: 30_000, portable: true,
			sides: peers(loop, streamguard(roomy))},
		{id: "reclaim-quiet", title: "Read and acknowledge with nothing stuck, 50 clients", clients: 50, depth: 1, commands: 30_000,
			sides: []side{loop.through("no reclaim", streamguard(roomy)), loop.through("reclaim", reclaiming(time.Minute))}},
		{id: "reclaim-recover", title: "Recover stranded entries 100 at a time, 1 client", clients: 1, depth: 100, commands: 100_000, sides: []side{
			{name: "XAUTOCLAIM, HAProxy", proxy: haproxy, drive: crowd(autoClaim), prepare: stranded},
			{name: "streamguard", proxy: reclaiming(minIdle), drive: crowd(readAndAck(group, "COUNT", "100", "BLOCK", "1000")), prepare: stranded},
		}},
	}
}

func otherLoads() []load {
	cache := func(command ...string) load {
		s := side{command: command, prepare: fillCache}
		return load{id: strings.ToLower(command[0]), title: command[0] + " on 10,000 strings under a rule, 50 clients 16 deep",
			clients: 50, depth: 16, commands: 400_000, keys: 10_000, portable: true,
			sides: slices.Insert(peers(s, capped), 2, s.through("twemproxy", twemproxy))}
	}
	ungoverned := cache("SET", anyKey, smallValue)
	ungoverned.id, ungoverned.title, ungoverned.portable = "set-ungoverned", "SET on 10,000 ungoverned strings, 50 clients 16 deep", false
	ungoverned.sides[3].proxy = streamguard(rule("orders:*", plainLimit))
	return []load{
		{id: "xrange", title: "XRANGE of 10,000 entries, 4 clients", clients: 4, depth: 1, commands: 200, portable: true,
			sides: peers(side{prepare: fillToCap, drive: crowd(readAll)}, capped)},
		{id: "pubsub", title: "50 publishers to 4 subscribers, end to end", clients: 50, depth: 1, commands: 60_000, portable: true,
			sides: peers(side{command: []string{"PUBLISH", streamKey, smallValue}, drive: crowd(repeat, subscriber, subscriber, subscriber, subscriber)}, capped)},
		{id: "get", title: "GET on 10,000 strings, 50 clients", clients: 50, depth: 1, commands: 70_000, keys: 10_000, portable: true,
			sides: peers(side{command: []string{"GET", anyKey}, prepare: fillCache}, capped)},
		ungoverned,
		cache("SET", anyKey, smallValue),
		cache("DEL", anyKey),
		cache("EXPIRE", anyKey, "1000"),
		{id: "idle", title: "The proxy's memory with 10,000 idle clients", clients: idleClients, sides: peers(side{command: write, drive: sitIdle}, capped)[1:]},
		{id: "sweep", title: "sweep over 1,000,000 keys, 10,000 of them streams over their cap", job: sweep},
		{id: "expired", title: "The background sweeper on 200,000 expired streams", job: clearExpired},
		{id: "many-rules", title: "Starting with 1,000 to 100,000 rules", job: loadRules},
		{id: "plan", title: "plan and sweep over 100,000 streams", job: survey},
	}
}
