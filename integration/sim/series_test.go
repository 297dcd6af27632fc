package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/tlog"
)

const pointerName = "consumer"

// pointer asks any log of a series where the series' pointer is.
func (c *client) pointer(log engine.ID) (at int64, err error) {
	at = noPointer
	when, err := c.onFile("get the pointer of", log, func(ctx context.Context, f *engine.File) error {
		value, err := f.GetXattr(ctx, meta.ControlPrefix+"pointer."+pointerName)
		if err == nil {
			at, err = strconv.ParseInt(value, 10, 64)
		}
		return err
	})
	if err != nil && !errors.Is(err, errcode.NoAttribute) {
		return noPointer, err
	}
	c.history.changedPointer(log, when, pointerOp{kind: readPointer, from: at}, nil)
	return at, nil
}

// consume reads from the named pointer and then moves it, which lets the log be trimmed or deleted.
func (c *client) consume(log engine.ID) {
	state, err := c.stat(log)
	if err != nil {
		return
	}
	at, err := c.pointer(log)
	if err != nil {
		return
	}
	move := pointerOp{kind: setPointer}
	value := ""
	if at != noPointer {
		move = pointerOp{kind: movePointer, from: at}
		value = fmt.Sprint(at, ":")
	}
	next, err := c.readView(log, engine.View{From: new(tlog.AtRecord(max(uint64(max(at, 0)), state.First.Record)))})
	if err != nil {
		return
	}
	move.to = int64(next)
	value = fmt.Sprint(value, next)
	if at != noPointer && c.dice.oneIn(4) {
		move = pointerOp{kind: setPointer, to: noPointer}
		value = ""
	}
	when, err := c.onFile("set the pointer to "+value+" in", log, func(ctx context.Context, f *engine.File) error {
		if value == "" {
			return f.ReleasePointer(ctx, pointerName)
		}
		return f.SetPointer(ctx, pointerName, value)
	})
	c.history.changedPointer(log, when, move, err)
}

// readSeries reads a log with its predecessors, and perhaps on through rotations. It must get each record once and in order, or an error.
func (c *client) readSeries(log engine.ID) {
	view := engine.View{Series: true, Follow: c.dice.oneIn(3)}
	if c.dice.oneIn(3) {
		view.Pointer = pointerName
	}
	var records []tlog.Record
	var before *uint64
	c.history.with(log, func(l *logHistory) { before = l.end })
	_, err := c.onFile("read the series of", log, func(ctx context.Context, f *engine.File) error {
		reader, err := f.OpenReader(ctx, view)
		if err != nil {
			return err
		}
		defer reader.Close()
		if view.Follow {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, time.Second)
			defer cancel()
		}
		for at := reader.Position().Record; ; at++ {
			record, err := reader.Next(ctx)
			if errors.Is(err, io.EOF) && before != nil && at < *before {
				c.fail("gap: a reader of the series of log %d ended at record %d, before %d", log, at, *before)
			}
			if err != nil {
				return err
			}
			if record.Record != at || len(records) > 0 && record.Time < records[len(records)-1].Time {
				c.fail("gap: a reader of the series of log %d was at record %d, and got %d with time %d", log, at, record.Record, record.Time)
			}
			record.Data = bytes.Clone(record.Data)
			records = append(records, record)
		}
	})
	if len(records) > 0 && !errors.Is(err, errDied) {
		c.history.checkLater(func(c checker) { c.checkSeriesRead(log, records) })
	}
}

// checkSeriesRead requires that a number names one record in a series, whichever way it is read.
func (c checker) checkSeriesRead(log engine.ID, records []tlog.Record) {
	for _, part := range c.series()[c.logs[log].lineage] {
		for _, got := range records {
			want, seen := c.logs[part].records[got.Record]
			if seen && (want.Position != got.Position || want.Time != got.Time || !bytes.Equal(want.Data, got.Data)) {
				c.fail("diverged: log %d has %.20q at %v, and the series of log %d has %.20q at %v", part, want.Data, want.Position, log, got.Data, got.Position)
			}
		}
	}
}

// series returns the logs that have been seen of each series, oldest first.
func (c checker) series() map[engine.ID][]engine.ID {
	series := map[engine.ID][]engine.ID{}
	for _, log := range slices.Sorted(maps.Keys(c.logs)) {
		lineage := c.logs[log].lineage
		series[lineage] = append(series[lineage], log)
	}
	return series
}

// checkNumbering requires that each log begins where its predecessor ended.
func (c checker) checkNumbering() {
	for lineage, logs := range c.series() {
		rotated := 0
		for _, log := range logs {
			if c.logs[log].requests&rotation != 0 {
				rotated++
			}
		}
		allSeen := logs[0] == lineage && rotated == len(logs)-1 && c.logs[logs[len(logs)-1]].requests&rotation == 0
		for i, log := range logs[1:] {
			end, start := c.logs[logs[i]].end, c.logs[log].start
			if end != nil && (start < *end || start > *end && allSeen) {
				c.fail("numbering: log %d ends at record %d, and its successor %d begins at %d", logs[i], *end, log, start)
			}
		}
	}
}

// checkHeld requires that no log of a series was trimmed past the place where its pointer ended.
func (c checker) checkHeld(logs []engine.ID) {
	newest := c.logs[logs[len(logs)-1]]
	if c.lineageRequests(logs[0])&hardCap != 0 || !newest.survived || len(newest.states) == 0 {
		return
	}
	// The pointer is never set to a record that has gone, so where it ends up it has everything after it.
	pointer, held := newest.states[len(newest.states)-1].Pointers[pointerName]
	for _, log := range logs {
		l := c.logs[log]
		for _, state := range l.states {
			if held && state.First.Record > l.start && state.First.Record > pointer.Record {
				c.fail("lost: log %d was trimmed to record %d, and the pointer of its series ended at %d", log, state.First.Record, pointer.Record)
			}
		}
	}
}

// checkPointers requires that a series has one pointer, whichever of its logs is asked.
func (c checker) checkPointers() {
	for lineage, logs := range c.series() {
		c.checkHeld(logs)
		var ops []porcupine.Operation
		for _, log := range logs {
			ops = append(ops, c.logs[log].pointer...)
		}
		// The newest log takes the pointer with it when it is deleted. A log that nobody has seen may have been the newest.
		for _, log := range slices.Backward(logs) {
			l := c.logs[log]
			if l.survived && !slices.ContainsFunc(l.states, func(s *engine.Info) bool { return s.Rotated }) {
				break
			}
			ops = append(ops, span{l.openAt, never}.of(pointerOp{kind: setPointer, to: noPointer}))
			if l.survived {
				break
			}
		}
		c.linearizable(fmt.Sprint("the pointer of series ", lineage), pointerModel, ops)
	}
}
