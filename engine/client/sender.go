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

// pump carries a writer's batches to the cluster: it numbers them, keeps a
// stream open, and after a failure sends again all that has no answer.
type pump struct {
	writer *Writer
	ctx    context.Context
	file   File
	lock   *Lock

	log, lineage       uint64
	producer, sequence uint64
	stream             *stream // nil while there is none

	// While there is a stream, writer.mu guards these.
	trial   trial
	reached uint64 // a record number that the log has reached
}

type stream struct {
	pb.Tlogfs_ProduceClient
	cancel context.CancelFunc
	// watchdog cancels the stream if a batch waits too long for its answer.
	watchdog *time.Timer
}

// open finds the log and connects.
func (p *pump) open(create bool) error {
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
	p.aim(info)
	for {
		if err = p.connect(false); err == nil || !p.followRotation(err) {
			return err
		}
	}
}

// aim makes the pump a new producer of a log, at the node that suits it best.
func (p *pump) aim(log *Info) {
	p.log, p.lineage, p.producer, p.sequence = log.Id, log.Lineage, rand.Uint64()|1, 0
	c := p.file.client
	if p.trial = c.newTrial(); p.lock == nil && len(c.nodes) > 1 {
		// Any node will do, so a failure to find the leader costs only a hop.
		if status, err := c.ID(log.Id).Status(p.ctx); err == nil {
			if leader := c.named(p.ctx, status.Leader); leader != nil {
				p.trial.node = leader
			}
		}
	}
}

func (p *pump) connect(resume bool) error {
	for {
		if p.lock != nil && p.lock.held() {
			p.trial.node = p.lock.node // no other knows the lock
		}
		ctx, cancel := context.WithCancel(p.ctx)
		watchdog := time.AfterFunc(p.trial.patience(), cancel)
		var opened *pb.AppendResponse
		call, err := p.trial.node.rpc.Produce(ctx)
		if err == nil {
			_ = call.Send(&pb.AppendRequest{Id: p.log, Resume: resume}) // Recv tells the cause
			opened, err = call.Recv()
		}
		if watchdog.Stop(); err == nil {
			p.stream, p.reached = &stream{call, cancel, watchdog}, opened.Next
			return nil
		}
		cancel()
		if err := p.trial.failed(p.ctx, err); err != nil {
			return err
		}
	}
}

func (p *pump) run() {
	w := p.writer
	defer close(w.stopped)
	for {
		var err error
		if p.stream != nil {
			if err = p.converse(); err != nil {
				err = p.trial.failed(p.ctx, err)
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

// awaitWork reports whether there is a batch to send, and not that the writer has ended.
func (p *pump) awaitWork() bool {
	for w := p.writer; ; {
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
		p.trial.progressed()
	}
}

func (p *pump) reconnect() error {
	w := p.writer
	w.mu.Lock()
	inDoubt := w.queue[0].request.Producer != nil
	w.mu.Unlock()
	err := p.connect(inDoubt)
	if err != nil && inDoubt && !uncertain(err) {
		return errcode.Unavailable.New("cannot learn whether the last records were appended: %v", err)
	}
	return err
}

// followRotation moves to the log's successor, if err says that the log took none of the queue and it has one.
func (p *pump) followRotation(err error) bool {
	if !errors.Is(err, errcode.Closed) && !errors.Is(err, errcode.Deleted) || p.file.id != 0 || p.lock != nil {
		return false
	}
	info, err := p.file.Stat(p.ctx)
	if err != nil || info.Lineage != p.lineage || info.Id <= p.log {
		return false
	}
	p.aim(info)
	w := p.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	conditional := false
	for _, b := range w.queue {
		b.request.Producer, conditional = nil, conditional || b.request.IfNext != nil
	}
	return !conditional // a record number means nothing in another log
}

func (p *pump) failAll(err error) {
	w := p.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.queue) > 0 {
		w.finishOldest(0, err)
	}
	p.trial.progressed()
}

// converse sends batches until the stream ends. It returns gRPC's error, or nil if that concerns no batch.
func (p *pump) converse() error {
	w, s := p.writer, p.stream
	ended := make(chan error, 1)
	go func() { ended <- p.receive(s) }()
	var err error
	for sending := true; err == nil; {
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
	if p.stream, w.sent = nil, 0; unanswered == 0 {
		p.trial.progressed()
		return nil
	}
	return err
}

// sendReady sends the batches whose turn has come, and reports whether the stream can take more.
func (p *pump) sendReady(s *stream) bool {
	for {
		b, last := p.take(s)
		if last {
			_ = s.CloseSend() // the node lets go of the log, and then ends the stream
			return false
		}
		if b == nil {
			return true
		}
		if s.Send(&b.request) != nil {
			return false // receive learns the cause
		}
	}
}

// take returns the next batch to send, if any, or says that there will be no more.
//
// A batch with room left waits while another is under way, so that batches grow
// with the load and need no timer.
func (p *pump) take(s *stream) (b *batch, last bool) {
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
	// The goroutines that the last answer woke are about to append again. Those that can run at once get to.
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
			p.trial.progressed() // nothing was waiting until now
		}
		p.sequence++
		b.sealed, b.request.Producer = true, &pb.Producer{Id: p.producer, Sequence: p.sequence, Since: p.reached}
	}
	if p.lock != nil {
		b.request.Lock = p.lock.token
	}
	if w.sent > 0 {
		b.request.Producer.After = w.queue[w.sent-1].request.Producer.Sequence
	} else {
		s.watchdog.Reset(p.trial.patience())
	}
	w.sent++
	return b, false
}

func (p *pump) receive(s *stream) error {
	w := p.writer
	for answer := new(pb.AppendResponse); ; {
		if err := s.RecvMsg(answer); err != nil {
			return err
		}
		w.mu.Lock()
		if w.sent == 0 {
			w.mu.Unlock()
			return io.ErrUnexpectedEOF
		}
		w.finishOldest(answer.GetFirst(), nil)
		p.trial.progressed()
		if w.sent, p.reached = w.sent-1, answer.Next; w.sent > 0 {
			s.watchdog.Reset(p.trial.patience())
		} else {
			s.watchdog.Stop()
		}
		if len(w.queue) > w.sent || w.closed {
			w.signal()
		}
		w.mu.Unlock()
	}
}
