package client

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/api/pb"
)

// Lock is a lock on a whole log, the same as flock(2) takes on a mount. It is lost with its connection.
type Lock struct {
	node       *node
	log, token uint64
	release    context.CancelFunc
	done       chan struct{}
}

// LockOptions say how a lock is taken. By default it is exclusive, and fails with Conflict if someone else
// holds it.
type LockOptions struct{ Shared, Wait bool }

// Lock takes a lock. Pass it in WriterOptions to fence a Writer, whose appends are refused once the lock is
// lost.
func (f File) Lock(ctx context.Context, options LockOptions) (*Lock, error) {
	n, err := f.client.healthy(ctx)
	if err != nil {
		return nil, err
	}
	holding, release := context.WithCancel(f.client.ctx)
	stop := context.AfterFunc(ctx, release)
	var granted *pb.LockResponse
	stream, err := n.rpc.Lock(holding, &pb.LockRequest{Path: f.path, Id: f.id, Shared: options.Shared, Wait: options.Wait})
	if err == nil {
		granted, err = stream.Recv()
	}
	if !stop() {
		return nil, interrupted(ctx)
	}
	if err != nil {
		release()
		return nil, final(ctx, err)
	}
	l := &Lock{n, granted.Id, granted.Lock, release, make(chan struct{})}
	go func() {
		defer close(l.done)
		_, _ = stream.Recv() // the server sends nothing more, so this returns when the stream ends
	}()
	return l, nil
}

// Done is closed when the lock has been released, or its connection lost.
// The cluster may grant the lock to someone else before that, so only appends are fenced.
func (l *Lock) Done() <-chan struct{} { return l.done }

func (l *Lock) held() bool {
	select {
	case <-l.done:
		return false
	default:
		return true
	}
}

// Release gives the lock up. Others can take it a moment later.
func (l *Lock) Release() { l.release() }
