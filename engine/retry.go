package engine

import (
	"context"
	"errors"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/raftnode"
)

const maxRetryPause = 100 * time.Millisecond

// timed bounds an operation by the write timeout.
func (e *Engine) timed(ctx context.Context) (context.Context, context.CancelFunc) {
	if e.config.WriteTimeout == 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, e.config.WriteTimeout)
}

// transient reports whether an error is one of the cluster's, which waiting may cure, and not an answer.
func transient(err error) bool {
	_, answered := errors.AsType[*errcode.Error](err)
	return err != nil && !answered
}

// gaveUp is the error of an operation whose context has ended.
func gaveUp(ctx context.Context, last error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return errcode.Interrupted.New("interrupted")
	}
	return errcode.Unavailable.New("no quorum answered in time: %v", last)
}

// gaveUpOn is gaveUp for a wait on a group, which disks with no room at all hold up as the loss of its quorum does.
func (e *Engine) gaveUpOn(ctx context.Context, group ID, last error) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && !e.hasRoom(e.voters(group)) {
		return errcode.Unavailable.New("timed out waiting for room on a full disk; free some space there from outside")
	}
	return gaveUp(ctx, last)
}

// retry repeats try for as long as it fails transiently.
func (e *Engine) retry(ctx context.Context, try func() error) error {
	return e.retryOn(ctx, raftnode.SystemGroup, try)
}

// retryOn is retry for a request to one group.
func (e *Engine) retryOn(ctx context.Context, group ID, try func() error) error {
	for pause := time.Millisecond; ; pause = min(2*pause, maxRetryPause) {
		err := try()
		if !transient(err) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return e.gaveUpOn(ctx, group, err)
		case <-e.ctx.Done():
			return errcode.Unavailable.New("%v", e.Err())
		}
	}
}
