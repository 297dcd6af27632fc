package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// openWriter returns nil if the log could not be opened.
func (c *client) openWriter(log engine.ID, options engine.WriterOptions) (w *engine.Writer) {
	when, err := c.onFile("open to write", log, func(ctx context.Context, f *engine.File) (err error) {
		w, err = f.OpenWriter(ctx, options)
		return err
	})
	if err == nil {
		c.history.sawState(log, when, new(w.Opened()))
		return w
	}
	if w != nil {
		_ = w.Close(c.via.ctx)
	}
	return nil
}

// openHandle opens a log as a mount does. It returns nil if that failed.
func (c *client) openHandle(log engine.ID, flags vfs.OpenFlags) (h vfs.Handle) {
	when, err := c.onLog("open", log, func(ctx context.Context, e *engine.Engine) (err error) {
		h, err = e.FileSystem().Open(ctx, root, vfs.Ref{ID: log}, meta.Name{}, flags)
		return err
	})
	if err == nil {
		c.history.sawState(log, when, h.Opened())
		return h
	}
	if h != nil {
		_ = h.Close(c.via.ctx)
	}
	return nil
}

// newAppend makes records of which some are too large for the journal.
func (c *client) newAppend(log engine.ID, count int, earlier *appendOp) *appendOp {
	sizes := make([]int, count)
	for i := range sizes {
		sizes[i] = c.dice.IntN(pick(c.dice, 30, 30, 300, 300, 300, 300, 300, 6000))
	}
	return c.history.newAppend(log, sizes, earlier)
}

func (c *client) pause() {
	time.Sleep(c.dice.duration(0, time.Duration(pick(c.dice, 1, 10, 60))*time.Millisecond))
}

// write appends through one handle, and carries on after errors.
func (c *client) write(log engine.ID) {
	f := c.openToAppend(log)
	if f == nil {
		return
	}
	defer f.close()
	for range 1 + c.dice.IntN(8) {
		_ = f.send(f.newAppend())
		c.pause()
	}
}

// writeAtEnd writes at offsets, as cp does.
func (c *client) writeAtEnd(log engine.ID) {
	w := c.openHandle(log, vfs.OpenFlags{Write: true})
	if w == nil {
		return
	}
	defer w.Close(c.via.ctx)
	var last *appendOp
	offset := w.Opened().Next.Offset
	for range 1 + c.dice.IntN(4) {
		op := c.newAppend(log, 1, last)
		op.wantOffset = new(offset)
		last = op
		when, err := c.onLog(fmt.Sprint("write ", op, " at ", offset, " of"), log, func(ctx context.Context, _ *engine.Engine) error {
			return w.Write(ctx, vfs.Write{Data: op.records[0], Offset: offset, Sync: true})
		})
		op.finish(when, err)
		if err == nil {
			offset += uint64(len(op.records[0]))
		}
		c.pause()
	}
}

func (op *appendOp) batch() engine.Batch {
	batch := engine.NewBatch(op.records...)
	batch.IfNext = op.wantRecord
	return batch
}

// await waits for a batch, and records its fate.
func (c *client) await(op *appendOp, pending *engine.PendingBatch) error {
	var first uint64
	when, err := c.onLog(fmt.Sprint("append batch ", op, " to"), op.log, func(context.Context, *engine.Engine) (err error) {
		first, err = pending.Wait()
		return err
	})
	op.finish(when, err)
	if err == nil {
		op.told = &first
	}
	return err
}

func (c *client) appendBatch(log engine.ID) { _ = c.tryBatch(log, c.dice.oneIn(2)) }

func (c *client) tryBatch(log engine.ID, conditional bool) error {
	w := c.openWriter(log, engine.WriterOptions{})
	if w == nil {
		return errcode.Unavailable.New("cannot open log %d", log)
	}
	defer w.Close(c.via.ctx)
	op := c.newAppend(log, 1+c.dice.IntN(3), nil)
	if conditional {
		op.wantRecord = new(w.Opened().Next.Record)
	}
	return c.await(op, w.StartBatch(c.via.ctx, op.batch()))
}

// produce is an API client: it has a window of batches under way, and sends the uncertain ones again through another node.
func (c *client) produce(log engine.ID) {
	producer := engine.Producer{ID: 1 + c.dice.Uint64N(1<<62)}
	var ops []*appendOp
	var last *appendOp
	for range 2 + c.dice.IntN(engine.BatchWindow-1) {
		last = c.newAppend(log, 1+c.dice.IntN(2), last)
		last.needsEarlier = len(ops) > 0
		ops = append(ops, last)
	}
	acked := 0
	for tries := 0; acked < len(ops) && tries < 3; tries++ {
		c.move()
		w := c.openWriter(log, engine.WriterOptions{Resume: producer.Retry})
		if w == nil {
			continue
		}
		var pending []*engine.PendingBatch
		for i := acked; i < len(ops); i++ {
			batch := ops[i].batch()
			producer.Sequence, producer.After = uint64(i+1), uint64(i)
			batch.Producer = producer
			pending = append(pending, w.StartBatch(c.via.ctx, batch))
		}
		var failure error
		for i, op := range ops[acked:] {
			failure = cmp.Or(failure, c.await(op, pending[i]))
			if failure == nil {
				acked++
			}
		}
		_ = w.Close(c.via.ctx)
		if !errcode.Uncertain(failure) && !errors.Is(failure, errcode.OutOfOrder) {
			return
		}
		producer.Retry = true
	}
}
