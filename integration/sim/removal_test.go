package sim

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	// intentWait is how long a remover waits for a node whose catalogue is behind. After that, the node can open the log uncounted.
	intentWait = time.Second
	// idleTime is the retain.idle-reader that some logs are given.
	idleTime = time.Second
	// unknownName stands for the name of a log that was opened by its id.
	unknownName name = -1
)

// hold is an attempt to open a log for writing, and the handle if that succeeded. Only its client changes it.
type hold struct {
	log  engine.ID
	seen sighting
	via  *process
	// began is before the open.
	began time.Time
	// The handle may have been open throughout held, and certainly was throughout safe.
	held, safe span
}

func (c *client) newHold(log engine.ID, seen sighting) *hold {
	h := c.history
	h.mu.Lock()
	defer h.mu.Unlock()
	w := &hold{log: log, seen: seen, via: c.via, began: time.Now(), held: span{h.tick(), never}}
	h.holds = append(h.holds, w)
	return w
}

// release notes the end of a hold. A node may keep a handle of a host for some time after that.
func (w *hold) release(at int64) {
	if w.via.mount == nil || w.via.mount.host == nil {
		w.held.done = at
	}
}

// removal is a Remove or a Rename, whatever its result.
type removal struct {
	op   nameOp
	when span
	err  error
	slow bool // It took longer than intentWait.
	// reached has the processes that the remover had a link to throughout.
	reached []*process
	// countsSince is a time such that any handle which a mount opened after it must have been counted.
	countsSince time.Time
}

// counts reports whether the remover must have heard of a handle.
func (r *removal) counts(w *hold) bool {
	if w.via.mount != nil {
		return w.began.After(r.countsSince)
	}
	return slices.Contains(r.reached, w.via)
}

// target is the name whose log the removal deletes, if it has one.
func (r *removal) target() name {
	if r.op.kind == rename {
		return r.op.to
	}
	return r.op.name
}

func (r *removal) mayHaveHappened(during span) bool {
	return (r.err == nil || errcode.Uncertain(r.err)) && r.when.overlaps(during)
}

func (c *client) recordRemoval(op nameOp, when span, began time.Time, err error) {
	r := removal{op: op, when: when, err: err, slow: time.Since(began) >= intentWait, countsSince: c.countedAfter()}
	if op.retried && err != nil { // The first attempt may yet succeed.
		r.err = errDied
	}
	if errcode.Uncertain(r.err) {
		r.when.done = never
	}
	for _, n := range c.nodes {
		if p := n.running(); p != nil && (c.network.linkedSince(c.via.name, n.name, began) || c.via.mount != nil && c.countedSince(began)) {
			r.reached = append(r.reached, p)
		}
	}
	c.history.mu.Lock()
	defer c.history.mu.Unlock()
	c.history.removals = append(c.history.removals, r)
}

func (s span) overlaps(t span) bool { return s.call < t.done && t.call < s.done }

// vacated counts the removals that may have taken a log away from a name during a span.
func (c checker) vacated(n name, during span) (count int) {
	for _, r := range c.removals {
		if (r.op.name == n || r.target() == n) && r.mayHaveHappened(during) {
			count++
		}
	}
	return count
}

// checkRemovals requires that a log is busy just while a writer has it open under the name that it has.
func (c checker) checkRemovals() {
	for _, r := range c.removals {
		if r.err == nil && (r.op.kind == remove || r.op.name != r.op.to) {
			c.checkNoWriter(&r)
		}
		mayHold := func(w *hold) bool {
			return (w.seen.name == r.target() || w.seen.name == unknownName) && w.held.overlaps(r.when)
		}
		if errors.Is(r.err, errcode.Busy) && strings.Contains(r.err.Error(), "open for writing") && !slices.ContainsFunc(c.holds, mayHold) {
			c.fail("busy: %v at %v was refused, and nobody had opened that name", r.op, r.when)
		}
	}
}

func (c checker) checkNoWriter(r *removal) {
	for _, w := range c.holds {
		switch {
		case w.seen.name != r.target() || w.seen.when.done > r.when.call || w.safe.done < r.when.done:
		case c.vacated(w.seen.name, span{w.seen.when.call, r.when.done}) > 1: // Another removal may have taken the writer's log from the name first.
		case c.lineageRequests(w.log)&(closing|closeOnFailure) != 0: // Writers do not keep a closed log.
		case !r.counts(w) || r.slow && w.safe.call > r.when.call:
		default:
			c.fail("uncounted: %v at %v deleted log %d, which was open on %s during %v", r.op, r.when, w.log, w.via.name, w.safe)
		}
	}
}

// raceRemoval opens a log while it is being removed. Either the open or the removal must fail.
func (c *client) raceRemoval(log engine.ID) {
	c.consume(log)
	remover := c.elsewhere()
	var removing sync.WaitGroup
	defer removing.Wait()
	removing.Go(func() { _ = remover.unlink(c.history.lastSeen(log).name) })
	time.Sleep(c.dice.duration(0, 20*time.Millisecond))
	f := c.openToAppend(log)
	if f == nil {
		return
	}
	defer f.close()
	_ = f.send(f.newAppend())
	removing.Wait()
	_ = f.send(f.newAppend())
}

// rotateByRename renames a log away under its writer and deletes it, as logrotate does. A new log takes the name a little later, or not at all.
func (c *client) rotateByRename(log engine.ID) {
	f := c.openToAppend(log)
	if f == nil {
		return
	}
	defer f.close()
	_ = f.send(f.newAppend())
	rotator := c.elsewhere()
	old := c.anyName()
	if rotator.renameName(f.seen.name, old, false) != nil {
		return
	}
	rotator.removeName(old)
	var creating sync.WaitGroup
	defer creating.Wait()
	if !c.dice.oneIn(4) {
		creating.Go(func() {
			time.Sleep(rotator.dice.duration(0, nameWait/2))
			rotator.createName(f.seen.name)
		})
	}
	for range 3 {
		_ = f.send(f.newAppend())
		c.pause()
	}
}

// readThroughRemoval opens a log, has it deleted, and then reads it.
func (c *client) readThroughRemoval(log engine.ID) {
	pause := c.dice.duration(0, 600*time.Millisecond)
	if c.dice.oneIn(6) {
		c.history.allow(log, idleLimit)
		_ = c.set(log, "retain.idle-reader", idleTime.String())
		pause = c.dice.duration(0, 3*idleTime)
	}
	remover := c.elsewhere()
	deleteLog := func() {
		n := c.history.lastSeen(log).name
		if c.dice.oneIn(4) {
			_ = remover.renameName(c.anyName(), n, false)
		} else {
			remover.removeName(n)
		}
		_, _ = remover.stat(log)
		time.Sleep(pause)
	}
	if c.dice.oneIn(2) {
		_, _ = c.readViewAfter(log, engine.View{}, deleteLog)
	} else {
		c.readFileAfter(log, deleteLog)
	}
}

// readFileAfter reads a whole log by offset, as the mount does, and compares it with the records that others have read.
func (c *client) readFileAfter(log engine.ID, meanwhile func()) {
	since := time.Now()
	c = c.mounted()
	var file vfs.Handle
	opened, err := c.onLog("open to read", log, func(ctx context.Context, _ *engine.Engine) (err error) {
		file, err = c.via.files().Open(ctx, root, vfs.Ref{ID: log}, meta.Name{}, vfs.OpenFlags{Read: true})
		return err
	})
	if file != nil {
		defer file.Close(c.via.ctx)
	}
	if err != nil {
		return
	}
	meanwhile()
	var known []tlog.Record
	c.history.with(log, func(l *logHistory) { known = slices.Collect(maps.Values(l.records)) })
	start := file.Opened().First.Offset
	var content []byte
	_, err = c.onLog("read all of", log, func(ctx context.Context, _ *engine.Engine) error {
		buffer := make([]byte, 8<<10)
		for {
			n, err := file.ReadAt(ctx, ctx, buffer, start+uint64(len(content)))
			content = append(content, buffer[:n]...)
			if err != nil {
				return err
			}
		}
	})
	if !errors.Is(err, io.EOF) {
		c.checkReaderKept(log, opened, since, err)
		return
	}
	for _, record := range known {
		if record.Offset >= start && !bytes.HasPrefix(content[min(record.Offset-start, uint64(len(content))):], record.Data) {
			c.fail("diverged: log %d had %.20q at offset %d, and its %d bytes from %d on do not", log, record.Data, record.Offset, len(content), start)
			return
		}
	}
}

// checkReaderKept requires that an open reader loses records only to a hard cap, or by being idle or out of reach.
func (c *client) checkReaderKept(log engine.ID, opened span, since time.Time, err error) {
	if !errors.Is(err, errcode.Deleted) && !errors.Is(err, errcode.Trimmed) || !c.reachableSince(since) {
		return
	}
	excuses := hardCap
	if time.Since(since) >= idleTime {
		excuses |= idleLimit
	}
	c.history.checkLater(func(c checker) {
		openedLate := slices.ContainsFunc(c.removals, func(r removal) bool { return r.slow && r.when.overlaps(opened) })
		if !openedLate && c.lineageRequests(log)&excuses == 0 {
			c.fail("overtaken: a reader that opened log %d at %v: %v", log, opened, err)
		}
	})
}

// A writer that has followed a rotation hears of the successor's deletion. The checker must not take that for
// the deletion of the log that was opened, or a later look at that log makes the history seem not linearizable.
func TestAWriterThatOutlivesItsSuccessorLeavesALinearizableHistory(t *testing.T) {
	forPlans(t, 1, threeNodes, func(r *run) {
		c := r.newClient(0)
		c.move()
		const live, rotated, doomed name = 0, 1, 2
		c.createName(live)
		log, _ := c.lookupName(live)
		f := c.openToAppend(log)
		defer f.close()
		c.rotateTo(log, rotated)
		err := errors.Join(f.send(f.newAppend()), c.renameName(live, doomed, false))
		c.removeName(doomed)
		c.history.with(log, func(l *logHistory) { l.survived = true })
		late := f.send(f.newAppend())
		if _, statErr := c.stat(log); err != nil || statErr != nil || late == nil {
			r.fail("error: the steps gave %v, the late write %v, and the stat %v", err, late, statErr)
		}
	})
}
