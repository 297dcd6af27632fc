package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// writer is the library's writer.
type writer struct {
	*engine.Writer
	client *client
	hold   *hold
}

// openWriter returns nil if the log could not be opened.
func (c *client) openWriter(log engine.ID, options engine.WriterOptions) *writer {
	w := &writer{client: c, hold: c.newHold(log, sighting{name: unknownName})}
	when, err := c.onFile("open to write", log, func(ctx context.Context, f *engine.File) (err error) {
		w.Writer, err = f.OpenWriter(ctx, options)
		return err
	})
	if err != nil {
		w.close()
		return nil
	}
	c.history.sawState(log, when, new(w.Opened()))
	return w
}

func (w *writer) close() {
	if w.Writer != nil {
		_ = w.Close(w.hold.via.ctx)
	}
	w.hold.held.done = w.client.history.tick()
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

// writeAtOffsets writes without O_APPEND, as cp does. Once it has written, or if the log was empty, it appends wherever the end is.
func (c *client) writeAtOffsets(log engine.ID) {
	f := c.openFile(log, vfs.OpenFlags{Write: true})
	if f == nil {
		return
	}
	defer f.close()
	opened := f.handle.Opened()
	offset := opened.Next.Offset
	continues := opened.First == opened.Next
	for range 1 + c.dice.IntN(5) {
		if c.dice.oneIn(5) {
			f.writeAstray()
		}
		op := f.newAppend()
		if !continues {
			op.wantEnd = new(opened.Next)
		}
		err := f.write(vfs.Write{Data: op.records[0], Offset: offset}, op)
		if continues && errors.Is(err, errcode.NotAtEnd) {
			c.fail("not appended: %v continued its handle's last write: %v", op, err)
		}
		if err == nil {
			offset += uint64(len(op.records[0]))
			continues = true
		} else if f.pipelined {
			return // The failure may be that of any earlier write.
		}
		c.pause()
	}
}

// writeAstray tries to overwrite the log or to leave a hole in it.
func (f *openFile) writeAstray() {
	c := f.client
	end := f.handle.Opened().Next.Offset
	offset := end + 1<<30
	if end > 0 && c.dice.oneIn(2) {
		offset = end - 1
	}
	op := c.newAppend(f.log, 1, nil) // Its fate stays refused, so the checker requires that no log has it.
	when, err := f.call(fmt.Sprint("write ", op, " at ", offset, " of"), func(ctx context.Context) error {
		return f.handle.Write(ctx, vfs.Write{Data: op.records[0], Offset: offset, Sync: true})
	})
	if err == nil {
		c.fail("misplaced: %v was taken at offset %d, and log %d had reached %d", op, offset, f.log, end)
	}
	f.failed = true
	if f.pipelined { // The write may have reported the failure of an earlier one.
		f.finishUnsynced(when, errcode.Unavailable)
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
	defer w.close()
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
		w.close()
		if !errcode.Uncertain(failure) && !errors.Is(failure, errcode.OutOfOrder) {
			return
		}
		producer.Retry = true
	}
}
