package main

import (
	"fmt"
	"strconv"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// nullFS has a file for every number, and does nothing with what is written.
type nullFS struct{ fuse.RawFileSystem }

func serveNullFS(dir string) error {
	server, err := fuse.NewServer(nullFS{fuse.NewDefaultRawFileSystem()}, dir, &fuse.MountOptions{Name: "null", MaxWrite: mib})
	if err != nil {
		return err
	}
	fmt.Println("mounted")
	server.Serve()
	return nil
}

func nullAttr(node uint64) fuse.Attr {
	if node == fuse.FUSE_ROOT_ID {
		return fuse.Attr{Ino: node, Mode: fuse.S_IFDIR | 0o755, Nlink: 1}
	}
	return fuse.Attr{Ino: node, Mode: fuse.S_IFREG | 0o644, Nlink: 1}
}

func (nullFS) Lookup(_ <-chan struct{}, _ *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	number, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		return fuse.ENOENT
	}
	out.NodeId = fuse.FUSE_ROOT_ID + 1 + number
	out.Attr = nullAttr(out.NodeId)
	return fuse.OK
}

func (nullFS) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.Attr = nullAttr(in.NodeId)
	return fuse.OK
}

func (nullFS) Open(_ <-chan struct{}, _ *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.OpenFlags = fuse.FOPEN_DIRECT_IO
	return fuse.OK
}

func (nullFS) Write(_ <-chan struct{}, _ *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	return uint32(len(data)), fuse.OK
}
