package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// root is the caller of the file system's methods, and asRoot that of the library's.
var root meta.Caller

func asRoot(e *engine.Engine) *engine.Session { return e.SessionAs(0, 0, nil) }

// client is a user, who does one thing at a time through whichever node is up.
type client struct {
	*run
	label string
	dice  dice
	via   *process
	mount *mount // nil if it has none
}

func (r *run) newClient(number int) *client {
	label := fmt.Sprint("c", number)
	return &client{run: r, label: label, dice: r.dice(label)}
}

func (c *client) work(end time.Time) {
	onLog := func(do func(engine.ID)) func() {
		return func() {
			if log := c.history.pickLog(c.dice); log != 0 {
				do(log)
			}
		}
	}
	// Every client of a run draws from the same choices.
	actions := append(someOf(c.run.dice("workload"), []weighted{
		{6, onLog(c.appendBatch)}, {3, onLog(c.writeAtOffsets)}, {5, onLog(c.produce)}, {3, onLog(c.follow)}, {2, onLog(c.readBytes)}, {5, onLog(c.consume)},
		{1, onLog(c.closeLog)}, {3, onLog(c.rotate)}, {3, onLog(c.readSeries)}, {2, onLog(c.retain)}, {1, onLog(c.archive)},
		{3, onLog(c.writeUnderLock)}, {2, onLog(c.appendUnderLock)},
		{2, onLog(c.raceRemoval)}, {1, onLog(c.rotateByRename)}, {2, onLog(c.readThroughRemoval)},
		{2, c.rename}, {2, c.remove}, {2, c.lookup}, {1, func() { _, _ = c.list() }},
	}), c.create, c.create, c.create)
	for range 5 {
		actions = append(actions, onLog(c.write), onLog(func(log engine.ID) { _, _ = c.stat(log) }), onLog(c.read))
	}
	if c.Lines {
		actions = append(actions, slices.Repeat([]func(){onLog(c.writeLines)}, 6)...)
	} else {
		actions = append(actions, onLog(c.reframe))
	}
	if c.mount != nil {
		actions = append(actions, onLog(c.writeAcrossRotations), onLog(c.write), onLog(c.write))
	}
	for time.Now().Before(end) {
		if c.move() {
			if c.history.openLogs() < 2 {
				c.create()
			}
			pick(c.dice, actions...)()
		}
		time.Sleep(c.dice.duration(0, 200*time.Millisecond))
	}
}

// move chooses a node, and reports whether it is up.
func (c *client) move() bool {
	p := pick(c.dice, c.nodes...).running()
	if p != nil {
		c.via = p
	}
	return p != nil
}

// elsewhere returns another client, on any node that is up, for something that is to happen while this one has a handle open.
func (c *client) elsewhere() *client {
	other := &client{run: c.run, label: c.label + "'", dice: c.run.dice(fmt.Sprint(c.dice.Uint32())), via: c.via}
	other.move()
	return other
}

// reachableSince reports whether the client's node has had a link to every other without a break.
func (c *client) reachableSince(since time.Time) bool {
	if c.via.mount != nil {
		return c.countedSince(since)
	}
	return !slices.ContainsFunc(c.nodes, func(n *node) bool { return n.hasStarted() && !c.network.linkedSince(c.via.name, n.name, since) })
}

var errDied = errcode.Unavailable.New("the node died")

// do makes one call, and returns when it began and ended in the history's order.
func (c *client) do(what string, call func(context.Context, *engine.Engine) error) (when span, err error) {
	began := time.Now()
	when.call = c.history.tick()
	err = call(c.via.ctx, c.via.engine)
	if c.via.ctx.Err() != nil {
		err = errDied
	}
	when.done = c.history.tick()
	c.log("%s via %s [%d,%d] took %v: %s: %v", c.label, c.via.name, when.call, when.done, time.Since(began), what, err)
	if _, coded := errors.AsType[*errcode.Error](err); err != nil && !coded && !errors.Is(err, io.EOF) {
		c.fail("error: %s gave one with no code: %v", what, err)
	}
	return when, err
}

// onLog makes a call about a log, and records what its error says of the log.
func (c *client) onLog(what string, log engine.ID, call func(context.Context, *engine.Engine) error) (span, error) {
	when, err := c.do(fmt.Sprint(what, " log ", log), call)
	switch {
	case errors.Is(err, errcode.Deleted):
		c.history.reached(log, when, phaseDeleted)
	case errors.Is(err, errcode.Closed):
		c.history.reached(log, when, phaseClosed)
	case errors.Is(err, errcode.Damaged) && !c.Ruin.spoilsRecords():
		c.fail("error: %s log %d: %v", what, log, err)
	}
	return when, err
}

// onFile is onLog for a call of the library.
func (c *client) onFile(what string, log engine.ID, call func(context.Context, *engine.File) error) (span, error) {
	return c.onLog(what, log, func(ctx context.Context, e *engine.Engine) error {
		file, err := findLog(ctx, e, log, false)
		if err != nil {
			return err
		}
		return call(ctx, file)
	})
}

// findLog asks the catalogue's leader only if it must, so that a node that is cut off from that still reaches the log.
func findLog(ctx context.Context, e *engine.Engine, log engine.ID, local bool) (*engine.File, error) {
	file, err := asRoot(e).FindID(ctx, log, engine.FindOptions{Local: true})
	if err == nil || local {
		return file, err
	}
	return asRoot(e).FindID(ctx, log, engine.FindOptions{})
}

func (c *client) stat(log engine.ID) (*engine.Info, error) {
	var info engine.Info
	when, err := c.onFile("stat", log, func(ctx context.Context, f *engine.File) (err error) {
		info, err = f.Stat(ctx)
		return err
	})
	if err == nil {
		c.history.sawState(log, when, &info)
	}
	return &info, err
}

func (c *client) read(log engine.ID) {
	view := engine.View{Local: c.dice.oneIn(5)}
	if !c.dice.oneIn(6) {
		view.From = new(tlog.AtRecord(c.history.firstUnread(log)))
	}
	_, _ = c.readView(log, view)
}

func (c *client) follow(log engine.ID) { _, _ = c.readView(log, engine.View{End: true, Follow: true}) }

// readBytes reads by offset, as the mount does, a record that someone has read before.
func (c *client) readBytes(log engine.ID) {
	var want tlog.Record
	c.history.with(log, func(l *logHistory) { want = l.records[l.start+c.dice.Uint64N(l.unread-l.start+1)] })
	got := make([]byte, len(want.Data))
	c = c.mounted()
	_, err := c.onLog(fmt.Sprint("read at ", want.Offset, " of"), log, func(ctx context.Context, _ *engine.Engine) error {
		file, err := c.via.files().Open(ctx, root, vfs.Ref{ID: log}, meta.Name{}, vfs.OpenFlags{Read: true})
		if err != nil {
			return err
		}
		defer file.Close(ctx)
		_, err = file.ReadAt(ctx, ctx, got, want.Offset)
		return err
	})
	if errors.Is(err, io.EOF) || err == nil && !bytes.Equal(got, want.Data) {
		c.fail("diverged: log %d had %.20q at offset %d, and now %.20q: %v", log, want.Data, want.Offset, got, err)
	}
}

// readView reads to the end or, if the view follows, for a moment. It returns the number of the record after the last.
func (c *client) readView(log engine.ID, view engine.View) (next uint64, err error) {
	return c.readViewAfter(log, view, func() {})
}

// readViewAfter is readView that does something else between the open and the first read.
func (c *client) readViewAfter(log engine.ID, view engine.View, meanwhile func()) (next uint64, err error) {
	since := time.Now()
	step := c.onLog
	if view.Local { // A local view may be out of date, so its errors say nothing about the log.
		step = func(what string, log engine.ID, call func(context.Context, *engine.Engine) error) (span, error) {
			return c.do(fmt.Sprint(what, " local log ", log), call)
		}
	}
	var reader *engine.Reader
	opened, err := step("open to read", log, func(ctx context.Context, e *engine.Engine) error {
		file, err := findLog(ctx, e, log, view.Local)
		if err == nil {
			reader, err = file.OpenReader(ctx, view)
		}
		return err
	})
	if reader != nil {
		defer reader.Close()
	}
	if err != nil {
		return 0, err
	}
	if !view.Local {
		c.history.sawState(log, opened, new(reader.Log()))
	}
	at := reader.Position()
	meanwhile()
	final := !slices.Contains(c.history.before(phaseClosed), log)
	when, err := step("read", log, func(ctx context.Context, _ *engine.Engine) error {
		if view.Follow {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, 300*time.Millisecond)
			defer cancel()
		}
		for {
			record, err := reader.Next(ctx)
			switch {
			case err == nil && record.Position != at && (view.From == nil || record.Record != view.From.Value):
				c.fail("gap: a reader of log %d went from %v to %v", log, at, record.Position)
				return io.EOF
			case err == nil:
				c.history.sawRecord(log, record, c.fail)
				at = reader.Position()
			}
			if err != nil {
				return err
			}
		}
	})
	if !view.Local && (view.From == nil || errors.Is(err, errcode.Deleted)) {
		c.checkReaderKept(log, opened, since, err)
	}
	if !errors.Is(err, io.EOF) {
		return at.Record, err
	}
	if !view.Local && (view.From == nil || view.From.Value <= at.Record) {
		c.history.sawEnd(log, when, at.Record, final)
	}
	return at.Record, nil
}

func (c *client) set(id engine.ID, name, value string) error {
	_, err := c.onFile("set "+name+"="+value+" on", id, func(ctx context.Context, f *engine.File) error { return f.Set(ctx, name, value) })
	return err
}

const retainedRecords = 4

func (c *client) retain(log engine.ID) {
	if c.dice.oneIn(4) {
		c.history.allow(log, hardCap)
		_ = c.set(log, "retain.max-bytes", "4096")
	} else {
		c.history.allow(log, trimming)
		_ = c.set(log, "retain.records", fmt.Sprint(retainedRecords))
	}
}

func (c *client) closeLog(log engine.ID) {
	c.history.allow(log, closing)
	when, err := c.onFile("close", log, func(ctx context.Context, f *engine.File) error { return f.CloseLog(ctx) })
	if err == nil {
		c.history.reached(log, when, phaseClosed)
	}
}

func (c *client) archive(log engine.ID) {
	c.closeLog(log)
	when, err := c.onFile("archive", log, func(ctx context.Context, f *engine.File) error { return f.Archive(ctx, "") })
	if err == nil {
		c.history.reached(log, when, phaseArchiving)
	}
}
