package catalog

import (
	"strings"
	"syscall"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

// Creation makes a log, a directory or a symlink.
type Creation struct {
	Parent tlog.ID
	Name   string
	Kind   meta.Kind
	Mode   uint32
	Target string        `cbor:",omitempty"`
	Start  tlog.Position `cbor:",omitzero"`
	Nodes  Candidates    `cbor:",omitempty"`
	// Token is that of a vfs.Attempt. It needs cluster version 2.
	Token uint64 `cbor:",omitempty"`
}

// Seen is a name and what the caller found there, which must still be so.
type Seen struct {
	Parent tlog.ID
	Name   string
	ID     tlog.ID // 0 if the name was free
	// Owner is a log's current owner, which matters in a sticky directory.
	Owner uint32
}

// Seen returns the entry as a caller has just found it.
func (e *Entry) Seen() Seen {
	return Seen{Parent: e.Parent, Name: e.Name, ID: e.ID, Owner: e.Attrs.UID}
}

// Removal removes a name. For a log it begins an intent, whose id is the result.
type Removal struct {
	Seen
	// Lost removes a log without asking its group, which can never answer again.
	Lost bool
}

// Renaming moves a name. If that replaces a log it begins an intent, whose id is the result.
type Renaming struct{ From, To Seen }

// CheckName refuses what Linux would not take as one component of a path.
func CheckName(name string) error {
	if len(name) > meta.MaxNameBytes {
		return errcode.NameTooLong.New("a name may have %d bytes, and this has %d", meta.MaxNameBytes, len(name))
	}
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return errcode.Invalid.New("%q cannot be a name", name)
	}
	return nil
}

// Directory returns a directory that is inside the caller's scope, and on which the caller has some permissions.
func (c *Catalog) Directory(caller meta.Caller, id tlog.ID, want meta.Access) (*Entry, error) {
	dir, _ := c.Get(id)
	if err := c.Confine(caller, id); dir != nil && err != nil {
		return nil, err
	}
	return dir, checkDirectory(caller, dir, want) // The caller's groups may have to be read from a file, so the lock is not held.
}

func (c *Catalog) writableDir(caller meta.Caller, id tlog.ID) (*Entry, error) {
	return c.entries[id], checkDirectory(caller, c.entries[id], meta.Write|meta.Search)
}

func checkDirectory(caller meta.Caller, dir *Entry, want meta.Access) error {
	if dir == nil {
		return errcode.NotFound.New("the directory has been deleted")
	}
	if dir.Kind != meta.Directory {
		return errcode.NotDir.New("%q is not a directory", dir.Name)
	}
	return dir.Attrs.Allow(caller, want)
}

func (c *Catalog) touch(dir tlog.ID, now int64) {
	c.update(dir, func(e *Entry) { e.Attrs.Mtime, e.Attrs.Ctime = now, now })
}

// prepare checks a creation and returns its entry, with the next id.
func (c *Catalog) prepare(caller meta.Caller, n *Creation, now int64) (*Entry, error) {
	if err := CheckName(n.Name); err != nil {
		return nil, err
	}
	if existing := c.child(n.Parent, n.Name); existing != nil && existing.Intent != 0 {
		return nil, ErrChanged
	} else if existing != nil {
		return nil, errcode.Exists.New("%q exists", n.Name)
	}
	dir, err := c.writableDir(caller, n.Parent)
	if err != nil {
		return nil, err
	}
	if len(n.Target) > MaxTargetBytes {
		return nil, errcode.NameTooLong.New("a symlink's target may have %d bytes", MaxTargetBytes)
	}
	e := &Entry{ID: c.LastID + 1, Parent: n.Parent, Name: n.Name, Kind: n.Kind, Target: n.Target, Start: n.Start, Token: n.Token}
	e.Attrs = dir.Attrs.Child(caller, n.Mode, n.Kind == meta.Directory, now)
	return e, nil
}

func (c *Catalog) create(caller meta.Caller, n *Creation, now int64) (tlog.ID, error) {
	if made := c.child(n.Parent, n.Name); made != nil && n.Token != 0 && made.Token == n.Token {
		return made.ID, nil
	}
	e, err := c.prepare(caller, n, now)
	if err == nil && n.Kind == meta.Log {
		e.Lineage = e.ID
		err = c.placeNew(e, n.Nodes)
	}
	if err == nil {
		err = c.checkRoomFor(e)
	}
	if err != nil {
		return 0, err
	}
	c.LastID++
	c.put(e)
	c.touch(e.Parent, now)
	c.reportCreated(e.ID)
	return e.ID, nil
}

// MayRemove returns why the caller could not remove or replace a name, if the catalogue has a reason.
func (c *Catalog) MayRemove(caller meta.Caller, seen Seen) error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	_, err := c.claim(caller, seen)
	return err
}

// claim returns the entry under a name that the caller may change, which is nil if the name is free.
func (c *Catalog) claim(caller meta.Caller, seen Seen) (*Entry, error) {
	dir, err := c.writableDir(caller, seen.Parent)
	if err != nil {
		return nil, err
	}
	e := c.child(seen.Parent, seen.Name)
	switch {
	case e == nil && seen.ID == 0:
		return nil, CheckName(seen.Name)
	case e == nil || e.ID != seen.ID || e.Intent != 0:
		return nil, ErrChanged
	case e.Kind != meta.Log:
		seen.Owner = e.Attrs.UID
	}
	if dir.Attrs.Mode&syscall.S_ISVTX != 0 && caller.UID != seen.Owner && dir.Attrs.RequireOwner(caller) != nil {
		return nil, errcode.NotPermitted.New("%q belongs to another user, in a sticky directory; ask that user or root", seen.Name)
	}
	return e, nil
}

func (c *Catalog) checkEmpty(e *Entry) error {
	if len(c.children[e.ID]) > 0 {
		return errcode.NotEmpty.New("%q is not empty", e.Name)
	}
	return nil
}

func (c *Catalog) remove(caller meta.Caller, r *Removal, now int64) (intent uint64, err error) {
	e, err := c.claim(caller, r.Seen)
	if err != nil || e == nil {
		return 0, err
	}
	if e.Kind == meta.Log && !r.Lost {
		return c.begin(Intent{Log: e.ID}), nil
	}
	if err := c.checkEmpty(e); err != nil {
		return 0, err
	}
	c.report(e.ID, nil, func() { c.drop(e.ID) })
	c.touch(e.Parent, now)
	return 0, nil
}

func (c *Catalog) rename(caller meta.Caller, r *Renaming, now int64) (intent uint64, err error) {
	source, err := c.claim(caller, r.From)
	if err != nil || source == nil {
		return 0, err
	}
	target, err := c.claim(caller, r.To)
	if err != nil || target == source {
		return 0, err
	}
	if err := c.checkMove(caller, source, target, r.To.Parent); err != nil {
		return 0, err
	}
	if target != nil && target.Kind == meta.Log {
		return c.begin(Intent{Log: target.ID, Other: source.ID}), nil
	}
	if target != nil {
		c.drop(target.ID)
	} else if err := c.checkGrowth(len(r.To.Name) - len(source.Name)); err != nil {
		return 0, err
	}
	c.report(source.ID, target, func() { c.move(source.ID, r.To.Parent, r.To.Name, now) })
	return 0, nil
}

func (c *Catalog) checkMove(caller meta.Caller, source, target *Entry, newParent tlog.ID) error {
	if source.Kind != meta.Directory {
		if target != nil && target.Kind == meta.Directory {
			return errcode.IsDir.New("%q is a directory", target.Name)
		}
		return nil
	}
	for dir := c.entries[newParent]; dir != nil; dir = c.entries[dir.Parent] {
		if dir.ID == source.ID {
			return errcode.Invalid.New("a directory cannot be moved into itself")
		}
	}
	if source.Parent != newParent {
		if err := source.Attrs.Allow(caller, meta.Write); err != nil {
			return err
		}
	}
	if target == nil {
		return nil
	}
	if target.Kind != meta.Directory {
		return errcode.NotDir.New("%q is not a directory", target.Name)
	}
	return c.checkEmpty(target)
}

func (c *Catalog) move(id, parent tlog.ID, name string, now int64) {
	c.touch(c.entries[id].Parent, now)
	c.touch(parent, now)
	c.update(id, func(e *Entry) { e.Parent, e.Name = parent, name })
}
