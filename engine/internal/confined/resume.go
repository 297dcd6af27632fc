package confined

import (
	"cmp"
	"context"
	"slices"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

var errBadState = errcode.Invalid.New("the state is not one that a handle could have had")

func (f *fileSystem) Resume(ctx context.Context, state vfs.HandleState) (vfs.Handle, error) {
	if state.Flags.Write != (state.Writer != nil) || state.Flags.Write && state.Ref.IsView() {
		return nil, errBadState
	}
	if err := f.allowOpen(state.Flags); err != nil {
		return nil, err
	}
	for _, held := range state.Locks {
		if err := f.allowLock(held.Type); err != nil {
			return nil, err
		}
	}
	if err := f.Tree.Router.SyncCatalog(ctx); err != nil {
		return nil, err
	}
	ref, subject := f.vouchForRef(state.Ref)
	state.Ref = ref
	err := f.reachLocal(subject)
	if state.Writer != nil {
		state.Writer, err = f.vouchForWriter(ctx, state.Ref.ID, *state.Writer)
	}
	if err != nil {
		return nil, err
	}
	state.Caller = f.caller(state.Caller)
	state.Flags = readable(state.Flags)
	state.Recheck = f.OneUser
	h, err := f.Inner.Resume(ctx, state)
	return f.confine(h, state.Flags, err)
}

// vouchForWriter checks every log that a writer's state could lead it to, and takes out what the holder may not claim.
// A log that has gone is let through: it takes no records, and the writer is checked again where it goes from there.
func (f *fileSystem) vouchForWriter(ctx context.Context, opened tlog.ID, w vfs.WriterState) (*vfs.WriterState, error) {
	catalog := f.Tree.Catalog
	newest := cmp.Or(catalog.Head(w.Lineage), w.Lineage)
	for _, id := range []tlog.ID{opened, w.Target, newest, w.Name.Dir} {
		if _, gone := catalog.Get(id); !gone {
			if err := f.reachLocal(id); err != nil {
				return nil, err
			}
		}
	}
	if target, _ := catalog.Get(w.Target); target != nil && target.Lineage != w.Lineage {
		return nil, errBadState
	}
	w.Lines = slices.Clone(w.Lines)
	for i := range w.Lines {
		f.vouchFor(&w.Lines[i])
	}
	// Whoever made a log may write to it whatever its mode. Its owner could change the mode anyway.
	if f.OneUser && (w.Created || w.ClosesLog) && !f.owns(ctx, opened, w.Target, newest) {
		w.Created, w.ClosesLog = false, false
	}
	return &w, context.Cause(f.Life)
}

func (f *fileSystem) owns(ctx context.Context, logs ...tlog.ID) bool {
	return !slices.ContainsFunc(logs, func(log tlog.ID) bool {
		info, err := f.Tree.Stat(ctx, log)
		return err != nil || info.Kind != meta.Log || info.RequireOwner(f.Holder) != nil
	})
}
