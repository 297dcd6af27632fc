package appender

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/engine/internal/request"
	"github.com/tlogfs/tlogfs/engine/internal/router"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// A batch up to this size is built on the goroutine that completed the previous one.
// That goroutine serves other logs too, so a larger batch gets its own.
const smallBatchBytes = 128 << 10

var errEarlierWriteFailed = errcode.Unavailable.New("an earlier write on this handle failed")

// inFlight is the batch that a queue has sent.
//
// If this node leads the log, the batch has no goroutine: whoever learns that it has committed
// answers its writers and sends the next batch. Forwarding and retries take a goroutine.
type inFlight struct {
	appender   *Appender
	queue      *queue
	submission router.Submission
	writes     []*write
	began      time.Time
	deadline   time.Time
	// answered is set by the outcome of the first attempt or by the deadline, whichever comes first.
	answered atomic.Bool
}

// send sends the next batch of a queue, of at most maxBytes or one write. Only the goroutine that found the queue idle,
// or that completed its last batch, may call it. Unless inline is NeverInline, it may call beforeWait and then wait
// for the disk or the network, for no longer than ctx and the write timeout allow.
func (a *Appender) send(ctx context.Context, q *queue, maxBytes int, inline raftnode.Inline, beforeWait func()) {
	var b *inFlight
	dropped := q.take(maxBytes, &a.queues, func(writes []*write, runsBytes int) { b = a.encode(q, writes, runsBytes) })
	for _, w := range dropped {
		w.writer.finish(w, errEarlierWriteFailed)
	}
	switch {
	case b == nil: // The queue was empty, and is idle again.
	case b.submission.LeaderIsHere():
		b.proposeHere(ctx, inline, beforeWait)
	case inline == raftnode.NeverInline:
		go b.await(ctx)
	default:
		beforeWait()
		b.await(ctx)
	}
}

// sendNext is send for a caller that must not wait.
func (a *Appender) sendNext(q *queue) { a.send(a.life, q, MaxBatchBytes, raftnode.NeverInline, nil) }

// encode copies the records of some writes into one request.
func (a *Appender) encode(q *queue, writes []*write, runsBytes int) *inFlight {
	if len(writes) == 1 && runsBytes > smallBatchBytes {
		runsBytes -= len(writes[0].records.Data) // Room that append makes is not cleared first, unlike room made here.
	}
	header, payload := a.beginRequest(writes[0].log(), writes, runsBytes)
	for rest := writes; len(rest) > 0; {
		payload, rest = appendOneRun(payload, rest)
	}
	return &inFlight{
		appender: a, queue: q, submission: a.Router.NewSubmission(&header, payload),
		writes: writes, began: time.Now(), deadline: writes[len(writes)-1].deadline,
	}
}

// beginRequest encodes the header and the conditions of a batch, with room for its runs.
func (a *Appender) beginRequest(log tlog.ID, writes []*write, runsBytes int) (request.Header, []byte) {
	first, last := writes[0], writes[len(writes)-1]
	conditions := logstate.Conditions{Holder: first.lock.HolderOn(log)}
	if first.atOffset {
		conditions.Offset = &first.offset
	}
	if (first.byLine || last.endsMidLine) && a.Catalog.ClusterVersion() >= 2 {
		conditions.Stream = first.streamID()
		if last.endsMidLine {
			conditions.OpenLine = last.streamID()
		}
	}
	header := a.Router.SerialHeader(log)
	header.Tags = tagsOf(writes)
	return header, request.Payload(&header, conditions.Encode(), runsBytes)
}

// tagsOf gives only the first and the last of a slot's consecutive writes, which are all that the log needs.
func tagsOf(writes []*write) request.Tags {
	tags := request.TagEncoder{Tags: make([]byte, 0, 16+2*len(writes))}
	for i, w := range writes {
		if w.tag != (vfs.Tag{}) && (i == 0 || i == len(writes)-1 || writes[i+1].tag.Slot != w.tag.Slot || writes[i-1].tag.Slot != w.tag.Slot) {
			tags.Add(w.tag)
		}
	}
	return tags.Tags
}

// appendOneRun encodes as one run the leading writes that are by one user.
func appendOneRun(payload []byte, writes []*write) (_ []byte, rest []*write) {
	run := writes[0].records
	run.Count = 0
	var n, sizesBytes, dataBytes int
	for ; n < len(writes) && writes[n].records.UID == run.UID; n++ {
		run.Count += writes[n].records.Count
		sizesBytes += len(writes[n].records.Sizes)
		dataBytes += len(writes[n].records.Data)
	}
	payload = tlog.AppendRunHeader(payload, &run, sizesBytes, dataBytes)
	for _, w := range writes[:n] {
		payload = append(payload, w.records.Sizes...)
	}
	for _, w := range writes[:n] {
		payload = append(payload, w.records.Data...)
	}
	return payload, writes[n:]
}

// proposeHere makes the first attempt on this node's replica, whose callback completes the batch.
func (b *inFlight) proposeHere(ctx context.Context, inline raftnode.Inline, beforeWait func()) {
	var timer *time.Timer
	if !b.deadline.IsZero() {
		timer = time.AfterFunc(b.deadline.Sub(b.began), func() { b.firstOutcome(ctx, request.Result{}, raftnode.ErrUncertain) })
	}
	b.submission.StartHere(inline, beforeWait, func(result request.Result, err error) {
		if timer != nil {
			timer.Stop()
		}
		b.firstOutcome(ctx, result, err)
	})
}

// firstOutcome completes the batch if the attempt on this node succeeded, and otherwise leaves it to await.
// The attempt and the deadline both call it, and the later call does nothing.
func (b *inFlight) firstOutcome(ctx context.Context, result request.Result, err error) {
	switch {
	case b.answered.Swap(true):
	case err == nil && result.Err == nil:
		b.complete(result, nil)
	default:
		b.submission.SetFirstOutcome(result, err)
		go b.await(ctx)
	}
}

// await retries the batch until a leader answers or the deadline passes, and completes it.
func (b *inFlight) await(ctx context.Context) {
	if !b.deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, b.deadline)
		defer cancel()
	}
	result, err := b.submit(ctx)
	if errors.Is(err, errDisbanded) {
		b.appender.sendNext(b.queue)
		return
	}
	if errors.Is(err, errcode.Already) {
		b.resolveRepeat()
		return
	}
	if errors.Is(err, errcode.Deleted) && !b.writes[0].atOffset {
		b.followNames(ctx)
		b.appender.sendNext(b.queue)
		return
	}
	b.complete(result, noRetry(err))
}

// noRetry keeps a caller from taking an interrupted write for one that can safely be made again.
func noRetry(err error) error {
	if errors.Is(err, errcode.Interrupted) {
		return errAbandoned
	}
	return err
}

// submit sends the batch to its log, and on to the log's successor if the log has been rotated.
func (b *inFlight) submit(ctx context.Context) (request.Result, error) {
	a := b.appender
	for {
		result, err := b.submission.Wait(ctx)
		ended := errors.Is(err, errcode.Closed) || errors.Is(err, errcode.Deleted)
		if !ended || b.writes[0].atOffset {
			return result, err
		}
		successor, failure := a.successor(ctx, b.submission.Group(), b.queue.lineage)
		if failure != nil {
			return result, failure
		}
		if successor == 0 {
			return result, err
		}
		successor = b.nextStop(successor)
		if b.disbandIfBarred(successor) {
			return result, errDisbanded
		}
		_, runs, _ := tlog.SplitPayload(b.submission.Payload())
		header, payload := a.beginRequest(successor, b.writes, len(runs))
		b.submission = a.Router.NewSubmission(&header, append(payload, runs...))
	}
}

// complete answers the batch's writers, and sends the next batch.
func (b *inFlight) complete(result request.Result, err error) {
	a, log := b.appender, b.submission.Group()
	var records uint64
	for _, w := range b.writes {
		records += w.records.Count
	}
	announced := slices.ContainsFunc(b.writes, func(w *write) bool { return w.announced && w.writer.log == log })
	a.report(log, announced, b.began, records, len(b.submission.Payload()), err)
	for _, w := range b.writes {
		if err == nil && !w.atOffset {
			w.writer.retarget(log)
		}
		if err == nil {
			w.writer.pipelined.Store(result.Pipelined)
		}
		w.writer.finish(w, err)
	}
	if b.queue.holdsMoreThan(smallBatchBytes) {
		go a.sendNext(b.queue)
	} else {
		a.sendNext(b.queue)
	}
}
