package inspect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"streamguard/rules"
)

// A need is a permission of the proxy's own user, with a command that takes it and changes
// nothing. KEY stands for a governed key, and ? is an argument that Redis rejects.
type need struct{ permission, probe string }

var (
	toLook = []need{
		{"+ping", "ping"}, {"+info", "info keyspace"}, {"+time", "time"}, {"+select", "select 0"}, {"+scan", "scan 0 count 1"},
		{"+type", "type KEY"}, {"+pttl", "pttl KEY"}, {"+xlen", "xlen KEY"}, {"+xinfo", "xinfo groups KEY"},
		{"+xrange", "xrange KEY ? ?"}, {"+xrevrange", "xrevrange KEY ? ?"}, {"+xpending", "xpending KEY ?"},
	}
	toTrim   = []need{{"+eval", "eval ? 1 KEY"}, {"+evalsha", "evalsha ? 1 KEY"}, {"+xtrim", "xtrim KEY ? ?"}}
	toRecord = []need{{"+hmget", "hmget streamguard:? ?"}, {"+hset", "hset streamguard:? ? ? ?"}, {"+del", "del streamguard:?"}}
	// toGuard stands for all that a client can remove with. What else is missing is named when it is met.
	toGuard   = []need{{"+xdel", "xdel KEY ?"}, {"+unlink", "unlink streamguard:?"}, {"+set", "set streamguard:? ? ?"}}
	toReclaim = []need{
		{"+xack", "xack KEY ? ?"}, {"+xclaim", "xclaim KEY ? ? ? ?"}, {"+xgroup", "xgroup delconsumer streamguard:dead:? ? ?"},
		{"+xadd", "xadd streamguard:dead:? ? ? ?"}, {"+zadd", "zadd streamguard:surge:? ? ?"}, {"+zcount", "zcount streamguard:surge:? ? ?"},
		{"+zremrangebyscore", "zremrangebyscore streamguard:surge:? ? ?"}, {"+pexpire", "pexpire streamguard:surge:? ?"},
	}
	toFinish  = []need{{"+hdel", "hdel streamguard:? ?"}, {"+pexpire", "pexpire streamguard:? ?"}, {"+xgroup", "xgroup destroy streamguard:? ?"}, {"+xack", "xack KEY ? ?"}}
	inCluster = []need{{"+cluster|nodes", "cluster nodes"}, {"+asking", "asking"}}
)

// ErrPermission means that the proxy's own user cannot do all that the rules call for.
var ErrPermission = errors.New("streamguard's own Redis user lacks permissions, so the rules do not apply in full")

// CheckPermissions returns ErrPermission, with what is missing, or else why it could not ask.
func (r *Redis) CheckPermissions(ctx context.Context, set rules.Set) error {
	layout, err := r.Locate(ctx)
	if redis.IsPermissionError(err) {
		return fmt.Errorf("%w: +cluster|nodes", ErrPermission)
	}
	for _, node := range layout.Primaries { // each has its own users
		if err != nil || len(set) == 0 {
			break
		}
		var missing []string
		missing, err = missingAt(ctx, node.DB(0), set, layout.Cluster)
		if len(missing) > 0 {
			err = fmt.Errorf("%w: at %s it needs %s", ErrPermission, node, strings.Join(missing, " "))
		}
	}
	return err
}

func missingAt(ctx context.Context, client *redis.Client, set rules.Set, cluster bool) (missing []string, err error) {
	pipe := client.Pipeline()
	var asked []string
	ask := func(n need, key []byte) {
		var words []any
		for word := range strings.FieldsSeq(n.probe) {
			words = append(words, strings.Replace(word, "KEY", string(key), 1))
		}
		pipe.Do(ctx, words...)
		asked = append(asked, n.permission)
	}
	needs := slices.Clone(toLook)
	if set.Enforces() {
		needs = slices.Concat(needs, toTrim, toRecord, toGuard)
	}
	if slices.ContainsFunc(set, func(r *rules.Rule) bool { return r.Reclaim != nil && !r.Observe }) {
		needs = append(needs, toReclaim...)
	}
	if slices.ContainsFunc(set, func(r *rules.Rule) bool { return r.MaxBytes > 0 || r.MaxTotalBytes > 0 }) {
		needs = append(needs, need{"+memory|usage", "memory usage KEY"})
	}
	if slices.ContainsFunc(set, func(r *rules.Rule) bool {
		return !r.Observe && (r.MaxIdle > 0 || r.GroupTTL > 0 || r.HardMaxAge > 0 || r.Archive != nil)
	}) {
		needs = append(needs, toFinish...)
	}
	if cluster {
		needs = append(needs, inCluster...)
	}
	for _, n := range needs {
		ask(n, set[0].Match[0].Example("streamguard"))
	}
	for _, rule := range set {
		for _, pattern := range rule.Match {
			keys := "~" + rules.Escape(pattern.String())
			ask(need{keys, "type KEY"}, pattern.Example("streamguard"))
			if !rule.Observe {
				ask(need{keys, "xtrim KEY ? ?"}, pattern.Example("streamguard"))
			}
		}
	}

	replies, _ := pipe.Exec(ctx)
	for i, reply := range replies {
		var lacks string
		switch _, fromRedis := errors.AsType[redis.Error](reply.Err()); {
		case reply.Err() == nil:
		case !fromRedis || redis.IsAuthError(reply.Err()):
			return nil, reply.Err()
		case redis.HasErrorPrefix(reply.Err(), "unknown command"):
			lacks = asked[i] + " (the server hides it)"
		case !redis.IsPermissionError(reply.Err()):
		case strings.Contains(reply.Err().Error(), "to run") == (asked[i][0] == '+'):
			lacks = asked[i]
		case asked[i][0] == '+' && strings.Contains(reply.String(), " streamguard:"):
			lacks = "~streamguard:*"
		}
		if lacks != "" && !slices.Contains(missing, lacks) {
			missing = append(missing, lacks)
		}
	}
	return missing, nil
}
