package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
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
	r, err := e.askLeader(ctx, methodStat, query{Log: log})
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
	g, err := e.host.Group(log)
	if err == nil {
		err = e.redirect(g)
	}
	if err == nil {
		err = e.barrier(ctx, log)
	}
	if err != nil {
		return nil, err
	}
	_, state, err := e.replica(log)
	return state, err
}

const (
	// A wait for records ends this often with a barrier, which shows up a leader that has been deposed.
	awaitTimeout = 4 * time.Second
	// New records up to this size travel with the news of them.
	awaitRunsBytes = 64 << 10
)

// awaitHere waits for a log to reach the record sought or to close.
func (e *Engine) awaitHere(ctx context.Context, q query, buffer *tlog.Buffer) (r reply, err error) {
	timeout := time.NewTimer(awaitTimeout)
	defer timeout.Stop()
	for {
		g, err := e.host.Group(q.Log)
		if err != nil {
			return r, err
		}
		changed := g.Changed()
		if _, r.State, err = e.replica(q.Log); err == nil && r.State.Holds(q.Seek) {
			q.MaxBytes = awaitRunsBytes
			if read, err := e.readHere(ctx, q, buffer); err == nil && runsBytes(read.runs) <= awaitRunsBytes {
				r.runs, r.Hint = read.runs, read.Hint
			}
			return r, nil
		}
		if err == nil && r.State.Phase == logstate.Open && g.Leader() == e.identity.Node {
			select {
			case <-changed:
				continue
			case <-ctx.Done():
				return r, raftnode.ErrUncertain
			case <-timeout.C:
			}
		}
		r.State, err = e.statHere(ctx, q.Log)
		return r, err
	}
}

func runsBytes(runs []tlog.Run) (total int) {
	for i := range runs {
		total += len(runs[i].Data)
	}
	return total
}

// await returns a log's state once it has reached the record sought, or has
// closed, or a while has passed. All who wait for one record share one query.
func (e *Engine) await(ctx context.Context, log ID, seek tlog.Seek, hint tlog.Point) (reply, error) {
	answer := e.polls.DoChan(fmt.Sprint(log, seek), func() (any, error) {
		ctx := e.ctx
		if e.config.WriteTimeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, e.config.WriteTimeout+awaitTimeout)
			defer cancel()
		}
		var r reply
		err := e.route(ctx, log, func(node raftnode.NodeID) (err error) {
			r, err = e.ask(ctx, node, methodAwait, query{Log: log, Seek: seek, Hint: hint}, &tlog.Buffer{})
			return err
		})
		return r, err
	})
	select {
	case <-ctx.Done():
		return reply{}, ctx.Err()
	case result := <-answer:
		if result.Err != nil {
			return reply{}, result.Err
		}
		r := result.Val.(reply)
		return r, r.State.Phase.Allows(logstate.Use)
	}
}

// SetAttr changes a file's mode, owner or times. Taking away a log's last write bit closes it.
func (e *Engine) SetAttr(ctx context.Context, c Caller, id ID, change meta.Change) error {
	entry, err := e.entry(ctx, id)
	if err != nil {
		return err
	}
	change.ByOperator = c.UID == e.config.Operator.UID
	if entry.Kind == catalog.Log {
		_, err = e.changeLog(ctx, id, &logstate.Op{Caller: c, Change: &change})
	} else {
		_, err = e.changeCatalog(ctx, &catalog.Op{Caller: c, Change: &catalog.AttrChange{ID: id, Change: change}})
	}
	return e.refused(id, err)
}

// CloseLog closes a log for good and takes away its write bits.
func (e *Engine) CloseLog(ctx context.Context, c Caller, log ID) error {
	if _, err := e.logEntry(ctx, log); err != nil {
		return err
	}
	_, err := e.changeLog(ctx, log, &logstate.Op{Caller: c, Close: new(logstate.ClosedByClient)})
	return e.refused(log, err)
}

// Truncate succeeds only where it would change nothing: end is where the log ends, in bytes since it began.
func (e *Engine) Truncate(id ID, state *logstate.State, end uint64) error {
	if end != state.Next.Offset {
		return e.refused(id, errcode.NotPermitted.New("a log cannot be truncated or extended; rotate it, or set retention"))
	}
	return nil
}

// refused remembers why a control action failed, for the error attribute: an errno says too little.
func (e *Engine) refused(id ID, err error) error {
	if err != nil {
		e.refusals.Add(id, err.Error())
	}
	return err
}
