// Package catalog is the replicated state that the whole cluster shares: the
// tree of names, the members, where each log's replicas are, and the cluster version.
//
// Its one lock is taken after that of the catalogue's Raft group. The onChange callback
// runs after it is released, and the watcher of names runs under it.
package catalog

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/request"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

// Entry is a name and what it names. Entries are replaced and never changed.
type Entry struct {
	ID     tlog.ID   `cbor:"1,keyasint"`
	Parent tlog.ID   `cbor:"2,keyasint"`
	Name   string    `cbor:"3,keyasint"`
	Kind   meta.Kind `cbor:"4,keyasint"`
	// Attrs of a log are those it began with; its own group has the current ones.
	Attrs  meta.Attrs `cbor:"5,keyasint"`
	Target string     `cbor:"6,keyasint,omitempty"`
	// Intent is the unfinished change that holds this name, or 0.
	Intent uint64 `cbor:"7,keyasint,omitempty"`

	// Lineage is shared by a log and the successors that rotation gives it.
	Lineage   tlog.ID              `cbor:"8,keyasint,omitempty"`
	Start     tlog.Position        `cbor:"9,keyasint,omitzero"`
	Founders  []raftnode.ReplicaID `cbor:"10,keyasint,omitempty"`
	Placement Placement            `cbor:"11,keyasint,omitzero"`

	// The rest needs cluster version 2.
	// Unlinked marks a log that has been deleted and has no name, and whose replicas are kept for its readers.
	Unlinked bool `cbor:"12,keyasint,omitempty"`
	// Rotated marks a log that has had a successor.
	Rotated bool `cbor:"13,keyasint,omitempty"`
	// Origin and Inheritance are what a successor began with, and Ending is set once a log of a series has been rotated.
	Origin      *logstate.Origin      `cbor:"30,keyasint,omitempty"`
	Inheritance *logstate.Inheritance `cbor:"31,keyasint,omitempty"`
	Ending      *logstate.Ending      `cbor:"32,keyasint,omitempty"`
	// ExpiredArchive is the job that archived an unlinked log that has expired. It is here because the log may lose its majority.
	ExpiredArchive *logstate.Job `cbor:"33,keyasint,omitempty"`
	// Token is that of the call that made the entry, so that a retry of that call succeeds.
	Token uint64 `cbor:"14,keyasint,omitempty"`
}

// named reports whether an entry, which may be nil, is that of a file in the tree.
func (e *Entry) named() bool { return e != nil && !e.Unlinked }

// Describe returns the part of an entry that users see.
func (e *Entry) Describe() meta.Entry {
	return meta.Entry{ID: e.ID, Parent: e.Parent, Name: e.Name, Kind: e.Kind, Target: e.Target, Lineage: e.Lineage, Series: e.Series(), Start: e.Start.Record}
}

// Info describes a directory or a symlink. For a log it has the attributes that the log began with.
func (e *Entry) Info() meta.Info { return meta.Info{Entry: e.Describe(), Attrs: e.Attrs} }

// Catalog is the system group's raftnode.Machine. It may be read at any time.
type Catalog struct {
	// OnDelete, if set before use, is told of each log as it loses its last name. It runs under the catalogue's lock.
	OnDelete func(log *Entry)
	// Watcher, if set before use, is told of each change of names.
	Watcher Watcher

	nowNanos func() int64
	onChange func()
	changed  notify.Broadcast

	mu sync.RWMutex
	stored
	entries  map[tlog.ID]*Entry
	children map[tlog.ID]map[string]tlog.ID
	heads    map[tlog.ID]tlog.ID // the newest log of each lineage that has been rotated
	series   seriesIndex
	load     map[raftnode.NodeID]int
	unlinked map[tlog.ID]*Entry
	bytes    int   // roughly, of the entries when encoded
	latest   int64 // of the entries' change times
}

// stored is the part of the catalogue that is saved as it is.
type stored struct {
	LastID    tlog.ID
	Members   []Member // by id, from 1; replaced and never changed
	Intents   []Intent
	Producers request.Producers
	// Version is the cluster version. It is left out while it is 1, because the builds of that version do not know the field.
	Version uint32 `cbor:",omitempty"`
	// Revoked needs cluster version 2. It is in order of name, and is replaced and never changed.
	Revoked []Revocation `cbor:",omitempty"`
}

type snapshot struct {
	stored
	Entries []*Entry
}

// New returns a catalogue that has yet to be restored. onChange must not block.
func New(nowNanos func() int64, onChange func()) *Catalog {
	return &Catalog{nowNanos: nowNanos, onChange: onChange}
}

// Genesis returns the snapshot of a new cluster.
func Genesis(founders []Member, root meta.Attrs) []byte {
	return codec.Marshal(snapshot{stored{LastID: meta.Root, Members: founders}, []*Entry{{ID: meta.Root, Kind: meta.Directory, Attrs: root}}})
}

// Restore implements raftnode.Machine.
func (c *Catalog) Restore(encoded []byte) error {
	var s snapshot
	if err := codec.Unmarshal(encoded, &s); err != nil {
		return err
	}
	defer c.announce()
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.reportRestored(c.entries)
	defer c.reportDeleted(c.entries)
	c.stored = s.stored
	c.unlinked = map[tlog.ID]*Entry{}
	c.bytes = 0
	c.load = map[raftnode.NodeID]int{}
	c.entries = map[tlog.ID]*Entry{}
	c.children = map[tlog.ID]map[string]tlog.ID{}
	c.heads = map[tlog.ID]tlog.ID{}
	c.series = seriesIndex{}
	for _, e := range s.Entries {
		c.put(e)
	}
	return nil
}

// Snapshot implements raftnode.Machine.
func (c *Catalog) Snapshot() []byte {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return codec.Marshal(snapshot{c.stored, slices.SortedFunc(maps.Values(c.entries), func(a, b *Entry) int { return cmp.Compare(a.ID, b.ID) })})
}

// Lead implements raftnode.Machine.
func (c *Catalog) Lead() { c.onChange() }

// SegmentBytes implements raftnode.Machine. Each segment begins with the whole catalogue, which must not dominate it.
func (c *Catalog) SegmentBytes() int64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return int64(max(1<<20, 2*c.bytes))
}

// Decide implements raftnode.Machine. The catalogue's Raft log has no
// readers, so every request is appended to it, and is accepted or refused when it is applied.
func (c *Catalog) Decide(proposal []byte, _ []raftnode.ReplicaID) ([]byte, any) {
	r, _, err := parse(proposal)
	if err != nil {
		return nil, request.Refusal(err)
	}
	r.Stamp(c.nowNanos())
	return proposal, nil
}

func parse(payload []byte) (r request.Request, op Op, err error) {
	if r, err = request.Parse(payload); err == nil {
		err = codec.Unmarshal(r.Op, &op)
	}
	return r, op, err
}

// Apply implements raftnode.Machine. The result is a request.Result.
func (c *Catalog) Apply(payload []byte) (any, error) {
	r, op, err := parse(payload)
	if err != nil {
		return nil, err
	}
	defer c.announce()
	c.mu.Lock()
	defer c.mu.Unlock()
	result, known := c.Producers.Answer(&r.Header)
	if !known {
		value, err := c.apply(&op, r.Time)
		result = request.Refusal(err)
		result.Value = value
		c.Producers.Record(&r.Header, result)
	}
	return result, nil
}

func (c *Catalog) announce() {
	c.changed.Notify()
	c.onChange()
}

// Await returns true once met does, and calls it again after each change. It returns false if ctx ends first.
func (c *Catalog) Await(ctx context.Context, met func() bool) bool { return c.changed.Await(ctx, met) }

// put adds an entry, or replaces the one with its id.
func (c *Catalog) put(e *Entry) {
	c.drop(e.ID)
	c.entries[e.ID] = e
	c.bytes += e.bytes()
	if e.ID != meta.Root { // The root's time may be that of one founder's clock, which no other had checked.
		c.latest = max(c.latest, e.Attrs.Ctime)
	}
	for _, replica := range e.Placement.Replicas {
		c.load[replica.Node()]++
	}
	if e.Unlinked {
		c.unlinked[e.ID] = e
		return
	}
	if c.children[e.Parent] == nil {
		c.children[e.Parent] = map[string]tlog.ID{}
	}
	c.children[e.Parent][e.Name] = e.ID
	c.series.add(e)
	if e.Kind == meta.Log && e.Lineage != e.ID && !c.reserved(e) {
		c.heads[e.Lineage] = max(c.heads[e.Lineage], e.ID)
	}
}

func (c *Catalog) drop(id tlog.ID) {
	e := c.entries[id]
	if e == nil {
		return
	}
	delete(c.entries, id)
	delete(c.unlinked, id)
	c.series.remove(e)
	c.bytes -= e.bytes()
	if c.children[e.Parent][e.Name] == id {
		delete(c.children[e.Parent], e.Name)
		if len(c.children[e.Parent]) == 0 {
			delete(c.children, e.Parent)
		}
	}
	for _, replica := range e.Placement.Replicas {
		c.load[replica.Node()]--
	}
	if c.heads[e.Lineage] == id {
		delete(c.heads, e.Lineage)
	}
}

// update replaces an entry with a changed copy.
func (c *Catalog) update(id tlog.ID, change func(*Entry)) {
	changed := *c.entries[id]
	change(&changed)
	c.put(&changed)
}

// Get returns an entry, which may be unlinked, or nil. gone says that the id has been used and deleted,
// which unlike mere absence cannot be because this copy is behind.
func (c *Catalog) Get(id tlog.ID) (e *Entry, gone bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[id], c.entries[id] == nil && id <= c.LastID
}

// Child returns the entry with a name in a directory, or nil.
func (c *Catalog) Child(dir tlog.ID, name string) *Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.child(dir, name)
}

func (c *Catalog) child(dir tlog.ID, name string) *Entry { return c.entries[c.children[dir][name]] }

// List returns a directory's entries in order of name.
func (c *Catalog) List(dir tlog.ID) []*Entry {
	c.mu.RLock()
	entries := make([]*Entry, 0, len(c.children[dir]))
	for _, id := range c.children[dir] {
		if e := c.entries[id]; !c.reserved(e) {
			entries = append(entries, e)
		}
	}
	c.mu.RUnlock()
	slices.SortFunc(entries, func(a, b *Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries
}

// Logs returns every log that has replicas, unlinked ones too, in no order.
func (c *Catalog) Logs() (logs []*Entry) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, e := range c.entries {
		if e.Kind == meta.Log && !c.reserved(e) {
			logs = append(logs, e)
		}
	}
	return logs
}

// UnlinkedLogs returns the deleted logs that are kept for their readers, in no order.
func (c *Catalog) UnlinkedLogs() []*Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.unlinked))
}

// LatestChange is the latest time at which a name was made or changed, in Unix nanoseconds.
func (c *Catalog) LatestChange() int64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.latest
}

// Count returns the number of names.
func (c *Catalog) Count() int {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(c.entries)
}

// Path returns an entry's path from the root, with no leading slash.
func (c *Catalog) Path(id tlog.ID) (path string, ok bool) {
	entries, ok := c.Ancestry(id)
	return meta.JoinNames(entries), ok
}

// Ancestry returns the entries that lead from the root to a file. The root's is left out, and the file's own is the last.
func (c *Catalog) Ancestry(id tlog.ID) (entries []meta.Entry, ok bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return namedChain(c.entries, id).Below(meta.Root), c.entries[id].named()
}

// Head returns the log that rotation has put in place of a lineage's earlier ones, or 0.
func (c *Catalog) Head(lineage tlog.ID) tlog.ID {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.heads[lineage]
}
