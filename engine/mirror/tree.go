package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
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

	// mu guards the maps, the places of the copies and the queues, and is held while a name on the target changes.
	mu     sync.Mutex
	copies map[uint64]*treeCopy // by the source's id
	queues map[uint64]*queue    // by the source's series
	byPath map[string]*treeCopy
	// made maps the path of each directory and symlink on the target to the id of its source.
	made map[string]uint64

	workers *errgroup.Group
	turns   *semaphore.Weighted
	waiting atomic.Int64
}

// treeCopy is the link of one log in a tree. A worker owns the link while its queue is busy, and the scan owns it
// otherwise.
type treeCopy struct {
	link
	at      string // the target's path, which the scan may change at any time
	visited bool
	// done says that the copy needs no more work. Unlike the link, it is guarded by the tree's lock.
	done bool
}

func newTree(m *mirror, root *client.Info) *tree {
	return &tree{
		mirror: m, root: root, turns: semaphore.NewWeighted(maxCopies),
		copies: map[uint64]*treeCopy{}, queues: map[uint64]*queue{}, byPath: map[string]*treeCopy{}, made: map[string]uint64{},
	}
}

func (t *tree) run(ctx context.Context) error {
	t.workers, ctx = errgroup.WithContext(ctx)
	t.workers.Go(func() error {
		copiesKnown := false
		for {
			began := time.Now()
			err := t.retry(ctx, func() (err error) {
				t.mu.Lock()
				defer t.mu.Unlock()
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
		var mark sourceMark
		at := path.Join(dir, file.Name)
		switch file.GetKind() {
		case client.Directory:
			err = t.findCopies(ctx, at)
		case client.Log:
			mark, err = t.markOf(ctx, file.Id)
		}
		if err = except(err, errcode.Deleted); err != nil {
			return err
		}
		if mark.log != 0 && t.copies[mark.log] == nil {
			t.copies[mark.log] = &treeCopy{link: link{mirror: t.mirror, source: mark.log, series: mark.series, target: file.Id}}
		}
		if c := t.copies[mark.log]; c != nil && c.target == file.Id {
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

// sighting is a log of the source, and the path on the target that corresponds to its own.
type sighting struct {
	*client.Info
	at string
}

func (t *tree) scan(ctx context.Context) error {
	seen := map[uint64]sighting{}
	if err := t.scanDirectory(ctx, t.root, t.TargetPath, seen); err != nil {
		return err
	}
	// A log that has left the directory is followed to its end, so that its pointer is not left behind.
	for id, c := range t.copies {
		if _, found := seen[id]; found || c.done {
			continue
		}
		source, err := t.Source.ID(id).Stat(ctx)
		if errors.Is(err, errcode.Deleted) {
			source, err = &client.Info{Id: id, Series: c.series}, nil
		}
		if err != nil {
			return err
		}
		seen[id] = sighting{Info: source}
	}
	series := map[uint64][]sighting{}
	for _, id := range slices.Sorted(maps.Keys(seen)) {
		key := cmp.Or(seen[id].Series, id)
		series[key] = append(series[key], seen[id])
	}
	for _, key := range slices.Sorted(maps.Keys(series)) {
		if t.queues[key] == nil {
			t.queues[key] = &queue{tree: t}
		}
		if err := except(t.queues[key].update(ctx, series[key]), errcode.Deleted); err != nil {
			return err
		}
	}
	maps.DeleteFunc(t.queues, func(key uint64, q *queue) bool { return series[key] == nil && !q.busy })
	return nil
}

func (t *tree) scanDirectory(ctx context.Context, dir *client.Info, at string, seen map[uint64]sighting) error {
	if t.made[at] != dir.Id {
		if err := t.makeName(ctx, at, func() error { return t.makeDirectory(ctx, at, dir) }); err != nil {
			return err
		}
		t.made[at] = dir.Id
	}
	files, err := t.Source.ID(dir.Id).List(ctx)
	if err != nil {
		return fmt.Errorf("the source of %q: %w", at, err)
	}
	for _, file := range files {
		if err := except(t.scanFile(ctx, file, path.Join(at, file.Name), seen), errcode.Deleted); err != nil {
			return err
		}
	}
	return nil
}

func (t *tree) scanFile(ctx context.Context, file *client.Info, at string, seen map[uint64]sighting) error {
	if file.Error != "" && t.Once {
		return errcode.Unavailable.New("the source of %q: %s", at, file.Error)
	} else if file.Error != "" {
		t.Logger.Warn("passing over a file for now", "target", at, "error", file.Error)
		if file.GetKind() == client.Log { // The rest of its series must wait for it.
			seen[file.Id] = sighting{file, at}
		}
		return nil
	}
	if file.GetKind() == client.Log {
		seen[file.Id] = sighting{file, at}
		return nil
	}
	if err := t.vacate(ctx, at, file.Id); err != nil {
		return err
	}
	switch {
	case file.GetKind() == client.Directory:
		return t.scanDirectory(ctx, file, at, seen)
	case t.made[at] != file.Id:
		err := t.makeName(ctx, at, func() error {
			_, err := t.Target.Path(at).Symlink(ctx, file.Target)
			return except(err, errcode.Exists)
		})
		if err != nil {
			return fmt.Errorf("target %q: %w", at, err)
		}
		t.made[at] = file.Id
	}
	return nil
}
