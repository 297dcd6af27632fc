// Package hdfs keeps archives in a directory of a Hadoop file system.
package hdfs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/colinmarc/hdfs/v2"

	"github.com/tlogfs/tlogfs/engine/archive/store"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

// Only the writing user may read an archive, because the log's own mode is not enforced on it.
const (
	dirMode  = 0o700
	fileMode = 0o600
)

const (
	blockBytes    = 128 << 20 // one block holds an object, so one sync covers it
	writeAttempts = 40
	minReplicas   = 2
)

// Store is a directory in HDFS.
type Store struct {
	authority, root string
	serverTimeout   time.Duration // how long to wait for one server before trying another
	active          atomic.Value  // the address of the NameNode that answered last
	kerberos        kerberos
}

// New returns the store at root on a NameNode or nameservice. timeout is the time limit of each call. New
// makes no connection.
func New(authority, root string, timeout time.Duration) *Store {
	return &Store{authority: authority, root: root, serverTimeout: timeout / 6}
}

// Probe implements [store.Store].
func (s *Store) Probe(ctx context.Context, dir string) error {
	return s.with(ctx, func(c *connection) error {
		for dir := path.Join(s.root, dir); ; dir = path.Dir(dir) {
			name := path.Join(dir, store.TempName())
			err := c.CreateEmptyFile(name)
			if err == nil {
				return c.Remove(name)
			}
			if !errors.Is(err, fs.ErrNotExist) || dir == "/" {
				return err
			}
		}
	})
}

// Put implements [store.Store]. The client's rename overwrites, so if two Puts of one key finish at the same
// moment, the later may win.
func (s *Store) Put(ctx context.Context, key string, data []byte) error {
	name := path.Join(s.root, key)
	return s.with(ctx, func(c *connection) error {
		if err := c.MkdirAll(path.Dir(name), dirMode); err != nil {
			return err
		}
		temp, err := c.upload(ctx, path.Dir(name), data)
		if _, absent := c.Stat(name); absent == nil {
			err = store.ErrExists
		} else if !errors.Is(absent, fs.ErrNotExist) {
			err = absent
		}
		if err == nil {
			err = c.Rename(temp, name)
		}
		if err != nil {
			_ = c.Remove(temp) // if this fails, a later Sweep removes the file
		}
		return err
	})
}

// upload stores data under a temporary name in dir.
//
// A NameNode keeps offering a dead DataNode for ten minutes, and this client cannot exclude it. So after a
// pipeline fails, upload asks for a new one. That one is a node shorter, in case the cluster has no
// replacement node, and the NameNode adds the last replica afterwards.
func (c *connection) upload(ctx context.Context, dir string, data []byte) (temp string, err error) {
	replicas := c.replicas
	for attempt := 1; ; attempt++ {
		temp = path.Join(dir, store.TempName())
		w, err := c.CreateFile(temp, replicas, blockBytes, fileMode)
		if err != nil {
			return temp, err
		}
		if err = write(ctx, w, data); err == nil {
			break
		}
		_ = w.Abandon() // ends its goroutines; the file is about to be removed
		if !hdfs.IsErrWritePipelineFailed(err) || attempt == writeAttempts || ctx.Err() != nil {
			return temp, err
		}
		if err := c.Remove(temp); err != nil {
			return temp, err
		}
		replicas = min(c.replicas, max(c.replicas-1, minReplicas))
	}
	if replicas < c.replicas {
		if err := c.SetReplication(temp, uint16(c.replicas)); err != nil {
			return temp, err
		}
	}
	stored, err := c.Open(temp)
	if err != nil {
		return temp, err
	}
	defer stored.Close()
	return temp, store.ReadBack(stored, data)
}

func write(ctx context.Context, w *hdfs.FileWriter, data []byte) error {
	if len(data) > 0 {
		if _, err := w.Write(data); err != nil {
			return err
		}
		if err := w.Sync(); err != nil { // Close alone does not sync the DataNodes' disks
			return err
		}
	}
	delay := backoff.Backoff{Max: time.Second}
	for {
		if err := w.Close(); !hdfs.IsErrReplicating(err) {
			return err
		}
		if !delay.Wait(ctx) {
			return ctx.Err()
		}
	}
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, int64, error) {
	c, err := s.connect(ctx)
	if err != nil {
		return nil, 0, translate(err)
	}
	f, err := c.Open(path.Join(s.root, key))
	if err == nil {
		_, err = f.Seek(min(offset, f.Stat().Size()), io.SeekStart)
	}
	if err != nil {
		_ = c.Close()
		if errors.Is(err, fs.ErrNotExist) {
			return nil, 0, store.ErrNoObject
		}
		return nil, 0, translate(err)
	}
	return struct {
		io.Reader
		io.Closer
	}{io.LimitReader(f, length), c}, f.Stat().Size(), nil
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, dir string) (entries []store.Entry, err error) {
	err = s.with(ctx, func(c *connection) error {
		entries, err = c.list(path.Join(s.root, dir))
		return err
	})
	return entries, err
}

func (c *connection) list(dir string) (entries []store.Entry, err error) {
	found, err := c.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, info := range found {
		entries = append(entries, store.Entry{Name: info.Name(), IsDir: info.IsDir()})
	}
	return entries, err
}

// Sweep implements [store.Store].
func (s *Store) Sweep(ctx context.Context, dir string) error {
	return s.with(ctx, func(c *connection) error {
		entries, err := c.list(path.Join(s.root, dir))
		for _, entry := range entries {
			if !strings.HasPrefix(entry.Name, store.TempPrefix) {
				continue
			}
			if err := c.removeIfThere(path.Join(s.root, dir, entry.Name)); err != nil {
				return err
			}
		}
		return err
	})
}

// Remove implements [store.Store].
func (s *Store) Remove(ctx context.Context, key string) error {
	return s.with(ctx, func(c *connection) error { return c.removeIfThere(path.Join(s.root, key)) })
}

// RemoveDir implements [store.Store].
func (s *Store) RemoveDir(ctx context.Context, dir string) error {
	return s.with(ctx, func(c *connection) error {
		if err := c.removeIfThere(path.Join(s.root, dir)); !errors.Is(err, syscall.ENOTEMPTY) {
			return err
		}
		return nil
	})
}

func (c *connection) removeIfThere(name string) error {
	if err := c.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Close implements [store.Store].
func (s *Store) Close() error {
	s.kerberos.logOut()
	return nil
}

func translate(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: %w", store.ErrDenied, err)
	}
	return err
}
