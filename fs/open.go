package fs

import (
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/catalog"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/logstate"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// The page cache would split writes at page edges, and show a reader zeros in the last page of a log that grows elsewhere.
const openFlags = fuse.FOPEN_DIRECT_IO

// execFlag marks the open that execve(2) makes.
const execFlag = 0x20

func writes(flags uint32) bool { return flags&syscall.O_ACCMODE != syscall.O_RDONLY }

// Open implements fuse.RawFileSystem.
func (f *fileSystem) Open(interrupt <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return f.onInode(interrupt, &in.InHeader, func(r *request, n *inode) error {
		if n.view != "" {
			return r.openView(n, in.Flags, out)
		}
		if writes(in.Flags) {
			crowded := false
			f.inodes.with(func() { crowded = len(n.writing)+n.arriving > 0; n.arriving++ })
			defer f.inodes.with(func() { n.arriving-- })
			if crowded && f.inodes.bounce(r.thread, n, true) {
				return errLookAgain
			}
		}
		h := &handle{inode: n, caller: r.caller, log: n.file}
		state, err := r.openLog(h, in.Flags, false)
		if err == nil && f.inodes.outdated(n, state, !writes(in.Flags)) && f.inodes.bounce(r.thread, n, false) {
			_ = h.close(r)
			return errLookAgain
		}
		// If the name was rotated since the lookup, it is the successor that was meant.
		for at := f.inodes.opening(r.thread, n); at.parent != nil && (errors.Is(err, errcode.Closed) || errors.Is(err, errcode.Deleted)); {
			entry, failure := f.engine.Lookup(r, r.caller, at.parent.file, at.name)
			if failure != nil || entry.ID == h.log || entry.Kind != catalog.Log || !writes(in.Flags) {
				break
			}
			h.log = entry.ID
			state, err = r.openLog(h, in.Flags, false)
		}
		if err == nil {
			f.register(h, state, out)
		} else if errors.Is(err, errcode.Deleted) { // this ESTALE uses up the kernel's one retry
			f.inodes.with(func() { f.inodes.threadLocked(r.thread).bounced = n.file })
		}
		return err
	})
}

// outdated reports whether the kernel should look a log up again: after a trim, or
// because it has an old size, at which sendfile(2) would stop. It will get the new one.
func (t *inodes) outdated(n *inode, state *logstate.State, reading bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if reading && n.handles == 0 && n.attr.Size != state.Size() {
		n.attr.Size = state.Size()
		return true
	}
	return n.handles > 0 && n.base != state.First.Offset
}

// openLog opens a writer or a file. One for both reads only on demand, so that it holds back no trimming.
func (r *request) openLog(h *handle, flags uint32, created bool) (state *logstate.State, err error) {
	e := r.fs.engine
	if appending := flags&syscall.O_APPEND != 0; writes(flags) {
		w, err := e.OpenWriter(r, r.caller, h.log, engine.WriterOptions{Append: appending, Created: created})
		if err != nil {
			return nil, err
		}
		h.writer(appending).Store(w)
		if state = w.Opened(); w.ClosesLog() {
			h.released = make(chan struct{})
		}
	} else {
		caller := r.caller
		if created {
			caller = engine.Caller{}
		}
		if h.file, err = e.OpenFile(r, caller, h.log); err != nil {
			return nil, err
		}
		state = h.file.Opened()
	}
	switch {
	case created:
	case flags&syscall.O_ACCMODE == syscall.O_RDWR:
		err = state.Attrs.Allow(r.caller, meta.Read)
	case flags&execFlag != 0:
		err = state.Attrs.Allow(r.caller, meta.Search)
	}
	if err == nil && flags&syscall.O_TRUNC != 0 && !created {
		err = e.Truncate(h.log, state, state.First.Offset)
	}
	if err != nil {
		_ = h.close(r)
	}
	return state, err
}

func (f *fileSystem) register(h *handle, state *logstate.State, out *fuse.OpenOut) {
	n := h.inode
	f.inodes.with(func() {
		if h.base = state.First.Offset; n.handles == 0 && h.log == n.file {
			n.base = h.base
		} else if h.log == n.file {
			h.base = n.base
		}
		if n.handles++; h.file == nil {
			n.writing = append(n.writing, h)
		}
	})
	out.Fh, out.OpenFlags = f.handles.add(h), openFlags
}

func (r *request) openView(n *inode, flags uint32, out *fuse.OpenOut) error {
	if writes(flags) || flags&syscall.O_TRUNC != 0 {
		return errReadOnlyView
	}
	view, err := r.fs.engine.ParseViewOf(n.file, n.view)
	if err != nil {
		return err
	}
	h := &handle{inode: n, log: n.file}
	if h.stream, err = r.fs.engine.OpenStream(r, r.caller, n.file, view); err != nil {
		return err
	}
	r.fs.inodes.with(func() { n.handles++ })
	out.Fh, out.OpenFlags = r.fs.handles.add(h), openFlags
	return nil
}

// Create implements fuse.RawFileSystem.
func (f *fileSystem) Create(interrupt <-chan struct{}, in *fuse.CreateIn, child string, out *fuse.CreateOut) fuse.Status {
	return f.onInode(interrupt, &in.InHeader, func(r *request, dir *inode) error {
		for {
			entry, err := f.engine.Create(r, r.caller, dir.file, child, in.Mode)
			created := err == nil
			if errors.Is(err, errcode.Exists) && in.Flags&syscall.O_EXCL == 0 { // another node was quicker
				if entry, err = f.engine.Lookup(r, r.caller, dir.file, child); errors.Is(err, errcode.NotFound) {
					continue
				}
			}
			if err != nil {
				return err
			}
			if entry.Kind != catalog.Log {
				return errLookAgain
			}
			h := &handle{caller: r.caller, log: entry.ID}
			state, err := r.openLog(h, in.Flags, created)
			if err != nil {
				return err
			}
			h.inode = f.inodes.found(r.thread, name{dir, child}, engine.Info{Entry: entry, Attrs: &state.Attrs, Log: state}, &out.EntryOut)
			f.inodes.opening(r.thread, h.inode)
			f.register(h, state, &out.OpenOut)
			return nil
		}
	})
}

func (h *handle) close(ctx context.Context) error {
	if h.file != nil {
		h.file.Close()
	}
	if h.stream != nil {
		h.stream.Close()
	}
	h.file, h.stream = nil, nil
	return h.eachWriter(func(w *engine.Writer) error {
		defer h.writers[0].CompareAndSwap(w, nil)
		defer h.writers[1].CompareAndSwap(w, nil)
		return w.Close(ctx)
	})
}

// Release implements fuse.RawFileSystem.
func (f *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	h, ctx := f.handles.remove(in.Fh), context.Background()
	n := h.inode
	f.inodes.with(func() {
		n.handles--
		n.writing = slices.DeleteFunc(n.writing, func(other *handle) bool { return other == h })
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.close(ctx); err != nil {
		f.requests.logFailure.Do(func() {
			f.logger.Warn("a handle was closed with writes that had failed", "log", h.log, "error", err)
		})
	}
	f.locks.releaseOf(ctx, h)
	if h.released != nil {
		close(h.released)
	}
}
