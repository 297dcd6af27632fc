package engine

import (
	"context"
	"errors"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
)

// Info is a file as it is now. None of it may be changed.
type Info struct {
	Entry *Entry
	Attrs *meta.Attrs
	Log   *logstate.State // nil for a directory or a symlink
}

// Size is the file's size as stat(2) gives it.
func (i Info) Size() uint64 {
	if i.Log != nil {
		return i.Log.Size()
	}
	return uint64(len(i.Entry.Target))
}

// Stat describes a file. As with stat(2), whoever can name it may.
func (e *Engine) Stat(ctx context.Context, id ID) (Info, error) {
	entry, err := e.entry(ctx, id)
	if err == nil && entry.Kind == catalog.Log {
		state, err := e.logState(ctx, id)
		if err != nil {
			return Info{}, err
		}
		return Info{entry, &state.Attrs, state}, nil
	}
	if err == nil {
		err = e.syncCatalog(ctx)
	}
	if err == nil {
		entry, err = e.entry(ctx, id)
	}
	if err != nil {
		return Info{}, err
	}
	return Info{Entry: entry, Attrs: &entry.Attrs}, nil
}

// StatLocal describes a file as this node last knew it, with no quorum needed.
func (e *Engine) StatLocal(id ID) (Info, error) {
	entry, _ := e.catalog.Get(id)
	if entry == nil {
		return Info{}, errFileDeleted
	}
	if entry.Kind != catalog.Log {
		return Info{Entry: entry, Attrs: &entry.Attrs}, nil
	}
	_, state, err := e.replica(id)
	if err != nil {
		return Info{}, errcode.Unavailable.New("this node has no usable replica of the log: %v", err)
	}
	return Info{entry, &state.Attrs, state}, state.Phase.Allows(logstate.Use)
}

var errFileDeleted = errcode.Deleted.New("the file has been deleted")

// entry returns a file's entry, whose kind is right but whose name may be out of date.
func (e *Engine) entry(ctx context.Context, id ID) (*Entry, error) {
	entry, gone := e.catalog.Get(id)
	if entry == nil && !gone {
		if err := e.syncCatalog(ctx); err != nil {
			return nil, err
		}
		entry, _ = e.catalog.Get(id)
	}
	if entry == nil {
		return nil, errFileDeleted
	}
	return entry, nil
}

func (e *Engine) logEntry(ctx context.Context, id ID) (*Entry, error) {
	entry, err := e.entry(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case entry.Kind == catalog.Directory:
		return nil, errcode.IsDir.New("%q is a directory", entry.Name)
	case entry.Kind != catalog.Log:
		return nil, errcode.Invalid.New("%q is not a log", entry.Name)
	}
	return entry, nil
}

// logState returns a state that includes every change that has been acknowledged.
func (e *Engine) logState(ctx context.Context, log ID) (*logstate.State, error) {
	r, err := e.askLeader(ctx, methodStat, query{Log: log, LeaderProof: e.host.LeaderProof(log)})
	if err != nil {
		return nil, err
	}
	return r.State, r.State.Phase.Allows(logstate.Use)
}

var errBlank = errors.New("the replica has not been filled yet")

// replica returns this node's replica of a log, and the state it has applied.
func (e *Engine) replica(log ID) (*raftnode.Group, *logstate.State, error) {
	g, err := e.host.Group(log)
	if g == nil {
		return nil, nil, err
	}
	var state *logstate.State
	if machine, ok := g.Machine().(*logstate.Machine); ok {
		state = machine.State()
	}
	if err == nil && state == nil {
		err = errBlank
	}
	return g, state, err
}

// redirect sends a query on to the leader, if another node is known to be it.
func (e *Engine) redirect(g *raftnode.Group) error {
	if leader := g.Leader(); leader != 0 && leader != e.identity.Node {
		return raftnode.NotLeaderError{Leader: leader}
	}
	return nil
}

func (e *Engine) statHere(ctx context.Context, log ID) (*logstate.State, error) {
	return e.statWitnessed(ctx, log, raftnode.LeaderProof{})
}

func (e *Engine) statWitnessed(ctx context.Context, log ID, witness raftnode.LeaderProof) (*logstate.State, error) {
	g, err := e.host.Group(log)
	if err == nil {
		err = e.redirect(g)
	}
	if err == nil && !g.Current(witness) {
		err = e.barrier(ctx, log)
	}
	if err != nil {
		return nil, err
	}
	_, state, err := e.replica(log)
	return state, err
}
