package api

import (
	"context"
	"math/rand/v2"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// lockKey names a lock that a Lock call holds.
type lockKey struct {
	log   engine.ID
	uid   uint32
	token uint64
}

func (s *service) Lock(r *pb.LockRequest, stream pb.Tlogfs_LockServer) error {
	ctx := stream.Context()
	return s.with(ctx, r, func(c engine.Caller, log engine.ID) error {
		err := s.mayLock(ctx, c, log)
		if err != nil {
			return err
		}
		lock := s.engine.NewLock(log, false)
		defer lock.Release(ctx) // ctx has ended by then, as a rule, and so the release goes on in the background
		if r.Wait {
			err = lock.Take(ctx, !r.Shared, nil)
		} else {
			err = lock.Try(ctx, !r.Shared)
		}
		if err != nil {
			return err
		}
		key := lockKey{log, c.UID, rand.Uint64() | 1}
		s.locks.Store(key, lock)
		defer s.locks.Delete(key)
		if err := stream.Send(&pb.LockResponse{Id: uint64(log), Lock: key.token}); err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	})
}

// mayLock asks what flock(2) does: that the caller could open the log one way or the other.
func (s *service) mayLock(ctx context.Context, c engine.Caller, log engine.ID) error {
	info, err := s.engine.Stat(ctx, log)
	switch {
	case err != nil:
		return err
	case info.Log == nil:
		return errcode.IsDir.New("only a log can be locked")
	case info.Attrs.Allow(c, meta.Write) == nil:
		return nil
	}
	return info.Attrs.Allow(c, meta.Read)
}

// lockFor returns the lock that fences a batch. For a token that is not held
// here it is a lock that nobody holds: the log then refuses the batch, unless
// an earlier attempt has appended it.
func (s *service) lockFor(ctx context.Context, log engine.ID, token uint64) *engine.Lock {
	if token == 0 {
		return nil
	}
	if lock, held := s.locks.Load(lockKey{log, callerOf(ctx).UID, token}); held {
		return lock.(*engine.Lock)
	}
	return s.engine.NewLock(log, false)
}
