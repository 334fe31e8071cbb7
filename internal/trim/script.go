package trim

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"streamguard/internal/audit"
	"streamguard/internal/inspect"
	"streamguard/internal/resp"
	"streamguard/rules"
)

var (
	//go:embed stream.lua
	streamSource string
	//go:embed cut.lua
	cutSource string
	//go:embed remove.lua
	removeSource string
	//go:embed skip.lua
	skipSource string
	//go:embed around.lua
	aroundSource string
	//go:embed note.lua
	noteSource string
	//go:embed finish.lua
	finishSource string
	//go:embed archived.lua
	archivedSource string

	cutScript      = newScript(cutSource + "return cuts()")
	removeScript   = newScript(removeSource)
	aroundScript   = newScript(aroundSource)
	noteScript     = newScript(noteSource)
	finishScript   = newScript(finishSource)
	archivedScript = newScript(archivedSource)
	skipScript     = redis.NewScript(streamSource + skipSource)
)

type script struct{ source, hash string }

func newScript(source string) script {
	return script{streamSource + source, redis.NewScript(streamSource + source).Hash()}
}

// words is a script's arguments.
type words []string

func (w words) number(numbers ...int64) words {
	for _, n := range numbers {
		w = append(w, strconv.FormatInt(n, 10))
	}
	return w
}

func (w words) flag(flags ...bool) words {
	for _, set := range flags {
		w = append(w, map[bool]string{true: "1", false: "0"}[set])
	}
	return w
}

func (w words) set(names []string) words { return append(w.number(int64(len(names))), names...) }

func (w words) bound(id rules.ID) words {
	if id == rules.End {
		return append(w, "")
	}
	return append(w, id.String())
}

// call returns the command that runs the script. w starts with its keys, after their count.
func (s script) call(w words) *redis.RawCmd {
	args := append(make([]any, 0, 2+len(w)), "evalsha", s.hash)
	for _, word := range w {
		args = append(args, word)
	}
	return redis.NewRawCmd(context.Background(), args...)
}

// ask makes one call of the script, and returns its reply.
func (s script) ask(client *redis.Client, w words) ([]byte, error) {
	call := s.call(w)
	s.run(client, []redis.Cmder{call})
	return inspect.Raw(call)
}

// run sends calls of the script in one pipeline. Each holds its own reply.
func (s script) run(client *redis.Client, calls []redis.Cmder) {
	ctx := context.Background()
	for range 2 {
		pipe := client.Pipeline()
		_ = pipe.BatchProcess(ctx, calls...) // it only queues
		_, _ = pipe.Exec(ctx)
		calls = slices.DeleteFunc(slices.Clone(calls), func(call redis.Cmder) bool {
			return !resp.HasPrefix(call.(*redis.RawCmd).Val(), "-NOSCRIPT")
		})
		for _, call := range calls {
			call.Args()[0], call.Args()[1] = "eval", s.source
		}
	}
}

// cutWords encodes a trim. whole makes it go on to its end, where it would stop between nodes for a further call.
func cutWords(t *rules.GuardedTrim, whole bool) words {
	w := words{"1", t.Key}.number(t.Most).flag(whole, t.Protects, t.DelRef).set(t.Ignored)
	for _, c := range t.Cuts {
		w = append(w.bound(c.Before), c.Aged.String()).number(c.Keep, c.Most, c.Over).flag(c.Acked, c.Loss).number(c.Bytes, c.Overhead, c.EntrySize)
	}
	return w
}

// A result is what one call of a guarded trim did.
type result struct {
	removed, left int64
	more          bool // a further call would remove more
	byCut         []Removal
	err           error
}

func resultOf(call redis.Cmder) result {
	reply, err := inspect.Raw(call.(*redis.RawCmd))
	if err != nil {
		return result{err: err}
	}
	n := resp.Integers(reply)
	r, ids := result{removed: n[0], left: n[1], more: n[0] > 0 && n[2] == 1}, idsIn(reply)
	for i, removed := range n[3:] {
		r.byCut = append(r.byCut, Removal{removed, ids[2*i], ids[2*i+1]})
	}
	return r
}

// idsIn returns the strings of an array as IDs. An empty one is the zero ID.
func idsIn(reply []byte) (ids []rules.ID) {
	for _, element := range resp.Elements(reply) {
		if element[0] == '$' {
			id, _ := rules.ParseID([]byte(resp.Text(element)))
			ids = append(ids, id)
		}
	}
	return ids
}

// A Removal is entries that have gone: so many, from an ID on, and all older than another.
type Removal struct {
	Removed      int64
	From, Before rules.ID
}

// Add takes in a later removal from the same stream.
func (r *Removal) Add(later Removal) {
	if later.Removed > 0 {
		r.Removed, r.From, r.Before = r.Removed+later.Removed, cmp.Or(r.From, later.From), later.Before
	}
}

// Into puts the removal in an event.
func (r Removal) Into(e audit.Event) audit.Event {
	e.Removed, e.From, e.Before = r.Removed, r.From, r.Before
	return e
}

func (r *result) total() (all Removal) {
	for _, one := range r.byCut {
		all.Add(one)
	}
	return all
}

// Redis runs a pipeline in one go, so these bound how long other clients wait behind one.
const (
	stepEntries = 10_000
	stepTrims   = 16
)

// step makes one short step of each trim. sizes is about how many entries each may remove.
func step(r *inspect.Redis, trims []rules.GuardedTrim, sizes []int64) (results []result) {
	for len(results) < len(trims) {
		var calls []redis.Cmder
		var entries int64
		client := r.For(trims[len(results)].DB, trims[len(results)].Key)
		for i := len(results); i < len(trims) && len(calls) < stepTrims && entries < stepEntries && r.For(trims[i].DB, trims[i].Key) == client; i++ {
			t := trims[i]
			t.Most = min(t.Most, stepEntries)
			calls, entries = append(calls, cutScript.call(cutWords(&t, false))), entries+sizes[i]
		}
		cutScript.run(client, calls)
		for _, call := range calls {
			results = append(results, resultOf(call))
		}
	}
	return results
}

// clientPatience is how long a client's command may take, as it might without the proxy.
const clientPatience = 10 * time.Minute

func (t *Trimmer) runForClient(s script, shared *inspect.Pipelines, client *redis.Client, w words) *redis.RawCmd {
	call := s.call(w)
	shared.Share(client, []redis.Cmder{call}, func(calls []redis.Cmder) { s.run(client.WithTimeout(clientPatience), calls) })
	return call
}

// ClientTrim makes a trim in place of a client's XTRIM, and returns what went.
func (t *Trimmer) ClientTrim(trim *rules.GuardedTrim, rule *rules.Rule) (Removal, error) {
	if rule.Archive != nil {
		return t.archiveForClient(trim, rule)
	}
	r := resultOf(t.runForClient(cutScript, &t.clientTrims, t.Redis.For(trim.DB, trim.Key), cutWords(trim, true)))
	return r.total(), r.err
}

// Queued returns the command that makes a trim inside a client's transaction, and replies as
// XTRIM does; and commands that need the same permissions as it.
func Queued(trim *rules.GuardedTrim) (command []byte, needs [][]byte) {
	key := trim.Key
	return resp.Command(append(words{"EVAL", streamSource + cutSource + "return cuts()[1]"}, cutWords(trim, true)...)...), [][]byte{
		resp.Command("EVAL", "", "1", key), resp.Command("TYPE", key), resp.Command("XLEN", key), resp.Command("XINFO", "GROUPS", key),
		resp.Command("XPENDING", key, ""), resp.Command("XRANGE", key, "-", "+"), resp.Command("XTRIM", key, "MAXLEN", "0"),
	}
}

// Remove's own errors.
var (
	ErrProtected = errors.New("the stream keeps changing")
	ErrTooLong   = errors.New("the command has too many arguments for a script")
)

// mostWords is the most that remove.lua passes to one command.
const mostWords = 4000

// Remove runs a client's command in one step with its checks. Redis must have shown that the
// client may run it. It returns the reply in RESP2, and what guard.Case.Measured takes.
func (t *Trimmer) Remove(client *redis.Client, checks []rules.Check, args [][]byte) (reply []byte, lengths []int64, ends []rules.ID, err error) {
	w := words{"1", checks[0].Key}
	if checks[0].Harm&rules.TakesDB != 0 {
		w = words{"0"}
	}
	w = w.number(int64(client.Options().DB), int64(len(checks)))
	for _, c := range checks {
		ids := make([]string, len(c.IDs))
		for i, id := range c.IDs {
			ids[i] = id.String()
		}
		w = append(w.number(int64(c.DB)), c.Key, kindOf(c.Harm)).flag(c.Protects).set(c.Ignored)
		w = append(w.number(c.MinLen).bound(c.Promised), c.Group, c.Consumer).set(ids)
	}
	head := map[string]int64{"DEL": 1, "UNLINK": 1, "XDEL": 2}[checks[0].Command]
	if head == 0 && len(args) > mostWords {
		return nil, nil, nil, ErrTooLong
	}
	w = w.number(head)
	for _, arg := range args {
		w = append(w, string(arg))
	}

	reply, err = inspect.Raw(t.runForClient(removeScript, &t.removals, client, w))
	parts := resp.Elements(reply)
	switch {
	case err != nil:
		return nil, nil, nil, err
	case len(parts) == 0:
		return nil, nil, nil, ErrProtected
	case resp.Failed(parts[0]):
		return nil, nil, nil, inspect.ReplyError(parts[0][1 : len(parts[0])-2])
	}
	return parts[0], resp.Integers(slices.Concat(parts[1:]...)), idsIn(parts[len(parts)-1]), nil
}

func kindOf(harm rules.Harm) string {
	switch {
	case harm&rules.TakesKey != 0:
		return "key"
	case harm&rules.DropsPending != 0:
		return "consumer"
	case harm&rules.Acknowledges != 0:
		return "ack"
	}
	return "ids"
}
