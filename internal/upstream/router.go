package upstream

import (
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A router is the hook on a node's own clients. It fails commands at once while the node
// does not answer, so that one frozen node cannot hold up the look-ups on all the others,
// and it follows redirections. go-redis's ClusterClient would also retry after a lost reply,
// and ask any node for the time.
type router struct {
	*Node
	db int
}

const mostRedirections = 4

// hops is the context key that counts the redirections so far.
type hops struct{}

var errStalled = errors.New("Redis is not answering")

func (router) DialHook(next redis.DialHook) redis.DialHook { return next }

func (r router) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	many := r.ProcessPipelineHook(func(ctx context.Context, one []redis.Cmder) error {
		one[0].SetErr(next(ctx, one[0]))
		return one[0].Err()
	})
	return func(ctx context.Context, cmd redis.Cmder) error {
		_ = many(ctx, []redis.Cmder{cmd})
		return cmd.Err()
	}
}

func (r router) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := context.Cause(r.Life)
		if err == nil && r.stalled.Load() {
			err = errStalled
		}
		if err != nil {
			setErr(cmds, err)
			return err
		}
		tried := r.login.get()
		err = r.send(ctx, cmds, next)
		if broken(err) && ctx.Value(repeatable{}) != nil || rejected(err) && r.login.reject(tried) {
			setErr(cmds, nil)
			err = r.send(ctx, cmds, next)
		}
		if l := r.upstream.Layout(); l.Known && !l.Cluster {
			return err
		}
		redirected := r.follow(ctx, cmds)
		if !redirected {
			return err
		}
		for _, cmd := range cmds {
			if cmd.Err() != nil {
				return cmd.Err()
			}
		}
		return nil
	}
}

func setErr(cmds []redis.Cmder, err error) {
	for _, cmd := range cmds {
		cmd.SetErr(err)
	}
}

func (r router) send(ctx context.Context, cmds []redis.Cmder, next redis.ProcessPipelineHook) error {
	err := next(ctx, cmds)
	if broken(err) || timedOut(err) {
		r.losses.Add(1)
	}
	if timedOut(err) {
		r.stall()
	}
	return err
}

// follow sends on the commands that were redirected, and so did not run. It reports whether there were any.
func (r router) follow(ctx context.Context, cmds []redis.Cmder) bool {
	done, _ := ctx.Value(hops{}).(int)
	onward := map[*Node]redis.Pipeliner{}
	for _, cmd := range cmds {
		to, ok := ParseRedirection(errorIn(cmd))
		if !ok || done == mostRedirections {
			continue
		}
		node := r.upstream.Find(ctx, r.Node, to)
		if node == nil {
			continue
		}
		if onward[node] == nil {
			onward[node] = node.DB(r.db).Pipeline()
		}
		cmd.SetErr(nil)
		if to.Kind == "ASK" {
			onward[node].Do(ctx, "asking")
		}
		_ = onward[node].Process(ctx, cmd) // it only queues
	}
	for _, pipe := range onward {
		_, _ = pipe.Exec(context.WithValue(ctx, hops{}, done+1)) // each command holds its own error
	}
	return len(onward) > 0
}

func errorIn(cmd redis.Cmder) string {
	if cmd.Err() != nil {
		return cmd.Err().Error()
	}
	if raw, ok := cmd.(*redis.RawCmd); ok && len(raw.Val()) > 0 && raw.Val()[0] == '-' {
		return string(raw.Val()[1:])
	}
	return ""
}

// A Redirection is a MOVED or ASK error.
type Redirection struct{ Kind, Slot, Endpoint string }

// ParseRedirection reads the text of an error, and reports whether it is one.
func ParseRedirection(text string) (Redirection, bool) {
	if strings.HasPrefix(text, "MOVED ") || strings.HasPrefix(text, "ASK ") {
		if words := strings.Fields(text); len(words) == 3 {
			return Redirection{words[0], words[1], words[2]}, true
		}
	}
	return Redirection{}, false
}
