package sim

import (
	"context"
	"errors"
	"fmt"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// openFile is a handle that a client writes through, as a program on a mount does. It follows rotations.
type openFile struct {
	client *client
	handle vfs.Handle
	log    engine.ID
	// pipelined says that a write which returns nil is acknowledged only by the close.
	pipelined bool
	unsynced  []*appendOp
	last      *appendOp
}

// openToAppend returns nil if the log could not be opened.
func (c *client) openToAppend(log engine.ID) *openFile {
	handle := c.openHandle(log, vfs.OpenFlags{Write: true, Append: true})
	if handle == nil {
		return nil
	}
	return &openFile{client: c, handle: handle, log: log, pipelined: c.Pipelined && !c.dice.oneIn(4)}
}

// newAppend makes the handle's next record.
func (f *openFile) newAppend() *appendOp {
	op := f.client.newAppend(f.log, 1, f.last)
	op.followsRotation = true
	op.needsEarlier = len(f.unsynced) > 0
	f.last = op
	return op
}

// send writes one whole record.
func (f *openFile) send(op *appendOp) error {
	return f.write(vfs.Write{Data: op.records[0], Append: true}, op)
}

// write makes one write, which completes some appends or none.
func (f *openFile) write(w vfs.Write, completed ...*appendOp) error {
	c := f.client
	f.unsynced = append(f.unsynced, completed...)
	w.Sync = c.Pipelined && !f.pipelined
	when, err := f.call(fmt.Sprint("write ", completed, " in ", len(w.Data), " bytes to"), func(ctx context.Context) error {
		if !c.Pipelined && f.handle.CanStartWrite(w) && c.dice.oneIn(2) {
			return startWrite(f.handle, w)
		}
		return f.handle.Write(ctx, w)
	})
	if err != nil || !f.pipelined {
		f.finishUnsynced(when, err)
	}
	return err
}

// startWrite writes as the mount does, where the answer need not wait for the goroutine that started it.
func startWrite(handle vfs.Handle, w vfs.Write) error {
	done := make(chan error, 1)
	go handle.StartWrite(w, func() {}, func(err error) { done <- err })
	return <-done
}

func (f *openFile) close() { f.finishUnsynced(f.call("close the writer of", f.handle.Close)) }

func (f *openFile) finishUnsynced(when span, err error) {
	if err != nil && (f.pipelined || len(f.unsynced) > 1) {
		err = errcode.Unavailable // The error may belong to any one of the appends.
	}
	for _, op := range f.unsynced {
		op.finish(when, err)
	}
	f.unsynced = nil
}

// call is client.onLog for the handle. The log that it finds deleted may be a successor, so the log that was opened is only known to be closed.
func (f *openFile) call(what string, call func(context.Context) error) (span, error) {
	return f.client.onLog(what, f.log, func(ctx context.Context, _ *engine.Engine) error {
		err := call(ctx)
		if errors.Is(err, errcode.Deleted) {
			return errcode.Closed.New("%v", err)
		}
		return err
	})
}
