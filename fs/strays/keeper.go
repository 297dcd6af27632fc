// Package strays keeps the files that were written into a mount point while nothing was mounted on it.
//
// Such a file is a stray, and the directory that the mount hides is the bare directory. A Note says whether a mount point has
// been served before, which is what tells strays from somebody's own files. A Keeper copies each stray to a log, and deletes
// it once the log has been read back and no process can write to the file.
//
// A Keeper stores nothing. A stray's log has a name that follows from the file, and holds a prefix of it, so the next daemon
// finds where the last one stopped. One goroutine does all the work.
package strays

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// The bare directory is looked at for as long as it is mounted on, because a process may still have it as its working directory.
	passInterval = time.Second
	// A file that was written under the mount stays until it has been left alone this long, or a loop of `echo >>` would make a log at each pass.
	quietTime = 10 * time.Second
)

// Keeper moves the strays of one mount point into the tree.
type Keeper struct {
	tree   vfs.FileSystem
	caller meta.Caller
	bare   *os.File
	host   string
	logger *slog.Logger

	began time.Time
	// creator owns the logs that the caller makes. With a client's certificate that is the certificate's user.
	creator uint32
	// copies has the strays that could not be deleted at the last pass.
	copies map[identity]*logCopy
	// unlinked has those that were opened for writing just as they were deleted.
	unlinked []*stray
	// told has what this pass and the last have said of each path, so that it is not said every second.
	told, toldBefore map[string]string
}

// NewKeeper returns a keeper for the bare directory of a mount of tree. The names of its logs include host.
func NewKeeper(tree vfs.FileSystem, bare *os.File, host string, logger *slog.Logger) *Keeper {
	return &Keeper{
		tree: tree, caller: meta.Caller{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}, bare: bare, host: host, logger: logger,
		began: time.Now(), creator: uint32(os.Geteuid()),
	}
}

// Run makes passes until ctx ends, and calls passed after the first.
func (k *Keeper) Run(ctx context.Context, passed func()) {
	k.Pass(ctx)
	passed()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(passInterval):
			k.Pass(ctx)
		}
	}
}

// Pass copies all that is in the bare directory now. It logs what fails, and leaves that for the next pass.
func (k *Keeper) Pass(ctx context.Context) {
	k.toldBefore, k.told = k.told, map[string]string{}
	p := pass{Keeper: k, copiesBefore: k.copies}
	k.copies = map[identity]*logCopy{}
	k.unlinked = slices.DeleteFunc(k.unlinked, func(s *stray) bool { return k.finishUnlinked(ctx, s) })
	top := &directory{file: k.bare, id: k.tree.Root()}
	k.report(ctx, ".", p.keepEntries(ctx, top))
}

// pass is one walk through the bare directory.
type pass struct {
	*Keeper
	copiesBefore map[identity]*logCopy
}

// directory is the bare directory or one below it, with its counterpart in the tree.
type directory struct {
	file *os.File
	// path leads to it from the bare directory, and treePath to its counterpart from the root of the mount.
	path, treePath string
	id             tlog.ID
}

func (p *pass) keepEntries(ctx context.Context, dir *directory) error {
	return eachName(dir.file, func(name string) error {
		p.report(ctx, path.Join(dir.path, name), p.keep(ctx, dir, name))
		return ctx.Err()
	})
}

func (p *pass) keep(ctx context.Context, dir *directory, name string) error {
	e, err := statEntry(dir.file, name)
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil
	case err != nil:
		return err
	case e.isMountPoint():
		return errors.New("another file system is mounted on it")
	}
	switch e.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return p.keepDirectory(ctx, dir, e)
	case unix.S_IFREG:
		return p.keepFile(ctx, dir, e)
	case unix.S_IFLNK:
		return p.keepSymlink(ctx, dir, e)
	}
	return errors.New("it is a pipe, a socket or a device, and has no lines to keep")
}

func (p *pass) keepDirectory(ctx context.Context, parent *directory, e *entry) error {
	file, err := e.open(unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer file.Close()
	counterpart, err := p.placeDirectory(ctx, parent.id, e)
	if err != nil {
		return err
	}
	dir := &directory{file: file, path: path.Join(parent.path, e.name), treePath: path.Join(parent.treePath, counterpart.Name), id: counterpart.ID}
	if err := p.keepEntries(ctx, dir); err != nil {
		return err
	}
	if err := e.remove(); !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	return nil
}

func (p *pass) keepSymlink(ctx context.Context, dir *directory, e *entry) error {
	name, err := p.placeSymlink(ctx, dir.id, e)
	if err != nil {
		return err
	}
	if err := e.remove(); err != nil {
		return err
	}
	p.tell(ctx, slog.LevelWarn, path.Join(dir.path, e.name), "kept a stray symlink from the mount point", "as", path.Join(dir.treePath, name))
	return nil
}

func (p *pass) keepFile(ctx context.Context, dir *directory, e *entry) error {
	file, err := e.open(0)
	if err != nil {
		return err
	}
	s := &stray{entry: e, file: file, path: path.Join(dir.path, e.name), dir: dir.id, treeDir: dir.treePath}
	defer func() {
		if !slices.Contains(p.unlinked, s) {
			file.Close()
		}
	}()
	id := identity{s.path, e.Ino, e.Btime}
	s.log = p.copiesBefore[id]
	if err := p.catchUp(ctx, s); err != nil {
		return err
	}
	p.copies[id] = s.log
	if changed := timeOf(e.Mtime); changed.After(p.began) && time.Since(changed).Abs() < quietTime {
		return p.follow(ctx, s, errWriters)
	}
	if err := s.excludeWriters(); err != nil {
		return p.follow(ctx, s, err)
	}
	delete(p.copies, id)
	if err := p.complete(ctx, s); err != nil {
		return err
	}
	if err := e.remove(); err != nil {
		p.copies[id] = s.log
		return err
	}
	if s.writerWaits() {
		p.unlinked = append(p.unlinked, s)
		return s.admitWriters()
	}
	p.tellKept(ctx, s)
	return nil
}

// finishUnlinked follows a stray that has no name any more, and reports whether its last writer has gone.
func (k *Keeper) finishUnlinked(ctx context.Context, s *stray) bool {
	if s.excludeWriters() != nil {
		k.report(ctx, s.path, k.catchUp(ctx, s))
		return false
	}
	if err := k.complete(ctx, s); err != nil {
		k.report(ctx, s.path, errors.Join(err, s.admitWriters()))
		return false
	}
	k.tellKept(ctx, s)
	s.file.Close()
	return true
}

func (k *Keeper) follow(ctx context.Context, s *stray, why error) error {
	k.tell(ctx, slog.LevelWarn, s.path, "copying a stray file in the mount point as it grows", "as", path.Join(s.treeDir, s.log.name), "because", why)
	return nil
}

func (k *Keeper) tellKept(ctx context.Context, s *stray) {
	k.tell(ctx, slog.LevelWarn, s.path, "kept a stray file from the mount point", "as", path.Join(s.treeDir, s.log.name), "bytes", s.log.bytes)
}

func (k *Keeper) report(ctx context.Context, path string, err error) {
	if err != nil && ctx.Err() == nil {
		k.tell(ctx, slog.LevelError, path, "a stray file stays under the mount for now", "error", err)
	}
}

func (k *Keeper) tell(ctx context.Context, level slog.Level, path, message string, details ...any) {
	if k.toldBefore[path] != message {
		k.logger.Log(ctx, level, message, append([]any{"file", path}, details...)...)
	}
	k.told[path] = message
}
