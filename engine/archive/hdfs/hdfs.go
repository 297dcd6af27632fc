// Package hdfs keeps archives in a directory of a Hadoop file system.
package hdfs

import (
	"cmp"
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

	"github.com/tlogfs/tlogfs/engine/archive/kerberos"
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
	login           kerberos.Login
	leftovers       leftovers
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
			c.temp = path.Join(dir, store.TempName())
			w, err := c.createTemp(c.replicas)
			if err == nil {
				return cmp.Or(w.Close(), c.Remove(c.temp))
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
		c.temp = path.Join(path.Dir(name), store.TempName())
		err := c.upload(ctx, data)
		if _, absent := c.Stat(name); absent == nil {
			err = store.ErrExists
		} else if !errors.Is(absent, fs.ErrNotExist) {
			err = cmp.Or(err, absent)
		}
		if err == nil {
			err = c.Rename(c.temp, name)
		}
		if err == nil {
			c.temp = ""
		}
		return err
	})
}

// createTemp creates the temporary file, and refuses it if its directory has made it erasure-coded.
func (c *connection) createTemp(replicas int) (*hdfs.FileWriter, error) {
	w, err := c.CreateFile(c.temp, replicas, blockBytes, fileMode)
	if err != nil {
		return nil, err
	}
	info, err := c.Stat(c.temp)
	if err == nil && isErasureCoded(info) {
		err = fmt.Errorf("%w: %s is erasure-coded, and tlogfs can write only replicated files; "+
			"run 'hdfs ec -setPolicy -replicate -path DIR' on the root's directory", store.ErrUnsuitable, path.Dir(c.temp))
	}
	return w, err
}

// isErasureCoded reports whether a file is striped. The library would treat its stripes as replicas, and hang or read wrong bytes.
func isErasureCoded(file fs.FileInfo) bool {
	status, _ := file.Sys().(*hdfs.FileStatus)
	return status.GetEcPolicy() != nil
}

// upload stores data in the temporary file.
//
// A NameNode keeps offering a dead DataNode for ten minutes, and this client cannot exclude it. So after a
// pipeline fails, upload asks for a new one. That one is a node shorter, in case the cluster has no
// replacement node, and the NameNode adds the last replica afterwards.
func (c *connection) upload(ctx context.Context, data []byte) error {
	replicas := c.replicas
	for attempt := 1; ; attempt++ {
		w, err := c.createTemp(replicas)
		if err != nil {
			return err
		}
		if err = write(ctx, w, data); err == nil {
			break
		}
		_ = w.Abandon() // ends its goroutines; the file is about to be removed
		if !hdfs.IsErrWritePipelineFailed(err) || attempt == writeAttempts || ctx.Err() != nil {
			return err
		}
		if err := c.Remove(c.temp); err != nil {
			return err
		}
		replicas = min(c.replicas, max(c.replicas-1, minReplicas))
	}
	if replicas < c.replicas {
		if err := c.SetReplication(c.temp, uint16(c.replicas)); err != nil {
			return err
		}
	}
	stored, err := c.Open(c.temp)
	if err != nil {
		return err
	}
	defer stored.Close()
	return store.ReadBack(stored, data)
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
func (s *Store) Get(ctx context.Context, key string, offset, length int64) (body io.ReadCloser, size int64, err error) {
	err = s.retry(ctx, func(c *connection) error {
		f, err := c.openAt(path.Join(s.root, key), offset)
		if err != nil {
			_ = c.Close()
			return err
		}
		size = f.Stat().Size()
		body = struct {
			io.Reader
			io.Closer
		}{io.LimitReader(f, length), c}
		return nil
	})
	return body, size, err
}

func (c *connection) openAt(name string, offset int64) (*hdfs.FileReader, error) {
	f, err := c.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, store.ErrNoObject
	} else if err != nil {
		return nil, err
	}
	if isErasureCoded(f.Stat()) {
		return nil, fmt.Errorf("%w: the file is erasure-coded, and tlogfs can read only replicated ones", store.ErrUnsuitable)
	}
	// An empty read asks the NameNode where the blocks are, while the call can still fail over.
	if _, err := f.Read(nil); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	_, err = f.Seek(min(offset, f.Stat().Size()), io.SeekStart)
	return f, err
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

// Close implements [store.Store]. It does nothing, because no connection outlives its call.
func (*Store) Close() error { return nil }

func translate(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w: %w", store.ErrDenied, err)
	}
	// The library's text has only the exception's class, which is often just IOException. A stack trace follows the first line.
	var answer hdfs.Error
	if errors.As(err, &answer) {
		reason, _, _ := strings.Cut(answer.Message(), "\n")
		return fmt.Errorf("%w: %.400q", err, reason)
	}
	return err
}
