package api

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

func openWriter(ctx context.Context, r *pb.AppendRequest) (*engine.Writer, error) {
	log, err := find(ctx, r, engine.FindOptions{})
	if r.Create && errors.Is(err, errcode.NotFound) {
		if log, err = create(ctx, &pb.CreateRequest{Path: r.Path}); errors.Is(err, errcode.Exists) {
			log, err = find(ctx, r, engine.FindOptions{})
		}
	}
	if err != nil {
		return nil, err
	}
	return log.OpenWriter(ctx, engine.WriterOptions{Resume: r.Resume || r.Producer.GetRetry()})
}

// started is a batch on its way, and then what became of it.
type started struct {
	pending  *engine.PendingBatch // nil once the outcome is known
	response *pb.AppendResponse
	err      error
}

func (s *service) start(ctx context.Context, w *engine.Writer, r *pb.AppendRequest) started {
	if r.Entries() > pb.MaxBatchEntries {
		return started{err: errcode.TooLarge.New("a batch may have %d entries; pack more records into runs", pb.MaxBatchEntries)}
	}
	runs := r.Runs
	if plain := len(r.Texts) + len(r.Records); plain > 0 {
		if len(runs) > 0 || len(r.Texts) > 0 && len(r.Records) > 0 || r.Verbatim {
			return started{err: errcode.Invalid.New("give only one of texts, records and runs; a verbatim batch has runs")}
		}
		runs = []*pb.Run{{}}
		for _, text := range r.Texts {
			runs[0].Add([]byte(text))
		}
		for _, record := range r.Records {
			runs[0].Add(record)
		}
	}
	p := r.Producer
	batch := engine.Batch{
		Runs: each(runs, UnpackRun), Verbatim: r.Verbatim, IfNext: r.IfNext, Lock: s.lockFor(ctx, w.Opened().ID, r.Lock),
		Producer: engine.Producer{ID: p.GetId(), Sequence: p.GetSequence(), After: p.GetAfter(), Retry: p.GetRetry(), Since: p.GetSince()},
	}
	response := &pb.AppendResponse{Id: uint64(w.Opened().ID)}
	for _, run := range runs {
		response.Next += run.Count
	}
	return started{pending: w.StartBatch(ctx, batch), response: response}
}

func (b started) wait() started {
	if b.pending != nil {
		first, err := b.pending.Wait()
		b.pending, b.err = nil, err
		b.response.First = &first
		b.response.Next += first
	}
	return b
}

func (s *service) Append(ctx context.Context, r *pb.AppendRequest) (*pb.AppendResponse, error) {
	w, err := openWriter(ctx, r)
	if err != nil {
		return nil, err
	}
	defer w.Close(ctx) // Batches leave it nothing to flush.
	outcome := s.start(ctx, w, r).wait()
	return outcome.response, outcome.err
}

// production is one Produce call. Its batches pass three goroutines, which
// start, await and answer them, so that a client that stops reading its answers
// keeps none of the node's budget for records.
type production struct {
	service *service
	writer  *engine.Writer
	// window has a token for each batch that has not been answered, so the other channels never fill.
	window           chan struct{}
	begun, completed chan started

	mu      sync.Mutex // orders starting a batch and closing begun
	stopped bool
}

func (s *service) Produce(stream pb.Tlogfs_ProduceServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	first, err := stream.Recv()
	if err != nil {
		return ignoreEOF(err)
	}
	w, err := openWriter(ctx, first)
	if err != nil {
		return err
	}
	defer w.Close(ctx)
	if first.Entries() == 0 {
		if err := stream.Send(&pb.AppendResponse{Id: uint64(w.Opened().ID), Next: w.Opened().Next.Record}); err != nil {
			return err
		}
		first = nil
	}
	const n = engine.BatchWindow
	p := &production{service: s, writer: w, window: make(chan struct{}, n), begun: make(chan started, n), completed: make(chan started, n)}
	go p.receive(ctx, stream, first)
	go func() {
		defer close(p.completed)
		for batch := range p.begun {
			p.completed <- batch.wait()
		}
	}()
	for batch := range p.completed {
		if err != nil {
			continue
		}
		if err = batch.err; err == nil {
			err = stream.Send(batch.response)
		}
		<-p.window
		if err != nil {
			cancel()
			p.stop()
		}
	}
	return err
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// receive starts each batch as it arrives. It may outlast the call, as only the call's end interrupts Recv.
func (p *production) receive(ctx context.Context, stream pb.Tlogfs_ProduceServer, request *pb.AppendRequest) {
	defer p.stop()
	for ; ; request = nil {
		select {
		case p.window <- struct{}{}:
		case <-ctx.Done():
			return
		}
		var err error
		if request == nil {
			request, err = stream.Recv()
		}
		// gRPC has itself ended the call if the error is any but the end of the client's stream.
		if err != nil || !p.start(ctx, request) {
			return
		}
	}
}

// start reports whether more batches may follow.
func (p *production) start(ctx context.Context, request *pb.AppendRequest) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return false
	}
	batch := p.service.start(ctx, p.writer, request)
	if request.Producer.GetId() == 0 { // Without a producer, only waiting keeps the next batch behind this one.
		batch = batch.wait()
	}
	p.begun <- batch
	return batch.err == nil
}

func (p *production) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.stopped {
		p.stopped = true
		close(p.begun)
	}
}
