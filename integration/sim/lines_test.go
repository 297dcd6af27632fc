package sim

import (
	"context"
	"slices"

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
	p.line.followsRotation = true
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
