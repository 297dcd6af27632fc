package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// lockGrace is how long a node must be unreachable to lose its locks.
const lockGrace = 5 * time.Second

// tenure is one holding of a lock, and the appends that depend on it. Only its client changes it.
type tenure struct {
	log     engine.ID
	lock    vfs.Lock
	taken   span
	appends []*appendOp
}

func (t *tenure) String() string { return fmt.Sprintf("the lock %+v taken at %v", t.lock, t.taken) }

func (t *tenure) excludes(other *tenure) bool {
	sameLock := t != other && t.log == other.log && t.lock.Fcntl == other.lock.Fcntl
	return sameLock && (t.lock.Type == vfs.Exclusive || other.lock.Type == vfs.Exclusive)
}

func (h *history) newTenure(log engine.ID, lock vfs.Lock, taken span) *tenure {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := &tenure{log: log, lock: lock, taken: taken}
	h.tenures = append(h.tenures, t)
	return t
}

func (c *client) anyLock() vfs.Lock {
	return vfs.Lock{Owner: c.dice.Uint64(), Fcntl: c.dice.oneIn(5), Type: pick(c.dice, vfs.Shared, vfs.Exclusive, vfs.Exclusive)}
}

// lockedFile is a handle that holds a lock until it is closed.
type lockedFile struct {
	*openFile
	tenure *tenure
	since  time.Time
}

// openLocked returns nil unless it has opened a log and locked it. It waits for the lock if wait is above 0.
func (c *client) openLocked(log engine.ID, lock vfs.Lock, wait time.Duration) *lockedFile {
	f := c.openToAppend(log)
	if f == nil {
		return nil
	}
	since := time.Now()
	when, err := f.call(fmt.Sprintf("lock %+v", lock), func(ctx context.Context) error {
		if wait == 0 {
			return f.handle.SetLock(ctx, nil, lock)
		}
		waiting, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		return f.handle.SetLock(ctx, waiting, lock)
	})
	if err != nil {
		f.close()
		return nil
	}
	return &lockedFile{f, c.history.newTenure(f.log, lock, when), since}
}

func (f *lockedFile) writeRecords(count int) {
	for range count {
		op := f.newAppend()
		f.tenure.appends = append(f.tenure.appends, op)
		err := f.send(op)
		if errors.Is(err, errcode.LockLost) && f.client.reachableSince(f.since) && !f.via.mount.mayHaveBeenCutOffInAResume(f.since) {
			f.client.fail("lock lost: %v was taken from a node that could be reached", f.tenure)
		}
		f.client.pause()
	}
}

// writeUnderLock locks a log as a program on a mount does, with flock(2) or fcntl(2).
func (c *client) writeUnderLock(log engine.ID) {
	lock := c.anyLock()
	f := c.openLocked(log, lock, pick(c.dice, 0, 300*time.Millisecond))
	if f == nil {
		return
	}
	defer f.close()
	f.writeRecords(2 + c.dice.IntN(3))
	if c.dice.oneIn(2) {
		lock.Type = vfs.Unlocked
		_, _ = f.call("unlock", func(ctx context.Context) error { return f.handle.SetLock(ctx, nil, lock) })
	}
}

// appendUnderLock locks a log through the library, whose lock is that of flock(2).
func (c *client) appendUnderLock(log engine.ID) {
	w := c.openWriter(log, engine.WriterOptions{})
	if w == nil {
		return
	}
	defer w.close()
	kind := c.anyLock().Type
	lock, when, err := c.lock(log, engine.LockOptions{Shared: kind == vfs.Shared, Wait: c.dice.oneIn(2)})
	if err != nil {
		return
	}
	defer lock.Release(c.via.ctx)
	t := c.history.newTenure(log, vfs.Lock{Type: kind}, when)
	for range 2 + c.dice.IntN(3) {
		op := c.newAppend(log, 1+c.dice.IntN(2), nil)
		t.appends = append(t.appends, op)
		batch := op.batch()
		batch.Lock = lock
		_ = c.await(op, w.StartBatch(c.via.ctx, batch))
		c.pause()
	}
}

func (c *client) lock(log engine.ID, options engine.LockOptions) (lock *engine.Lock, when span, err error) {
	when, err = c.onFile(fmt.Sprintf("lock %+v", options), log, func(ctx context.Context, f *engine.File) (err error) {
		ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		defer cancel()
		lock, err = f.Lock(ctx, options)
		return err
	})
	return lock, when, err
}

// loseLock cuts the client's machine off while it holds a lock, until a rival has taken that. Then both write.
func (c *client) loseLock(rival *client) {
	time.Sleep(c.dice.duration(time.Second, c.Length))
	log := c.history.pickLog(c.dice)
	if log == 0 || !c.move() {
		return
	}
	loser := c.openLocked(log, vfs.Lock{Owner: c.dice.Uint64(), Type: pick(c.dice, vfs.Shared, vfs.Exclusive)}, time.Second)
	if loser == nil {
		return
	}
	defer loser.close()
	loser.writeRecords(1)

	reconnect := c.vanish()
	var winner *lockedFile
	for tries := 0; winner == nil && tries < 3; tries++ {
		if rival.move() && (rival.via.node != c.via.node || c.mount != nil) {
			winner = rival.openLocked(loser.log, vfs.Lock{Owner: rival.dice.Uint64(), Type: vfs.Exclusive}, 3*time.Second)
		}
	}
	reconnect()
	if winner != nil {
		defer winner.close()
		winner.writeRecords(1)
		loser.writeRecords(2)
		winner.writeRecords(1)
	}
}

// checkLockIsFree requires that no lock of either kind has outlived its holder.
func (c *client) checkLockIsFree(log engine.ID) error {
	_, err := c.onLog("take both locks of", log, func(ctx context.Context, e *engine.Engine) error {
		h, err := e.FileSystem().Open(ctx, root, vfs.Ref{ID: log}, meta.Name{}, vfs.OpenFlags{Read: true})
		if err != nil {
			return err
		}
		defer h.Close(ctx)
		flock := h.SetLock(ctx, nil, vfs.Lock{Type: vfs.Exclusive})
		fcntl := h.SetLock(ctx, nil, vfs.Lock{Type: vfs.Exclusive, Fcntl: true})
		return cmp.Or(flock, fcntl)
	})
	return err
}

// checkTenures requires that the appends under two locks that exclude each other are not interleaved,
// and that a holder appends nothing once its lock has gone to another.
func (c checker) checkTenures() {
	for _, t := range c.tenures {
		own := c.fenced(t)
		for _, other := range c.tenures {
			if len(own) == 0 || !t.excludes(other) {
				continue
			}
			first := c.places[slices.MinFunc(own, c.byPlace)]
			last := c.places[slices.MaxFunc(own, c.byPlace)]
			for _, op := range c.fenced(other) {
				if at := c.places[op]; first.record < at.record && at.record < last.record {
					c.fail("unfenced: %v is at %v under %v, among the appends under %v", op, at, other, t)
				} else if other.taken.done < t.taken.call && t.taken.done < op.when.call {
					c.fail("unfenced: %v is at %v under %v, and was sent after %v", op, at, other, t)
				}
			}
		}
	}
}

// fenced returns a tenure's appends that were found in the log that it locked. A lock does not follow its writer to another log.
func (c checker) fenced(t *tenure) []*appendOp {
	return slices.DeleteFunc(slices.Clone(t.appends), func(op *appendOp) bool { return c.places[op].log != t.log })
}

func (c checker) byPlace(a, b *appendOp) int { return c.places[a].compare(c.places[b]) }
