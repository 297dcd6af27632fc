package api

import (
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/spare"
)

const (
	// maxCalls bounds the calls under way on one node, streams included, that may all be for one log.
	maxCalls = 4096
	// There is room for this many more, of which each log gets only a few.
	spareCalls, spareCallsPerLog = 2048, 64
)

var errTooManyCalls = errcode.TooMany.New("a node may have %d calls under way, and beyond that %d for each log", maxCalls, spareCallsPerLog)

// callLimit bounds the calls under way, so that those of one log cannot shut out the rest.
type callLimit struct {
	shared, spare *semaphore.Weighted
	spareByLog    spare.Room
}

func newCallLimit() *callLimit {
	return &callLimit{
		shared: semaphore.NewWeighted(maxCalls), spare: semaphore.NewWeighted(spareCalls),
		spareByLog: spare.Room{Total: spareCalls, PerLog: spareCallsPerLog},
	}
}

// spareCall is a call that found the shared room full. Which log it is for is known only once it has found its file.
type spareCall struct {
	room *spare.Room
	log  engine.ID // 0 until then
}

type spareCallKey struct{}

// run runs a call if there is room for it.
func (l *callLimit) run(ctx context.Context, call func(context.Context) error) error {
	if l.shared.TryAcquire(1) {
		defer l.shared.Release(1)
		return call(ctx)
	}
	if !l.spare.TryAcquire(1) {
		return errTooManyCalls
	}
	defer l.spare.Release(1)
	extra := &spareCall{room: &l.spareByLog}
	defer func() {
		if extra.log != 0 {
			extra.room.Release(extra.log)
		}
	}()
	return call(context.WithValue(ctx, spareCallKey{}, extra))
}

// chargeTo counts a call against the first file that it finds. It must run on the call's own goroutine.
func chargeTo(ctx context.Context, log engine.ID) error {
	extra, _ := ctx.Value(spareCallKey{}).(*spareCall)
	if extra == nil || extra.log != 0 {
		return nil
	}
	if !extra.room.Take(log) {
		return errTooManyCalls
	}
	extra.log = log
	return nil
}
