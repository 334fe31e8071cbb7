package proxy

import (
	"bytes"
	"strings"

	"streamguard/internal/resp"
	"streamguard/rules"
)

// routes lists the commands that leave no state on a connection. Only those that also never
// block, and do not hold Redis for long, ride a lane. Any other is routed as unknown.
var routes = map[route]string{
	shared: `PING ECHO TIME DBSIZE PUBLISH SPUBLISH
		XADD XACK XACKDEL XAUTOCLAIM XCLAIM XDEL XDELEX XGROUP XINFO XLEN XNACK XPENDING XRANGE
		XREAD XREADGROUP XREVRANGE XSETID XTRIM
		COPY DEL DUMP EXISTS EXPIRE EXPIREAT EXPIRETIME OBJECT PERSIST PEXPIRE PEXPIREAT PEXPIRETIME PTTL
		RANDOMKEY RENAME RENAMENX RESTORE SCAN TOUCH TTL TYPE UNLINK
		APPEND DECR DECRBY DELEX DELIFEQ GET GETDEL GETEX GETRANGE GETSET INCR INCRBY INCRBYFLOAT MGET MSET
		MSETEX MSETNX PSETEX SET SETEX SETNX SETRANGE STRLEN SUBSTR
		BITCOUNT BITFIELD BITFIELD_RO BITOP BITPOS GETBIT SETBIT PFADD PFCOUNT PFMERGE
		HDEL HEXISTS HEXPIRE HEXPIREAT HEXPIRETIME HGET HGETALL HGETDEL HGETEX HINCRBY HINCRBYFLOAT HKEYS
		HLEN HMGET HMSET HPERSIST HPEXPIRE HPEXPIREAT HPEXPIRETIME HPTTL HRANDFIELD HSCAN HSET HSETEX
		HSETNX HSTRLEN HTTL HVALS
		LINDEX LINSERT LLEN LMOVE LMPOP LPOP LPOS LPUSH LPUSHX LRANGE LREM LSET LTRIM RPOP RPOPLPUSH RPUSH RPUSHX
		SADD SCARD SDIFF SDIFFSTORE SINTER SINTERCARD SINTERSTORE SISMEMBER SMEMBERS SMISMEMBER SMOVE SPOP
		SRANDMEMBER SREM SSCAN SUNION SUNIONSTORE
		ZADD ZCARD ZCOUNT ZDIFF ZDIFFSTORE ZINCRBY ZINTER ZINTERCARD ZINTERSTORE ZLEXCOUNT ZMPOP ZMSCORE
		ZPOPMAX ZPOPMIN ZRANDMEMBER ZRANGE ZRANGEBYLEX ZRANGEBYSCORE ZRANGESTORE ZRANK ZREM ZREMRANGEBYLEX
		ZREMRANGEBYRANK ZREMRANGEBYSCORE ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZREVRANK ZSCAN ZSCORE
		ZUNION ZUNIONSTORE
		GEOADD GEODIST GEOHASH GEOPOS GEORADIUS GEORADIUSBYMEMBER GEORADIUSBYMEMBER_RO GEORADIUS_RO
		GEOSEARCH GEOSEARCHSTORE`,
	// A script would keep a whole lane from hearing -BUSY, and so from sending SCRIPT KILL.
	private: `EVAL EVALSHA EVAL_RO EVALSHA_RO FCALL FCALL_RO FUNCTION SCRIPT WATCH UNWATCH
		KEYS LCS MIGRATE MOVE RESTORE-ASKING SORT SORT_RO FLUSHALL FLUSHDB SWAPDB
		ACL BGREWRITEAOF BGSAVE COMMAND CONFIG INFO LASTSAVE LATENCY MEMORY PUBSUB ROLE SAVE SLOWLOG`,
	blocking: `BLMOVE BLMPOP BLPOP BRPOP BRPOPLPUSH BZMPOP BZPOPMAX BZPOPMIN`,
}

type command struct {
	route route
	run   func(*session, *resp.Request)
	// greeting marks the commands that a client may send before Redis has accepted it.
	greeting bool

	risk rules.Risk
}

var commands = map[string]command{}

func init() {
	for r, names := range routes {
		for name := range strings.FieldsSeq(names) {
			commands[name] = command{route: r}
		}
	}
	for name, risk := range rules.Risks() {
		c := commands[name]
		switch c.risk = risk; {
		case risk.Parsed == rules.TakesEntries:
			c.run = (*session).xdel
		case risk.Parsed == rules.TakesDB:
			c.run = (*session).guardDatabases
		case len(risk.Spans) > 0:
			c.run = (*session).guardKeys
		}
		commands[name] = c
	}
	for names, run := range map[string]func(*session, *resp.Request){
		"XADD":         (*session).xadd,
		"XTRIM":        (*session).xtrim,
		"XREAD":        (*session).xread,
		"XREADGROUP":   (*session).xreadgroup,
		"XACK":         (*session).xack,
		"AUTH":         (*session).auth,
		"HELLO":        (*session).hello,
		"SELECT":       (*session).selectDB,
		"RESET":        (*session).reset,
		"CLIENT":       (*session).clientCommand,
		"CLUSTER":      (*session).cluster,
		"ASKING":       (*session).asking,
		"SCRIPT":       (*session).script,
		"MULTI":        (*session).multi,
		"EXEC":         (*session).exec,
		"DISCARD":      (*session).discard,
		"WAIT WAITAOF": (*session).wait,
		"PING":         (*session).ping,
		"MONITOR":      (*session).monitor,
		"SYNC PSYNC":   (*session).sync,
		"SUBSCRIBE PSUBSCRIBE SSUBSCRIBE UNSUBSCRIBE PUNSUBSCRIBE SUNSUBSCRIBE REPLCONF": (*session).uncounted,
	} {
		for name := range strings.FieldsSeq(names) {
			c := commands[name]
			c.run, c.greeting = run, name == "AUTH" || name == "HELLO"
			commands[name] = c
		}
	}
}

// A lastCommand remembers one look-up in the table, since clients repeat themselves.
type lastCommand struct {
	name    [24]byte
	length  int
	command command
}

func (l *lastCommand) named(name []byte) *command {
	name = name[:min(len(name), len(l.name))] // no command is this long
	if string(name) != string(l.name[:l.length]) {
		l.length = copy(l.name[:], name)
		upper := l.name
		for i, c := range name {
			upper[i] = rules.Upper(c)
		}
		l.command = commands[string(upper[:len(name)])]
	}
	return &l.command
}

func (s *session) dispatch(r *resp.Request) {
	s.replies.next()
	if len(r.Args) == 0 {
		return
	}
	c := s.last.named(r.Args[0])
	s.rule, s.rewritten, s.asked.now, s.asked.next = nil, false, s.asked.next, false
	if !s.accepted && !c.greeting {
		s.checkAccepted()
	}
	if s.tx != nil && s.tx.refused.Load() {
		s.settle()
	}
	switch {
	case c.run != nil:
		c.run(s, r)
	case c.route == unknown && s.refuseNUL(r.Args[0]):
	default:
		s.forward(c.route, r)
	}
	if s.tx != nil {
		s.tx.note(r.Args[:1])
	}
	if s.server.counts {
		s.tally.count(s.server.Monitor, s.rule, s.rewritten)
	}
}

// forward sends a command as it came.
func (s *session) forward(to route, r *resp.Request) {
	var e expectation
	if to == unknown {
		e.answered = s.pinUnlessFailed
	}
	s.send(to, r.Raw, e)
}

func (s *session) pinUnlessFailed(head []byte) {
	if !failed(head) {
		s.pinned.Store(true)
	}
}

// refuseNUL refuses a command or subcommand name that has a NUL, and reports whether it
// did. Redis runs such a name now and then, as the part before the NUL.
func (s *session) refuseNUL(name []byte) bool {
	if bytes.IndexByte(name, 0) < 0 || !s.server.Keeper.Rules().Enforces() {
		return false
	}
	s.refuse(fenceCommand, "ERR unknown command '"+rules.Escape(string(name))+"'", nil)
	return true
}

// subcommandIs reports whether r's second word is one of names.
func subcommandIs(r *resp.Request, names ...string) bool {
	return len(r.Args) > 1 && rules.Has(r.Args[1:2], names...)
}

func (s *session) script(r *resp.Request) {
	if subcommandIs(r, "DEBUG") {
		s.forward(unknown, r)
	} else {
		s.forward(private, r)
	}
}
