package fs

import (
	"cmp"
	"slices"
	"sort"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/fs/internal/shm"
	"github.com/tlogfs/tlogfs/tlog"
)

// openDir is an open directory. Reading it pages through one listing, which a rewind renews.
//
// A listing is in the order of ids, and its offsets are made from them. So the next daemon can go on in a new listing.
type openDir struct {
	savedDir
	cell shm.Cell

	mu      sync.Mutex
	listing []meta.Entry // with . and .. first
	unread  bool
}

type savedDir struct {
	ID     tlog.ID
	Caller meta.Caller
}

// offsetAfter is where a listing goes on after one of its entries.
func (d *openDir) offsetAfter(i int) uint64 {
	if i < 2 {
		return uint64(i + 1)
	}
	return uint64(d.listing[i].ID) + 2
}

func (r *request) list(dir *openDir) error {
	entries, err := r.fs.tree.List(r, dir.Caller, dir.ID)
	if err != nil {
		return err
	}
	slices.SortFunc(entries, func(a, b meta.Entry) int { return cmp.Compare(a.ID, b.ID) })
	parent := r.fs.tree.Root()
	if path, _ := r.fs.tree.Path(dir.ID); len(path) > 0 {
		parent = path[len(path)-1].Parent
	}
	dots := []meta.Entry{{Name: ".", ID: dir.ID, Kind: meta.Directory}, {Name: "..", ID: parent, Kind: meta.Directory}}
	dir.listing = append(dots, entries...)
	return nil
}

func (f *fileSystem) OpenDir(interrupt <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return f.onInode(interrupt, &in.InHeader, func(r *request, n *inode) error {
		dir := &openDir{savedDir: savedDir{n.ref.ID, r.caller.Resolved()}, unread: true}
		if err := r.list(dir); err != nil {
			return err
		}
		out.Fh = f.ledger.next()
		dir.cell = f.ledger.Put(shm.Dir, out.Fh, codec.Marshal(dir.savedDir), in.Unique)
		f.dirs.add(out.Fh, dir)
		return nil
	})
}

func (f *fileSystem) ReadDir(interrupt <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.serve(interrupt, &in.InHeader, func(r *request) error {
		dir := f.dirs.get(in.Fh)
		dir.mu.Lock()
		defer dir.mu.Unlock()
		if in.Offset == 0 && !dir.unread || dir.listing == nil {
			if err := r.list(dir); err != nil {
				return err
			}
		}
		dir.unread = false
		first := sort.Search(len(dir.listing), func(i int) bool { return dir.offsetAfter(i) > in.Offset })
		for i := first; i < len(dir.listing); i++ {
			entry := &dir.listing[i]
			if !out.AddDirEntry(fuse.DirEntry{Name: entry.Name, Ino: uint64(entry.ID), Mode: fileTypes[entry.Kind], Off: dir.offsetAfter(i)}) {
				break
			}
		}
		return nil
	})
}

func (f *fileSystem) ReleaseDir(in *fuse.ReleaseIn) {
	if dir := f.dirs.remove(in.Fh); dir != nil {
		f.ledger.Free(dir.cell)
	}
}

// FsyncDir has nothing to do, because a change of names is durable when it returns.
func (f *fileSystem) FsyncDir(<-chan struct{}, *fuse.FsyncIn) fuse.Status { return fuse.OK }
