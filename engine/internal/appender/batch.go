package appender

import (
	"context"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/locks"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/request"
	"github.com/tlogfs/tlogfs/engine/internal/router"
	"github.com/tlogfs/tlogfs/tlog"
)

// Batch is records that are appended together or not at all. Its fields are those of engine.Batch.
type Batch struct {
	Runs     []tlog.Run
	Verbatim bool
	IfNext   *uint64
	Lock     *locks.Lock
	Producer Producer
}

// Producer identifies a batch among those of one client. Its fields are those of engine.Producer.
type Producer struct {
	ID, Sequence, After uint64
	Retry               bool
	Since               uint64
}

// StartBatch copies and sends a batch, and does not wait for it. The caller must call wait once, and for
// the batches of one producer in the order they were started. It returns the number of the first record.
func (w *Writer) StartBatch(ctx context.Context, b Batch) (wait func() (first uint64, err error)) {
	p := &pendingBatch{writer: w}
	p.ctx, p.cancel = w.appender.Router.Timed(ctx)
	if err := p.start(&b); err != nil {
		p.cancel()
		return func() (uint64, error) { return 0, err }
	}
	return p.wait
}

type pendingBatch struct {
	writer      *Writer
	charged     *queue
	ctx         context.Context
	cancel      context.CancelFunc
	releaseSlot func() // nil if the batch has a producer of its own
	submission  router.Submission
	began       time.Time
	bytes       int
	records     uint64
}

func (p *pendingBatch) start(b *Batch) error {
	w, a := p.writer, p.writer.appender
	if err := p.check(b); err != nil {
		return err
	}
	w.mu.Lock()
	p.charged = w.queue
	w.mu.Unlock()
	if err := a.awaitRoom(p.ctx, p.charged); err != nil {
		return err
	}
	header, err := p.header(b.Producer)
	if err != nil {
		return err
	}
	conditions := logstate.Conditions{Next: b.IfNext, KeepTimes: b.Verbatim}
	if b.Lock != nil {
		conditions.Holder = b.Lock.Holder()
	}
	p.bytes += len(b.Runs) * len(a.NodeName)
	payload := request.Payload(&header, conditions.Encode(), p.bytes)
	for _, run := range b.Runs {
		if !b.Verbatim {
			run.Node, run.UID = a.NodeName, w.caller.UID
		}
		payload = tlog.AppendRun(payload, &run)
	}
	a.charge(p.charged, int64(p.bytes))
	p.began = time.Now()
	p.submission = a.Router.NewSubmission(&header, payload)
	p.submission.Start(p.ctx)
	return nil
}

// check also counts the batch's bytes and records.
func (p *pendingBatch) check(b *Batch) error {
	for i := range b.Runs {
		run := &b.Runs[i]
		if run.Check() != nil {
			code := errcode.Invalid
			if len(run.Data) > tlog.MaxRecordBytes {
				code = errcode.TooLarge
			}
			return code.New("a record may have %d bytes, and sizes must add up to the data", tlog.MaxRecordBytes)
		}
		p.bytes += run.EncodedBytes()
		p.records += run.Count
	}
	switch {
	case p.records == 0:
		return errcode.Invalid.New("the batch has no records")
	case p.bytes > MaxBatchBytes:
		return errcode.TooLarge.New("a batch may have %d bytes, and this has %d", MaxBatchBytes, p.bytes)
	case b.Producer.ID != 0 && b.Producer.Sequence <= b.Producer.After:
		return errcode.Invalid.New("a producer's sequence starts at 1 and rises")
	case b.Verbatim:
		return p.writer.opened.Attrs.RequireOwner(p.writer.caller)
	}
	return nil
}

func (p *pendingBatch) header(producer Producer) (header request.Header, err error) {
	log := p.writer.Log()
	if producer.ID == 0 {
		header, p.releaseSlot, err = p.writer.appender.Router.ConcurrentHeader(p.ctx, log)
		return header, err
	}
	return request.Header{
		Group: log, Producer: producer.ID | request.ClientBit,
		Sequence: producer.Sequence, After: producer.After, Retry: producer.Retry, Since: producer.Since,
	}, nil
}

func (p *pendingBatch) wait() (first uint64, err error) {
	a := p.writer.appender
	result, err := p.submission.Wait(p.ctx)
	p.cancel()
	a.charge(p.charged, -int64(p.bytes))
	a.report(p.writer.Log(), false, p.began, p.records, p.bytes, err)
	if p.releaseSlot != nil {
		p.releaseSlot()
	}
	return result.Value, err
}
