// Package crashable is an in-memory disk for tests. It can lose power, tear writes, fail or stall syncs, fill
// up and corrupt data.
package crashable

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// A sector is written whole or not at all.
const sectorBytes = 512

// zeroSector is never changed. Most sectors are empty before they are written, and they all share it.
var zeroSector = make([]byte, sectorBytes)

// ErrPowerLost is what every call returns once the power has gone.
var ErrPowerLost = errors.New("the disk lost power")

// Disk is a simulated device. Its contents persist from one Mount to the next.
type Disk struct {
	mu         sync.Mutex
	boot       int
	capacity   uint64
	beforeSync func() error
	shortage   shortage
	files      map[string]*inode
	durable    map[string]*inode // the directory as of the last SyncDir
	table      map[string][]byte
	clock      int64    // counts changes to files
	aside      []string // the names of what has been set aside
}

type inode struct {
	number    uint64
	changed   int64
	data      []byte
	allocated int64
	// synced holds the durable content of each sector written since the last sync.
	synced     map[int64][]byte
	syncedSize int64
}

// New returns an empty disk of the given size.
func New(capacityBytes uint64) *Disk {
	return &Disk{capacity: capacityBytes, files: map[string]*inode{}, durable: map[string]*inode{}, table: map[string][]byte{}}
}

// Mount returns a file system that works until the next Crash or Kill.
func (d *Disk) Mount() disk.FS {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &mount{d, d.boot}
}

// BeforeSync installs a function that runs at every sync point. It may block,
// crash the disk, or return an error, which fails the sync.
func (d *Disk) BeforeSync(hook func() error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.beforeSync = hook
}

// Resize changes the disk's capacity, as another program's files would.
func (d *Disk) Resize(capacityBytes uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = capacityBytes
}

// Kill invalidates the mounted file system as the death of its process would. All writes survive, synced or
// not.
func (d *Disk) Kill() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.boot++
}

// Crash cuts the power. Each unsynced sector, size and directory entry survives with the given probability.
func (d *Disk) Crash(random *rand.Rand, survival float64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.boot++
	survives := func() bool { return random.Float64() < survival }
	names := slices.AppendSeq(slices.Collect(maps.Keys(d.files)), maps.Keys(d.durable))
	slices.Sort(names)
	after := map[string]*inode{}
	for _, name := range slices.Compact(names) {
		node := d.durable[name]
		if d.files[name] != node && survives() {
			node = d.files[name]
		}
		if node != nil {
			node.crash(survives)
			after[name] = node
		}
	}
	d.files, d.durable = after, maps.Clone(after)
}

// Alter changes a file's bytes in place, as corruption would, even while the file is open.
func (d *Disk) Alter(name string, change func(content []byte) []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if node := d.files[name]; node != nil {
		node.data = change(node.data)
		d.touch(node)
	}
}

func (n *inode) crash(survives func() bool) {
	if !survives() {
		n.resize(n.syncedSize)
	}
	for _, offset := range slices.Sorted(maps.Keys(n.synced)) {
		if offset < int64(len(n.data)) && !survives() {
			copy(n.data[offset:], n.synced[offset])
		}
	}
	n.markSynced()
}

func (n *inode) markSynced() {
	n.synced = nil
	n.syncedSize = int64(len(n.data))
}

func (n *inode) resize(size int64) {
	if size > int64(cap(n.data)) { // Append alone grows a large slice by a quarter, and so copies it often.
		n.data = append(make([]byte, 0, max(size, 2*int64(len(n.data)))), n.data...)
	}
	n.data = append(n.data, make([]byte, max(0, size-int64(len(n.data))))...)[:size]
}

// remember keeps the durable content of a range that is about to change.
func (n *inode) remember(from, to int64) {
	if n.synced == nil {
		n.synced = map[int64][]byte{}
	}
	for offset := from &^ (sectorBytes - 1); offset < to; offset += sectorBytes {
		content := n.data[min(offset, int64(len(n.data))):min(offset+sectorBytes, int64(len(n.data)))]
		switch {
		case n.synced[offset] != nil:
		case bytes.HasPrefix(zeroSector, content):
			n.synced[offset] = zeroSector
		default:
			n.synced[offset] = make([]byte, sectorBytes)
			copy(n.synced[offset], content)
		}
	}
}

type mount struct {
	disk *Disk
	boot int
}

func (m *mount) locked(do func(*Disk) error) error {
	m.disk.mu.Lock()
	defer m.disk.mu.Unlock()
	if m.boot != m.disk.boot {
		return ErrPowerLost
	}
	return do(m.disk)
}

func (m *mount) sync(do func(*Disk)) error {
	var hook func() error
	if err := m.locked(func(d *Disk) error { hook = d.beforeSync; return nil }); err != nil {
		return err
	}
	if hook != nil {
		if err := hook(); err != nil {
			return fmt.Errorf("%w: %w", disk.ErrSync, err)
		}
	}
	return m.locked(func(d *Disk) error { do(d); return nil })
}

func (d *Disk) free() uint64 {
	var used uint64
	for _, node := range d.files {
		used += uint64(max(int64(len(node.data)), node.allocated))
	}
	return d.capacity - min(used, d.capacity)
}

func (m *mount) Open(name string, mode disk.Mode) (opened disk.File, err error) {
	err = m.locked(func(d *Disk) error {
		if err := d.refuseOpen(name, mode); err != nil {
			return err
		}
		if d.files[name] == nil {
			if mode == disk.Read {
				return fs.ErrNotExist
			}
			d.create(name)
		}
		opened = &file{m, d.files[name]}
		return nil
	})
	return opened, err
}

func (m *mount) Remove(name string) error {
	return m.locked(func(d *Disk) error {
		if d.files[name] == nil {
			return fs.ErrNotExist
		}
		delete(d.files, name)
		return nil
	})
}

func (m *mount) List() (names []string, err error) {
	err = m.locked(func(d *Disk) error { names = slices.Sorted(maps.Keys(d.files)); return nil })
	return names, err
}

func (m *mount) SyncDir() error { return m.sync(func(d *Disk) { d.durable = maps.Clone(d.files) }) }
func (m *mount) Close() error   { return nil }

func (m *mount) Space() (freeBytes, totalBytes uint64, err error) {
	err = m.locked(func(d *Disk) error { freeBytes, totalBytes = d.free(), d.capacity; return nil })
	return freeBytes, totalBytes, err
}

func (m *mount) UsedBytes() (uint64, error) {
	freeBytes, totalBytes, err := m.Space()
	return totalBytes - freeBytes, err
}

func (m *mount) Get(key []byte) (value []byte, err error) {
	err = m.locked(func(d *Disk) error { value = bytes.Clone(d.table[string(key)]); return nil })
	return value, err
}

func (m *mount) Scan(prefix []byte, visit func(key, value []byte) error) error {
	var table map[string][]byte
	err := m.locked(func(d *Disk) error { table = maps.Clone(d.table); return nil })
	for _, key := range slices.Sorted(maps.Keys(table)) {
		if err == nil && strings.HasPrefix(key, string(prefix)) {
			err = visit([]byte(key), table[key])
		}
	}
	return err
}

func (m *mount) Commit(rows []disk.Row) error {
	return m.sync(func(d *Disk) {
		for _, row := range rows {
			if row.Value == nil {
				delete(d.table, string(row.Key))
			} else {
				d.table[string(row.Key)] = bytes.Clone(row.Value)
			}
		}
	})
}

type file struct {
	mount *mount
	node  *inode
}

func (f *file) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.mount.locked(func(*Disk) error {
		n = copy(p, f.node.data[min(offset, int64(len(f.node.data))):])
		if n < len(p) {
			return io.EOF
		}
		return nil
	})
	return n, err
}

func (f *file) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.mount.locked(func(d *Disk) error {
		end := offset + int64(len(p))
		size := int64(len(f.node.data))
		if offset%disk.BlockBytes != 0 || end%disk.BlockBytes != 0 {
			return syscall.EINVAL
		}
		if end > size && uint64(end-size) > d.free() {
			return syscall.ENOSPC
		}
		if err := d.refuseWrite(end - size); err != nil {
			return err
		}
		d.touch(f.node)
		f.node.remember(offset, end)
		f.node.resize(max(end, size))
		n = copy(f.node.data[offset:], p)
		return nil
	})
	return n, err
}

func (f *file) Truncate(size int64) error {
	return f.mount.locked(func(d *Disk) error {
		d.touch(f.node)
		f.node.remember(size, int64(len(f.node.data)))
		f.node.resize(size)
		return nil
	})
}

func (f *file) Allocate(size int64) error {
	return f.mount.locked(func(d *Disk) error {
		if size > f.node.allocated && uint64(size-f.node.allocated) > d.free() {
			return syscall.ENOSPC
		}
		if err := d.refuseWrite(size - f.node.allocated); err != nil {
			return err
		}
		f.node.allocated = size
		return nil
	})
}

func (f *file) Sync() error {
	return f.mount.sync(func(*Disk) { f.node.markSynced() })
}

func (f *file) Size() (size int64, err error) {
	err = f.mount.locked(func(*Disk) error { size = int64(len(f.node.data)); return nil })
	return size, err
}

func (f *file) Evict(int64, int64) error { return nil }
func (f *file) Close() error             { return nil }
