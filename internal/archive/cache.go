package archive

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/singleflight"

	"streamguard/rules"
)

const (
	cacheBytes = 48 << 20
	// loaders bounds the row groups and files that are being coded at once, and so their memory.
	loaders = 4
)

// A cache holds listings, files and row groups. A file's name is its own for ever, so only listings can be outdated.
type cache struct {
	mu      sync.Mutex
	items   *simplelru.LRU[string, item]
	size    int64
	loading singleflight.Group
	turns   chan struct{}
}

// An item has one of its parts.
type item struct {
	folder  *Folder
	upTo    rules.ID // the mark, when that was listed
	file    *parsed
	entries []Entry
	size    int64
}

func newCache() *cache {
	c := &cache{turns: make(chan struct{}, loaders)}
	c.items, _ = simplelru.NewLRU(math.MaxInt32, func(_ string, old item) { c.size -= old.size }) // it fails only for a size of 0
	return c
}

func (c *cache) remove(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.items.Remove(key)
}

// get returns an item, from load if it is not there. Callers that want the same one share that.
func (c *cache) get(key string, load func() (item, error)) (item, error) {
	c.mu.Lock()
	found, ok := c.items.Get(key)
	c.mu.Unlock()
	if ok {
		return found, nil
	}
	loaded, err, _ := c.loading.Do(key, func() (any, error) {
		found, err := load()
		if err != nil || found.size > cacheBytes/2 {
			return found, err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		found.size += int64(len(key))
		c.items.Remove(key)
		c.items.Add(key, found)
		for c.size += found.size; c.size > cacheBytes; {
			c.items.RemoveOldest()
		}
		return found, nil
	})
	return loaded.(item), err
}

// turn waits for one of the loaders' places, and returns what gives it back.
func (c *cache) turn() (done func()) {
	c.turns <- struct{}{}
	return func() { <-c.turns }
}
