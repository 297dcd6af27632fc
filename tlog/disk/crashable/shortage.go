package crashable

import (
	"math"
	"syscall"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// shortage is a resource that has run out.
type shortage struct {
	active   bool
	resource disk.Resource
	// limit is how many files there may be, or under a quota how many bytes.
	limit uint64
}

// RunOut makes a resource other than blocks run out until Replenish. Inodes and quota do so after spare more files
// or bytes, and removing files frees them. Without descriptors no file opens, and without memory none is written.
func (d *Disk) RunOut(resource disk.Resource, spare uint64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	used := uint64(len(d.files))
	if resource == disk.Quota {
		used = d.usedBytes()
	}
	d.shortage = shortage{true, resource, used + spare}
}

// Replenish undoes RunOut.
func (d *Disk) Replenish() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shortage = shortage{}
}

func (d *Disk) usedBytes() uint64 { return d.capacity - d.free() }

func (d *Disk) lacks(resource disk.Resource) bool {
	return d.shortage.active && d.shortage.resource == resource
}

func (d *Disk) freeInodes() uint64 {
	if !d.lacks(disk.Inodes) {
		return math.MaxUint64
	}
	return d.shortage.limit - min(uint64(len(d.files)), d.shortage.limit)
}

func (d *Disk) refuseOpen(name string, mode disk.Mode) error {
	switch {
	case d.lacks(disk.Descriptors):
		return syscall.EMFILE
	case mode == disk.Write && d.files[name] == nil && d.freeInodes() == 0:
		return syscall.ENOSPC
	}
	return nil
}

func (d *Disk) refuseWrite(growth int64) error {
	switch {
	case d.lacks(disk.Memory):
		return syscall.ENOMEM
	case d.lacks(disk.Quota) && growth > 0 && d.usedBytes()+uint64(growth) > d.shortage.limit:
		return syscall.EDQUOT
	}
	return nil
}

func (m *mount) FreeInodes() (free uint64, err error) {
	err = m.locked(func(d *Disk) error { free = d.freeInodes(); return nil })
	return free, err
}
