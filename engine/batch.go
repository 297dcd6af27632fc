package engine

import (
	"context"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/request"
	"github.com/tlogfs/tlogfs/tlog"
)

// BatchWindow is how many of one producer's batches may be under way at once.
const BatchWindow = request.Window

// Batch is records that are appended together or not at all, exactly as given, whatever the log's framing.
type Batch struct {
	// Runs hold the records, at most MaxBatchBytes by their EncodedBytes.
	Runs []tlog.Run
	// Verbatim keeps each run's time, node and user, for a copy of another log. Only the log's owner may.
	Verbatim bool
	// IfNext refuses the batch with NotAtEnd unless its first record would get this number.
	IfNext *uint64
	// Lock, if set, must still be held.
	Lock *Lock
	// Producer lets a client send the batch again, through any node, without it being appended twice.
	Producer Producer
}

// Producer identifies a batch among those of one client.
type Producer struct {
	ID       uint64 // random; 0 if the batch will not be sent again
	Sequence uint64 // rises from 1
	// After is the sequence of a batch that is still under way and must succeed first, or 0.
	After uint64
	// Retry says that the batch has been sent before.
	Retry bool
	// Since is a record number that the log had reached before the batch was first sent.
	Since uint64
}

// PendingBatch is a batch that has been sent.
type PendingBatch struct {
	submission
	ctx     context.Context
	finish  func(err error)
	refusal error
}

// AppendBatch appends a batch and returns the number of its first record.
func (w *Writer) AppendBatch(ctx context.Context, b Batch) (first uint64, err error) {
	return w.StartBatch(ctx, b).Wait()
}

// StartBatch copies and sends a batch without waiting for it. Wait must follow,
// for a producer's batches in the order they were started. Unlike Write, it
// does not follow a rotation: record numbers belong to one log.
func (w *Writer) StartBatch(ctx context.Context, b Batch) *PendingBatch {
	e := w.engine
	op, size, records, err := w.checkBatch(&b)
	if err != nil {
		return &PendingBatch{refusal: err}
	}
	ctx, cancel := e.timed(ctx)
	slot := 0
	if err = e.queuedBytes.waitFor(ctx, maxQueuedBytes); err == nil && b.Producer.ID == 0 {
		slot, err = e.slots.take(ctx, w.log)
	}
	if err != nil {
		cancel()
		return &PendingBatch{refusal: err}
	}
	header := e.header(w.log, slot)
	if p := b.Producer; p.ID != 0 {
		header = request.Header{Group: w.log, Producer: p.ID | request.ClientBit, Sequence: p.Sequence, After: p.After, Retry: p.Retry, Since: p.Since}
	}
	payload := request.Payload(&header, op, size)
	for _, run := range b.Runs {
		if !b.Verbatim {
			run.Node, run.UID = e.identity.Name, w.caller.UID
		}
		payload = tlog.AppendRun(payload, &run)
	}
	e.queuedBytes.add(int64(size))
	began := time.Now()
	pending := &PendingBatch{submission: submission{engine: e, group: w.log, payload: payload, uncertain: header.Retry}, ctx: ctx}
	pending.finish = func(err error) {
		cancel()
		e.queuedBytes.add(-int64(size))
		e.appended(w.log, false, began, records, size, err)
		if slot != 0 {
			e.slots.release(w.log, slot)
		}
	}
	pending.start(ctx)
	return pending
}

func (w *Writer) checkBatch(b *Batch) (op []byte, size int, records uint64, err error) {
	for i := range b.Runs {
		if b.Runs[i].Check() != nil {
			code := errcode.Invalid
			if len(b.Runs[i].Data) > tlog.MaxRecordBytes {
				code = errcode.TooLarge
			}
			return nil, 0, 0, code.New("a record may have %d bytes, and sizes must add up to the data", tlog.MaxRecordBytes)
		}
		size, records = size+b.Runs[i].EncodedBytes(), records+b.Runs[i].Count
	}
	switch {
	case records == 0:
		err = errcode.Invalid.New("the batch has no records")
	case size > MaxBatchBytes:
		err = errcode.TooLarge.New("a batch may have %d bytes, and this has %d", MaxBatchBytes, size)
	case b.Producer.ID != 0 && b.Producer.Sequence <= b.Producer.After:
		err = errcode.Invalid.New("a producer's sequence starts at 1 and rises")
	case b.Verbatim:
		err = w.opened.Attrs.RequireOwner(w.caller)
	}
	conditions := logstate.Conditions{Next: b.IfNext, KeepTimes: b.Verbatim}
	if b.Lock != nil {
		conditions.Holder = &b.Lock.holder
	}
	if conditions != (logstate.Conditions{}) {
		op = request.Marshal(logstate.Op{Append: &conditions})
	}
	return op, size + len(b.Runs)*len(w.engine.identity.Name), records, err
}

// Wait returns the number of the batch's first record. It must be called once.
// After Unavailable or Interrupted the batch may or may not be in the log; after any other error it is not.
func (p *PendingBatch) Wait() (first uint64, err error) {
	if p.refusal != nil {
		return 0, p.refusal
	}
	result, err := p.wait(p.ctx)
	p.finish(err)
	return result.Value, err
}
