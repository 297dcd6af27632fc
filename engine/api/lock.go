package api

import (
	"context"
	"math/rand/v2"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/api/pb"
)

// lockKey names a lock that a Lock call holds.
type lockKey struct {
	log   engine.ID
	uid   uint32
	token uint64
}

func (s *service) Lock(r *pb.LockRequest, stream pb.Tlogfs_LockServer) error {
	ctx := stream.Context()
	return with(ctx, r, func(log *engine.File) error {
		lock, err := log.Lock(ctx, engine.LockOptions{Shared: r.Shared, Wait: r.Wait})
		if err != nil {
			return err
		}
		defer lock.Release(ctx) // As a rule ctx has ended by then, and the release goes on in the background.
		key := lockKey{log.ID, sessionOf(ctx).UID(), rand.Uint64() | 1}
		s.locks.Store(key, lock)
		defer s.locks.Delete(key)
		if err := stream.Send(&pb.LockResponse{Id: uint64(log.ID), Lock: key.token}); err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	})
}

// lockFor returns the lock that fences a batch. For a token that is not held
// here it is a lock that nobody holds: the log then refuses the batch, unless
// an earlier attempt has appended it.
func (s *service) lockFor(ctx context.Context, log engine.ID, token uint64) *engine.Lock {
	if token == 0 {
		return nil
	}
	if lock, held := s.locks.Load(lockKey{log, sessionOf(ctx).UID(), token}); held {
		return lock.(*engine.Lock)
	}
	return &engine.Lock{}
}
