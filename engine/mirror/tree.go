package mirror

import (
	"context"
	"fmt"
	"path"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

const (
	// maxCopies bounds the logs that are copied at once. Any further logs take turns with them.
	maxCopies = 32
	// maxIdle is how long a worker follows an idle log. After that it stops until a scan sees the log grow.
	maxIdle         = 30 * time.Second
	minScanInterval = time.Second
)

// tree mirrors a directory. Logs are known by id, so a copy follows its source
// through renames and rotations. Nothing on the target is ever deleted.
type tree struct {
	*mirror
	root *client.Info

	copies map[uint64]*treeCopy // by the source's id
	byPath map[string]*treeCopy
	// made maps the path of each directory and symlink on the target to the id of its source.
	made map[string]uint64

	workers *errgroup.Group
	turns   *semaphore.Weighted
	waiting atomic.Int64
}

// treeCopy is the link of one log in a tree. A worker owns the link while busy is set, and the scan owns it
// otherwise.
type treeCopy struct {
	link
	at      string // the target's path, which the scan may change at any time
	busy    atomic.Bool
	visited bool
}

func newTree(m *mirror, root *client.Info) *tree {
	return &tree{
		mirror: m, root: root, turns: semaphore.NewWeighted(maxCopies),
		copies: map[uint64]*treeCopy{}, byPath: map[string]*treeCopy{}, made: map[string]uint64{},
	}
}

func (t *tree) run(ctx context.Context) error {
	t.workers, ctx = errgroup.WithContext(ctx)
	t.workers.Go(func() error {
		copiesKnown := false
		for {
			began := time.Now()
			err := t.retry(ctx, func() (err error) {
				if !copiesKnown {
					err = t.findCopies(ctx, t.TargetPath)
				}
				if err == nil {
					err = t.scan(ctx)
				}
				copiesKnown = err == nil // a failed step may still have changed the target, so the retry looks again
				return err
			})
			if err != nil || t.Once {
				return err
			}
			if !backoff.Sleep(ctx, max(minScanInterval, 10*time.Since(began))) {
				return ctx.Err()
			}
		}
	})
	return t.workers.Wait()
}

// findCopies records which of the target's logs are copies, and the source of each.
func (t *tree) findCopies(ctx context.Context, dir string) error {
	files, err := t.Target.Path(dir).ListNames(ctx)
	if err != nil {
		return fmt.Errorf("target %q: %w", dir, err)
	}
	for _, file := range files {
		var source uint64
		at := path.Join(dir, file.Name)
		switch file.GetKind() {
		case client.Directory:
			err = t.findCopies(ctx, at)
		case client.Log:
			source, _, err = t.sourceOf(ctx, file.Id)
		}
		if err = except(err, errcode.Deleted); err != nil {
			return err
		}
		if source != 0 && t.copies[source] == nil {
			t.copies[source] = &treeCopy{link: link{mirror: t.mirror, source: source, target: file.Id}}
		}
		if c := t.copies[source]; c != nil && c.target == file.Id {
			t.place(c, at)
		}
	}
	return nil
}

func (t *tree) place(c *treeCopy, at string) {
	if t.byPath[c.at] == c {
		delete(t.byPath, c.at)
	}
	c.at = at
	t.byPath[at] = c
}

func (t *tree) scan(ctx context.Context) error {
	seen := map[uint64]bool{}
	if err := t.scanDirectory(ctx, t.root, t.TargetPath, seen); err != nil {
		return err
	}
	// A log that has left the directory is followed to its end, so that its pointer is not left behind.
	for id, c := range t.copies {
		if seen[id] || c.busy.Load() || c.finished {
			continue
		}
		source, err := t.Source.ID(id).Stat(ctx)
		if err = except(err, errcode.Deleted); err != nil {
			return err
		}
		t.update(ctx, c, source)
	}
	return nil
}

func (t *tree) scanDirectory(ctx context.Context, dir *client.Info, at string, seen map[uint64]bool) error {
	if t.made[at] != dir.Id {
		if err := t.makeDirectory(ctx, at, dir); err != nil {
			return err
		}
		t.made[at] = dir.Id
	}
	files, err := t.Source.ID(dir.Id).List(ctx)
	if err != nil {
		return fmt.Errorf("the source of %q: %w", at, err)
	}
	for _, file := range files {
		seen[file.Id] = true
		if err := except(t.scanFile(ctx, file, path.Join(at, file.Name), seen), errcode.Deleted); err != nil {
			return err
		}
	}
	return nil
}

func (t *tree) scanFile(ctx context.Context, file *client.Info, at string, seen map[uint64]bool) error {
	if file.Error != "" && t.Once {
		return errcode.Unavailable.New("the source of %q: %s", at, file.Error)
	} else if file.Error != "" {
		t.Logger.Warn("passing over a file for now", "target", at, "error", file.Error)
		return nil
	}
	if other := t.byPath[at]; other != nil && other.source != file.Id {
		// The copy of another log holds this name, so it is renamed aside. If its source still exists under
		// another name, the scan renames it again when it gets there.
		if err := t.move(ctx, other, asidePath(at, other.source)); err != nil {
			return err
		}
	}
	switch {
	case file.GetKind() == client.Directory:
		return t.scanDirectory(ctx, file, at, seen)
	case file.GetKind() == client.Log:
		return t.scanLog(ctx, file, at)
	case t.made[at] != file.Id:
		if _, err := t.Target.Path(at).Symlink(ctx, file.Target); except(err, errcode.Exists) != nil {
			return fmt.Errorf("target %q: %w", at, err)
		}
		t.made[at] = file.Id
	}
	return nil
}

func (t *tree) scanLog(ctx context.Context, source *client.Info, at string) error {
	c := t.copies[source.Id]
	if c == nil {
		c = &treeCopy{link: link{mirror: t.mirror, source: source.Id, path: at}}
		if err := c.attach(ctx, source); err != nil {
			return err
		}
		t.copies[source.Id] = c
		t.place(c, at)
	} else if c.at != at {
		if err := t.move(ctx, c, at); err != nil {
			return err
		}
	}
	t.update(ctx, c, source)
	return nil
}

func asidePath(at string, source uint64) string {
	const maxKeptBytes = 230 // of the 255 that a name may have
	dir, name := path.Split(at)
	return fmt.Sprintf("%s%s.~%d~", dir, name[:min(len(name), maxKeptBytes)], source)
}

func (t *tree) move(ctx context.Context, c *treeCopy, to string) error {
	_, err := t.Target.ID(c.target).Stat(ctx)
	if err == nil {
		err = t.Target.Path(c.at).Rename(ctx, to, false)
	}
	// A deleted target is not an error here: its owner may delete a finished copy, and a worker reports the
	// loss of an unfinished one.
	if except(err, errcode.Deleted) != nil {
		return fmt.Errorf("rename %q to %q on the target: %w", c.at, to, err)
	}
	t.place(c, to)
	return nil
}

// update starts a worker for a copy that may be behind its source. source is nil if the source has been
// deleted.
func (t *tree) update(ctx context.Context, c *treeCopy, source *client.Info) {
	if c.busy.Load() || c.finished || c.visited && source.GetState() == "open" && source.Next == c.next {
		return
	}
	c.path = c.at
	c.visited = true
	c.busy.Store(true)
	t.workers.Go(func() error {
		defer c.busy.Store(false)
		return t.retry(ctx, func() error {
			t.waiting.Add(1)
			err := t.turns.Acquire(ctx, 1)
			t.waiting.Add(-1)
			if err != nil {
				return err
			}
			defer t.turns.Release(1)
			return c.copy(ctx, func(idle time.Duration) bool { return !t.Once && (idle > maxIdle || t.waiting.Load() > 0) })
		})
	})
}
