package engine

import (
	"context"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/names"
	"github.com/tlogfs/tlogfs/engine/internal/node"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// Session is the cluster as one user sees it. Its methods, and those of its files, check that user's permissions.
// Paths start at the top directory and use slashes. A session holds nothing, and is safe for concurrent use.
type Session struct {
	node   *node.Node
	caller meta.Caller
}

// UID is the session's user.
func (s *Session) UID() uint32 { return s.caller.UID }

// From returns the same session for a process on some host, which Status then shows for its readers. An empty host is this node.
func (s *Session) From(host string, pid uint32) *Session {
	from := *s
	from.caller.Host, from.caller.PID = host, pid
	return &from
}

func (s *Session) file(entry *catalog.Entry, err error) (*File, error) {
	if err != nil {
		return nil, err
	}
	return &File{entry.Describe(), s}, nil
}

// FindOptions say how a file is found.
type FindOptions struct {
	// NoFollow returns a symlink at the end of the path, and not its target.
	NoFollow bool
	// Local uses this node's copy of the names, which needs no quorum and may be behind.
	Local bool
}

// Find returns the file at a path. It follows symlinks, which must stay in the tree.
func (s *Session) Find(ctx context.Context, path string, options FindOptions) (*File, error) {
	return s.file(s.node.Tree.Walk(ctx, s.caller, path, names.PathOptions(options)))
}

// FindID returns the file with an id, if the user may search every directory above it.
func (s *Session) FindID(ctx context.Context, id ID, options FindOptions) (*File, error) {
	return s.file(s.node.Tree.Reach(ctx, s.caller, id, options.Local))
}

// FindNewest returns the newest log of a series, which Entry.Series names.
func (s *Session) FindNewest(ctx context.Context, series ID, options FindOptions) (*File, error) {
	return s.findPart(ctx, series, nil, options)
}

// FindAfter returns the first log of a series that is newer than another, or fails with NotFound. After 0 comes the oldest.
func (s *Session) FindAfter(ctx context.Context, series, log ID, options FindOptions) (*File, error) {
	return s.findPart(ctx, series, &log, options)
}

func (s *Session) findPart(ctx context.Context, series ID, after *ID, options FindOptions) (*File, error) {
	log, err := s.node.Series.Find(ctx, series, after, options.Local)
	if err != nil {
		return nil, err
	}
	return s.FindID(ctx, log, FindOptions{Local: true})
}

// Create makes an empty log, with the settings of its directory. It fails with Exists if the name is taken.
func (s *Session) Create(ctx context.Context, path string, mode uint32) (*File, error) {
	return s.CreateAt(ctx, path, mode, Position{})
}

// CreateAt is Create for a log whose first record is at start, to hold a copy of a log that has been trimmed.
func (s *Session) CreateAt(ctx context.Context, path string, mode uint32, start Position) (*File, error) {
	dir, name, err := s.node.Tree.WalkToParent(ctx, s.caller, path)
	if err != nil {
		return nil, err
	}
	return s.file(s.node.Tree.Create(ctx, s.caller, dir, name, mode, start))
}

// Mkdir makes a directory.
func (s *Session) Mkdir(ctx context.Context, path string, mode uint32) (*File, error) {
	dir, name, err := s.node.Tree.WalkToParent(ctx, s.caller, path)
	if err != nil {
		return nil, err
	}
	return s.file(s.node.Tree.Mkdir(ctx, s.caller, dir, name, mode))
}

// Symlink makes a symlink at path that points to target.
func (s *Session) Symlink(ctx context.Context, target, path string) (*File, error) {
	dir, name, err := s.node.Tree.WalkToParent(ctx, s.caller, path)
	if err != nil {
		return nil, err
	}
	return s.file(s.node.Tree.Symlink(ctx, s.caller, dir, name, target))
}

// Remove deletes a log or a symlink. Readers that have the log open can finish it.
func (s *Session) Remove(ctx context.Context, path string) error {
	dir, name, err := s.node.Tree.WalkToParent(ctx, s.caller, path)
	if err != nil {
		return err
	}
	return s.node.Tree.Remove(ctx, s.caller, dir, name)
}

// Rmdir deletes an empty directory.
func (s *Session) Rmdir(ctx context.Context, path string) error {
	dir, name, err := s.node.Tree.WalkToParent(ctx, s.caller, path)
	if err != nil {
		return err
	}
	return s.node.Tree.Rmdir(ctx, s.caller, dir, name)
}

// RenameOptions say how Rename treats a target that exists.
type RenameOptions struct {
	// NoReplace fails with Exists. Otherwise the target is replaced, if Remove could delete it.
	NoReplace bool
}

// Rename moves a file.
func (s *Session) Rename(ctx context.Context, from, to string, options RenameOptions) error {
	fromDir, fromName, err := s.node.Tree.WalkToParent(ctx, s.caller, from)
	if err != nil {
		return err
	}
	toDir, toName, err := s.node.Tree.WalkToParent(ctx, s.caller, to)
	if err != nil {
		return err
	}
	return s.node.Tree.Rename(ctx, s.caller, meta.Name{Dir: fromDir, Name: fromName}, meta.Name{Dir: toDir, Name: toName}, options.NoReplace)
}

// DrainNode starts moving a node's replicas to the others. It is done when Engine.Cluster shows none left there.
// Only the operator and root may manage nodes.
func (s *Session) DrainNode(ctx context.Context, name string) error {
	return s.node.Admin.SetState(ctx, s.caller, name, catalog.Draining)
}

// RemoveNode starts moving a node's replicas away, or dropping them where no other
// node can take them, and then removes the node. It is done when Engine.Cluster no longer lists it.
func (s *Session) RemoveNode(ctx context.Context, name string) error {
	return s.node.Admin.SetState(ctx, s.caller, name, catalog.Removing)
}

// ResumeNode calls off a drain or a removal.
func (s *Session) ResumeNode(ctx context.Context, name string) error {
	return s.node.Admin.SetState(ctx, s.caller, name, catalog.Active)
}
