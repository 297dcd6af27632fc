package router

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/request"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// ChangeLog commits an operation in a log's group, and returns the value of its result.
func (r *Router) ChangeLog(ctx context.Context, log tlog.ID, op *logstate.Op) (uint64, error) {
	if err := r.allowChange(ctx, op.Caller, log); err != nil {
		return 0, err
	}
	op.Caller = op.Caller.Resolved()
	op.Version = r.rules()
	return r.change(ctx, log, op)
}

// ChangeCatalog commits an operation in the catalogue, and returns once this node's own copy shows it.
func (r *Router) ChangeCatalog(ctx context.Context, op *catalog.Op) (uint64, error) {
	if err := r.allowChange(ctx, op.Caller, op.Subjects()...); err != nil {
		return 0, err
	}
	op.Caller = op.Caller.Resolved()
	op.Version = r.rules()
	value, err := r.change(ctx, raftnode.SystemGroup, op)
	if err != nil {
		return 0, err
	}
	if entry, _ := r.Catalog.Get(tlog.ID(value)); op.Create != nil && entry != nil {
		return value, nil
	}
	return value, r.SyncCatalog(ctx)
}

// allowChange enforces the caller's scope, which the state machines never see.
func (r *Router) allowChange(ctx context.Context, c meta.Caller, subjects ...tlog.ID) error {
	if err := c.Scope.AllowChange(); err != nil || !c.Scope.Confines() {
		return err
	}
	if err := r.SyncCatalog(ctx); err != nil {
		return err
	}
	for _, id := range subjects {
		if err := r.Catalog.Confine(c, id); err != nil {
			return err
		}
	}
	return nil
}

// rules is the version to put in an operation. It is left out while it is 1, because the builds of that version do not know the field.
func (r *Router) rules() uint32 {
	if version := r.Catalog.ClusterVersion(); version > 1 {
		return version
	}
	return 0
}

func (r *Router) change(ctx context.Context, group tlog.ID, op any) (uint64, error) {
	ctx, cancel := r.Timed(ctx)
	defer cancel()
	header, release, err := r.ConcurrentHeader(ctx, group)
	if err != nil {
		return 0, err
	}
	defer release()
	submission := r.NewSubmission(&header, request.Payload(&header, codec.Marshal(op), 0))
	result, err := submission.Wait(ctx)
	return result.Value, err
}

// SerialHeader numbers a request of the one sender on this node that has a single request in flight to a group.
func (r *Router) SerialHeader(group tlog.ID) request.Header { return r.header(group, serialSlot) }

// ConcurrentHeader numbers a request that may be in flight beside others to the same group.
// It waits for a free producer id, which the caller must release once the request has ended.
func (r *Router) ConcurrentHeader(ctx context.Context, group tlog.ID) (_ request.Header, release func(), _ error) {
	slot, err := r.slots.take(ctx, group)
	if err != nil {
		return request.Header{}, nil, err
	}
	return r.header(group, slot), func() { r.slots.release(group, slot) }, nil
}

func (r *Router) header(group tlog.ID, slot int) request.Header {
	return request.Header{Group: group, Producer: uint64(r.Host.Node)<<8 | uint64(slot), Epoch: r.Host.Boot, Sequence: r.sequence.Add(1)}
}
