package client

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// sender is the goroutine that sends a Writer's batches to the cluster. It assigns their sequence numbers,
// keeps a stream open, and after a failure resends every unacknowledged batch.
type sender struct {
	writer *Writer
	ctx    context.Context
	file   File
	lock   *Lock

	log, lineage, series uint64
	producer, sequence   uint64
	stream               *stream // nil while there is none

	// While there is a stream, writer.mu guards these.
	retry   retrier
	reached uint64 // a record number that the log has reached
}

type stream struct {
	pb.Tlogfs_ProduceClient
	cancel context.CancelFunc
	// watchdog cancels the stream if a batch waits too long for its answer.
	watchdog *time.Timer
}

// open finds the log and connects.
func (p *sender) open(create bool) error {
	info, err := p.file.Stat(p.ctx)
	if create && errors.Is(err, errcode.NotFound) {
		info, err = unescaped(ask(p.ctx, p.file.client, pb.TlogfsClient.Create, &pb.CreateRequest{Path: p.file.path}))
		if errors.Is(err, errcode.Exists) {
			info, err = p.file.Stat(p.ctx)
		}
	}
	if err != nil {
		return err
	}
	if p.lock != nil && p.lock.log != info.Id {
		return errcode.Conflict.New("the lock is on another log, as it is after a rotation")
	}
	p.startProducer(info)
	for {
		if err = p.connect(false); err == nil || !p.followRotation(err) {
			return err
		}
	}
}

// startProducer takes a new producer id for a log, and prefers the node of the log's leader.
func (p *sender) startProducer(log *Info) {
	p.log, p.lineage, p.series = log.Id, log.Lineage, log.Series
	p.producer = rand.Uint64() | 1
	p.sequence = 0
	c := p.file.client
	p.retry = c.newRetrier()
	if p.lock == nil && len(c.nodes) > 1 {
		// Any node forwards to the leader, so a failure to find the leader costs only one network hop.
		if name, err := c.ID(log.Id).GetXattr(p.ctx, "user.tlog.leader"); err == nil {
			if leader := c.named(p.ctx, name); leader != nil {
				p.retry.node = leader
			}
		}
	}
}

func (p *sender) connect(resume bool) error {
	for {
		if p.lock != nil && p.lock.held() {
			p.retry.node = p.lock.node // only the node that granted the lock knows it
		}
		ctx, cancel := context.WithCancel(p.ctx)
		watchdog := time.AfterFunc(p.retry.timeout(), cancel)
		var opened *pb.AppendResponse
		call, err := p.retry.node.rpc.Produce(ctx)
		if err == nil {
			_ = call.Send(&pb.AppendRequest{Id: p.log, Resume: resume}) // Recv returns the cause of any failure
			opened, err = call.Recv()
		}
		watchdog.Stop()
		if err == nil {
			p.stream = &stream{call, cancel, watchdog}
			p.reached = opened.Next
			return nil
		}
		cancel()
		if err := p.retry.failed(p.ctx, err); err != nil {
			return err
		}
	}
}

func (p *sender) run() {
	w := p.writer
	defer close(w.stopped)
	for {
		var err error
		if p.stream != nil {
			if err = p.runStream(); err != nil {
				err = p.retry.failed(p.ctx, err)
			}
		} else if !p.awaitWork() {
			return
		} else {
			err = p.reconnect()
		}
		if err != nil && !p.followRotation(err) {
			p.failAll(err)
		}
	}
}

// awaitWork waits for a batch to send. It returns false if the writer has closed and its queue is empty.
func (p *sender) awaitWork() bool {
	w := p.writer
	for {
		w.mu.Lock()
		work := len(w.queue) > 0
		if !work && p.ctx.Err() != nil {
			w.closed = true
		}
		closed := w.closed
		w.mu.Unlock()
		if work || closed {
			return work
		}
		select {
		case <-w.wake:
		case <-p.ctx.Done():
		}
		p.retry.progressed()
	}
}

func (p *sender) reconnect() error {
	w := p.writer
	w.mu.Lock()
	maybeAppended := w.queue[0].request.Producer != nil
	w.mu.Unlock()
	err := p.connect(maybeAppended)
	if err != nil && maybeAppended && !uncertain(err) {
		return errcode.Unavailable.New("cannot learn whether the last records were appended: %v", err)
	}
	return err
}

// followRotation switches to the log's successor, if err shows that the log took none of the queued batches
// and the path now names a successor. It reports whether sending can continue.
func (p *sender) followRotation(err error) bool {
	if !errors.Is(err, errcode.Closed) && !errors.Is(err, errcode.Deleted) || p.file.id != 0 || p.lock != nil {
		return false
	}
	info, err := p.file.Stat(p.ctx)
	if err != nil || info.Lineage != p.lineage || info.Id <= p.log {
		return false
	}
	sameNumbers := info.Series != 0 && info.Series == p.series
	p.startProducer(info)
	w := p.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	conditional := false
	for _, b := range w.queue {
		b.request.Producer = nil
		conditional = conditional || b.request.IfNext != nil
	}
	return sameNumbers || !conditional // a record number means nothing in another series
}

func (p *sender) failAll(err error) {
	w := p.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.queue) > 0 {
		w.finishOldest(0, err)
	}
	p.retry.progressed()
}

// runStream sends batches until the stream ends. It returns gRPC's error, or nil if no batch was in flight.
func (p *sender) runStream() error {
	w, s := p.writer, p.stream
	ended := make(chan error, 1)
	go func() { ended <- p.receive(s) }()
	var err error
	sending := true
	for err == nil {
		if sending {
			sending = p.sendReady(s)
		}
		select {
		case <-w.wake:
		case err = <-ended:
		}
	}
	s.watchdog.Stop()
	s.cancel()
	w.mu.Lock()
	defer w.mu.Unlock()
	unanswered := w.sent
	p.stream = nil
	w.sent = 0
	if unanswered == 0 {
		p.retry.progressed()
		return nil
	}
	return err
}

// sendReady sends the batches that are ready, and reports whether the stream can take more.
func (p *sender) sendReady(s *stream) bool {
	for {
		b, last := p.take(s)
		if last {
			_ = s.CloseSend() // the node releases the log and then ends the stream
			return false
		}
		if b == nil {
			return true
		}
		if s.Send(&b.request) != nil {
			return false // receive gets the error
		}
	}
}

// take returns the next batch to send, if there is one. last is true once there will be no more.
//
// A batch that is not full waits while another is in flight, so batches grow with the load and need no timer.
func (p *sender) take(s *stream) (b *batch, last bool) {
	w := p.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed && len(w.queue) == 0 {
		s.watchdog.Reset(attemptTimeout)
		return nil, true
	}
	if w.sent == min(len(w.queue), pb.BatchWindow) || w.sent > 0 && !w.queue[w.sent].sealed {
		return nil, false
	}
	b = w.queue[w.sent]
	// The goroutines that the last acknowledgement woke are about to append again. Yielding for as long as
	// the batch grows lets them join it.
	for before := 0; !b.sealed && b.bytes > before; {
		before = b.bytes
		w.mu.Unlock()
		runtime.Gosched()
		w.mu.Lock()
	}
	if producer := b.request.Producer; producer != nil {
		producer.Retry, producer.After = true, 0
	} else {
		if w.sent == 0 {
			p.retry.progressed() // the timeout starts now, as no batch was in flight
		}
		p.sequence++
		b.sealed = true
		b.request.Producer = &pb.Producer{Id: p.producer, Sequence: p.sequence, Since: p.reached}
	}
	if p.lock != nil {
		b.request.Lock = p.lock.token
	}
	if w.sent > 0 {
		b.request.Producer.After = w.queue[w.sent-1].request.Producer.Sequence
	} else {
		s.watchdog.Reset(p.retry.timeout())
	}
	w.sent++
	return b, false
}

func (p *sender) receive(s *stream) error {
	w := p.writer
	answer := new(pb.AppendResponse)
	for {
		if err := s.RecvMsg(answer); err != nil {
			return err
		}
		w.mu.Lock()
		if w.sent == 0 {
			w.mu.Unlock()
			return io.ErrUnexpectedEOF
		}
		w.finishOldest(answer.GetFirst(), nil)
		p.retry.progressed()
		w.sent--
		p.reached = answer.Next
		if w.sent > 0 {
			s.watchdog.Reset(p.retry.timeout())
		} else {
			s.watchdog.Stop()
		}
		if len(w.queue) > w.sent || w.closed {
			w.wake.Raise()
		}
		w.mu.Unlock()
	}
}
