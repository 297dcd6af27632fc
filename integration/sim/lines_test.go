package sim

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// A line's first piece has at least this many bytes, so that a fragment names its line.
const minPieceBytes = 12

// printer is a process that writes lines in pieces, as a buffered stdio stream does. Each line is an append of one record.
type printer struct {
	file    *openFile
	process uint64
	line    *appendOp // the last that it began
	written int       // how much of that line, or 0 if the line is complete
}

// writeLines has some processes take turns at writing, through shared and separate handles, until one of them fails.
func (c *client) writeLines(log engine.ID) {
	var printers []*printer
	var file *openFile
	for range 2 + c.dice.IntN(2) {
		if file == nil || c.dice.oneIn(3) {
			file = c.openToAppend(log)
			if file == nil {
				return
			}
			defer file.close()
		}
		printers = append(printers, &printer{file: file, process: 1 + c.dice.Uint64N(1<<62)})
	}
	var err error
	for i := 4 + c.dice.IntN(10); i > 0 && err == nil; i-- {
		err = pick(c.dice, printers...).writePiece()
		c.pause()
	}
	for _, p := range printers {
		p.exit(err == nil)
	}
}

func (p *printer) beginLine() {
	c := p.file.client
	size := 3*minPieceBytes + c.dice.IntN(pick(c.dice, 30, 300, 300, 3000))
	p.line = c.history.newAppend(p.file.log, []int{size}, p.line)
	p.line.follower = p.file.hold
}

// writePiece writes the ends of some lines, the start of another, or both.
func (p *printer) writePiece() error {
	c := p.file.client
	resumed, resumedAt := p.line, p.written
	var piece []byte
	var completed []*appendOp
	for range c.dice.IntN(3) {
		if p.written == 0 {
			p.beginLine()
		}
		p.line.needsEarlier = slices.Contains(completed, p.line.earlier) || slices.Contains(p.file.unsynced, p.line.earlier)
		piece = append(piece, p.line.records[0][p.written:]...)
		completed = append(completed, p.line)
		p.written = 0
	}
	if len(completed) == 0 || c.dice.oneIn(2) {
		piece = append(piece, p.takeUnfinished()...)
	}
	if len(piece) == 0 {
		return nil
	}
	w := vfs.Write{Data: piece, Append: true, Process: p.process}
	err := p.file.write(w, completed...)
	if err != nil && !errcode.Uncertain(err) && !p.file.pipelined { // A write that was refused can be made again.
		c.pause()
		err = p.file.write(w, completed...)
	}
	if err != nil && resumedAt > 0 { // The handle may still hold the line as it was before this write.
		c.history.newFragment(resumed, resumedAt)
	}
	return err
}

// takeUnfinished returns some more of the current line or of a new one, without its newline.
func (p *printer) takeUnfinished() []byte {
	if p.written == 0 {
		p.beginLine()
	}
	from := p.written
	least := max(from, minPieceBytes)
	p.written = least + p.file.client.dice.IntN(len(p.line.records[0])-least)
	return p.line.records[0][from:p.written]
}

// exit closes the process's descriptor, which makes its unfinished line a record. After a failed write, the handle may not have that line.
func (p *printer) exit(allWritten bool) {
	if p.written == 0 {
		return
	}
	fragment := p.file.client.history.newFragment(p.line, p.written)
	when, err := p.file.call("flush "+fragment.String()+" to", func(ctx context.Context) error { return p.file.handle.Flush(ctx, p.process) })
	if err == nil && allWritten {
		fragment.finish(when, nil)
	}
}

// reframe changes a log's framing under writers whose every write is one line, and who therefore must not notice.
func (c *client) reframe(log engine.ID) {
	c.history.allow(log, reframing)
	_ = c.setFraming(log, pick(c.dice, "lines", "write"))
}

func (c *client) setFraming(log engine.ID, framing string) error {
	c.history.with(log, func(l *logHistory) { l.reframedAt = min(l.reframedAt, c.history.tick()) })
	err := c.set(log, "framing", framing)
	if errcode.Uncertain(err) {
		c.history.allow(log, uncertainFraming)
	} else if errors.Is(err, errcode.NotPermitted) {
		c.fail("not reframed: log %d: %v", log, err)
	}
	return err
}

// writeReframed changes the framing under an open writer, through any node, and then writes two lines at once.
// They must become two records or one, as the new framing says. Nobody else may be using the log.
func (c *client) writeReframed(log engine.ID) error {
	since := time.Now()
	f := c.openToAppend(log)
	if f == nil {
		return errors.New("it does not open")
	}
	defer f.close()
	f.pipelined = false
	lines := !f.handle.Opened().Settings.Lines
	framing := "write"
	if lines {
		framing = "lines"
	}
	if err := c.elsewhere().setFraming(log, framing); err != nil || !c.reachableSince(since) {
		return err
	}
	op := c.newAppend(log, 2, nil)
	both := bytes.Join(op.records, nil)
	if !lines {
		op.records = [][]byte{both}
	}
	return f.write(vfs.Write{Data: both, Append: true}, op)
}

func endsLine(record []byte) bool { return bytes.HasSuffix(record, []byte("\n")) }

// checkJoint requires a record that is just a newline between an unfinished line and the next append, and nowhere else.
// The next append is nil if the record is such a newline.
func (c checker) checkJoint(log engine.ID, number uint64, next *appendOp) {
	l := c.logs[log]
	before, seen := l.records[number-1]
	switch {
	case !seen:
	case next == nil && endsLine(before.Data):
		c.fail("phantom: record %d of log %d is a newline after a whole line", number, log)
	case next != nil && !endsLine(before.Data) && next.wantRecord == nil && next.when.done <= l.reframedAt:
		c.fail("joined: %v is record %d of log %d, after an unfinished line", next, number, log)
	}
}
