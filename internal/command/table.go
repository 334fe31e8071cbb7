// Package command is what streamguard knows of each Redis command: where it may be sent,
// which keys it puts at risk, and its grammar. It decides nothing.
package command

import (
	"strings"

	"streamguard/internal/resp"
	"streamguard/rules"
)

// A Route is which connection a command needs.
type Route uint8

// The routes. All but Lane lead to the client's own connection.
const (
	Unknown  Route = iota // it may block, and may leave state there
	Lane                  // any connection will do: it leaves no state, never blocks, and has a small reply
	Own                   // its reply may be large, and must wait in Redis if the client is slow
	Private               // it concerns the connection, or may hold Redis for long
	Blocking              // it may block
)

// A Kind is a command, or a few, that a session treats in a way of its own.
type Kind uint8

// The kinds.
const (
	Ordinary Kind = iota
	XAdd
	XTrim
	XReadGroup
	Read        // of entries by their IDs
	ShowsLength // its reply shows how long a stream is
	Auth
	Hello
	Select
	Reset
	Client
	Cluster
	Asking
	Script
	Eval
	Multi
	Exec
	Discard
	Wait
	Ping
	Monitor
	Sync
	Uncounted // it does not get exactly one reply
)

// A Spec is a row of the table.
type Spec struct {
	Name  string // empty for a command that is not in the table
	Route Route
	Kind  Kind
	Least int // with fewer words than this, Redis rejects the command
	Risks []Finder
	// flaw says what is plainly wrong with a command that has a risk.
	flaw func(args [][]byte) Flaw
}

// rows classes every write command. COMMAND INFO cannot: it calls SET and EXPIRE plain
// updates, and names the wrong key for a repeated STORE.
var rows = map[string]Spec{
	"XADD":                   {Route: Lane, Kind: XAdd, Least: 5},
	"XTRIM":                  {Route: Lane, Kind: XTrim, Least: 4},
	"XDEL":                   risky(Lane, 3, at(1, rules.TakesEntries)).checked(deletionFlaw),
	"XDELEX":                 risky(Lane, 5, at(1, rules.TakesEntries)).checked(deletionFlaw),
	"XACKDEL":                risky(Lane, 6, at(1, rules.TakesEntries|rules.Acknowledges)).checked(deletionFlaw),
	"XACK":                   risky(Lane, 4, at(1, rules.Acknowledges)),
	"XSETID":                 risky(Lane, 3, at(1, rules.MovesGroup)),
	"XNACK":                  risky(Lane, 6, at(1, rules.MovesGroup).when(4, "FORCE")),
	"XCLAIM":                 risky(Own, 6, at(1, rules.MovesGroup).when(4, "FORCE", "LASTID"), at(1, rules.Delivers)),
	"XAUTOCLAIM":             risky(Own, 6, at(1, rules.Delivers)),
	"XREADGROUP":             {Route: Own, Kind: XReadGroup, Least: 7, Risks: []Finder{groupRead}},
	"XLEN":                   {Route: Lane, Kind: ShowsLength},
	"XINFO":                  {Route: Own, Kind: ShowsLength},
	"XRANGE XREVRANGE XREAD": {Route: Own, Kind: Read},
	"XGROUP": risky(Lane, 4, at(2, rules.MovesGroup).sub("CREATE", "SETID"), at(2, rules.DropsGroup).sub("DESTROY").words(4),
		at(2, rules.DropsPending).sub("DELCONSUMER").words(5)),

	"DEL UNLINK":                        risky(Lane, 2, each(1, 1)),
	"DELEX":                             risky(Lane, 2, at(1, rules.TakesKey).unless(2, "IFEQ", "IFNE", "IFDEQ", "IFDNE")),
	"RENAME":                            risky(Lane, 3, at(1, rules.TakesKey).only(renames), at(2, rules.TakesKey|rules.BringsStream).only(renames)).checked(endsAt(3)),
	"RENAMENX":                          risky(Lane, 3, at(1, rules.TakesKey), at(2, rules.BringsStream)).checked(endsAt(3)),
	"MOVE":                              risky(Own, 3, at(1, rules.TakesKey), moveTarget),
	"COPY":                              risky(Lane, 3, copyTarget),
	"MIGRATE":                           risky(Private, 6, migrated),
	"RESTORE":                           risky(Lane, 4, restored),
	"RESTORE-ASKING":                    risky(Private, 4, restored),
	"FLUSHDB":                           risky(Private, 1, flushed(ClientDB)).checked(flushFlaw),
	"FLUSHALL":                          risky(Private, 1, flushed(rules.AnyDB)).checked(flushFlaw),
	"SWAPDB":                            risky(Private, 3, swapped(1), swapped(2)).checked(swapFlaw),
	"EXPIRE PEXPIRE EXPIREAT PEXPIREAT": risky(Lane, 3, expires),
	// FLUSHSLOT is judged as if it took the whole node.
	"CLUSTER": {Route: Private, Kind: Cluster, Least: 3, Risks: []Finder{flushed(rules.AnyDB).sub("FLUSHSLOT")}},

	"SET":          risky(Lane, 3, at(1, rules.TakesKey).unless(3, "NX", "GET", "IFEQ", "IFNE", "IFDEQ", "IFDNE")).checked(setFlaw),
	"SETEX PSETEX": risky(Lane, 4, at(1, rules.TakesKey)).checked(endsAt(4)),
	"MSET":         risky(Lane, 3, each(1, 2)),
	"MSETEX":       risky(Lane, 4, counted),
	"BITOP":        risky(Lane, 4, at(2, rules.TakesKey|rules.Stores)),

	"SUNIONSTORE SINTERSTORE SDIFFSTORE":                            risky(Lane, 3, at(1, rules.TakesKey|rules.Stores)),
	"ZUNIONSTORE ZINTERSTORE ZDIFFSTORE ZRANGESTORE GEOSEARCHSTORE": risky(Lane, 4, at(1, rules.TakesKey|rules.Stores)),
	"SORT GEORADIUS GEORADIUSBYMEMBER":                              risky(Own, 4, stored),

	// The rest fail on a stream, or leave its entries as they are.
	`TIME DBSIZE PUBLISH SPUBLISH XCFGSET XIDMPRECORD EXISTS EXPIRETIME PERSIST PEXPIRETIME PTTL TOUCH TTL TYPE OBJECT
	APPEND DECR DECRBY DELIFEQ INCR INCRBY INCRBYFLOAT INCREX MSETNX SETNX SETRANGE STRLEN
	BITCOUNT BITFIELD BITFIELD_RO BITPOS GETBIT SETBIT PFADD PFCOUNT PFMERGE GEOADD GEODIST
	HDEL HEXISTS HEXPIRE HEXPIREAT HEXPIRETIME HINCRBY HINCRBYFLOAT HLEN HMSET HPERSIST HPEXPIRE HPEXPIREAT HPEXPIRETIME
	HPTTL HSET HSETEX HSETNX HSTRLEN HTTL LINSERT LLEN LPUSH LPUSHX LREM LSET LTRIM RPUSH RPUSHX
	SADD SCARD SINTERCARD SISMEMBER SMISMEMBER SMOVE SREM ZADD ZCARD ZCOUNT ZINCRBY ZINTERCARD ZLEXCOUNT ZMSCORE
	ZRANK ZREM ZREMRANGEBYLEX ZREMRANGEBYRANK ZREMRANGEBYSCORE ZREVRANK ZSCORE`: {Route: Lane},
	`ECHO XPENDING DUMP RANDOMKEY SCAN KEYS LCS SORT_RO GET GETDEL GETEX GETRANGE GETSET MGET SUBSTR
	HGET HGETALL HGETDEL HGETEX HKEYS HMGET HRANDFIELD HSCAN HVALS LINDEX LMOVE LMPOP LPOP LPOS LRANGE RPOP RPOPLPUSH
	SDIFF SINTER SMEMBERS SPOP SRANDMEMBER SSCAN SUNION ZDIFF ZINTER ZMPOP ZPOPMAX ZPOPMIN ZRANDMEMBER ZRANGE
	ZRANGEBYLEX ZRANGEBYSCORE ZREVRANGE ZREVRANGEBYLEX ZREVRANGEBYSCORE ZSCAN ZUNION
	GEOHASH GEOPOS GEORADIUSBYMEMBER_RO GEORADIUS_RO GEOSEARCH ARDEL ARDELRANGE ARINSERT ARMSET ARRING ARSEEK ARSET`: {Route: Own},
	`FUNCTION WATCH UNWATCH ACL BGREWRITEAOF BGSAVE COMMAND CONFIG INFO LASTSAVE LATENCY MEMORY PUBSUB ROLE SAVE SLOWLOG
	PFDEBUG TRIMSLOTS`: {Route: Private},
	"BLMOVE BLMPOP BLPOP BRPOP BRPOPLPUSH BZMPOP BZPOPMAX BZPOPMIN": {Route: Blocking},

	// A script would keep a whole lane from hearing -BUSY, and so from sending SCRIPT KILL.
	"EVAL EVALSHA EVAL_RO EVALSHA_RO FCALL FCALL_RO": {Route: Private, Kind: Eval},
	"SCRIPT":       {Route: Private, Kind: Script},
	"AUTH":         {Route: Private, Kind: Auth},
	"HELLO":        {Route: Private, Kind: Hello},
	"SELECT":       {Route: Private, Kind: Select},
	"RESET":        {Route: Private, Kind: Reset},
	"CLIENT":       {Route: Private, Kind: Client},
	"ASKING":       {Route: Private, Kind: Asking},
	"MULTI":        {Route: Private, Kind: Multi},
	"EXEC":         {Route: Private, Kind: Exec},
	"DISCARD":      {Route: Private, Kind: Discard},
	"WAIT WAITAOF": {Route: Blocking, Kind: Wait},
	"PING":         {Route: Lane, Kind: Ping},
	"MONITOR":      {Route: Private, Kind: Monitor},
	"SYNC PSYNC":   {Route: Blocking, Kind: Sync},
	"SUBSCRIBE PSUBSCRIBE SSUBSCRIBE UNSUBSCRIBE PUNSUBSCRIBE SUNSUBSCRIBE REPLCONF": {Route: Private, Kind: Uncounted},
}

func risky(route Route, least int, risks ...Finder) Spec {
	return Spec{Route: route, Least: least, Risks: risks}
}

func (s Spec) checked(flaw func(args [][]byte) Flaw) Spec {
	s.flaw = flaw
	return s
}

var (
	table = func() map[string]*Spec {
		byName := map[string]*Spec{}
		for names, spec := range rows {
			for name := range strings.FieldsSeq(names) {
				spec.Name = name
				byName[name] = new(spec)
			}
		}
		return byName
	}()
	xadd, unknown = table["XADD"], &Spec{}
)

// Named returns a command's row. That of an unknown command is empty.
func Named(name []byte) *Spec {
	if len(name) == len("XADD") && resp.Is(name, "XADD") {
		return xadd
	}
	var upper [24]byte // no command is this long
	n := copy(upper[:], name)
	for i, c := range upper[:n] {
		upper[i] = resp.Upper(c)
	}
	if spec := table[string(upper[:n])]; spec != nil {
		return spec
	}
	return unknown
}

// RouteOf returns the route of one command, which for a few depends on their options.
func (s *Spec) RouteOf(args [][]byte) Route {
	switch {
	case s.Route == Lane && (s.Kind == Ping && len(args) > 1 || s.Name == "SET" && len(args) > 3 && resp.Has(args[3:], "GET")):
		return Own
	case s.Route == Own && strings.HasPrefix(s.Name, "XREAD") && resp.Has(args[1:], "BLOCK"):
		return Blocking
	}
	return s.Route
}

// FlawIn returns what is plainly wrong with a command that has a risk.
func (s *Spec) FlawIn(args [][]byte) Flaw {
	if s.flaw == nil {
		return Flaw{}
	}
	return s.flaw(args)
}
