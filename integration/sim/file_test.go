package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// nameWait is how long a writer whose log has been deleted waits for another to take its name.
const nameWait = time.Second

// openFile is a handle that a client writes through, as a program on a mount does.
// It follows its log through rotations and, if that is renamed and deleted, moves to the log that has the name it opened.
type openFile struct {
	client *client
	handle vfs.Handle
	*hold
	// pipelined says that a write which returns nil is acknowledged only by the close.
	pipelined bool
	unsynced  []*appendOp
	last      *appendOp
	failed    bool
}

// openFile opens a log under the name that it was last seen with, as the kernel does after a lookup.
// The handle may be that of another log, which has the name by now. It returns nil if the open failed.
func (c *client) openFile(log engine.ID, flags vfs.OpenFlags) *openFile {
	c = c.mounted()
	f := &openFile{client: c, hold: c.newHold(log, c.history.lastSeen(log)), pipelined: c.Pipelined && !c.dice.oneIn(4)}
	when, err := f.call(fmt.Sprint("open as ", f.seen.name), func(ctx context.Context) (err error) {
		f.handle, err = c.via.files().Open(ctx, root, vfs.Ref{ID: log}, f.seen.name.inTree(), flags)
		return err
	})
	if err != nil {
		if f.handle != nil {
			_ = f.handle.Close(c.via.ctx)
		}
		f.release(c.history.tick())
		return nil
	}
	opened := f.handle.Opened()
	if opened.ID != log {
		f.log = opened.ID
		f.seen.when = when
		c.history.sawEntry(opened.Entry, f.seen)
		c.history.usedNames(when, nameOp{kind: lookup, name: f.seen.name, log: f.log})
	}
	f.safe = span{when.done, never}
	c.history.sawState(f.log, when, opened)
	return f
}

func (c *client) openToAppend(log engine.ID) *openFile {
	return c.openFile(log, vfs.OpenFlags{Write: true, Append: true})
}

// newAppend makes the handle's next record.
func (f *openFile) newAppend() *appendOp {
	op := f.client.newAppend(f.log, 1, f.last)
	op.follower = f.hold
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
	began := time.Now()
	deleted := false
	when, err := f.call(fmt.Sprint("write ", completed, " in ", len(w.Data), " bytes to"), func(ctx context.Context) (err error) {
		if !c.Pipelined && f.handle.CanStartWrite(w) && c.dice.oneIn(2) {
			err = startWrite(f.handle, w)
		} else {
			err = f.handle.Write(ctx, w)
		}
		deleted = errors.Is(err, errcode.Deleted) && ctx.Err() == nil
		return err
	})
	if deleted && w.Append && !f.pipelined {
		f.checkDeleted(when, time.Since(began))
	}
	if err != nil || !f.pipelined {
		f.finishUnsynced(when, err)
	}
	f.failed = f.failed || err != nil
	return err
}

// checkDeleted judges an append that failed with Deleted. Unless its log was deleted under the name that it
// opened, that name must have been free, and the handle's first such append must have waited for it.
func (f *openFile) checkDeleted(when span, took time.Duration) {
	n := f.seen.name
	hasty := took < nameWait && !f.failed && (f.via.mount != nil || f.via.engine.Err() == nil) // A node that has stopped waits for nothing.
	f.client.history.checkLater(func(c checker) {
		deletedInPlace := func(r removal) bool { return r.target() == n && r.mayHaveHappened(span{f.held.call, when.done}) }
		if slices.ContainsFunc(c.removals, deletedInPlace) {
			return
		}
		c.usedNames(when, nameOp{kind: lookup, name: n})
		if hasty && c.vacated(n, when) == 0 {
			c.fail("impatient: a writer of %v gave up on the name after %v, at %v", n, took, when)
		}
	})
}

// startWrite writes as the mount does, where the answer need not wait for the goroutine that started it.
func startWrite(handle vfs.Handle, w vfs.Write) error {
	done := make(chan error, 1)
	go handle.StartWrite(w, func() {}, func(err error) { done <- err })
	return <-done
}

func (f *openFile) close() {
	when, err := f.call("close the writer of", f.handle.Close)
	f.safe.done = when.call
	f.release(when.done)
	f.finishUnsynced(when, err)
}

func (f *openFile) finishUnsynced(when span, err error) {
	if err != nil && (f.pipelined || len(f.unsynced) > 1) {
		err = errcode.Unavailable // The error may belong to any one of the appends.
	}
	for _, op := range f.unsynced {
		op.finish(when, err)
	}
	f.unsynced = nil
}

// call is client.onLog for the handle. The log that it finds deleted may be one that it has moved to, so the log that was opened is only known to be closed.
func (f *openFile) call(what string, call func(context.Context) error) (span, error) {
	return f.client.onLog(what, f.log, func(ctx context.Context, _ *engine.Engine) error {
		err := call(ctx)
		if errors.Is(err, errcode.Deleted) {
			return errcode.Closed.New("%v", err)
		}
		return err
	})
}
