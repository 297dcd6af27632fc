package engine

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
)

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
