package main

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs"
	"github.com/tlogfs/tlogfs/fs/strays"
)

// A daemon that is still copying strays after this long says that it is ready all the same.
const strayWait = 5 * time.Second

type protection struct {
	ProtectMountPoint bool `env:"TLOGFS_PROTECT_MOUNT_POINT" help:"Make the directory under the mount immutable, so that no file is made in it while nothing is mounted. It stays so until chattr -i."`
}

// strayCare is what a daemon does about the directory under its mount.
type strayCare struct {
	protection
	// dir is the mount point, or empty for a node that has none.
	dir  string
	host string
	// note is nil if there is no place for one.
	note *strays.Note
	// served says that files in the mount point are strays.
	served   bool
	readOnly bool
	logger   *slog.Logger
	// passed is closed after the first pass over the strays. It is nil if there will be none.
	passed chan struct{}
}

func nodeStrays(c *serveCommand, source string, logger *slog.Logger) (_ *strayCare, err error) {
	hostname, _ := os.Hostname()
	care := &strayCare{protection: c.protection, host: cmp.Or(c.Name, hostname), note: new(strays.NodeNote(c.Data)), logger: logger}
	if c.Mount == "" {
		return care, nil
	}
	care.dir = fs.Resolve(c.Mount)
	// The mount that this node has left there is proof too, which matters if the first release has left it.
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter(fs.Type))
	care.served = slices.ContainsFunc(mounts, func(m *mountinfo.Info) bool { return m.Mountpoint == care.dir && m.Source == source })
	if !care.served {
		care.served, err = care.note.Has(care.dir)
	}
	return care, err
}

func hostStrays(c *mountCommand, cluster, top string, logger *slog.Logger) *strayCare {
	care := &strayCare{protection: c.protection, dir: fs.Resolve(c.Mount), host: c.Name, readOnly: c.ReadOnly, logger: logger}
	note, err := strays.HostNote(care.dir, cluster, c.Name, top)
	if err == nil {
		care.served, err = note.Has(care.dir)
	}
	if err != nil {
		care.warnOfNote(err)
		return care
	}
	care.note = &note
	return care
}

func (c *strayCare) warnOfNote(err error) {
	c.logger.Warn("cannot keep a note of the mount point, so files found in it will keep the next start from mounting", "error", err)
}

func (c *strayCare) takeNote() {
	if c.note == nil {
		return
	}
	if err := c.note.Add(c.dir); err != nil {
		c.warnOfNote(err)
	}
}

// start is called once the tree is mounted. It keeps strays until stop is called.
func (c *strayCare) start(tree vfs.FileSystem, bare *os.File) (stop func()) {
	c.takeNote()
	if c.ProtectMountPoint {
		if err := strays.Protect(bare); err != nil {
			c.logger.Warn("cannot protect the mount point", "dir", c.dir, "error", err)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	if c.readOnly {
		if strays.Exist(bare) {
			c.logger.Warn("stray files stay under the mount, because it is read-only", "dir", c.dir)
		}
		return stop
	}
	c.passed = make(chan struct{})
	go strays.NewKeeper(tree, bare, c.host, c.logger).Run(ctx, func() { close(c.passed) })
	return stop
}

func (c *strayCare) awaitFirstPass(ctx context.Context) {
	if c.passed == nil {
		return
	}
	select {
	case <-c.passed:
	case <-ctx.Done():
	case <-time.After(strayWait):
	}
}
