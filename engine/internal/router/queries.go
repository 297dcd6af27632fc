package router

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/rpc"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Ready waits, for as long as ctx lasts, until this node's copy of the catalogue has every committed change.
func (r *Router) Ready(ctx context.Context) error {
	return r.Retry(ctx, func() error { return r.Replicas.Barrier(ctx, raftnode.SystemGroup) })
}

// SyncCatalog is Ready within the write timeout.
func (r *Router) SyncCatalog(ctx context.Context) error {
	ctx, cancel := r.Timed(ctx)
	defer cancel()
	return r.Ready(ctx)
}

// Entry returns a file's entry, whose kind is right but whose name may be out of date.
func (r *Router) Entry(ctx context.Context, id tlog.ID) (*catalog.Entry, error) {
	entry, gone := r.Catalog.Get(id)
	if entry == nil && !gone {
		if err := r.SyncCatalog(ctx); err != nil {
			return nil, err
		}
		entry, _ = r.Catalog.Get(id)
	}
	if entry == nil || entry.Unlinked {
		return nil, catalog.ErrDeleted
	}
	return entry, nil
}

// LogEntry is Entry for a file that must be a log.
func (r *Router) LogEntry(ctx context.Context, id tlog.ID) (*catalog.Entry, error) {
	entry, err := r.Entry(ctx, id)
	switch {
	case err != nil:
		return nil, err
	case entry.Kind == meta.Directory:
		return nil, errcode.IsDir.New("%q is a directory", entry.Name)
	case entry.Kind != meta.Log:
		return nil, errcode.Invalid.New("%q is not a log", entry.Name)
	}
	return entry, nil
}

// AskLeader puts a query to the leader of its log.
func (r *Router) AskLeader(ctx context.Context, method raftnode.Method, q rpc.Query) (reply rpc.Reply, err error) {
	ctx, cancel := r.Timed(ctx)
	defer cancel()
	err = r.Route(ctx, q.Log, func(node raftnode.NodeID) (err error) {
		reply, err = r.Calls.Ask(ctx, node, method, q, nil)
		return err
	})
	return reply, err
}

// StateAtOpen is LogState for a handle that has just been registered. It waits while an intent holds the log, so a
// remover either counts the handle, or has finished before the open does. See handles.Census.Users.
func (r *Router) StateAtOpen(ctx context.Context, log tlog.ID) (*logstate.State, error) {
	free := func() bool {
		entry, _ := r.Catalog.Get(log)
		return entry == nil || entry.Intent == 0
	}
	if !free() {
		var cancel context.CancelFunc
		ctx, cancel = r.Timed(ctx)
		defer cancel()
		if err := r.AwaitCatalog(ctx, free); err != nil {
			return nil, err
		}
	}
	return r.LogState(ctx, log)
}

// AwaitCatalog waits, for as long as ctx lasts and the node runs, until this node's copy of the catalogue meets a condition.
func (r *Router) AwaitCatalog(ctx context.Context, met func() bool) error {
	if met() {
		return nil
	}
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()
	switch {
	case r.Catalog.Await(waiting, met):
		return nil
	case ctx.Err() == nil:
		return errcode.Unavailable.New("%v", context.Cause(r.life))
	}
	return r.gaveUpOn(ctx, raftnode.SystemGroup, catalog.ErrChanged)
}

// LogState returns a log's state with every acknowledged change.
// A deleted log is an error, but its last state is returned too for as long as its replicas are kept.
func (r *Router) LogState(ctx context.Context, log tlog.ID) (*logstate.State, error) {
	reply, err := r.AskLeader(ctx, rpc.Stat, rpc.Query{Log: log, Proof: r.Host.LeaderProof(log)})
	if err != nil {
		return nil, err
	}
	return reply.State, reply.State.Phase.Allows(logstate.Use)
}

func (r *Router) serveStat(ctx context.Context, q rpc.Query, _ *tlog.Buffer) (rpc.Reply, error) {
	state, err := r.Replicas.CurrentWith(ctx, q.Log, q.Proof)
	return rpc.Reply{State: state}, err
}
