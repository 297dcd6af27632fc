package engine

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/internal/appender"
	"github.com/tlogfs/tlogfs/engine/internal/request"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// MaxBatchBytes bounds the records of a Batch, as their runs' EncodedBytes count them. It is 4 MiB.
	MaxBatchBytes = appender.MaxBatchBytes
	// BatchWindow is how many batches of one Producer may be in flight at once.
	BatchWindow = request.Window
)

// Writer appends to a log, which meanwhile cannot be deleted unless it is renamed first.
// It is safe for concurrent use, and concurrent appends share their syncs.
type Writer struct {
	writer *appender.Writer
	file   *File
}

// WriterOptions say how a log is opened for writing.
type WriterOptions struct {
	// Resume opens the log even if it has closed, so that a Producer can learn what became of its batches.
	Resume bool
}

// OpenWriter opens a log for appending.
func (f *File) OpenWriter(ctx context.Context, options WriterOptions) (*Writer, error) {
	w, err := f.session.node.Appender.Open(ctx, f.session.caller, f.ID, appender.Options{Resume: options.Resume})
	if err != nil {
		return nil, err
	}
	return &Writer{w, f}, nil
}

// Opened describes the log as it was when it was opened.
func (w *Writer) Opened() Info { return w.writer.Opened().Describe(w.file.Entry) }

// Append appends up to 1 MiB as write(2) does on a mount: as one record or as the log's framing says, and to the log that
// has taken its name if it has been rotated or deleted. When it returns nil the bytes are on a majority of the replicas, unless the log is pipelined.
func (w *Writer) Append(ctx context.Context, data []byte) error {
	return w.writer.Write(ctx, appender.Write{Data: data, UID: w.file.session.UID()})
}

// Sync makes an unfinished line a record, waits for the appends to a pipelined log, and returns the first failure among them.
func (w *Writer) Sync(ctx context.Context) error { return w.writer.Sync(ctx) }

// Close is Sync, and then releases the writer. The log stays open.
func (w *Writer) Close(ctx context.Context) error { return w.writer.Close(ctx) }

// Batch is records that are appended together or not at all, exactly as given, whatever the log's settings.
type Batch struct {
	Runs []tlog.Run
	// Verbatim keeps each run's time, node and user, for a copy of another log. Only the log's owner may set it.
	Verbatim bool
	// IfNext refuses the batch with NotAtEnd unless its first record would get this number.
	IfNext *uint64
	// Lock, if set, must still be held. A zero Lock never is.
	Lock *Lock
	// Producer lets a client send the batch again, through any node, without it being appended twice.
	Producer Producer
}

// NewBatch returns a batch with a copy of some records.
func NewBatch(records ...[]byte) Batch {
	var run tlog.Run
	for _, record := range records {
		run.Add(record)
	}
	return Batch{Runs: []tlog.Run{run}}
}

// Producer identifies a batch among those of one client.
type Producer struct {
	// ID is random. It is 0 if the batch will not be sent again.
	ID uint64
	// Sequence rises from 1.
	Sequence uint64
	// After is the sequence of a batch that is still in flight and must succeed first, or 0.
	After uint64
	// Retry says that the batch has been sent before.
	Retry bool
	// Since is a record number that the log had reached before the batch was first sent.
	Since uint64
}

// AppendBatch durably appends a batch and returns the number of its first record.
// It does not follow a rotation, because record numbers belong to one log.
func (w *Writer) AppendBatch(ctx context.Context, b Batch) (first uint64, err error) {
	return w.StartBatch(ctx, b).Wait()
}

// StartBatch is AppendBatch without the wait. It copies the batch.
func (w *Writer) StartBatch(ctx context.Context, b Batch) *PendingBatch {
	batch := appender.Batch{Runs: b.Runs, Verbatim: b.Verbatim, IfNext: b.IfNext, Producer: appender.Producer(b.Producer)}
	if b.Lock != nil {
		batch.Lock = b.Lock.lock
		if batch.Lock == nil {
			batch.Lock = w.file.session.node.Locks.New(w.file.ID, false)
		}
	}
	return &PendingBatch{w.writer.StartBatch(ctx, batch)}
}

// PendingBatch is a batch that has been sent.
type PendingBatch struct{ wait func() (uint64, error) }

// Wait returns the number of the batch's first record. It must be called
// once for each batch, and for those of one Producer in the order they were started.
func (p *PendingBatch) Wait() (first uint64, err error) { return p.wait() }
