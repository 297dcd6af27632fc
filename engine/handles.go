package engine

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/raftnode"
)

// MaxHandles bounds the readers and writers that are open on one node.
const MaxHandles = 65536

// The kernel says that a file is released a moment after close(2) has returned.
const releaseDelay = time.Second

// handles are this node's open readers and writers. Opening one costs no
// replication: whoever is about to delete or trim a log asks every node.
type handles struct {
	mu       sync.Mutex
	count    int
	readers  map[ID]map[*hold]struct{}
	writers  map[ID]map[*Writer]struct{} // by lineage
	released chan struct{}
}

// hold is a temporary pointer: the first record that an open reader may still want.
type hold struct{ record atomic.Uint64 }

// usage is the open handles on one log.
type usage struct {
	Writers int `cbor:"1,keyasint,omitempty"`
	Readers int `cbor:"2,keyasint,omitempty"`
	// Slowest is the first record that a reader holds, if there is one.
	Slowest uint64 `cbor:"3,keyasint,omitempty"`
}

func (u *usage) addReaders(count int, slowest uint64) {
	if count > 0 && (u.Readers == 0 || slowest < u.Slowest) {
		u.Slowest = slowest
	}
	u.Readers += count
}

// needed is the first record that some reader holds.
func (u usage) needed() uint64 {
	if u.Readers == 0 {
		return math.MaxUint64
	}
	return u.Slowest
}

func register[H comparable](h *handles, set *map[ID]map[H]struct{}, id ID, handle H) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.count >= MaxHandles {
		return errcode.TooMany.New("a node may have %d open handles", MaxHandles)
	}
	if *set == nil {
		*set = map[ID]map[H]struct{}{}
	}
	if (*set)[id] == nil {
		(*set)[id] = map[H]struct{}{}
	}
	(*set)[id][handle] = struct{}{}
	h.count++
	return nil
}

func unregister[H comparable](h *handles, set *map[ID]map[H]struct{}, id ID, handle H) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, open := (*set)[id][handle]; !open {
		return
	}
	if delete((*set)[id], handle); len((*set)[id]) == 0 {
		delete(*set, id)
	}
	if h.count--; h.released != nil {
		close(h.released)
		h.released = nil
	}
}

// usage counts a log's readers and, given its lineage, its writers.
func (h *handles) usage(log, lineage ID) usage {
	var timeout <-chan time.Time
	for {
		var u usage
		closing := true
		h.mu.Lock()
		for reader := range h.readers[log] {
			u.addReaders(1, reader.record.Load())
		}
		for w := range h.writers[lineage] {
			if w.options.Append || w.log == log {
				u.Writers++
				closing = closing && w.flushed.Load()
			}
		}
		if h.released == nil {
			h.released = make(chan struct{})
		}
		released := h.released
		h.mu.Unlock()
		if u.Writers == 0 || !closing {
			return u
		}
		if timeout == nil {
			timeout = time.After(releaseDelay)
		}
		select {
		case <-released:
		case <-timeout:
			return u
		}
	}
}

// clusterUsage adds up the handles on every node that can be reached. Those of a node that is gone do not count.
func (e *Engine) clusterUsage(ctx context.Context, log, lineage ID) (total usage, err error) {
	var mu sync.Mutex
	var asking errgroup.Group
	for _, node := range append(e.host.LivePeers(), e.identity.Node) {
		asking.Go(func() error {
			return e.retry(ctx, func() error {
				r, err := e.ask(ctx, node, methodUsage, query{Log: log, Lineage: lineage}, nil)
				if errors.Is(err, raftnode.ErrUnreachable) && !e.host.Live(node) {
					return nil
				}
				mu.Lock()
				defer mu.Unlock()
				total.Writers += r.Usage.Writers
				total.addReaders(r.Usage.Readers, r.Usage.Slowest)
				return err
			})
		})
	}
	err = asking.Wait()
	return total, err
}
