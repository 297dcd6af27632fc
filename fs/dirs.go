package fs

import (
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// openDir is an open directory. Reading it pages through one listing, which a rewind renews.
type openDir struct {
	id     tlog.ID
	caller meta.Caller

	mu      sync.Mutex
	listing []meta.Entry // with . and .. first
	unread  bool
}

func (r *request) list(dir *openDir) error {
	entries, err := r.fs.tree.List(r, dir.caller, dir.id)
	if err != nil {
		return err
	}
	parent := meta.Root
	if path, _ := r.fs.tree.Path(dir.id); len(path) > 0 {
		parent = path[len(path)-1].Parent
	}
	dots := []meta.Entry{{Name: ".", ID: dir.id, Kind: meta.Directory}, {Name: "..", ID: parent, Kind: meta.Directory}}
	dir.listing = append(dots, entries...)
	return nil
}

func (f *fileSystem) OpenDir(interrupt <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return f.onInode(interrupt, &in.InHeader, func(r *request, n *inode) error {
		dir := &openDir{id: n.ref.ID, caller: r.caller.Resolved(), unread: true}
		if err := r.list(dir); err != nil {
			return err
		}
		out.Fh = f.dirs.add(dir)
		return nil
	})
}

func (f *fileSystem) ReadDir(interrupt <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.serve(interrupt, &in.InHeader, func(r *request) error {
		dir := f.dirs.get(in.Fh)
		dir.mu.Lock()
		defer dir.mu.Unlock()
		if in.Offset == 0 && !dir.unread {
			if err := r.list(dir); err != nil {
				return err
			}
		}
		dir.unread = false
		for i := in.Offset; i < uint64(len(dir.listing)); i++ {
			entry := &dir.listing[i]
			if !out.AddDirEntry(fuse.DirEntry{Name: entry.Name, Ino: uint64(entry.ID), Mode: fileTypes[entry.Kind], Off: i + 1}) {
				break
			}
		}
		return nil
	})
}

func (f *fileSystem) ReleaseDir(in *fuse.ReleaseIn) { f.dirs.remove(in.Fh) }

// FsyncDir has nothing to do, because a change of names is durable when it returns.
func (f *fileSystem) FsyncDir(<-chan struct{}, *fuse.FsyncIn) fuse.Status { return fuse.OK }
