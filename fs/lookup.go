package fs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

func (f *fileSystem) Lookup(interrupt <-chan struct{}, in *fuse.InHeader, child string, out *fuse.EntryOut) fuse.Status {
	if f.notifier.sent(in) {
		return f.notifier.lookup(in, child, out)
	}
	return f.serve(interrupt, in, func(r *request) error {
		dir := f.inodes.get(in.NodeId)
		if dir == nil {
			return errLookAgain
		}
		at := name{dir, child}
		if found, ok := f.tree.LookupWithoutQuorum(r, r.caller, dir.ref.ID, child); ok {
			n := r.choose(at, &found, out)
			if found.Kind == meta.Directory {
				f.inodes.setUnverified(n, &at)
			}
			return nil
		}
		if err := r.verify(dir); err != nil {
			return err
		}
		return r.lookUp(at, out)
	})
}

// lookUp tries again if the log is deleted meanwhile, because ESTALE would use up the one retry of an open.
func (r *request) lookUp(at name, out *fuse.EntryOut) error {
	var deleted tlog.ID
	for {
		found, err := r.find(at)
		if errors.Is(err, errcode.Denied) {
			r.reattach(at)
		}
		if err == nil {
			err = r.answerEntry(at, found, out)
		}
		if !errors.Is(err, errcode.Deleted) {
			return err
		}
		if found.ID == deleted {
			return errcode.NotFound.New("%v", err)
		}
		deleted = found.ID
	}
}

// find looks a name up. For an open that has been bounced it opens the log first, because the kernel will not try a third time.
func (r *request) find(at name) (vfs.Found, error) {
	retry := r.fs.openers.lookingAgain(r.thread, at)
	if log := retry.opened(); log != nil {
		return vfs.Found{Info: *log, Ref: vfs.Ref{ID: log.ID}}, nil
	}
	found, err := r.fs.tree.Lookup(r, r.caller, at.parent.ref.ID, at.name)
	if retry == nil || err != nil || found.Kind != meta.Log || found.Ref.IsView() {
		return found, err
	}
	handle, err := r.fs.tree.Open(r, r.caller, found.Ref, at.inTree(), retry.flags)
	if errors.Is(err, errcode.NotFound) {
		return found, err
	}
	if err == nil { // The open itself will meet any other error again.
		found.Info, found.Ref.ID = *handle.Opened(), handle.Opened().ID
		retry.keep(handle)
	}
	return found, nil
}

// reattach mends what older kernels do when a lookup is denied: they detach the directory, for those who are in it too.
func (r *request) reattach(at name) {
	if found, err := r.fs.tree.Lookup(r, meta.System, at.parent.ref.ID, at.name); err == nil && found.Kind == meta.Directory {
		r.fs.notifier.revisit(found.ID)
	}
}

// answerEntry leaves a log's state to GETATTR, which always follows if it is wanted, unless the choice of inode
// depends on it or the open that may follow cannot be bounced.
func (r *request) answerEntry(at name, found vfs.Found, out *fuse.EntryOut) error {
	if found.Kind == meta.Log && found.State == "" && (r.fs.inodes.isOpen(found.ID) || !r.fs.openers.mayBounce(r.thread)) {
		info, err := r.fs.tree.Stat(r, found.Ref)
		if err != nil {
			return err
		}
		found.Info = info
	}
	r.choose(at, &found, out)
	return nil
}

// choose answers a lookup with the inode that suits the caller.
func (r *request) choose(at name, found *vfs.Found, out *fuse.EntryOut) *inode {
	wish := wish{private: r.fs.openers.wantsPrivate(r.thread, at)}
	if r.fs.inodes.hasReaders(found.ID) {
		wish.process = r.process()
	}
	seen := r.fs.inodes.found(at, found, wish, out)
	r.fs.openers.saw(r.thread, seen)
	return seen.inode
}

// inode returns the inode that a request is about, once the path to it is known to be current.
func (r *request) inode(id uint64) (*inode, error) {
	n := r.fs.inodes.get(id)
	if n == nil {
		return nil, errLookAgain
	}
	return n, r.verify(n)
}

// verify looks a directory up again if it was found without a quorum.
func (r *request) verify(n *inode) error {
	at := r.fs.inodes.unverified(n)
	if at == nil {
		return nil
	}
	if err := r.verify(at.parent); err != nil {
		return err
	}
	found, err := r.fs.tree.Lookup(r, r.caller, at.parent.ref.ID, at.name)
	if errcode.Uncertain(err) {
		return err
	}
	r.fs.inodes.setUnverified(n, nil)
	if err != nil || found.Ref != n.ref {
		return errLookAgain
	}
	return nil
}
