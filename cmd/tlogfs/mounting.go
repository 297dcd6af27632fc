package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"syscall"

	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/fs"
)

type holdCommand struct {
	Dir string `arg:"" help:"The mount point, for those who list processes."`
}

func (*holdCommand) Run() error {
	resetSignals()
	return fs.Hold()
}

// mounting is a daemon's mount, from the checks at its start to its exit.
type mounting struct {
	dir     string
	options fs.Options
	mount   *fs.Mount
}

// prepareMount refuses, before anything is changed, a mount that cannot work. The cluster is given to start.
func prepareMount(dir string, options fs.Options) (*mounting, error) {
	options.HoldCommand = []string{"hold"}
	return &mounting{dir: dir, options: options}, fs.Prepare(dir, options)
}

// start mounts a tree, or takes over the mount that an earlier daemon has left.
func (m *mounting) start(tree vfs.FileSystem, cluster string) (err error) {
	m.options.Cluster = cluster
	m.mount, err = fs.New(tree, m.dir, m.options)
	return err
}

// ended is closed when the kernel has let go of the mount. It is nil if there is none.
func (m *mounting) ended() <-chan struct{} {
	if m == nil {
		return nil
	}
	return m.mount.Done()
}

// finish is called as the daemon exits, while the tree still works. Ctrl-C ends the mount.
// Any other reason to stop leaves it to the next daemon, unless it has ended already.
func (m *mounting) finish(ctx context.Context, logger *slog.Logger) error {
	select {
	case <-m.ended():
		if m.mount.IsAttached() {
			return errors.Join(fmt.Errorf("the mount at %s was aborted, as by umount -f; starting again replaces it", m.dir), m.mount.Close())
		}
		logger.Info("stopping, because the mount was removed")
		return m.mount.Close()
	default:
	}
	if errors.Is(context.Cause(ctx), signalError{syscall.SIGINT}) {
		return m.mount.Close()
	}
	m.mount.Suspend()
	logger.Info("the mount stays, and its callers wait for the next start; umount ends it", "dir", m.dir)
	return nil
}
