// Package fetcher reads the records of a log from whichever copy is nearest.
//
// Committed records never change, so any copy will do: this node's segments, the archive, or
// another node's replica. Only the log's end must be current, and that comes from its leader.
//
// A Fetcher is safe for concurrent use and holds no lock while it waits. A Cursor is not.
package fetcher

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/handles"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/refusals"
	"github.com/tlogfs/tlogfs/engine/internal/replica"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	maxReadAheads    = 8
	firstTimeTimeout = 2 * time.Second
)

var (
	errBehind  = errors.New("the replica does not have the record yet")
	errDropped = errors.New("the replica no longer has the record")
)

// Router reaches the replicas and the leaders of logs.
type Router interface {
	Timed(ctx context.Context) (context.Context, context.CancelFunc)
	Retry(ctx context.Context, try func() error) error
	Route(ctx context.Context, group tlog.ID, try func(raftnode.NodeID) error) error
	LiveReplicas(log tlog.ID) ([]raftnode.NodeID, error)
	LogEntry(ctx context.Context, id tlog.ID) (*catalog.Entry, error)
	LogState(ctx context.Context, log tlog.ID) (*logstate.State, error)
	StateAtOpen(ctx context.Context, log tlog.ID) (*logstate.State, error)
}

// Catalog is this node's copy of the catalogue.
type Catalog interface {
	Get(id tlog.ID) (e *catalog.Entry, gone bool)
}

// Host is this node's Raft groups.
type Host interface {
	Group(id tlog.ID) (*raftnode.Group, error)
	RepairSoon(log *tlog.Log, err error)
}

// Config sets up a Fetcher.
type Config struct {
	Self     raftnode.NodeID
	NodeName string
	// Timeout bounds each wait for a quorum. 0 waits for ever.
	Timeout  time.Duration
	Router   Router
	Catalog  Catalog
	Host     Host
	Replicas *replica.Set
	Calls    *rpc.Calls
	Handles  *handles.Table
	Archives *Archives
	Refusals *refusals.Book
}

// Fetcher reads records for this node's readers, and for other nodes.
type Fetcher struct {
	Config
	life       context.Context
	readAheads *semaphore.Weighted
	awaits     singleflight.Group
}

// New returns a fetcher, and serves the calls that other fetchers make. Reading ahead stops when life ends.
func New(life context.Context, config Config) *Fetcher {
	f := &Fetcher{Config: config, life: life, readAheads: semaphore.NewWeighted(maxReadAheads)}
	f.Calls.Handle(rpc.Read, f.readHere)
	f.Calls.Handle(rpc.Await, f.awaitHere)
	f.Calls.Handle(rpc.LocalStat, f.statHere)
	return f
}

// readHere reads from this node's segments or, if the query allows it, from the archive.
func (f *Fetcher) readHere(ctx context.Context, q rpc.Query, buffer *tlog.Buffer) (rpc.Reply, error) {
	g, state, err := f.Replicas.Get(q.Log)
	if err != nil {
		return rpc.Reply{}, err
	}
	if !state.Holds(q.Seek) {
		return rpc.Reply{}, errBehind
	}
	buffer.Next = q.Hint
	err = g.Log().Read(q.Seek, state.Next.Record, q.MaxBytes, buffer)
	if _, damaged := errors.AsType[*tlog.DamageError](err); damaged {
		f.Host.RepairSoon(g.Log(), err)
		return rpc.Reply{}, errcode.Damaged.New("on %s, %v", f.NodeName, err)
	}
	switch {
	case len(buffer.Runs) > 0:
		return rpc.Reply{Runs: buffer.Runs, Hint: buffer.Next}, nil
	case q.Archive && state.Archived():
		return f.Archives.read(ctx, q, state)
	}
	return rpc.Reply{}, errDropped
}

// fetch returns some records from the one sought, which state shows that the log has reached.
func (f *Fetcher) fetch(ctx context.Context, q rpc.Query, state *logstate.State, buffer *tlog.Buffer) (reply rpc.Reply, err error) {
	if reply, err = f.readHere(ctx, q, buffer); err == nil {
		return reply, nil
	}
	ctx, cancel := f.Router.Timed(ctx)
	defer cancel()
	err = f.Router.Retry(ctx, func() (err error) {
		if reply, err = f.fetchAnywhere(ctx, q, state, buffer); !rpc.Transient(err) {
			return err
		}
		// The log may have been trimmed, archived or deleted meanwhile.
		fresh, refusal := f.Router.LogState(ctx, q.Log)
		if fresh == nil {
			return refusal
		}
		state = fresh
		if refusal := state.CheckStart(q.Seek); refusal != nil {
			return refusal
		}
		return err
	})
	return reply, explainPurge(err)
}

// explainPurge tells a reader whose log has been purged that records have gone, as it is told after a trim.
func explainPurge(err error) error {
	if errors.Is(err, errcode.Deleted) {
		return errcode.Trimmed.New("the log has been deleted, and its space was freed while this reader was idle or cut off")
	}
	return err
}

// fetchAnywhere tries each source once. Its error is final only if no source might do better later.
func (f *Fetcher) fetchAnywhere(ctx context.Context, q rpc.Query, state *logstate.State, buffer *tlog.Buffer) (reply rpc.Reply, err error) {
	var final, transient error
	if state.Archived() {
		if reply, final = f.Archives.read(ctx, q, state); final == nil {
			return reply, nil
		}
		q.Archive = !f.Archives.isOpen(q.Log) // A file:// root may be one that only some nodes have.
	}
	nodes, err := f.Router.LiveReplicas(q.Log)
	for _, node := range nodes {
		reply, err = f.Calls.Ask(ctx, node, rpc.Read, q, buffer)
		switch {
		case err == nil && len(reply.Runs) > 0:
			return reply, nil
		case rpc.Transient(err):
			transient = err
		case final == nil:
			final = err
		}
	}
	switch {
	case final != nil && (transient == nil || state.Archived()):
		return reply, final
	case transient != nil:
		return reply, transient
	}
	return reply, err
}

// Locate returns the position of the record sought, or the log's end if the log has not reached it.
func (f *Fetcher) Locate(ctx context.Context, log tlog.ID, state *logstate.State, seek tlog.Seek) (tlog.Position, error) {
	cursor := f.OpenUnheld(log, state, false)
	return cursor.Locate(ctx, seek)
}

// FirstTime returns the commit time of the first record that a log has kept, or 0 if there is none or it cannot be read soon.
func (f *Fetcher) FirstTime(ctx context.Context, log tlog.ID, state *logstate.State) int64 {
	if state.First == state.Next {
		return 0
	}
	ctx, cancel := context.WithTimeout(ctx, firstTimeTimeout)
	defer cancel()
	found := f.fetchChunk(ctx, rpc.Query{Log: log, Seek: tlog.AtRecord(state.First.Record), MaxBytes: 1}, state, false)
	defer rpc.ReturnBuffer(found.buffer)
	if found.err != nil {
		return 0
	}
	return found.Runs[0].Time
}
