// Package shm is memory that outlives the process that writes it. One process uses it at a time, and may be killed at any instruction.
//
// The memory is a file of slabs, each cut into cells of one size. A cell counts only once its kind has been stored, so
// the next process finds each cell whole or not at all. The lock of the free lists is a leaf.
package shm

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Kind says what a cell holds. The numbers are part of the format, whose version is holder.Version.
type Kind uint32

// The kinds.
const (
	// Scratch is a cell that is free, or of no use to the next process.
	Scratch Kind = iota
	Request
	Init
	Mount
	Inode
	Head
	File
	Handle
	Dir
)

const (
	// A slab has room for the largest FUSE request, and is a multiple of any page size. Only the pages that are used cost memory.
	slabBytes   = 1<<20 + 64<<10
	headerBytes = int(unsafe.Sizeof(header{}))
	slabStart   = int(unsafe.Sizeof(slabHeader{}))
	// MaxBytes is the most that a cell holds.
	MaxBytes = slabBytes - slabStart - headerBytes
)

var cellSizes = [...]int{256, 1 << 10, 5 << 10, 17 << 10, 96 << 10, slabBytes - slabStart}

type slabHeader struct {
	class uint32
	cells atomic.Uint32 // that have ever been handed out
	_     [56]byte
}

type header struct {
	kind  atomic.Uint32
	size  uint32
	class uint32
	// edition rises when a cell replaces another, which the next process may find too.
	edition uint32
	key     uint64
	words   [7]atomic.Uint64
}

// Cell is some bytes and a few words that can be changed in place. The zero value is no cell.
type Cell struct{ h *header }

// Key tells apart the cells of one kind.
func (c Cell) Key() uint64 { return c.h.key }

// Bytes is the cell's contents.
func (c Cell) Bytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(c.h), headerBytes)), c.h.size)
}

// Word is one of the cell's seven words, which begin as 0.
func (c Cell) Word(i int) *atomic.Uint64 { return &c.h.words[i] }

// SetKind shows the cell to the next process, or with Scratch hides it.
func (c Cell) SetKind(kind Kind) { c.h.kind.Store(uint32(kind)) }

// As returns a cell's bytes as a struct that has no pointers.
func As[T any](c Cell) *T { return (*T)(unsafe.Pointer(&c.Bytes()[0])) }

// BytesOf is the reverse of As.
func BytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// Memory is the cells of one file. It is safe for concurrent use.
type Memory struct {
	file *os.File

	mu    sync.Mutex
	slabs [][]byte
	free  [len(cellSizes)][]Cell
	last  [len(cellSizes)][]byte // the slab that new cells are cut from
}

// Create returns a file for Open that has no cells.
func Create() (*os.File, error) {
	fd, err := unix.MemfdCreate("tlogfs", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), "shared memory"), nil
}

// Open maps a file, and returns the cells that the last process left, by kind and in the order of their keys.
// Cells with the key 0 are all kept. Of others with the same kind and key, only the latest edition is.
func Open(file *os.File) (*Memory, map[Kind][]Cell, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	}
	m, left := &Memory{file: file}, map[Kind][]Cell{}
	for range info.Size() / slabBytes {
		slab, err := m.mapSlab()
		if err != nil {
			return nil, nil, err
		}
		h := slabHeaderOf(slab)
		m.last[h.class] = slab
		for i := range h.cells.Load() {
			c := cellAt(slab, i)
			if kind := Kind(c.h.kind.Load()); kind != Scratch {
				left[kind] = append(left[kind], c)
			} else {
				m.Free(c)
			}
		}
	}
	for kind, cells := range left {
		left[kind] = m.dropReplaced(cells)
	}
	return m, left, nil
}

func (m *Memory) dropReplaced(cells []Cell) (kept []Cell) {
	slices.SortFunc(cells, func(a, b Cell) int {
		return cmp.Or(cmp.Compare(a.h.key, b.h.key), int(int32(b.h.edition-a.h.edition)))
	})
	for _, c := range cells {
		if len(kept) > 0 && c.h.key != 0 && kept[len(kept)-1].h.key == c.h.key {
			m.Free(c)
		} else {
			kept = append(kept, c)
		}
	}
	return kept
}

// Unmap ends the use of every cell, and leaves them to the next process.
func (m *Memory) Unmap() {
	for _, slab := range m.slabs {
		_ = unix.Munmap(slab) // It fails only for memory that is not mapped.
	}
}

func slabHeaderOf(slab []byte) *slabHeader { return (*slabHeader)(unsafe.Pointer(&slab[0])) }

func cellAt(slab []byte, i uint32) Cell {
	class := slabHeaderOf(slab).class
	h := (*header)(unsafe.Pointer(&slab[slabStart+int(i)*cellSizes[class]]))
	h.class = class
	return Cell{h}
}

func (m *Memory) mapSlab() ([]byte, error) {
	slab, err := unix.Mmap(int(m.file.Fd()), int64(len(m.slabs))*slabBytes, slabBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	m.slabs = append(m.slabs, slab)
	return slab, nil
}

// New returns a Scratch cell of up to MaxBytes, whose bytes are not cleared. Like make, it panics if there is no memory.
func (m *Memory) New(size int) Cell {
	c := m.take(slices.IndexFunc(cellSizes[:], func(cellBytes int) bool { return headerBytes+size <= cellBytes }))
	*c.h = header{class: c.h.class, size: uint32(size)}
	return c
}

func (m *Memory) take(class int) Cell {
	m.mu.Lock()
	defer m.mu.Unlock()
	if free := m.free[class]; len(free) > 0 {
		m.free[class] = free[:len(free)-1]
		return free[len(free)-1]
	}
	slab := m.last[class]
	if slab == nil || int(slabHeaderOf(slab).cells.Load()) == (slabBytes-slabStart)/cellSizes[class] {
		err := m.file.Truncate(int64(len(m.slabs)+1) * slabBytes)
		if err == nil {
			slab, err = m.mapSlab()
		}
		if err != nil {
			panic(fmt.Errorf("out of shared memory: %w", err))
		}
		slabHeaderOf(slab).class = uint32(class)
		m.last[class] = slab
	}
	return cellAt(slab, slabHeaderOf(slab).cells.Add(1)-1)
}

// Put stores some bytes under a kind and a key, with the first words given.
func (m *Memory) Put(kind Kind, key uint64, data []byte, words ...uint64) Cell {
	c := m.New(len(data))
	c.h.key = key
	for i, word := range words {
		c.Word(i).Store(word)
	}
	copy(c.Bytes(), data)
	c.SetKind(kind)
	return c
}

// Replace gives a cell other bytes, all at once, and returns where it now is. Its words must not change meanwhile.
func (m *Memory) Replace(old Cell, data []byte) Cell {
	c := m.New(len(data))
	c.h.key, c.h.edition = old.h.key, old.h.edition+1
	for i := range c.h.words {
		c.Word(i).Store(old.Word(i).Load())
	}
	copy(c.Bytes(), data)
	c.SetKind(Kind(old.h.kind.Load()))
	m.Free(old)
	return c
}

// Free ends the use of a cell, if there is one.
func (m *Memory) Free(c Cell) {
	if c.h == nil {
		return
	}
	c.SetKind(Scratch)
	if int(c.h.class) == len(cellSizes)-1 {
		slab := unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(c.h), -slabStart)), slabBytes)
		_ = unix.Madvise(slab[os.Getpagesize():], unix.MADV_REMOVE) // Failing that, the pages are only used again.
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.free[c.h.class] = append(m.free[c.h.class], c)
}
