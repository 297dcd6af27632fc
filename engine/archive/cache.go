package archive

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// aheadLifetime is how long an unused read-ahead chunk is protected from eviction. After that it joins the
// LRU list.
const aheadLifetime = 5 * time.Second

// itemOverheadBytes is the approximate memory cost of an item besides its value.
const itemOverheadBytes = 512

// Cache holds what the readers of a node have fetched. Half of it is an LRU cache. The other half is reserved
// for read-ahead chunks, from their request until their first use, so that readers cannot evict each other's
// read-ahead.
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

// item is a page, a head or a chunk that has been fetched or is being fetched.
type item struct {
	key  cacheKey
	done chan struct{} // closed once value, err and abandoned are set

	value     any
	err       error
	abandoned bool // the fetching caller's context ended, so other waiters should fetch again

	// Cache.mu guards these fields.
	bytes      int64
	aheadBytes int64         // its share of Cache.aheadBytes
	place      *list.Element // in Cache.recent
}

// cached returns the value under key, and calls fetch if it is absent. Concurrent callers share one fetch,
// which also returns how much memory the value takes. Errors are not cached.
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

// claim is a request for read-ahead space in the cache.
type claim struct {
	key   cacheKey
	bytes int64
}

// claimAhead finds the first consecutive claims whose keys are not cached, and grants as many of them as fit.
// If whole is set it grants all of them or none. The items correspond to the claims from index first on, and
// the caller must complete each.
func (c *Cache) claimAhead(claims []claim, whole bool) (first int, items []*item) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for first < len(claims) && c.items[claims[first].key] != nil {
		first++
	}
	end := first
	room := c.halfBytes - c.aheadBytes
	for ; end < len(claims) && c.items[claims[end].key] == nil; end++ {
		room -= claims[end].bytes
		if room < 0 && whole {
			return first, nil
		}
		if room < 0 {
			break
		}
	}
	return first, c.grant(claims[first:end])
}

// replaceClaim releases the read-ahead space of an unfinished item, and grants claims in its place.
func (c *Cache) replaceClaim(from *item, claims []claim) []*item {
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
	it.value, it.err = value, err
	it.bytes = bytes + itemOverheadBytes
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
	it.aheadBytes = 0
	it.place = c.recent.PushFront(it)
	for c.recentBytes > c.halfBytes {
		oldest, _ := c.recent.Remove(c.recent.Back()).(*item)
		c.recentBytes -= oldest.bytes
		delete(c.items, oldest.key)
	}
}
