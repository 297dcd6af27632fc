package strays

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/engine/view"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	timeLayout = "20060102T150405.000Z"
	// A stray whose name is taken tries this many others.
	maxAttempts = 100
)

var errNoName = fmt.Errorf("other files have all %d names that it could be given", maxAttempts)

// strayName returns NAME.stray-HOST-TIME, with a number after it from the second attempt on.
func (k *Keeper) strayName(e *entry, attempt int) string {
	born, known := e.birth()
	if !known {
		born = timeOf(e.Mtime)
	}
	suffix := ".stray-" + k.host + "-" + born.UTC().Format(timeLayout)
	if attempt > 1 {
		suffix += fmt.Sprint("-", attempt)
	}
	name := e.name + suffix
	if _, _, isView := view.Split(name); !isView && len(name) <= meta.MaxNameBytes {
		return name
	}
	// The checksum keeps apart the names that differ only in what is dropped.
	suffix = fmt.Sprintf("~%08x%s", crc32.ChecksumIEEE([]byte(e.name)), suffix)
	end := 0
	for i := range e.name + "." { // This visits the end of each character.
		if i+len(suffix) <= meta.MaxNameBytes {
			end = i
		}
	}
	return strings.ReplaceAll(e.name[:end], "@", "_") + suffix
}

// findOrMake calls create, and if a file has the name already returns that.
func (k *Keeper) findOrMake(ctx context.Context, dir tlog.ID, name string, create func() (vfs.Found, error)) (_ vfs.Found, made bool, _ error) {
	found, err := create()
	if !errors.Is(err, errcode.Exists) {
		return found, true, err
	}
	found, err = k.tree.Lookup(ctx, k.caller, dir, name)
	return found, false, err
}

// placeDirectory returns the tree's directory of the same name, which it makes if need be. Only if a log or a symlink has
// that name is the directory named as a stray.
func (k *Keeper) placeDirectory(ctx context.Context, parent tlog.ID, e *entry) (vfs.Found, error) {
	if found, err := k.tree.Lookup(ctx, k.caller, parent, e.name); err == nil && found.Kind == meta.Directory {
		return found, nil
	}
	name := e.name
	for attempt := 1; attempt <= maxAttempts; attempt++ {
		found, made, err := k.findOrMake(ctx, parent, name, func() (vfs.Found, error) { return k.tree.Mkdir(ctx, k.caller, parent, name, 0o700) })
		switch {
		case err != nil:
			return found, err
		case made:
			return found, k.giveOwnerAndMode(ctx, found.Ref, e, uint32(e.Mode)|0o700)
		case found.Kind == meta.Directory:
			return found, nil
		}
		name = k.strayName(e, attempt)
	}
	return vfs.Found{}, errNoName
}

func (k *Keeper) placeSymlink(ctx context.Context, dir tlog.ID, e *entry) (name string, _ error) {
	target, err := e.target()
	if err != nil {
		return "", err
	}
	for attempt := 1; attempt <= maxAttempts; attempt++ {
		name := k.strayName(e, attempt)
		found, _, err := k.findOrMake(ctx, dir, name, func() (vfs.Found, error) { return k.tree.Symlink(ctx, k.caller, dir, name, target) })
		if err != nil {
			return "", err
		}
		if found.Kind == meta.Symlink && found.Target == target {
			_, err := k.giveOwner(ctx, found.Ref, e)
			return name, err
		}
	}
	return "", errNoName
}

// giveOwner reports false if this daemon may not give a file to the stray's owner and group.
func (k *Keeper) giveOwner(ctx context.Context, ref vfs.Ref, e *entry) (given bool, _ error) {
	err := k.tree.SetAttr(ctx, k.caller, ref, meta.Change{UID: &e.Uid, GID: &e.Gid})
	if errors.Is(err, errcode.NotPermitted) {
		return false, nil
	}
	return err == nil, err
}

// giveOwnerAndMode leaves out the group's permissions if they would go to another group than the stray's.
func (k *Keeper) giveOwnerAndMode(ctx context.Context, ref vfs.Ref, e *entry, mode uint32) error {
	given, err := k.giveOwner(ctx, ref, e)
	if err != nil {
		return err
	}
	mode &= 0o7777
	if !given {
		mode &^= 0o070
	}
	return k.tree.SetAttr(ctx, k.caller, ref, meta.Change{Mode: &mode})
}
