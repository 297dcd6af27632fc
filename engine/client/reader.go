package client

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// View is a range of a log and a way to read it. The zero View is all that is kept.
type View struct {
	// At most one of these says where to start.
	Record  *uint64
	Offset  *uint64 // the record that holds this byte, counted since the log began
	Since   time.Time
	Pointer string
	End     bool

	Before *uint64   // stop before this record
	Until  time.Time // stop before the first record committed at or after this

	// Follow waits at the end for more, until the log closes.
	Follow bool
	// Local reads what one node holds, with no quorum. It may be behind.
	Local bool
}

func (v View) request(f File) (*pb.ReadRequest, error) {
	r := &pb.ReadRequest{Path: f.path, Id: f.id, Before: v.Before, Follow: v.Follow, Local: v.Local, Packed: true}
	starts := 0
	if v.Record != nil {
		r.Start, starts = &pb.ReadRequest_Record{Record: *v.Record}, starts+1
	}
	if v.Offset != nil {
		r.Start, starts = &pb.ReadRequest_Offset{Offset: *v.Offset}, starts+1
	}
	if !v.Since.IsZero() {
		r.Start, starts = &pb.ReadRequest_Since{Since: v.Since.UTC().Format(time.RFC3339Nano)}, starts+1
	}
	if v.Pointer != "" {
		r.Start, starts = &pb.ReadRequest_Pointer{Pointer: pb.Escape(v.Pointer)}, starts+1
	}
	if v.End {
		r.Start, starts = &pb.ReadRequest_End{End: true}, starts+1
	}
	if !v.Until.IsZero() {
		r.Until = v.Until.UTC().Format(time.RFC3339Nano)
	}
	if starts > 1 {
		return nil, errcode.Invalid.New("a view takes only one of record, offset, since, pointer and end")
	}
	return r, nil
}

// Record is one record and what the log knows about it.
type Record struct {
	Number uint64
	Offset uint64 // bytes before it since the log began
	Time   time.Time
	Node   string
	UID    uint32
	Data   []byte
}

// Run is consecutive records that share a commit time and a writer, packed.
type Run = pb.Run

// Reader reads one log in order, and carries on through another node if its own
// fails. While it is connected, retention keeps what it has yet to be sent.
// It is not safe for concurrent use.
type Reader struct {
	ctx     context.Context
	trial   trial
	request *pb.ReadRequest // what is left to read
	stream  pb.Tlogfs_ReadClient
	cancel  context.CancelFunc
	runs    []*Run
	next    uint64
	err     error
}

// Read opens a view. The reader works until ctx ends or it is closed.
func (f File) Read(ctx context.Context, view View) (*Reader, error) {
	request, err := view.request(f)
	if err != nil {
		return nil, err
	}
	r := &Reader{ctx: ctx, trial: f.client.newTrial(), request: request}
	if err := r.open(); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *Reader) open() error {
	for {
		ctx, cancel := context.WithCancel(r.ctx)
		watchdog := time.AfterFunc(r.trial.patience(), cancel)
		var opened *pb.ReadResponse
		stream, err := r.trial.node.rpc.Read(ctx, r.request)
		if err == nil {
			opened, err = stream.Recv()
		}
		if watchdog.Stop(); err == nil {
			r.stream, r.cancel = stream, cancel
			r.pin(opened)
			return nil
		}
		cancel()
		if err := r.trial.failed(r.ctx, err); err != nil {
			return err
		}
	}
}

// pin fixes what could mean something else on a second opening.
func (r *Reader) pin(opened *pb.ReadResponse) {
	r.request.Path, r.request.Id, r.next = "", opened.Id, opened.Next
	switch r.request.Start.(type) {
	case nil, *pb.ReadRequest_Pointer, *pb.ReadRequest_End:
		r.request.Start = &pb.ReadRequest_Record{Record: opened.Next}
	}
}

// ID is the id of the log.
func (r *Reader) ID() uint64 { return r.request.Id }

// Position is the number of the next record.
func (r *Reader) Position() uint64 {
	if len(r.runs) > 0 {
		return r.runs[0].First
	}
	return r.next
}

func (r *Reader) fill() error {
	for reopened := (time.Time{}); len(r.runs) == 0 && r.err == nil; {
		response, err := r.stream.Recv()
		switch {
		case err == nil:
			r.runs, r.next = response.Runs, response.Next
			r.request.Start = &pb.ReadRequest_Record{Record: r.next}
		case errors.Is(err, io.EOF):
			r.err = io.EOF
		default:
			// Waiting for records is no failure, but failing again at once is the same one.
			if r.cancel(); time.Since(reopened) > time.Second && (reopened.IsZero() || r.request.Follow) {
				r.trial.progressed()
			}
			if r.err = r.trial.failed(r.ctx, err); r.err == nil {
				r.err, reopened = r.open(), time.Now()
			}
		}
	}
	if len(r.runs) > 0 {
		return nil
	}
	return r.err
}

// Next returns the next record, or io.EOF at the end of the view. Its data is the caller's to keep.
func (r *Reader) Next() (Record, error) {
	if err := r.fill(); err != nil {
		return Record{}, err
	}
	run := r.runs[0]
	record := Record{Number: run.First, Offset: run.Offset, Time: time.Unix(0, run.TimeUnixNano), Node: run.Node, UID: run.Uid}
	var ok bool
	if record.Data, ok = run.Pop(); !ok {
		r.runs, r.err = nil, errcode.Damaged.New("the node sent malformed records")
		return Record{}, r.err
	}
	if run.Count == 0 {
		r.runs = r.runs[1:]
	}
	return record, nil
}

// NextRuns is Next for all the records that are at hand, up to about a megabyte.
func (r *Reader) NextRuns() ([]*Run, error) {
	err := r.fill()
	runs := r.runs
	r.runs = nil
	return runs, err
}

// Close releases the reader's hold on the log.
func (r *Reader) Close() {
	r.cancel()
	r.runs, r.err = nil, errcode.Invalid.New("the reader is closed")
}
