package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// name is one of the few names in the root directory, so that clients meet.
type name int

func (n name) String() string { return string(rune('a' + n)) }

func (n name) inTree() meta.Name { return meta.Name{Dir: meta.Root, Name: n.String()} }

// directory is the log under each name, or 0.
type directory [6]engine.ID

// unnamed stands for a log whose id its maker was not told.
const unnamed = ^engine.ID(0)

type nameOp struct {
	kind     nameKind
	name, to name
	log      engine.ID
	listing  directory
	// maybe says that the caller was not told the result. Such a call never ends, so it can be put after the finish.
	maybe bool
	// retried says that a mount may have sent the call twice. Its removals, renames and rotations name their log, and succeed if another has done the same.
	retried bool
}

func (op nameOp) String() string {
	return fmt.Sprintf("%s %v %v log %d %v maybe %v retried %v", op.kind, op.name, op.to, int64(op.log), op.listing, op.maybe, op.retried)
}

type nameKind string

const (
	create nameKind = "create"
	remove nameKind = "remove"
	rename nameKind = "rename"
	rotate nameKind = "rotate"
	lookup nameKind = "lookup"
	taken  nameKind = "taken"
	list   nameKind = "list"
	finish nameKind = "finish"
)

// The work of checking a history doubles with each uncertain change, so clients make no more changes after this many.
const maxUncertainChanges = 8

var errTooManyUncertain = errcode.Busy.New("the change was not sent")

// nameModel is the directory. created holds the ids that cannot be those of unnamed logs.
func nameModel(created map[engine.ID]bool) porcupine.Model {
	holds := func(d *directory, n name, log engine.ID) bool {
		if d[n] == unnamed && log != 0 && !created[log] && !slices.Contains(d[:], log) {
			d[n] = log
		}
		return d[n] == log
	}
	return porcupine.Model{
		Init: func() any { return directory{} },
		Step: func(state, input, _ any) (bool, any) {
			d, running := state.(directory)
			op := input.(nameOp)
			ok := true
			if !running || op.kind == finish {
				return true, nil
			}
			if (op.kind == remove || op.kind == rename) && op.log != 0 && !holds(&d, op.name, op.log) {
				return op.retried && (op.kind == remove || holds(&d, op.to, op.log)), d
			}
			if op.kind == rotate && op.retried && d[op.to] == op.log {
				return true, d
			}
			switch op.kind {
			case create:
				ok = d[op.name] == 0
				d[op.name] = op.log
			case remove:
				ok = d[op.name] != 0
				d[op.name] = 0
			case rename:
				moved := d[op.name]
				d[op.name] = 0
				ok = moved != 0
				d[op.to] = moved
			case rotate:
				from := slices.Index(d[:], op.log)
				ok = from >= 0 && d[op.to] == 0
				if ok {
					d[from], d[op.to] = unnamed, op.log
				}
			case lookup:
				ok = holds(&d, op.name, op.log)
			case taken:
				ok = d[op.name] != 0
			case list:
				for n, log := range op.listing {
					ok = ok && holds(&d, name(n), log)
				}
			}
			return ok, d
		},
	}
}

func (c *client) anyName() name { return name(c.dice.IntN(len(directory{}))) }

// change makes a call that alters the directory if it succeeds.
func (c *client) change(op *nameOp, call func(context.Context, vfs.FileSystem) error) (span, error) {
	if c.history.uncertainChanges.Load() >= maxUncertainChanges {
		return span{}, errTooManyUncertain
	}
	began := time.Now()
	c = c.mounted()
	first, repeats := *op, 0
	when, err := c.do(op.String(), func(ctx context.Context, _ *engine.Engine) error {
		return call(noteRetries(ctx, &repeats), c.via.files())
	})
	op.retried, first.maybe = repeats > 0, true
	switch {
	case op.kind == create: // Each earlier attempt may have made a log that has left the name since. Each also doubles the checker's work.
		for range min(repeats, 2) {
			c.history.usedNames(when, first)
		}
	case op.retried && err != nil && !errcode.Uncertain(err): // The first attempt may come later.
		c.history.usedNames(when, first)
	}
	if op.kind == remove || op.kind == rename {
		c.recordRemoval(*op, when, began, err)
	}
	switch {
	case err == nil || errcode.Uncertain(err):
		op.maybe = err != nil
		c.history.usedNames(when, *op)
	case errors.Is(err, errcode.NotFound):
		c.history.usedNames(when, nameOp{kind: lookup, name: op.name})
	case errors.Is(err, errcode.Exists):
		c.history.usedNames(when, nameOp{kind: taken, name: op.to})
	}
	return when, err
}

func (c *client) create() { c.createName(c.anyName()) }

func (c *client) createName(n name) {
	op := nameOp{kind: create, name: n, to: n, log: unnamed}
	var found vfs.Found
	when, err := c.change(&op, func(ctx context.Context, files vfs.FileSystem) (err error) {
		if found, err = files.Create(ctx, root, meta.Root, n.String(), 0o644); err == nil {
			op.log = found.ID
		}
		return err
	})
	switch {
	case errors.Is(err, errcode.Exists) && c.history.openLogs() < 2:
		c.removeName(n)
	case err == nil:
		c.history.sawEntry(found.Entry, sighting{n, when})
		if c.Pipelined {
			_ = c.set(found.ID, "ack", "pipelined")
		}
		if c.Replicas != 3 {
			_ = c.set(found.ID, "replicas", fmt.Sprint(c.Replicas))
		}
		if c.dice.oneIn(3) {
			c.history.allow(found.ID, closeOnFailure)
			_ = c.set(found.ID, "on-failure", "close")
		}
	}
}

func (c *client) remove() { c.removeName(c.anyName()) }

func (c *client) removeName(n name) {
	if log, _ := c.lookupName(n); log != 0 {
		c.consume(log) // The last records can be checked only if someone has read them.
	}
	_ = c.unlink(n)
}

func (c *client) unlink(n name) error {
	return c.vacate(nameOp{kind: remove, name: n}, func(ctx context.Context, files vfs.FileSystem) error {
		return files.Remove(ctx, root, meta.Root, n.String())
	})
}

func (c *client) rename() { _ = c.renameName(c.anyName(), c.anyName(), c.dice.oneIn(3)) }

func (c *client) renameName(from, to name, noReplace bool) error {
	return c.vacate(nameOp{kind: rename, name: from, to: to}, func(ctx context.Context, files vfs.FileSystem) error {
		return files.Rename(ctx, root, from.inTree(), to.inTree(), noReplace)
	})
}

func (c *client) rotate(log engine.ID) { c.rotateTo(log, c.anyName()) }

func (c *client) rotateTo(log engine.ID, to name) {
	op := nameOp{kind: rotate, log: log, to: to}
	c.history.allow(log, rotationAttempt)
	when, err := c.change(&op, func(ctx context.Context, files vfs.FileSystem) error {
		return files.ChangeXattr(ctx, root, vfs.Ref{ID: log}, meta.XattrChange{Name: meta.ControlPrefix + "rotate", Value: to.String()})
	})
	if err == nil || errcode.Uncertain(err) || op.retried {
		c.history.allow(log, rotation)
	}
	if err != nil && !errcode.Uncertain(err) {
		c.history.checkLater(func(c checker) { c.checkRotationRefused(log, err) })
	}
	if err == nil {
		c.history.checkLater(func(c checker) { c.checkRotatedOnce(log) })
		c.history.reached(log, when, phaseClosed)
		_, _ = c.list()
	}
}

func (c *client) churnCatalog(end time.Time) {
	change := meta.XattrChange{Name: "user.filler", Value: strings.Repeat("x", 30_000)}
	left := 120
	for left > 0 && time.Now().Before(end) {
		if c.move() && c.via.engine.FileSystem().ChangeXattr(c.via.ctx, root, vfs.Ref{ID: meta.Root}, change) == nil {
			left--
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (c *client) lookup() { _, _ = c.lookupName(c.anyName()) }

func (c *client) lookupName(n name) (log engine.ID, err error) {
	var found vfs.Found
	c = c.mounted()
	when, err := c.do(fmt.Sprint("lookup ", n), func(ctx context.Context, _ *engine.Engine) (err error) {
		found, err = c.via.files().Lookup(ctx, root, meta.Root, n.String())
		return err
	})
	if err == nil {
		log = found.ID
		c.history.sawEntry(found.Entry, sighting{n, when})
	}
	if err == nil || errors.Is(err, errcode.NotFound) {
		c.history.usedNames(when, nameOp{kind: lookup, name: n, log: log})
	}
	return log, err
}

func (c *client) list() (entries []meta.Entry, err error) {
	c = c.mounted()
	when, err := c.do("list", func(ctx context.Context, _ *engine.Engine) (err error) {
		entries, err = c.via.files().List(ctx, root, meta.Root)
		return err
	})
	if err != nil {
		return nil, err
	}
	op := nameOp{kind: list}
	for _, entry := range entries {
		n := name(entry.Name[0] - 'a')
		op.listing[n] = entry.ID
		c.history.sawEntry(entry, sighting{n, when})
	}
	c.history.usedNames(when, op)
	return entries, nil
}

// checkRotationRefused requires that a log is not refused for being closed, and is refused as rotated only if it may have been.
func (c checker) checkRotationRefused(log engine.ID, err error) {
	if errors.Is(err, errcode.Closed) || errors.Is(err, errcode.NotPermitted) && c.logs[log].requests&rotation == 0 {
		c.fail("not rotated: log %d: %v", log, err)
	}
}

func (c checker) checkRotatedOnce(log engine.ID) {
	count := 0
	for _, operation := range c.names {
		if op := operation.Input.(nameOp); op.kind == rotate && op.log == log && !op.maybe && !op.retried {
			count++
		}
	}
	if count > 1 {
		c.fail("forked: log %d was rotated %d times", log, count)
	}
}
