// Package overlay keeps changes to a disk in memory, so that a store can be opened, and recovered, without touching it.
package overlay

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Table is a disk's files with a table in memory, which begins empty.
type Table struct {
	disk.FS

	mu   sync.Mutex
	rows map[string][]byte
}

// NewTable hides a disk's table. Closing the result leaves the disk open.
func NewTable(under disk.FS) *Table { return &Table{FS: under, rows: map[string][]byte{}} }

// Close implements disk.FS.
func (t *Table) Close() error { return nil }

// Rows returns all of the table, in order.
func (t *Table) Rows() (rows []disk.Row) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(t.rows)) {
		rows = append(rows, disk.Row{Key: []byte(key), Value: t.rows[key]})
	}
	return rows
}

// Get implements disk.Table.
func (t *Table) Get(key []byte) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return bytes.Clone(t.rows[string(key)]), nil
}

// Scan implements disk.Table.
func (t *Table) Scan(prefix []byte, visit func(key, value []byte) error) error {
	for _, row := range t.Rows() {
		if !bytes.HasPrefix(row.Key, prefix) {
			continue
		}
		if err := visit(row.Key, row.Value); err != nil {
			return err
		}
	}
	return nil
}

// Commit implements disk.Table.
func (t *Table) Commit(rows []disk.Row) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, row := range rows {
		if row.Value == nil {
			delete(t.rows, string(row.Key))
		} else {
			t.rows[string(row.Key)] = bytes.Clone(row.Value)
		}
	}
	return nil
}

// Files is a disk whose files are never changed. Its table is the disk's own.
type Files struct {
	disk.FS

	mu      sync.Mutex
	changed map[string]*changes // nil for a file that has been removed
}

// changes is how a file differs from the one beneath.
type changes struct {
	size    int64
	beneath int64 // how many of the first bytes show through
	blocks  map[int64][]byte
}

// NewFiles keeps the changes to a disk's files in memory.
func NewFiles(under disk.FS) *Files { return &Files{FS: under, changed: map[string]*changes{}} }

// Open implements disk.FS.
func (f *Files) Open(name string, mode disk.Mode) (disk.File, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	under, err := f.FS.Open(name, disk.Read)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	opened := &file{files: f, under: under}
	c, known := f.changed[name]
	if !known && under != nil {
		size, err := under.Size()
		if err != nil {
			return nil, errors.Join(err, opened.Close())
		}
		c = &changes{size, size, map[int64][]byte{}}
	}
	if c == nil && mode == disk.Read {
		return nil, errors.Join(fs.ErrNotExist, opened.Close())
	}
	if c == nil {
		c = &changes{blocks: map[int64][]byte{}}
	}
	f.changed[name], opened.changes = c, c
	return opened, nil
}

// Remove implements disk.FS.
func (f *Files) Remove(name string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.changed[name] = nil
	return nil
}

// List implements disk.FS.
func (f *Files) List() ([]string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	names, err := f.FS.List()
	names = slices.DeleteFunc(slices.AppendSeq(names, maps.Keys(f.changed)), func(name string) bool {
		c, known := f.changed[name]
		return known && c == nil
	})
	slices.SortFunc(names, strings.Compare)
	return slices.Compact(names), err
}

// Stat implements disk.FS.
func (f *Files) Stat(name string) (disk.Info, error) {
	opened, err := f.Open(name, disk.Read)
	if err != nil {
		return disk.Info{}, err
	}
	info, err := opened.Info()
	return info, errors.Join(err, opened.Close())
}

// SetAside implements disk.FS.
func (f *Files) SetAside(names ...string) (folder string, err error) {
	for _, name := range names {
		err = errors.Join(err, f.Remove(name))
	}
	return disk.AsideDir, err
}

// PrepareAside implements disk.FS.
func (f *Files) PrepareAside() error { return errors.ErrUnsupported }

// SetAllAside implements disk.FS.
func (f *Files) SetAllAside() (string, error) { return "", errors.ErrUnsupported }

// SyncDir implements disk.FS.
func (f *Files) SyncDir() error { return nil }

type file struct {
	*changes
	files *Files
	under disk.File // nil if the disk has no such file
}

func (f *file) ReadAt(p []byte, offset int64) (n int, err error) {
	f.files.mu.Lock()
	defer f.files.mu.Unlock()
	n = int(max(0, min(int64(len(p)), f.size-offset)))
	clear(p[:n])
	if shown := min(int64(n), f.beneath-offset); shown > 0 && f.under != nil {
		if _, err := f.under.ReadAt(p[:shown], offset); err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
	}
	for at := disk.RoundDown(offset); n > 0 && at < offset+int64(n); at += disk.BlockBytes {
		if block := f.blocks[at]; block != nil {
			copy(p[max(0, at-offset):n], block[max(0, offset-at):])
		}
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (f *file) WriteAt(p []byte, offset int64) (int, error) {
	f.files.mu.Lock()
	defer f.files.mu.Unlock()
	for block := range slices.Chunk(p, disk.BlockBytes) {
		f.blocks[offset] = bytes.Clone(block)
		offset += int64(len(block))
	}
	f.size = max(f.size, offset)
	return len(p), nil
}

func (f *file) Truncate(size int64) error {
	f.files.mu.Lock()
	defer f.files.mu.Unlock()
	f.size, f.beneath = size, min(f.beneath, size)
	maps.DeleteFunc(f.blocks, func(at int64, _ []byte) bool { return at >= size })
	if last := f.blocks[disk.RoundDown(size)]; last != nil {
		clear(last[size-disk.RoundDown(size):])
	}
	return nil
}

func (f *file) Size() (int64, error) {
	f.files.mu.Lock()
	defer f.files.mu.Unlock()
	return f.size, nil
}

func (f *file) Info() (info disk.Info, err error) {
	if f.under != nil {
		info, err = f.under.Info()
	}
	f.files.mu.Lock()
	defer f.files.mu.Unlock()
	info.Size = f.size
	return info, err
}

func (f *file) Allocate(int64) error     { return nil }
func (f *file) Sync() error              { return nil }
func (f *file) Evict(int64, int64) error { return nil }

func (f *file) Close() error {
	if f.under == nil {
		return nil
	}
	return f.under.Close()
}
