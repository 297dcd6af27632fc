package mirror

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/view"
)

// queue copies the logs of one series in a tree, in order. Most series have one log. The tree's lock guards it.
type queue struct {
	*tree
	// logs are what the last scan saw, oldest first. One that has left the tree has no path.
	logs []sighting
	// newestCopied is the newest of them that has a copy, and those before logs[undone] need no more work.
	newestCopied uint64
	undone       int
	// busy says that the queue has a worker.
	busy bool
	// stalled is a log that had been drained when a scan began. If that scan saw no successor, it is not in the tree.
	stalled uint64
}

// update takes the result of a scan. It renames the copies to match, and starts a worker if one may be behind.
func (q *queue) update(ctx context.Context, logs []sighting) error {
	q.logs, q.newestCopied, q.undone = logs, 0, 0
	for _, log := range logs {
		if q.copies[log.Id] != nil {
			q.newestCopied = log.Id
		}
	}
	if err := q.addHidden(ctx); err != nil {
		return err
	}
	for _, log := range logs {
		if c := q.copies[log.Id]; c != nil {
			if err := q.rename(ctx, c, log); err != nil {
				return err
			}
		}
	}
	if q.busy {
		return nil
	}
	if last := logs[len(logs)-1]; q.stalled == last.Id && q.copies[last.Id] != nil {
		q.copies[last.Id].alone = true
	}
	c, err := q.current(ctx)
	if c == nil {
		return err
	}
	log := q.sightingOf(c.source)
	if c.visited && log.State == "open" && log.Next == c.next {
		return nil
	}
	q.busy = true
	q.workers.Go(func() error { return q.work(ctx, c) })
	return nil
}

// addHidden adds the logs between those of a scan that are still to be copied. A listing can miss a log that is rotated while it is made.
func (q *queue) addHidden(ctx context.Context) error {
	for i := len(q.logs) - 1; i > 0 && q.copies[q.logs[i].Id] == nil; i-- {
		before, after := q.logs[i-1], q.logs[i]
		if before.Rotated && before.Next == after.Start {
			continue
		}
		next, err := q.logAfter(ctx, after.Series, before.Id)
		if err != nil {
			return err
		}
		if next != nil && next.Id < after.Id && q.copies[next.Id] == nil {
			q.logs = slices.Insert(slices.Clone(q.logs), i, sighting{Info: next})
			i += 2 // There may be another between this one and the next.
		}
	}
	return nil
}

// sightingOf returns the zero value for a log that the last scan did not see.
func (q *queue) sightingOf(source uint64) sighting {
	i, seen := slices.BinarySearchFunc(q.logs, source, func(log sighting, id uint64) int { return cmp.Compare(log.Id, id) })
	if !seen {
		return sighting{}
	}
	return q.logs[i]
}

// newestPath is where the newest log of the series is to be, or "" if no log is in the tree.
func (q *queue) newestPath() string {
	for _, log := range slices.Backward(q.logs) {
		if log.at != "" {
			return log.at
		}
	}
	return ""
}

// hasLaterCopy reports whether a newer log of the series has a copy.
func (q *queue) hasLaterCopy(source uint64) bool { return q.newestCopied > source }

// pathOf is where a log's copy belongs, or "" if it may stay where it is. The newest copy has the name of the newest log,
// so that a reader of the target finds the series under that name at all times.
func (q *queue) pathOf(ctx context.Context, log sighting) (string, error) {
	if q.hasLaterCopy(log.Id) || log.at == q.newestPath() {
		return log.at, nil
	}
	if c := q.copies[log.Id]; c != nil && c.at != q.newestPath() {
		// The mirror may have been stopped after it rotated the copy, and before it marked the successor.
		if target, err := q.Target.ID(c.target).Stat(ctx); err != nil || target.Rotated {
			return log.at, except(err, errcode.Deleted)
		}
	}
	return q.newestPath(), nil
}

func (q *queue) rename(ctx context.Context, c *treeCopy, log sighting) error {
	at, err := q.pathOf(ctx, log)
	if err != nil || at == "" || at == c.at {
		return err
	}
	if err := q.vacate(ctx, at, log.Id); err != nil {
		return err
	}
	return q.move(ctx, c, at)
}

// current returns the copy to work on, which it makes if need be, or nil if there is none for now.
func (q *queue) current(ctx context.Context) (*treeCopy, error) {
	for ; q.undone < len(q.logs); q.undone++ {
		log := q.logs[q.undone]
		c := q.copies[log.Id]
		switch {
		case c != nil && c.done:
		case log.Error != "":
			return nil, nil
		case c != nil:
			c.series = log.Series
			return c, nil
		default:
			// A log that has been deleted since the scan is passed over.
			if c, err := q.attach(ctx, log); !errors.Is(err, errcode.Deleted) {
				return c, err
			}
		}
	}
	return nil, nil
}

// attach makes the copy of a log, in the place of that of the log before.
func (q *queue) attach(ctx context.Context, log sighting) (*treeCopy, error) {
	at, err := q.pathOf(ctx, log)
	if err != nil {
		return nil, err
	}
	if log.Info, err = q.Source.ID(log.Id).Stat(ctx); err != nil {
		return nil, err
	}
	if before := q.byPath[at]; before != nil && before.series == log.Series && log.Series != 0 && before.source < log.Id {
		if err := q.retire(ctx, before, log); err != nil {
			return nil, err
		}
	}
	if err := q.vacate(ctx, at, log.Id); err != nil {
		return nil, err
	}
	c := &treeCopy{link: link{mirror: q.mirror, source: log.Id, series: log.Series, path: at}}
	if err := q.makeName(ctx, at, func() error { return c.attach(ctx, log.Info) }); err != nil {
		return nil, err
	}
	q.copies[log.Id] = c
	q.newestCopied = max(q.newestCopied, log.Id)
	q.place(c, at)
	return c, nil
}

// retire gives up the newest log's name. The copy takes its own source's if that is in the same directory, and otherwise waits for the next scan.
func (q *queue) retire(ctx context.Context, c *treeCopy, next sighting) error {
	if err := c.checkNoGap(ctx, next.Info, true); err != nil {
		return err
	}
	to := asidePath(c.at, c.source)
	own := q.sightingOf(c.source)
	_, _, isView := view.Split(path.Base(own.at))
	if own.at != "" && !isView && own.at != c.at && path.Dir(own.at) == path.Dir(c.at) {
		to = own.at
	}
	if err := q.vacate(ctx, to, c.source); err != nil {
		return err
	}
	if err := c.retire(ctx, c.at, to, next.Info); err != nil {
		return err
	}
	q.place(c, to)
	return nil
}

// work copies one log after another, until the newest is idle or complete.
func (q *queue) work(ctx context.Context, c *treeCopy) (err error) {
	for c != nil && err == nil {
		if err = q.retry(ctx, func() error { return q.copyInTurn(ctx, c) }); err != nil {
			break
		}
		copied := c
		err = q.retry(ctx, func() (err error) {
			c, err = q.after(ctx, copied)
			return err
		})
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.busy = false
	return err
}

func (q *queue) copyInTurn(ctx context.Context, c *treeCopy) error {
	q.mu.Lock()
	c.path, c.visited = c.at, true
	q.mu.Unlock()
	q.waiting.Add(1)
	err := q.turns.Acquire(ctx, 1)
	q.waiting.Add(-1)
	if err != nil {
		return err
	}
	defer q.turns.Release(1)
	return c.copy(ctx, func(idle time.Duration) bool { return !q.Once && (idle > maxIdle || q.waiting.Load() > 0) })
}

// after returns the copy to work on once a turn at another has ended, or nil.
func (q *queue) after(ctx context.Context, c *treeCopy) (*treeCopy, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if c.drained && q.logs[len(q.logs)-1].Id <= c.source { // No scan has seen the successor yet.
		q.stalled = c.source
		return nil, nil
	}
	if c.done = c.finished || c.drained; !c.done {
		return nil, nil
	}
	if c.drained && q.hasLaterCopy(c.source) { // No rotation will close it.
		if err := except(q.Target.ID(c.target).CloseLog(ctx), errcode.Deleted); err != nil {
			return nil, err
		}
	}
	return q.current(ctx)
}
