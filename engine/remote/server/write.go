package server

import (
	"errors"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// serveWrite starts a small write on the goroutine that reads. If that is about to wait for
// the disk or for another node, a new goroutine takes over the reading, and replaced says so.
func (c *session) serveWrite(f *wire.Received) (replaced bool, err error) {
	w, err := wire.ParseWrite(f.Message)
	if err != nil {
		return false, err
	}
	w.Data, w.Process = f.Data.Bytes(), c.owner(w.Process)
	w.Remote = true
	id, buffer, l := f.ID, f.Data, load{bytes: len(w.Data)}
	h, ok := c.begin(id, l, usesHandle, w.Handle)
	if !ok {
		buffer.Release()
		return false, nil
	}
	locate := w.Locate
	if len(w.Data) == 0 || len(w.Data) > wire.SmallBytes || !h.CanStartWrite(w.Write) {
		started, write := c.newCall(id, l, h), w.Write
		go func() {
			defer c.survive()
			defer started.cancel()
			c.answerWrite(id, l, h, locate, h.Write(started.ctx, write))
			buffer.Release()
		}()
		return false, nil
	}
	beforeWait := func() {
		if !replaced {
			replaced = true
			go c.read()
		}
	}
	if c.conn.HasMore() { // The writes of one burst then share a sync, and need no second reader.
		beforeWait = nil
	}
	h.StartWrite(w.Write, beforeWait, func(err error) { c.answerWrite(id, l, h, locate, err) })
	return replaced, nil
}

// answerWrite must not block, since it may run on a goroutine that all logs share.
func (c *session) answerWrite(id uint64, l load, h *handle, locate bool, err error) {
	if errors.Is(err, vfs.ErrSendAgain) {
		defer h.calls.Done()
		c.send(wire.Frame{Kind: wire.BusyFrame, ID: id}, c.release(id, l))
		return
	}
	if locate || err != nil {
		go func() {
			defer h.calls.Done()
			c.answer(id, l, h, &wire.Reply{Err: errcode.From(err), Location: c.locate(tlog.ID(h.target.Load()))}, nil)
		}()
		return
	}
	defer h.calls.Done()
	var message [20]byte
	h.answering.Lock()
	defer h.answering.Unlock()
	last := c.release(id, l)
	c.send(wire.Frame{Kind: wire.WrittenFrame, ID: id, Message: wire.AppendProgress(message[:0], h.Progress())}, last)
}
