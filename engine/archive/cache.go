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
		it, ours := c.findOrAdd(key)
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

func (c *Cache) findOrAdd(key cacheKey) (it *item, ours bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if it := c.items[key]; it != nil {
		return it, false
	}
	c.items[key] = &item{key: key, done: make(chan struct{})}
	return c.items[key], true
}

// claim asks for room for something that is to be read ahead.
type claim struct {
	key   cacheKey
	bytes int64
}

// claimAhead finds the first stretch of claims whose keys are absent, and grants
// as much of it as there is room for; with whole set, all of it or nothing. The
// caller must complete the items, which are for the claims from first on.
func (c *Cache) claimAhead(claims []claim, whole bool) (first int, items []*item) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for first < len(claims) && c.items[claims[first].key] != nil {
		first++
	}
	end := first
	for room := c.halfBytes - c.aheadBytes; end < len(claims) && c.items[claims[end].key] == nil; end++ {
		if room -= claims[end].bytes; room < 0 && whole {
			return first, nil
		} else if room < 0 {
			break
		}
	}
	return first, c.grant(claims[first:end])
}

// passRoom grants claims in place of the one that an unfinished item has.
func (c *Cache) passRoom(from *item, claims []claim) []*item {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.aheadBytes -= from.aheadBytes
	from.aheadBytes = 0
	return c.grant(claims)
}

// grant returns an item for each claim, or nil where the key has one already.
func (c *Cache) grant(claims []claim) []*item {
	items := make([]*item, len(claims))
	for i, claim := range claims {
		if c.items[claim.key] == nil {
			items[i] = &item{key: claim.key, done: make(chan struct{}), aheadBytes: claim.bytes}
			c.items[claim.key] = items[i]
			c.aheadBytes += claim.bytes
		}
	}
	return items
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
