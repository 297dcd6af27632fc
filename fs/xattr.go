package fs

import (
	"errors"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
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

// GetXAttr implements fuse.RawFileSystem.
func (f *fileSystem) GetXAttr(interrupt <-chan struct{}, in *fuse.InHeader, attr string, dest []byte) (uint32, fuse.Status) {
	return f.readXattr(interrupt, in, dest, func(r *request, n *inode) (string, error) {
		value, err := f.engine.GetXattr(r, r.caller, n.file, attr)
		if err != nil {
			return "", err
		}
		// A program asks for a value's size, makes that much room, perhaps with a NUL, and asks again. If the
		// size has changed meanwhile getfattr or rsync fails, so it gets the value that was measured.
		key := measurement{r.thread, n.file, attr}
		measured, known := f.measured.Peek(key)
		if f.measured.Remove(key); len(dest) == 0 {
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
	file   engine.ID
	attr   string
}

// ListXAttr implements fuse.RawFileSystem.
func (f *fileSystem) ListXAttr(interrupt <-chan struct{}, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	return f.readXattr(interrupt, in, dest, func(r *request, n *inode) (string, error) {
		if n.view != "" {
			return "", nil
		}
		names, err := f.engine.ListXattrs(r, n.file)
		return strings.Join(append(names, ""), "\x00"), err
	})
}

func (f *fileSystem) changeXattr(interrupt <-chan struct{}, in *fuse.InHeader, change meta.XattrChange) fuse.Status {
	return f.onInode(interrupt, in, func(r *request, n *inode) error {
		if n.view != "" {
			return errReadOnlyView
		}
		r.awaitClosing(n)
		err := f.engine.ChangeXattr(r, r.caller, n.file, change)
		if errors.Is(err, errcode.Conflict) { // the kernel would turn EAGAIN from setxattr(2) into EOPNOTSUPP
			return errcode.Busy.New("%v", err)
		}
		return err
	})
}

// SetXAttr implements fuse.RawFileSystem.
func (f *fileSystem) SetXAttr(interrupt <-chan struct{}, in *fuse.SetXAttrIn, attr string, value []byte) fuse.Status {
	return f.changeXattr(interrupt, &in.InHeader, meta.XattrChange{
		Name: attr, Value: string(value), MustBeNew: in.Flags&unix.XATTR_CREATE != 0, MustExist: in.Flags&unix.XATTR_REPLACE != 0,
	})
}

// RemoveXAttr implements fuse.RawFileSystem.
func (f *fileSystem) RemoveXAttr(interrupt <-chan struct{}, in *fuse.InHeader, attr string) fuse.Status {
	return f.changeXattr(interrupt, in, meta.XattrChange{Name: attr, Remove: true})
}
