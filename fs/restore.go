package fs

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/fs/internal/kernel"
	"github.com/tlogfs/tlogfs/fs/internal/shm"
)

const concurrentResumes = 64

// restore rebuilds the tables from what the last daemon left. It returns the files, those with locks first.
func (f *fileSystem) restore(left map[shm.Kind][]shm.Cell, backlog kernel.Backlog) (files []*file, err error) {
	f.atStake = ownersAtStake(left)
	err = f.inodes.restore(left[shm.Inode], left[shm.Head], f.tree.Root())
	states := byKey(left[shm.Handle])
	var locked []*file
	var slots []uint64
	for _, c := range f.dropUnopened(left[shm.File], backlog) {
		file := f.restoreFile(c, states[c.Key()])
		delete(states, c.Key())
		if file.writes {
			slots = append(slots, file.slot)
		}
		state, failure := savedState(c, file.state)
		err = errors.Join(err, failure)
		if len(state.Locks) > 0 {
			locked = append(locked, file)
		} else {
			files = append(files, file)
		}
	}
	for _, orphan := range states {
		f.ledger.Free(orphan)
	}
	f.ledger.restoreSlots(slots)
	f.inodes.dropUnusedHeads()
	for _, c := range f.dropUnopened(left[shm.Dir], backlog) {
		dir := &openDir{cell: c}
		err = errors.Join(err, codec.Unmarshal(c.Bytes(), &dir.savedDir))
		f.dirs.add(c.Key(), dir)
	}
	for _, thread := range f.ledger.record.bounced {
		f.openers.presumeBounced(thread)
	}
	return slices.Concat(locked, files), err
}

func byKey(cells []shm.Cell) map[uint64]shm.Cell {
	found := map[uint64]shm.Cell{}
	for _, c := range cells {
		found[c.Key()] = c
	}
	return found
}

// dropUnopened frees the files or directories whose opens the kernel never heard the answer to, and so will never release.
func (f *fileSystem) dropUnopened(cells []shm.Cell, backlog kernel.Backlog) []shm.Cell {
	return slices.DeleteFunc(cells, func(c shm.Cell) bool {
		unopened := backlog.Unanswered[c.Word(openRequestWord).Load()]
		if unopened {
			f.ledger.Free(c)
		}
		return unopened
	})
}

func (f *fileSystem) restoreFile(c, state shm.Cell) *file {
	saved := shm.As[savedFile](c)
	restored := &file{
		resuming: make(chan struct{}, 1), log: saved.log, writes: saved.writes, process: saved.process,
		base: saved.base, slot: saved.slot, cell: c, state: state,
	}
	if saved.closesLog {
		restored.released = make(chan struct{})
	}
	f.inodes.attach(restored, saved.inode)
	f.files.add(c.Key(), restored)
	return restored
}

// resumeAll does not wait for the files to be used, because until they are resumed their locks and holds may lapse.
func (f *fileSystem) resumeAll(ctx context.Context, files []*file) {
	var all errgroup.Group
	all.SetLimit(concurrentResumes)
	for _, file := range files {
		all.Go(func() error { return f.resume(ctx, file) })
	}
	_ = all.Wait() // The file's next request meets the same error, or resumes it.
}
