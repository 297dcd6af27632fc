package fs

import (
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/fs/internal/shm"
)

// All that the kernel can refer to is written to shared memory before the kernel is told of it, so that the next daemon
// gives each node id and file handle the same meaning. Changing what any cell holds takes a new holder.Version.

// The words of the mount's cell.
const (
	mountIDWord = iota
	counterWord
	bouncesWord
)

// mountRecord is the bytes of the mount's cell.
type mountRecord struct {
	// root and space are the latest answers about the mount point, which the holder repeats.
	root  fuse.AttrOut
	space fuse.StatfsOut
	// bounced is the threads whose opens were bounced last.
	bounced [512]uint32
}

// ledger is the shared memory of one mount.
type ledger struct {
	*shm.Memory
	cell   shm.Cell
	record *mountRecord
	// id is random. The mount's slots count up from it.
	id uint64

	mu        sync.Mutex
	slots     uint64
	freeSlots []uint64
}

func newLedger(memory *shm.Memory, left []shm.Cell) *ledger {
	if len(left) == 0 {
		left = append(left, memory.Put(shm.Mount, 1, shm.BytesOf(&mountRecord{}), rand.Uint64()>>1, fuse.FUSE_ROOT_ID))
	}
	return &ledger{Memory: memory, cell: left[0], record: shm.As[mountRecord](left[0]), id: left[0].Word(mountIDWord).Load()}
}

// next numbers inodes, handles and writes. No daemon of the mount gives the same number twice.
func (l *ledger) next() uint64 { return l.cell.Word(counterWord).Add(1) }

// takeSlot returns the slot for a writer's tags, counted from 1.
func (l *ledger) takeSlot() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last := len(l.freeSlots) - 1; last >= 0 {
		slot := l.freeSlots[last]
		l.freeSlots = l.freeSlots[:last]
		return slot
	}
	l.slots++
	return l.slots
}

func (l *ledger) freeSlot(slot uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.freeSlots = append(l.freeSlots, slot)
}

func (l *ledger) restoreSlots(taken []uint64) {
	slices.Sort(taken)
	for _, slot := range taken {
		for l.slots++; l.slots < slot; l.slots++ {
			l.freeSlots = append(l.freeSlots, l.slots)
		}
	}
}

// noteBounce keeps the next daemon from bouncing the same open again, which would fail it.
func (l *ledger) noteBounce(thread uint32) {
	l.record.bounced[l.cell.Word(bouncesWord).Add(1)%uint64(len(l.record.bounced))] = thread
}
