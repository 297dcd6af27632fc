package fs

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs/internal/shm"
	"github.com/tlogfs/tlogfs/tlog"
)

// file is an open log or view. Its log is its inode's, unless that changed during an open that could not be bounced.
type file struct {
	// Handle may be used once resumed is set, which it is from the start unless an earlier daemon opened the file.
	vfs.Handle
	resumed  atomic.Bool
	resuming chan struct{} // has a value while someone is resuming the handle

	inode  *inode
	log    tlog.ID
	writes bool
	// process is who opened the file for reading only, if that is known.
	process uint32
	base    uint64 // the log's offset at the file's offset 0
	head    *head
	// released is closed at the release, if that will close the log. Otherwise it is nil.
	released chan struct{}
	slot     uint64 // 0 unless the file writes

	cell       shm.Cell
	progressMu sync.Mutex
	stateMu    sync.Mutex
	state      shm.Cell // has the vfs.HandleState, under the same key; none once the file has been released
}

// savedFile is the bytes of a file's cell.
type savedFile struct {
	inode, base, slot uint64
	log               tlog.ID
	process           uint32
	writes, closesLog bool
}

// The words of a file's cell. The first is also that of an open directory's.
const (
	openRequestWord = iota
	// The kernel sends one write of a file at a time. These describe the latest.
	writeRequestWord
	sequenceWord
	writerWord
	// These are the handle's vfs.Progress.
	continueAtWord
	pipelinedWord
)

// addFile saves a file that a request has opened, and returns its number.
func (f *fileSystem) addFile(file *file, request uint64) uint64 {
	id := f.ledger.next()
	if file.writes {
		file.slot = f.ledger.takeSlot()
	}
	f.track(file, id)
	saved := savedFile{file.inode.id, file.base, file.slot, file.log, file.process, file.writes, file.released != nil}
	file.cell = f.ledger.Put(shm.File, id, shm.BytesOf(&saved), request)
	f.saveProgress(file)
	file.resumed.Store(true)
	f.files.add(id, file)
	return id
}

// track keeps a handle's state in shared memory. What happens once the loop is frozen is the engine stopping, and is left out.
func (f *fileSystem) track(file *file, id uint64) {
	file.Track(func(state vfs.HandleState) {
		// The state may count a pipelined write as made, so the next daemon must not find it without the word that doubts that write.
		if state.Progress.Pipelined != 0 {
			f.saveProgress(file)
		}
		file.stateMu.Lock()
		defer file.stateMu.Unlock()
		switch {
		case file.state == shm.Cell{} && !file.resumed.Load():
			file.state = f.ledger.Put(shm.Handle, id, codec.Marshal(state))
		case file.state != shm.Cell{} && !f.loop.Frozen():
			file.state = f.ledger.Replace(file.state, codec.Marshal(state))
		}
	})
}

func (f *fileSystem) saveProgress(file *file) {
	if !file.writes || f.loop.Frozen() {
		return
	}
	file.progressMu.Lock()
	defer file.progressMu.Unlock()
	if file.cell != (shm.Cell{}) {
		progress := file.Progress()
		file.cell.Word(continueAtWord).Store(progress.ContinueAt)
		file.cell.Word(pipelinedWord).Store(progress.Pipelined)
	}
}

// stopResuming is for a file that is released without a handle. resumeAll may come to it later, and must find nothing to resume.
// It reports whether that has given the file a handle after all.
func (f *file) stopResuming() (hasHandle bool) {
	f.resuming <- struct{}{}
	defer func() { <-f.resuming }()
	return f.resumed.Swap(true)
}

// forgetFile frees what was saved of a file that has been closed.
func (f *fileSystem) forgetFile(file *file) {
	file.progressMu.Lock()
	f.ledger.Free(file.cell)
	file.cell = shm.Cell{}
	file.progressMu.Unlock()

	file.stateMu.Lock()
	f.ledger.Free(file.state)
	file.state = shm.Cell{}
	file.stateMu.Unlock()

	if file.writes {
		f.ledger.freeSlot(file.slot)
	}
}

// tagOf returns a write's tag, which is the one that it had before if an earlier daemon began it.
func (f *fileSystem) tagOf(file *file, in *fuse.WriteIn) (_ vfs.Tag, retry bool) {
	retry = file.cell.Word(writeRequestWord).Load() == in.Unique
	if !retry {
		file.cell.Word(sequenceWord).Store(f.ledger.next())
		file.cell.Word(writerWord).Store(in.LockOwner)
		file.cell.Word(writeRequestWord).Store(in.Unique)
	}
	return vfs.Tag{Slot: f.ledger.id + file.slot, Sequence: file.cell.Word(sequenceWord).Load()}, retry
}

func savedState(fileCell, stateCell shm.Cell) (state vfs.HandleState, err error) {
	err = codec.Unmarshal(stateCell.Bytes(), &state)
	state.Progress = vfs.Progress{ContinueAt: fileCell.Word(continueAtWord).Load(), Pipelined: fileCell.Word(pipelinedWord).Load()}
	state.LastWrite = fileCell.Word(sequenceWord).Load()
	return state, err
}

// resume gives a file its handle, if it has none yet. After an error the next call tries again.
func (f *fileSystem) resume(ctx context.Context, file *file) error {
	if file.resumed.Load() {
		return nil
	}
	select {
	case file.resuming <- struct{}{}:
		defer func() { <-file.resuming }()
	case <-ctx.Done():
		return errcode.Unavailable.New("gave up waiting for the handle to be resumed")
	}
	if file.resumed.Load() {
		return nil
	}
	state, err := savedState(file.cell, file.state)
	if err != nil {
		return err
	}
	if file.Handle, err = f.tree.Resume(ctx, state); err != nil {
		return err
	}
	f.track(file, file.cell.Key())
	file.resumed.Store(true)
	return nil
}

// onFile serves a request about one open file.
func (f *fileSystem) onFile(interrupt <-chan struct{}, in *fuse.InHeader, id uint64, handle func(*request, *file) error) fuse.Status {
	return f.serve(interrupt, in, func(r *request) error {
		file := f.files.get(id)
		if err := f.resume(r, file); err != nil {
			return err
		}
		defer f.saveProgress(file)
		return handle(r, file)
	})
}
