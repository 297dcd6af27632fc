package engine

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/locks"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// Lock is a lock on a whole log, which holds across the cluster. It is the lock that flock(2) takes on a mount.
// If its node is unreachable for 5 seconds it goes to whoever asks. A Batch that names it then fails with LockLost.
type Lock struct{ lock *locks.Lock }

// LockOptions say which lock to take. The zero value is an exclusive lock, with no waiting.
type LockOptions struct {
	Shared bool
	// Wait waits for the lock for as long as ctx lasts. Otherwise a lock that is taken gives Conflict.
	Wait bool
}

// Lock locks a log. As with flock(2), the user must be able to read it or to write it.
func (f *File) Lock(ctx context.Context, options LockOptions) (*Lock, error) {
	if err := f.mayLock(ctx); err != nil {
		return nil, err
	}
	if err := f.session.caller.Scope.AllowChange(); err != nil && !options.Shared {
		return nil, err
	}
	l := f.session.node.Locks.New(f.ID, false)
	try := func() error { return l.Try(ctx, !options.Shared) }
	var err error
	if options.Wait {
		err = locks.WhileLocked(ctx, try)
	} else {
		err = try()
	}
	if err != nil {
		l.Release(ctx) // The request may yet commit.
		return nil, err
	}
	return &Lock{l}, nil
}

func (f *File) mayLock(ctx context.Context) error {
	info, err := f.Stat(ctx)
	switch c := f.session.caller; {
	case err != nil:
		return err
	case info.Kind != meta.Log:
		return errcode.IsDir.New("only a log can be locked")
	case info.Allow(c, meta.Write) == nil:
		return nil
	default:
		return info.Allow(c, meta.Read)
	}
}

// Release gives the lock up. If there is no quorum before ctx ends, that is finished in the background.
func (l *Lock) Release(ctx context.Context) {
	if l.lock != nil {
		l.lock.Release(ctx)
	}
}
