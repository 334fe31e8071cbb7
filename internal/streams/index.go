package streams

import (
	"hash/maphash"
	"sync/atomic"

	"streamguard/rules"
)

// An index knows which keys may hold governed streams, so that commands on all the other
// keys need no look-up. It is a Bloom filter: its memory is fixed, and a wrong yes only
// costs a look-up. Each sweep fills a fresh one, which sheds the streams that have gone.
type index struct {
	seed     maphash.Seed
	current  atomic.Pointer[filter]
	complete atomic.Bool // a whole sweep has fed current
	next     *filter     // fed by the sweep under way; guarded by the keeper's mutex
}

// With a million streams, one other key in twenty is taken for one.
const filterBits = 1 << 23

type filter [filterBits / 32]atomic.Uint32

func bits(h uint64) [2]uint32 {
	return [2]uint32{uint32(h) % filterBits, uint32(h>>32) % filterBits}
}

func (x *index) add(key string) {
	for _, bit := range bits(maphash.String(x.seed, key)) {
		if x.current.Load()[bit/32].Or(1 << (bit % 32)); x.next != nil {
			x.next[bit/32].Or(1 << (bit % 32))
		}
	}
}

// MayBeStream reports whether key may hold a governed stream in some database. If it
// says no, sure tells whether a whole sweep stands behind that.
func (k *Keeper) MayBeStream(key []byte) (may, sure bool) {
	sure = k.index.complete.Load() // first: a sweep that ends changes the filter before this
	f := k.index.current.Load()
	for _, bit := range bits(maphash.Bytes(k.index.seed, key)) {
		if f[bit/32].Load()&(1<<(bit%32)) == 0 {
			return false, sure
		}
	}
	return true, sure
}

// Notice adds to the index a key that a client reads as a stream.
func (k *Keeper) Notice(key []byte) {
	if may, _ := k.MayBeStream(key); !may {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.index.add(string(key))
	}
}

// BeginPass must precede a sweep of all keys, and end must follow it if it succeeds.
// allMet says that it judged every stream, so that any met later is newer than the rules.
func (k *Keeper) BeginPass() (end func(allMet bool)) {
	next := new(filter)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.index.next = next
	for _, s := range k.streams { // a write in flight may create one behind the scan
		k.index.add(s.key)
	}
	return func(allMet bool) {
		k.mu.Lock()
		defer k.mu.Unlock()
		if k.index.next == next {
			k.index.current.Store(next)
			k.index.complete.Store(true)
			k.index.next = nil
			for _, t := range k.tenures {
				t.allMet = t.allMet || allMet
			}
		}
	}
}

// Distrust makes writes and guards look up afresh. It is for when groups may have come
// unseen: after a failover, a sweep that failed, or databases that were swapped.
// Only what holds a stream back from a cut is kept.
func (k *Keeper) Distrust() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.index.complete.Store(false)
	k.index.next = nil
	for _, s := range k.streams {
		s.marks, s.wish = nil, rules.Wish{}
		s.revoke()
	}
}
