package tlog

import (
	"container/list"
	"errors"
	"io"
	"io/fs"
	"sync"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// fileCache keeps a bounded number of files open, and closes the least recently used.
type fileCache struct {
	fs    disk.FS
	limit int
	// retry repeats a call while it lacks a resource.
	retry func(call func() error) error

	mu       sync.Mutex
	released sync.Cond
	byKey    map[fileKey]*cachedFile
	idle     list.List // of *cachedFile, oldest first
	open     int       // also counts removed files that are still in use
	opened   uint64
}

type fileKey struct {
	name string
	mode disk.Mode
}

type cachedFile struct {
	disk.File
	key   fileKey
	users int
	idle  *list.Element
}

func newFileCache(fs disk.FS, limit int) *fileCache {
	c := &fileCache{fs: fs, limit: limit, byKey: map[fileKey]*cachedFile{}}
	c.released.L = &c.mu
	return c
}

// with calls use with an open file. use must not call with again, because that could deadlock at the limit of
// open files.
func (c *fileCache) with(name string, mode disk.Mode, use func(disk.File) error) error {
	var file *cachedFile
	err := c.retry(func() (err error) {
		file, err = c.acquire(fileKey{name, mode})
		return err
	})
	if err != nil {
		return err
	}
	defer c.release(file)
	return use(file.File)
}

// withOpen calls use with the descriptor through which a file is being written, or with nil. It opens nothing.
func (c *fileCache) withOpen(name string, use func(disk.File) error) error {
	c.mu.Lock()
	file := c.byKey[fileKey{name, disk.Write}]
	if file == nil {
		c.mu.Unlock()
		return use(nil)
	}
	c.hold(file)
	c.mu.Unlock()
	defer c.release(file)
	return use(file.File)
}

func (c *fileCache) acquire(key fileKey) (*cachedFile, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.byKey[key] == nil && c.open >= c.limit {
		if oldest := c.idle.Front(); oldest != nil {
			c.forget(oldest.Value.(*cachedFile))
		} else {
			c.released.Wait()
		}
	}
	file := c.byKey[key]
	if file == nil {
		opened, err := c.openOrMakeRoom(key)
		if err != nil {
			return nil, err
		}
		file = &cachedFile{File: opened, key: key}
		c.byKey[key] = file
		c.open++
		c.opened++
	}
	c.hold(file)
	return file, nil
}

func (c *fileCache) hold(file *cachedFile) {
	if file.idle != nil {
		c.idle.Remove(file.idle)
		file.idle = nil
	}
	file.users++
}

// openOrMakeRoom closes idle files for as long as the process has no descriptor left.
func (c *fileCache) openOrMakeRoom(key fileKey) (disk.File, error) {
	for {
		file, err := c.fs.Open(key.name, key.mode)
		if lacks, short := disk.Lacking(err); !short || lacks != disk.Descriptors || c.idle.Len() == 0 {
			return file, err
		}
		c.forget(c.idle.Front().Value.(*cachedFile))
	}
}

func (c *fileCache) release(file *cachedFile) {
	c.mu.Lock()
	defer c.mu.Unlock()
	file.users--
	if file.users > 0 {
		return
	}
	if c.byKey[file.key] == file {
		file.idle = c.idle.PushBack(file)
	} else {
		c.close(file)
	}
	c.released.Broadcast()
}

// forget closes a file now, or when its last user is done.
func (c *fileCache) forget(file *cachedFile) {
	delete(c.byKey, file.key)
	if file.users == 0 {
		c.idle.Remove(file.idle)
		c.close(file)
	}
}

func (c *fileCache) close(file *cachedFile) {
	_ = file.Close() // whatever was written has been synced, so closing has nothing to report
	c.open--
}

// drop closes a file's descriptors in the given modes.
func (c *fileCache) drop(name string, modes ...disk.Mode) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, mode := range modes {
		if file := c.byKey[fileKey{name, mode}]; file != nil {
			c.forget(file)
		}
	}
}

func (c *fileCache) remove(name string) error {
	err := c.retry(func() error { return c.fs.Remove(name) })
	c.drop(name, disk.Read, disk.Write)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (c *fileCache) closeAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, file := range c.byKey {
		c.forget(file)
	}
}

// read fills p from a file, with zeros past its end. If fresh is set, it reads from the device rather than
// the page cache.
func (c *fileCache) read(name string, p []byte, offset int64, fresh bool) error {
	err := c.with(name, disk.Read, func(file disk.File) error {
		return c.retry(func() error { return readAt(file, p, offset, fresh) })
	})
	if errors.Is(err, fs.ErrNotExist) {
		clear(p)
	}
	return err
}

func readAt(file disk.File, p []byte, offset int64, fresh bool) error {
	if fresh {
		if err := file.Evict(offset, int64(len(p))); err != nil {
			return err
		}
	}
	n, err := file.ReadAt(p, offset)
	clear(p[n:])
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// size returns a file's length, or 0 if the file is missing.
func (c *fileCache) size(name string) (size int64, err error) {
	err = c.with(name, disk.Read, func(file disk.File) (err error) {
		size, err = file.Size()
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	return size, err
}

func readWhole(fs disk.FS, name string) ([]byte, error) {
	file, err := fs.Open(name, disk.Read)
	if err != nil {
		return nil, err
	}
	size, err := file.Size()
	data := make([]byte, size)
	return data, errors.Join(err, readAt(file, data, 0, false), file.Close())
}
