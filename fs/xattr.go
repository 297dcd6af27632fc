package fs

import (
	"errors"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// readXattr serves the two requests that return a value or its size.
func (f *fileSystem) readXattr(interrupt <-chan struct{}, in *fuse.InHeader, dest []byte, read func(*request, *inode) (string, error)) (uint32, fuse.Status) {
	var value string
	status := f.onInode(interrupt, in, func(r *request, n *inode) (err error) {
		r.awaitClosing(n)
		value, err = read(r, n)
		return err
	})
	if status.Ok() && copy(dest, value) < len(value) {
		status = fuse.ERANGE
	}
	return uint32(len(value)), status
}

func (f *fileSystem) GetXAttr(interrupt <-chan struct{}, in *fuse.InHeader, attr string, dest []byte) (uint32, fuse.Status) {
	return f.readXattr(interrupt, in, dest, func(r *request, n *inode) (string, error) {
		value, err := f.tree.GetXattr(r, r.caller, n.ref, attr)
		if err != nil {
			return "", err
		}
		// A program asks for a value's size, makes that much room, perhaps with a NUL, and asks again. If the
		// size has changed meanwhile getfattr or rsync fails, so it gets the value that was measured.
		key := measurement{r.thread, n.ref.ID, attr}
		measured, known := f.measured.Peek(key)
		f.measured.Remove(key)
		if len(dest) == 0 {
			f.measured.Add(key, value)
		} else if known && len(value) != len(measured) && (len(dest) == len(measured) || len(dest) == len(measured)+1) {
			value = measured
		}
		return value, nil
	})
}

// measurement is a thread's question about the size of an attribute.
type measurement struct {
	thread uint32
	file   tlog.ID
	attr   string
}

func (f *fileSystem) ListXAttr(interrupt <-chan struct{}, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	return f.readXattr(interrupt, in, dest, func(r *request, n *inode) (string, error) {
		names, err := f.tree.ListXattrs(r, n.ref)
		return strings.Join(append(names, ""), "\x00"), err
	})
}

func (f *fileSystem) changeXattr(interrupt <-chan struct{}, in *fuse.InHeader, change meta.XattrChange) fuse.Status {
	return f.onInode(interrupt, in, func(r *request, n *inode) error {
		r.awaitClosing(n)
		err := f.tree.ChangeXattr(r, r.caller, n.ref, change)
		if errors.Is(err, errcode.Conflict) { // The kernel would turn EAGAIN from setxattr(2) into EOPNOTSUPP.
			return errcode.Busy.New("%v", err)
		}
		return err
	})
}

func (f *fileSystem) SetXAttr(interrupt <-chan struct{}, in *fuse.SetXAttrIn, attr string, value []byte) fuse.Status {
	return f.changeXattr(interrupt, &in.InHeader, meta.XattrChange{
		Name: attr, Value: string(value), MustBeNew: in.Flags&unix.XATTR_CREATE != 0, MustExist: in.Flags&unix.XATTR_REPLACE != 0,
	})
}

func (f *fileSystem) RemoveXAttr(interrupt <-chan struct{}, in *fuse.InHeader, attr string) fuse.Status {
	return f.changeXattr(interrupt, in, meta.XattrChange{Name: attr, Remove: true})
}
