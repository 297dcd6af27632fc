package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/view/start"
)

// View is a range of a log and a way to read it. The zero View is every retained record.
type View struct {
	// At most one of these says where to start.
	Record  *uint64
	Offset  *uint64 // the record that holds this byte, counted since the log began
	Since   time.Time
	Pointer string
	End     bool

	Before *uint64   // stop before this record
	Until  time.Time // stop before the first record committed at or after this

	// Series reads the log's predecessors first and, with Follow, goes on through its rotations. Pointer implies it.
	Series bool
	// Follow waits at the end for more, until the log closes.
	Follow bool
	// Local reads one node's replica without a quorum, so it may miss the newest records.
	Local bool
}

func (v View) request(f File) (*pb.ReadRequest, error) {
	r := &pb.ReadRequest{Path: f.path, Id: f.id, Before: v.Before, Series: v.Series || v.Pointer != "", Follow: v.Follow, Local: v.Local, Packed: true}
	if v.Record != nil {
		r.Start = &pb.ReadRequest_Record{Record: *v.Record}
	}
	if v.Offset != nil {
		r.Start = &pb.ReadRequest_Offset{Offset: *v.Offset}
	}
	if !v.Since.IsZero() {
		r.Start = &pb.ReadRequest_Since{Since: v.Since.UTC().Format(time.RFC3339Nano)}
	}
	if v.Pointer != "" {
		r.Start = &pb.ReadRequest_Pointer{Pointer: pb.Escape(v.Pointer)}
	}
	if v.End {
		r.Start = &pb.ReadRequest_End{End: true}
	}
	if !v.Until.IsZero() {
		r.Until = v.Until.UTC().Format(time.RFC3339Nano)
	}
	return r, start.Check(v.Record != nil, v.Offset != nil, !v.Since.IsZero(), v.Pointer != "", v.End)
}

// Record is one record and what the log knows about it.
type Record struct {
	Number uint64
	Offset uint64 // bytes before it since its own log began
	Time   time.Time
	Node   string
	UID    uint32
	Data   []byte
}

// Run is consecutive records that share a commit time and a writer, packed.
type Run = pb.Run

// Reader reads a log or a series in order, and resumes on another node if its node fails. While it is connected,
// retention keeps the records that have not been sent to it yet. It is not safe for concurrent use.
type Reader struct {
	ctx         context.Context
	retry       retrier
	request     *pb.ReadRequest // what is left to read
	stream      pb.Tlogfs_ReadClient
	cancel      context.CancelFunc
	runs        []*Run
	next        uint64
	log, series uint64
	err         error
}

// Read opens a view. The reader works until ctx ends or it is closed.
func (f File) Read(ctx context.Context, view View) (*Reader, error) {
	request, err := view.request(f)
	if err != nil {
		return nil, err
	}
	r := &Reader{ctx: ctx, retry: f.client.newRetrier(), request: request}
	if err := r.open(); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *Reader) open() error {
	for {
		ctx, cancel := context.WithCancel(r.ctx)
		watchdog := time.AfterFunc(r.retry.timeout(), cancel)
		var opened *pb.ReadResponse
		stream, err := r.retry.node.rpc.Read(ctx, r.request)
		if err == nil {
			opened, err = stream.Recv()
		}
		watchdog.Stop()
		if err == nil {
			r.stream, r.cancel = stream, cancel
			r.pin(opened)
			return nil
		}
		cancel()
		if err := r.retry.failed(r.ctx, err); err != nil {
			return err
		}
	}
}

// pin replaces the request's path and relative start with the log id and record number that they resolved to,
// so that a reconnection reads the same records.
func (r *Reader) pin(opened *pb.ReadResponse) {
	r.request.Path, r.request.Id = "", opened.Id
	r.log, r.series = cmp.Or(r.log, opened.Id), opened.Series
	r.next = opened.Next
	switch r.request.Start.(type) {
	case nil, *pb.ReadRequest_Pointer, *pb.ReadRequest_End:
		r.resumeAt(opened.Next)
	case *pb.ReadRequest_Offset: // The offset is one in this log.
	default:
		r.followSeries()
	}
}

func (r *Reader) resumeAt(record uint64) {
	r.request.Start = &pb.ReadRequest_Record{Record: record}
	r.followSeries()
}

// followSeries makes a reader that follows a series reconnect to that, because the log that it opened may be deleted meanwhile.
func (r *Reader) followSeries() {
	if r.request.Series && r.request.Follow && r.series != 0 {
		r.request.Id = r.series
	}
}

// ID is the id of the log that was opened.
func (r *Reader) ID() uint64 { return r.log }

// Position is the number of the next record.
func (r *Reader) Position() uint64 {
	if len(r.runs) > 0 {
		return r.runs[0].First
	}
	return r.next
}

func (r *Reader) fill() error {
	var reopened time.Time
	for len(r.runs) == 0 && r.err == nil {
		response, err := r.stream.Recv()
		switch {
		case err == nil:
			r.runs, r.next = response.Runs, response.Next
			r.resumeAt(r.next)
		case errors.Is(err, io.EOF):
			r.err = io.EOF
		default:
			r.cancel()
			// Time spent waiting for records does not count towards the timeout. A stream that fails again
			// within a second of reopening continues the same series of retries.
			if time.Since(reopened) > time.Second && (reopened.IsZero() || r.request.Follow) {
				r.retry.progressed()
			}
			r.err = r.retry.failed(r.ctx, err)
			if r.err == nil {
				r.err = r.open()
				reopened = time.Now()
			}
		}
	}
	if len(r.runs) > 0 {
		return nil
	}
	return r.err
}

// Next returns the next record, or io.EOF at the end of the view. The caller may keep the record's data.
func (r *Reader) Next() (Record, error) {
	if err := r.fill(); err != nil {
		return Record{}, err
	}
	run := r.runs[0]
	record := Record{Number: run.First, Offset: run.Offset, Time: time.Unix(0, run.TimeUnixNano), Node: run.Node, UID: run.Uid}
	var ok bool
	if record.Data, ok = run.Pop(); !ok {
		r.runs = nil
		r.err = errcode.Damaged.New("the node sent malformed records")
		return Record{}, r.err
	}
	if run.Count == 0 {
		r.runs = r.runs[1:]
	}
	return record, nil
}

// NextRuns is like Next, but returns all the records that have arrived, up to about a megabyte.
func (r *Reader) NextRuns() ([]*Run, error) {
	err := r.fill()
	runs := r.runs
	r.runs = nil
	return runs, err
}

// Close releases the reader's hold on the log.
func (r *Reader) Close() {
	r.cancel()
	r.runs = nil
	r.err = errcode.Invalid.New("the reader is closed")
}
