package engine

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/request"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
)

// flight is a lane's writes on their way to one log.
//
// If this node leads the log, a flight has no goroutine: whoever learns that it has
// committed answers its writers and launches the next. Anything else takes one, to wait and try again.
type flight struct {
	submission
	lane     *lane
	writes   []*write
	records  uint64
	began    time.Time
	deadline time.Time
	// landed is set by the first attempt's answer or by the deadline, whichever comes first.
	landed atomic.Bool
}

// Up to this much is copied by whoever finished the flight before, which holds up other logs.
const quickFlightBytes = 128 << 10

// launch sends the first write of a lane that the caller has claimed, and what can go with it within maxBytes.
// Unless lend is NeverInline it may call beforeWait, and then waits no longer than ctx and the write timeout allow.
func (e *Engine) launch(ctx context.Context, l *lane, maxBytes int, lend raftnode.Inline, beforeWait func()) {
	f := e.takeFlight(l, maxBytes)
	if f == nil {
		return
	}
	if g := e.host.IfLoaded(f.group); g == nil || g.Leader() != e.identity.Node {
		if lend == raftnode.NeverInline {
			go f.persist(ctx)
			return
		}
		beforeWait()
		f.persist(ctx)
		return
	}
	f.tried = true
	var timer *time.Timer
	if !f.deadline.IsZero() {
		timer = time.AfterFunc(f.deadline.Sub(f.began), func() { f.land(ctx, request.Result{}, raftnode.ErrUncertain) })
	}
	e.proposeHere(f.payload, e.identity.Node, lend, beforeWait, func(result request.Result, err error) {
		if timer != nil {
			timer.Stop()
		}
		f.land(ctx, result, err)
	})
}

// launchAside is launch for a caller that must not wait.
func (e *Engine) launchAside(l *lane) {
	e.launch(e.ctx, l, MaxBatchBytes, raftnode.NeverInline, nil)
}

func (f *flight) land(ctx context.Context, result request.Result, err error) {
	switch {
	case f.landed.Swap(true):
	case err == nil && result.Err == nil:
		f.finish(result, nil)
	default:
		f.sent = &attempt{known: &outcome{result, err}}
		go f.persist(ctx)
	}
}

func (f *flight) finish(result request.Result, err error) {
	e := f.engine
	announced := slices.ContainsFunc(f.writes, func(w *write) bool { return w.announced && w.writer.log == f.group })
	e.appended(f.group, announced, f.began, f.records, len(f.payload), err)
	for _, w := range f.writes {
		w.writer.finish(w, f.group, result, err)
	}
	if f.lane.holdsMoreThan(quickFlightBytes) {
		go e.launchAside(f.lane)
	} else {
		e.launchAside(f.lane)
	}
}

func (f *flight) persist(ctx context.Context) {
	if !f.deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, f.deadline)
		defer cancel()
	}
	result, err := f.commit(ctx)
	if errors.Is(err, errcode.Interrupted) {
		err = errAbandoned
	}
	f.finish(result, err)
}

// commit sends the flight to its log until that answers, and on to the log's successor if it has been rotated.
func (f *flight) commit(ctx context.Context) (request.Result, error) {
	for e := f.engine; ; {
		result, err := f.wait(ctx)
		if !f.writes[0].writer.options.Append || !errors.Is(err, errcode.Closed) && !errors.Is(err, errcode.Deleted) {
			return result, err
		}
		successor, failure := e.successor(ctx, f.group, f.lane.lineage)
		if failure != nil {
			return result, failure
		}
		if successor == 0 {
			return result, err
		}
		_, runs, _ := tlog.SplitPayload(f.payload)
		f.submission = submission{engine: e, group: successor, payload: append(e.appendHeader(successor, f.writes[0], len(runs)), runs...)}
	}
}

// successor returns the log that now stands where a closed one was before its rotation, or 0.
func (e *Engine) successor(ctx context.Context, log, lineage ID) (ID, error) {
	if err := e.Ready(ctx); err != nil {
		return 0, err
	}
	for {
		changed := e.catalog.Changed()
		entry, _ := e.catalog.Get(log)
		if head := e.catalog.Head(lineage); head > log {
			return head, nil
		}
		if entry == nil || entry.Intent == 0 {
			return 0, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return 0, gaveUp(ctx, errors.New("the rotation has not finished"))
		}
	}
}
