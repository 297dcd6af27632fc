package archive

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// aheadLifetime is how long a chunk that was read ahead waits for its reader
// before it has to compete for room like any other.
const aheadLifetime = 5 * time.Second

// itemOverheadBytes is about what the cache spends to keep an item.
const itemOverheadBytes = 512

// Cache holds what the readers of a node have fetched. Half of it is for what
// was used most recently. The other half is for chunks read ahead, from the
// request until their first use, so that readers cannot evict each other's.
type Cache struct {
	halfBytes int64

	mu          sync.Mutex
	items       map[cacheKey]*item
	recent      list.List // of *item, the last used first
	recentBytes int64
	aheadBytes  int64
}

// NewCache returns a cache that takes at most about maxBytes.
func NewCache(maxBytes int64) *Cache {
	return &Cache{halfBytes: maxBytes / 2, items: map[cacheKey]*item{}}
}

type cacheKey struct {
	archive string
	object  string
	at      int64
}

// item is a page, a head or a chunk, fetched or on its way.
type item struct {
	key  cacheKey
	done chan struct{} // closed once the next three are set

	value     any
	err       error
	abandoned bool // err came from the context of whoever fetched it

	// Guarded by Cache.mu.
	bytes      int64
	aheadBytes int64         // its share of Cache.aheadBytes
	place      *list.Element // in Cache.recent
}

// cached returns the value under key. Only one caller at a time runs fetch,
// which also says how much memory the value takes. Errors are not kept.
func cached[T any](ctx context.Context, c *Cache, key cacheKey, fetch func() (T, int64, error)) (T, error) {
	for {
		it, ours := c.claim(key)
		if ours {
			value, bytes, err := fetch()
			it.abandoned = err != nil && ctx.Err() != nil
			c.complete(it, value, bytes, err)
			return value, err
		}
		select {
		case <-it.done:
		case <-ctx.Done():
			var none T
			return none, context.Cause(ctx)
		}
		if !it.abandoned {
			c.use(it)
			value, _ := it.value.(T)
			return value, it.err
		}
	}
}

func (c *Cache) claim(key cacheKey) (it *item, ours bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if it := c.items[key]; it != nil {
		return it, false
	}
	c.items[key] = &item{key: key, done: make(chan struct{})}
	return c.items[key], true
}

// claimAhead finds the first stretch of keys that is absent, and claims as much
// of it as there is room for, at the given sizes. With whole set it claims all
// of the stretch or nothing. The caller must complete the items, which are for
// the keys from first on.
func (c *Cache) claimAhead(keys []cacheKey, bytes []int64, whole bool) (first int, items []*item) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for first < len(keys) && c.items[keys[first]] != nil {
		first++
	}
	end := first
	for room := c.halfBytes - c.aheadBytes; end < len(keys) && c.items[keys[end]] == nil; end++ {
		if room -= bytes[end]; room < 0 && whole {
			return 0, nil
		} else if room < 0 {
			break
		}
	}
	for i := first; i < end; i++ {
		it := &item{key: keys[i], done: make(chan struct{}), aheadBytes: bytes[i]}
		c.items[it.key], items = it, append(items, it)
		c.aheadBytes += it.aheadBytes
	}
	return first, items
}

func (c *Cache) complete(it *item, value any, bytes int64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	it.value, it.bytes, it.err = value, bytes+itemOverheadBytes, err
	close(it.done)
	switch {
	case err != nil:
		c.aheadBytes -= it.aheadBytes
		delete(c.items, it.key)
	case it.aheadBytes == 0:
		c.makeRecent(it)
	default:
		c.aheadBytes += it.bytes - it.aheadBytes
		it.aheadBytes = it.bytes
		key := it.key // the timer must not keep the item's memory alive
		time.AfterFunc(aheadLifetime, func() { c.expire(key) })
	}
}

func (c *Cache) expire(key cacheKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if it := c.items[key]; it != nil && it.aheadBytes > 0 && isClosed(it.done) {
		c.makeRecent(it)
	}
}

func (c *Cache) use(it *item) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.items[it.key] == it {
		c.makeRecent(it)
	}
}

func (c *Cache) makeRecent(it *item) {
	if it.place != nil {
		c.recent.MoveToFront(it.place)
		return
	}
	c.aheadBytes -= it.aheadBytes
	c.recentBytes += it.bytes
	it.aheadBytes, it.place = 0, c.recent.PushFront(it)
	for c.recentBytes > c.halfBytes {
		oldest, _ := c.recent.Remove(c.recent.Back()).(*item)
		c.recentBytes -= oldest.bytes
		delete(c.items, oldest.key)
	}
}
