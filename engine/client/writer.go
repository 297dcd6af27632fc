package client

import (
	"context"
	"encoding/binary"
	"sync"

	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog/notify"
)

const (
	// A batch takes no more records once it is this large.
	fullBatchBytes = 512 << 10
	// maxQueuedBytes and maxQueuedBatches bound what a writer holds, sent or not.
	maxQueuedBytes   = 8 << 20
	maxQueuedBatches = 1024
	// runOverheadBytes is an upper bound on the overhead that a node counts for each run of a batch.
	runOverheadBytes = 100
)

// WriterOptions say how a log is opened for writing.
type WriterOptions struct {
	// Create makes the log if there is none.
	Create bool
	// Lock fences the writer: once it is lost, appends fail with LockLost.
	Lock *Lock
}

// Writer appends to a log. It is safe for concurrent use, and records from all
// goroutines share batches, of which several are in flight at once.
//
// Each record is appended exactly once and in order, through any failover. When
// a batch fails, so does all that is queued behind it, so the log never has a
// gap. After Unavailable or Interrupted the records may or may not be in the
// log; after any other error they are not.
//
// A writer that was opened by path, with no lock, follows its log through
// rotations. While it is connected the log cannot be deleted.
type Writer struct {
	sender  *sender
	wake    notify.Signal // tells the sender that there may be something to send
	stopped chan struct{} // closed when the sender has ended
	abort   context.CancelFunc

	mu          sync.Mutex
	queue       []*batch // unacknowledged, oldest first
	queuedBytes int
	sent        int   // how many of them are in flight on the current stream
	failure     error // the first error of records given to Send, until Flush reports it
	closed      bool
}

// batch is records that are appended together or not at all.
type batch struct {
	request pb.AppendRequest
	run     *Run // if the writer has copied the records into a run of its own
	bytes   int
	sealed  bool // the batch takes no more records
	async   bool // it holds records from Send, whose caller does not wait for the result

	done  chan struct{}
	first uint64
	err   error
}

var runPool = sync.Pool{New: func() any { return new(Run) }}

// OpenWriter opens a log for appending. The context bounds only the opening.
func (f File) OpenWriter(ctx context.Context, options WriterOptions) (*Writer, error) {
	w := &Writer{wake: notify.NewSignal(), stopped: make(chan struct{})}
	var running context.Context
	running, w.abort = context.WithCancel(f.client.ctx)
	w.sender = &sender{writer: w, ctx: running, file: f, lock: options.Lock, retry: f.client.newRetrier()}
	stop := context.AfterFunc(ctx, w.abort)
	err := w.sender.open(options.Create)
	if !stop() {
		err = interrupted(ctx)
	}
	if err != nil {
		w.abort()
		return nil, err
	}
	go w.sender.run()
	return w, nil
}

// Append appends records atomically, and returns the number of the first once a majority of the replicas has
// them on disk. It copies the records, so the caller may reuse their memory.
func (w *Writer) Append(ctx context.Context, records ...[]byte) (first uint64, err error) {
	return w.append(ctx, records, nil)
}

// AppendIf is Append, but fails with NotAtEnd unless the first record would get the number next.
func (w *Writer) AppendIf(ctx context.Context, next uint64, records ...[]byte) error {
	_, err := w.append(ctx, records, &next)
	return err
}

func (w *Writer) append(ctx context.Context, records [][]byte, ifNext *uint64) (uint64, error) {
	b, place, err := w.add(ctx, records, ifNext, false)
	if err == nil {
		err = b.wait(ctx)
	}
	if err != nil {
		return 0, err
	}
	return b.first + place, nil
}

// Send queues records to be appended atomically, and waits only if the queue is full. It copies the records,
// so the caller may reuse their memory. Once a queued record has failed, every call fails until Flush has
// reported the error.
func (w *Writer) Send(ctx context.Context, records ...[]byte) error {
	_, _, err := w.add(ctx, records, nil, true)
	return err
}

func (w *Writer) add(ctx context.Context, records [][]byte, ifNext *uint64, async bool) (b *batch, place uint64, err error) {
	size := 0
	for _, record := range records {
		if len(record) > pb.MaxRecordBytes {
			return nil, 0, errcode.TooLarge.New("a record may have %d bytes, and this has %d", pb.MaxRecordBytes, len(record))
		}
		size += len(record) + varintBytes(len(record))
	}
	if err := w.lockWithRoom(ctx, size); err != nil {
		return nil, 0, err
	}
	defer w.mu.Unlock()
	if n := len(w.queue); n > 0 && !w.queue[n-1].sealed && ifNext == nil && w.queue[n-1].bytes+size <= fullBatchBytes {
		b = w.queue[n-1]
	} else {
		b = &batch{run: runPool.Get().(*Run), sealed: ifNext != nil}
		b.request.Runs = []*Run{b.run}
		b.request.IfNext = ifNext
		w.enqueue(b)
	}
	place = b.run.Count
	for _, record := range records {
		b.run.Add(record)
	}
	b.bytes += size
	b.async = b.async || async
	w.queuedBytes += size
	return b, place, nil
}

func varintBytes(n int) int {
	var buffer [binary.MaxVarintLen64]byte
	return binary.PutUvarint(buffer[:], uint64(n))
}

// SendCopy is Send for consecutive runs that were read from another log. The records keep their times, nodes
// and users, and are refused with NotAtEnd unless they would keep their numbers too. Only the log's owner may
// call it. The writer takes ownership of the runs.
func (w *Writer) SendCopy(ctx context.Context, runs []*Run) error {
	for len(runs) > 0 {
		n, size := 0, 0
		for ; n < len(runs) && (n == 0 || size+runBytes(runs[n]) <= pb.MaxBatchBytes/2); n++ {
			size += runBytes(runs[n])
		}
		if err := w.lockWithRoom(ctx, size); err != nil {
			return err
		}
		b := &batch{bytes: size, sealed: true, async: true}
		b.request.Runs = runs[:n]
		b.request.Verbatim = true
		b.request.IfNext = new(runs[0].First)
		w.enqueue(b)
		w.mu.Unlock()
		runs = runs[n:]
	}
	return nil
}

func runBytes(r *Run) int { return len(r.Sizes) + len(r.Data) + len(r.Node) + runOverheadBytes }

// lockWithRoom waits until the queue has room for size bytes. If it returns nil, the caller holds w.mu.
func (w *Writer) lockWithRoom(ctx context.Context, size int) (err error) {
	switch {
	case size == 0:
		return errcode.Invalid.New("there are no records to append")
	case size > pb.MaxBatchBytes-runOverheadBytes:
		return errcode.TooLarge.New("a batch may have %d bytes, and this has %d", pb.MaxBatchBytes-runOverheadBytes, size)
	}
	for ctx.Err() == nil {
		w.mu.Lock()
		err = w.failure
		if w.closed {
			err = errcode.Invalid.New("the writer is closed")
		}
		if err != nil {
			w.mu.Unlock()
			return err
		}
		if w.queuedBytes+size <= maxQueuedBytes && len(w.queue) < maxQueuedBatches {
			return nil
		}
		oldest := w.queue[0]
		w.mu.Unlock()
		_ = oldest.wait(ctx) // the batch's own caller gets its error
	}
	return interrupted(ctx)
}

func (w *Writer) enqueue(b *batch) {
	if n := len(w.queue); n > 0 {
		w.queue[n-1].sealed = true
	}
	b.done = make(chan struct{})
	w.queue = append(w.queue, b)
	w.queuedBytes += b.bytes
	w.wake.Raise()
}

func (b *batch) wait(ctx context.Context) error {
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return interrupted(ctx)
	}
}

// finishOldest removes the oldest batch from the queue and reports its result. The caller holds w.mu.
func (w *Writer) finishOldest(first uint64, err error) {
	b := w.queue[0]
	w.queue[0] = nil
	w.queue = w.queue[1:]
	w.queuedBytes -= b.bytes
	b.first, b.err = first, err
	if b.async && w.failure == nil {
		w.failure = err
	}
	if b.run != nil {
		b.run.Count = 0
		b.run.Sizes = b.run.Sizes[:0]
		b.run.Data = b.run.Data[:0]
		runPool.Put(b.run)
	}
	close(b.done)
}

// Flush waits for all that has been queued, and reports the first failure among
// the records given to Send since the last Flush. The writer then works again.
func (w *Writer) Flush(ctx context.Context) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if n := len(w.queue); n > 0 {
		last := w.queue[n-1]
		last.sealed = true
		w.wake.Raise()
		w.mu.Unlock()
		select {
		case <-last.done:
			w.mu.Lock()
		case <-ctx.Done():
			w.mu.Lock()
			return interrupted(ctx)
		}
	}
	err := w.failure
	w.failure = nil
	return err
}

// Close flushes and releases the writer. It does not close the log. If ctx ends first, queued records are
// abandoned.
func (w *Writer) Close(ctx context.Context) error {
	defer w.abort()
	w.mu.Lock()
	w.closed = true
	w.wake.Raise()
	w.mu.Unlock()
	err := w.Flush(ctx)
	select {
	case <-w.stopped:
	case <-ctx.Done():
	}
	return err
}
