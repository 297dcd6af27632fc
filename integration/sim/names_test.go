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
}

func (op nameOp) String() string {
	return fmt.Sprintf("%s %v %v log %d %v maybe %v", op.kind, op.name, op.to, int64(op.log), op.listing, op.maybe)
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
func (c *client) change(op *nameOp, call func(context.Context, *engine.Engine) error) (span, error) {
	if c.history.uncertainChanges.Load() >= maxUncertainChanges {
		return span{}, errTooManyUncertain
	}
	when, err := c.do(op.String(), call)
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

func (c *client) create() {
	n := c.anyName()
	op := nameOp{kind: create, name: n, to: n, log: unnamed}
	var found vfs.Found
	_, err := c.change(&op, func(ctx context.Context, e *engine.Engine) (err error) {
		if found, err = e.FileSystem().Create(ctx, root, meta.Root, n.String(), 0o644); err == nil {
			op.log = found.ID
		}
		return err
	})
	switch {
	case errors.Is(err, errcode.Exists) && c.history.openLogs() < 2:
		c.removeName(n)
	case err == nil:
		c.history.sawEntry(found.Entry)
		if c.Pipelined {
			_ = c.set(found.ID, "ack", "pipelined")
		}
		if c.Replicas != 3 {
			_ = c.set(found.ID, "replicas", fmt.Sprint(c.Replicas))
		}
		if c.dice.oneIn(2) {
			_ = c.set(found.ID, "on-failure", "repair")
		}
	}
}

func (c *client) remove() { c.removeName(c.anyName()) }

func (c *client) removeName(n name) {
	if log, _ := c.lookupName(n); log != 0 {
		c.consume(log) // The last records can be checked only if someone has read them.
	}
	_, _ = c.change(&nameOp{kind: remove, name: n}, func(ctx context.Context, e *engine.Engine) error {
		return e.FileSystem().Remove(ctx, root, meta.Root, n.String())
	})
}

func (c *client) rename() {
	from, to := c.anyName(), c.anyName()
	noReplace := c.dice.oneIn(3)
	_, _ = c.change(&nameOp{kind: rename, name: from, to: to}, func(ctx context.Context, e *engine.Engine) error {
		return e.FileSystem().Rename(ctx, root, from.inTree(), to.inTree(), noReplace)
	})
}

func (c *client) rotate(log engine.ID) {
	to := c.anyName()
	c.history.allow(log, closing)
	when, err := c.change(&nameOp{kind: rotate, log: log, to: to}, func(ctx context.Context, e *engine.Engine) error {
		return e.FileSystem().ChangeXattr(ctx, root, vfs.Ref{ID: log}, meta.XattrChange{Name: meta.ControlPrefix + "rotate", Value: to.String()})
	})
	if err == nil || errcode.Uncertain(err) {
		c.history.allow(log, rotation)
	}
	if err == nil {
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
	when, err := c.do(fmt.Sprint("lookup ", n), func(ctx context.Context, e *engine.Engine) error {
		found, err := e.FileSystem().Lookup(ctx, root, meta.Root, n.String())
		if err == nil {
			log = found.ID
			c.history.sawEntry(found.Entry)
		}
		return err
	})
	if err == nil || errors.Is(err, errcode.NotFound) {
		c.history.usedNames(when, nameOp{kind: lookup, name: n, log: log})
	}
	return log, err
}

func (c *client) list() (entries []meta.Entry, err error) {
	when, err := c.do("list", func(ctx context.Context, e *engine.Engine) (err error) {
		entries, err = e.FileSystem().List(ctx, root, meta.Root)
		return err
	})
	if err != nil {
		return nil, err
	}
	op := nameOp{kind: list}
	for _, entry := range entries {
		op.listing[entry.Name[0]-'a'] = entry.ID
		c.history.sawEntry(entry)
	}
	c.history.usedNames(when, op)
	return entries, nil
}
