package remote

import (
	"context"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// write is a write that is under way.
type write struct {
	invocation
	message wire.Write
	began   time.Time
}

func (h *handle) newWrite(request *vfs.Write) *write {
	if request.Tag.Sequence == 0 {
		h.untagged.Store(true)
	}
	w := &write{began: time.Now()}
	w.message = wire.Write{Write: *request, Locate: h.site.mustLocate(w.began)}
	w.invocation = invocation{write: &w.message, handle: h}
	if timeout := h.fs.config.WriteTimeout; timeout != 0 {
		w.deadline = w.began.Add(timeout)
	}
	return w
}

// run makes attempts at the write until it has ended.
func (w *write) run(ctx context.Context) error {
	o, err := w.handle.invoke(ctx, &w.invocation)
	return w.end(&o, err)
}

func (w *write) end(o *outcome, err error) error {
	h := w.handle
	if o.reply != nil && o.reply.Location != nil {
		h.site.located(o.reply.Location)
	}
	if err != nil {
		h.fs.reasons.note(w.message.UID, &w.invocation, o, err, h.opened.ID)
	}
	if report := h.fs.config.OnWrite; report != nil {
		report(time.Since(w.began), len(w.message.Data), err)
	}
	return err
}

func (h *handle) Write(ctx context.Context, request vfs.Write) error {
	if len(request.Data) > wire.MaxDataBytes {
		return errcode.TooLarge.New("one write may have %d bytes", wire.MaxDataBytes)
	}
	return h.newWrite(&request).run(ctx)
}

// CanStartWrite leaves it to the node whether a write needs a goroutine there.
func (h *handle) CanStartWrite(vfs.Write) bool { return h.flags.Write }

// StartWrite never waits. The write gets a goroutine only if its first attempt does not settle it.
func (h *handle) StartWrite(request vfs.Write, _ func(), done func(error)) {
	w := h.newWrite(&request)
	at, _ := h.enter()
	if at.link == nil {
		go func() { done(w.run(h.fs.life)) }()
		return
	}
	pipelined := h.Progress().Pipelined != 0
	settle := func(o outcome) {
		h.leave()
		if !h.fs.settles(&o, &w.invocation, at.link, w.began, pipelined) {
			go func() { done(w.run(h.fs.life)) }()
			return
		}
		done(w.end(&o, o.err()))
	}
	w.node = at.link.node()
	var message [64]byte
	if at.link.start(&call{handle: h, deadline: w.deadline, done: settle}, w.frame(at.number, message[:0])) == 0 {
		settle(outcome{fate: notStarted})
	}
}
