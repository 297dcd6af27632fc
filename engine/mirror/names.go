package mirror

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"

	"github.com/tlogfs/tlogfs/engine/client"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/view"
)

// makeName runs a step that gives a file of the target a path. The source can have x@json beside a later x, but no such
// name can be made while x is there, because it would hide a view. So x is taken away for a moment.
func (t *tree) makeName(ctx context.Context, at string, step func() error) error {
	err := step()
	dir, name := path.Split(at)
	logName, _, isView := view.Split(name)
	viewed := dir + logName
	switch c, symlink := t.byPath[viewed], t.made[viewed]; {
	case !isView || !errors.Is(err, errcode.NotPermitted):
	case c != nil: // If the mirror is stopped meanwhile, its next scan knows the copy by its mark.
		aside := asidePath(viewed, c.source)
		if err := t.move(ctx, c, aside); err != nil {
			return err
		}
		if err = step(); c.at == aside { // The step may have moved that very copy.
			err = cmp.Or(err, t.move(ctx, c, viewed))
		}
	case symlink != 0:
		link, failure := t.Target.Path(viewed).Lstat(ctx)
		if failure != nil || link.GetKind() != client.Symlink {
			return cmp.Or(failure, err)
		}
		delete(t.made, viewed) // If this goes no further, the next scan makes the symlink again.
		if err := t.Target.Path(viewed).Remove(ctx); err != nil {
			return err
		}
		err = step()
		if _, failure = t.Target.Path(viewed).Symlink(ctx, link.Target); failure == nil {
			t.made[viewed] = symlink
		}
		err = cmp.Or(err, failure)
	}
	return err
}

// vacate renames aside the copy of any other log that has a path. If its source still exists under another name, it is renamed again later.
func (t *tree) vacate(ctx context.Context, at string, source uint64) error {
	if other := t.byPath[at]; other != nil && other.source != source {
		return t.move(ctx, other, asidePath(at, other.source))
	}
	return nil
}

func asidePath(at string, source uint64) string {
	const maxKeptBytes = 230 // of the 255 that a name may have
	dir, name := path.Split(at)
	return fmt.Sprintf("%s%s.~%d~", dir, name[:min(len(name), maxKeptBytes)], source)
}

func (t *tree) move(ctx context.Context, c *treeCopy, to string) error {
	return t.makeName(ctx, to, func() error {
		_, err := t.Target.ID(c.target).Stat(ctx)
		if err == nil {
			err = t.Target.Path(c.at).Rename(ctx, to, false)
		}
		// A deleted target is not an error here: its owner may delete a finished copy, and a worker reports the
		// loss of an unfinished one.
		if except(err, errcode.Deleted) != nil {
			return fmt.Errorf("rename %q to %q on the target: %w", c.at, to, err)
		}
		t.place(c, to)
		return nil
	})
}
