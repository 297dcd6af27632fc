package fs

import (
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/fs/internal/holder"
	"github.com/tlogfs/tlogfs/fs/internal/kernel"
	"github.com/tlogfs/tlogfs/fs/internal/shm"
)

// Hold is the process that keeps a mount alive between daemons. A program calls it when it is started with
// Options.HoldCommand. It returns when the mount has ended.
func Hold() error { return holder.Run(answerWhileAway) }

// answerWhileAway answers the requests that would otherwise keep anyone from bringing the daemon back, or from giving up on it.
// umount(8) and the next daemon look at the mount point. Starting any program closes the descriptors that it would inherit.
func answerWhileAway(left map[shm.Kind][]shm.Cell) func(request []byte) []byte {
	record, mustWait := shm.As[mountRecord](left[shm.Mount][0]), ownersAtStake(left)
	return func(request []byte) []byte {
		switch in := (*fuse.InHeader)(unsafe.Pointer(&request[0])); {
		case in.Opcode == kernel.OpGetAttr && in.NodeId == fuse.FUSE_ROOT_ID:
			return kernel.Reply(in.Unique, fuse.OK, shm.BytesOf(&record.root))
		case in.Opcode == kernel.OpStatFs:
			return kernel.Reply(in.Unique, fuse.OK, shm.BytesOf(&record.space))
		case in.Opcode == kernel.OpFlush && !mustWait[(*fuse.FlushIn)(unsafe.Pointer(in)).LockOwner]:
			return kernel.Reply(in.Unique, fuse.OK, nil)
		}
		return nil
	}
}

// ownersAtStake returns the processes whose close(2) has something to commit, report or unlock.
func ownersAtStake(left map[shm.Kind][]shm.Cell) map[uint64]bool {
	owners, states := map[uint64]bool{}, byKey(left[shm.Handle])
	for _, c := range left[shm.File] {
		state, _ := savedState(c, states[c.Key()]) // A state that cannot be read is the next daemon's to report.
		for _, lock := range state.Locks {
			owners[lock.Owner] = true
		}
		if state.Writer == nil {
			continue
		}
		for _, line := range state.Writer.Lines {
			owners[line.Process] = true
		}
		for _, process := range state.Writer.Unsaved {
			owners[process] = true
		}
		if state.Writer.Volatile || state.Progress.Pipelined != 0 {
			owners[c.Word(writerWord).Load()] = true
		}
	}
	return owners
}
