package ledger

import (
	"maps"
	"slices"
	"time"

	"streamguard/internal/clock"
	"streamguard/rules"
)

// A node is one primary, with the streams that have a backlog there.
type node struct {
	memory   rules.Memory
	swept    int64 // its use of memory when Moved was last signalled
	backlogs rules.Pool
	members  map[*entry]struct{}
}

// While a lower budget is held, the keys that it is new for have another.
type budgetName struct {
	rule  string
	bytes int64
}

// A budget is the streams under one max_total_bytes.
type budget struct {
	sizes, kept rules.Pool
	share       int64
	even        int64 // what that would be if every stream could give entries up
	members     map[*entry]struct{}
	changed     bool
}

func (l *Ledger) node(name string) *node {
	if l.nodes[name] == nil {
		l.nodes[name] = &node{backlogs: l.limit.On(rules.Memory{}), members: map[*entry]struct{}{}}
	}
	return l.nodes[name]
}

func (l *Ledger) budget(rule *rules.Rule) *budget {
	name := budgetName{rule.Name, rule.MaxTotalBytes}
	if l.budgets[name] == nil {
		pool := rules.Pool{Limit: name.bytes}
		l.budgets[name] = &budget{sizes: pool, kept: pool, share: name.bytes, even: name.bytes, members: map[*entry]struct{}{}}
	}
	return l.budgets[name]
}

// count adds an entry to its pools, or with a sign of -1 takes it out.
func (l *Ledger) count(e *entry, sign int64) {
	join := func(members map[*entry]struct{}) {
		if members[e] = struct{}{}; sign < 0 {
			delete(members, e)
		}
		clock.Wake(l.Changed)
	}
	if e.Weight.Backlog > 0 {
		n := l.node(e.Node)
		n.backlogs.Total += sign * e.Weight.Backlog
		n.backlogs.Grew(sign * e.Weight.Backlog)
		join(n.members)
	}
	if e.Rule.MaxTotalBytes > 0 {
		b := l.budget(e.Rule)
		b.sizes.Total, b.kept.Total, b.changed = b.sizes.Total+sign*e.Weight.Size, b.kept.Total+sign*e.Weight.Least(), true
		b.kept.Grew(sign * e.Weight.Least())
		join(b.members)
	}
}

// SetLimit sets max_total_backlog.
func (l *Ledger) SetLimit(limit rules.TotalBacklog) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.limit = limit
	for _, n := range l.nodes {
		n.apply(limit)
	}
}

func (n *node) apply(limit rules.TotalBacklog) { n.backlogs = n.backlogs.Under(limit.On(n.memory)) }

// SetMemory takes that of every primary that has answered, by address.
func (l *Ledger) SetMemory(all map[string]rules.Memory) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.nodes, func(name string, n *node) bool {
		_, answered := all[name]
		return !answered && len(n.members) == 0
	})
	for name, memory := range all {
		n := l.node(name)
		n.memory = memory
		n.apply(l.limit)
		// Other proxies and direct clients write too, and only a sweep sees that.
		notable := int64(rules.Unlimited)
		if n.backlogs.Limit > 0 && n.backlogs.Spare < n.backlogs.Limit/2 {
			notable = n.backlogs.Limit / 8
		}
		for name := range l.budgets {
			notable = min(notable, name.bytes/8)
		}
		if n.swept == 0 {
			n.swept = memory.Used
		} else if max(memory.Used-n.swept, n.swept-memory.Used) > max(notable, leastNotable) {
			n.swept = memory.Used
			clock.Wake(l.Moved)
		}
	}
}

// leastNotable is more than clients' buffers make Redis's memory waver by.
const leastNotable = 1 << 20

// Pressure returns how the shared limits stand for a stream on a node, and its memo.
func (l *Ledger) Pressure(name rules.Name, rule *rules.Rule, at string) (p rules.Pressure, memo Memo) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e, n := l.entries[name], l.node(at)
	p.Backlogs = n.backlogs
	if _, counted := n.members[e]; counted {
		p.Backlogs = p.Backlogs.Without(e.Weight.Backlog)
	}
	if rule.MaxTotalBytes > 0 {
		b := l.budget(rule)
		p.Sizes, p.Kept, p.Share = b.sizes, b.kept, b.share
		if _, counted := b.members[e]; counted {
			p.Sizes, p.Kept = p.Sizes.Without(e.Weight.Size), p.Kept.Without(e.Weight.Least())
			if e.Weight.Kept > b.even { // it is what makes the share so small, and may now be free
				p.Share = b.even
			}
		}
	}
	if e != nil {
		memo = e.Memo
	}
	return p, memo
}

// A Balance is what follows from the totals.
type Balance struct {
	Due []rules.Name // the streams that must give up entries, or may have become full or free
	// How many bytes may be written before the streams that got them are looked at: for the backlogs, and for all the totals.
	BacklogStep, Step int64
	Limited           bool // there is such a total
	// Watch is how soon Redis's memory must be read again.
	Watch time.Duration
}

const (
	// A stream is called for at most every callEvery. One that is full is looked at every recheckEvery, since it may have been read.
	callEvery, recheckEvery = 200 * time.Millisecond, time.Second
	mostRechecks            = 128
)

// Balance sets the levels. With again, it also names streams that it has only just named.
func (l *Ledger) Balance(again bool) Balance {
	l.mu.Lock()
	defer l.mu.Unlock()
	result, now, rechecks := Balance{BacklogStep: rules.Unlimited, Watch: time.Second}, clock.Now(), 0
	call := func(e *entry, due bool) {
		if !due && e.Full && e.Limit != rules.BacklogLimit && now.Sub(e.At) > recheckEvery && rechecks < mostRechecks {
			due = true
			rechecks++
		}
		if due && (again || now.Sub(e.called) > callEvery) {
			e.called, result.Due = now, append(result.Due, e.Name)
		}
	}
	for _, n := range l.nodes {
		pool := &n.backlogs
		if pool.Limit == 0 {
			continue
		}
		pool.Balance(weights(n.members, func(w rules.Weight) int64 { return w.Backlog }))
		for e := range n.members {
			call(e, !e.Full && pool.Without(e.Weight.Backlog).Fills(e.Weight.Backlog))
		}
		result.BacklogStep = min(result.BacklogStep, pool.Step(0))
		if 2*pool.Total >= pool.Limit { // only the memory may be missing, or has yet to go
			result.Watch = min(result.Watch, max(20*time.Millisecond, time.Duration(pool.Spare/fastestWrites)*time.Millisecond))
		}
	}
	result.Step = result.BacklogStep
	maps.DeleteFunc(l.budgets, func(_ budgetName, b *budget) bool { return len(b.members) == 0 })
	for _, b := range l.budgets {
		result.Step = min(result.Step, b.sizes.Step(0))
		if b.changed {
			b.balance()
		}
		for e := range b.members {
			if b.sizes.Total <= b.sizes.Limit && !e.Full {
				continue
			}
			cut := (e.Weight.Exceeds(b.share) && !e.Rule.Observe || again && e.Weight.Size > b.share) && !e.Rule.Unconfirmed
			call(e, cut || !e.Full && b.kept.Without(e.Weight.Least()).Fills(e.Weight.Kept))
		}
	}
	result.Limited = result.Step < rules.Unlimited
	return result
}

// Settle is for a process that has no trimmer running, and has entered every stream. It has visit
// enter again those that the totals bear on, until they hold.
func (l *Ledger) Settle(visit func(db int, keys ...string)) {
	const mostRounds = 4
	for range mostRounds {
		byDB := map[int][]string{}
		for _, name := range l.Balance(true).Due {
			byDB[name.DB] = append(byDB[name.DB], name.Key)
		}
		for db, keys := range byDB {
			visit(db, keys...)
		}
	}
}

// fastestWrites is more bytes than Redis takes in a millisecond.
const fastestWrites = 1 << 20

func (b *budget) balance() {
	sizes, least := make([]int64, 0, len(b.members)), make([]int64, 0, len(b.members))
	for e := range b.members {
		sizes, least = append(sizes, e.Weight.Size), append(least, e.Weight.Least())
	}
	b.share, b.changed = rules.Share(b.sizes.Limit, sizes, least), false
	if b.even = b.share; b.sizes.Total > b.sizes.Limit {
		b.even = rules.Share(b.sizes.Limit, sizes, nil)
	}
	b.kept.Balance(least)
}

func weights(members map[*entry]struct{}, of func(rules.Weight) int64) []int64 {
	all := make([]int64, 0, len(members))
	for e := range members {
		all = append(all, of(e.Weight))
	}
	return all
}

// A Node is a primary's memory, and its backlogs against max_total_backlog.
type Node struct {
	Name string
	rules.Memory
	Backlogs rules.Pool
}

// Nodes returns them by name.
func (l *Ledger) Nodes() (all []Node) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(l.nodes)) {
		all = append(all, Node{name, l.nodes[name].memory, l.nodes[name].backlogs})
	}
	return all
}
