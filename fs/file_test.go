package fs

import (
	"testing"

	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs/internal/kernel"
	"github.com/tlogfs/tlogfs/fs/internal/shm"
)

// trackedHandle leaves it to a test when its state is saved.
type trackedHandle struct {
	vfs.Handle
	state vfs.HandleState
	save  func(vfs.HandleState)
}

func (h *trackedHandle) Progress() vfs.Progress { return h.state.Progress }

func (h *trackedHandle) Track(save func(vfs.HandleState)) {
	h.save = save
	save(h.state)
}

func openTracked(t *testing.T) (*file, *trackedHandle) {
	shared, err := shm.Create()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { shared.Close() })
	memory, _, err := shm.Open(shared)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(memory.Unmap)
	f := &fileSystem{ledger: newLedger(memory, nil), loop: &kernel.Loop{}}
	h := &trackedHandle{}
	opened := &file{Handle: h, inode: &inode{}, writes: true}
	f.addFile(opened, 1)
	return opened, h
}

func TestACloseWaitsIfItsLineMayBeLostThoughAnotherProcessWroteLast(t *testing.T) {
	opened, h := openTracked(t)
	opened.cell.Word(writerWord).Store(2)
	h.save(vfs.HandleState{Writer: &vfs.WriterState{Volatile: true, Unsaved: []uint64{1}}})
	if owners := ownersAtStake(map[shm.Kind][]shm.Cell{shm.File: {opened.cell}, shm.Handle: {opened.state}}); !owners[1] || owners[3] {
		t.Errorf("the processes that wait are %v", owners)
	}
}

func TestAStateThatHasAPipelinedWriteIsNeverSavedWithoutItsProgress(t *testing.T) {
	opened, h := openTracked(t)
	h.state = vfs.HandleState{Writer: &vfs.WriterState{Framed: 7}, Progress: vfs.Progress{Pipelined: 7}}
	h.save(h.state) // The daemon is killed here, before the write returns.
	if left, err := savedState(opened.cell, opened.state); err != nil || left.Writer.Framed != 7 || left.Progress.Pipelined != 7 {
		t.Errorf("the next daemon finds %+v: %v", left, err)
	}
}
