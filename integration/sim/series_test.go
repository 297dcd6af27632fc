package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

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

// checkPointers requires that a series has one pointer, whichever of its logs is asked.
func (c checker) checkPointers() {
	for lineage, logs := range c.series() {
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
