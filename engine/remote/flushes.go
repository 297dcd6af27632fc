package remote

import (
	"slices"

	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// A flush has no tag. The node takes the lines that it flushes out of the handle's state first, but that news can be lost
// with the answer. So until a flush has been answered, no other node and no later daemon is offered its lines.

// flushes reports whether a call makes an unfinished line a record.
func flushes(request *wire.Request, line *vfs.Write) bool {
	switch request.Op {
	case wire.Flush:
		return line.Process == request.Process
	case wire.Drain:
		return request.ClosesLog || !line.Append
	}
	return request.Op == wire.Sync
}

// beginFlush is called before a request is sent. It reports whether that may flush a line, and so whether endFlush must follow its answer.
func (h *handle) beginFlush(request *wire.Request) bool {
	h.saving.Lock()
	defer h.saving.Unlock()
	writer := h.state.Writer
	if writer == nil || !slices.ContainsFunc(writer.Lines, func(line vfs.Write) bool { return flushes(request, &line) }) {
		return false
	}
	h.unanswered = append(h.unanswered, request)
	h.saveLocked()
	return true
}

// endFlush notes that one attempt at a request has been answered, or has not been started.
func (h *handle) endFlush(request *wire.Request) {
	h.saving.Lock()
	defer h.saving.Unlock()
	if i := slices.Index(h.unanswered, request); i >= 0 {
		h.unanswered = slices.Delete(h.unanswered, i, i+1)
		h.saveLocked()
	}
}

// giveUpFlushes is called when the handle has left its node, which will therefore answer no flush.
func (h *handle) giveUpFlushes() {
	h.saving.Lock()
	defer h.saving.Unlock()
	h.state = h.safeStateLocked()
	h.unanswered = nil
}

// safeStateLocked returns the state with the lines of unanswered flushes counted as lost.
func (h *handle) safeStateLocked() vfs.HandleState {
	state := h.state
	if len(h.unanswered) == 0 || state.Writer == nil {
		return state
	}
	writer := *state.Writer
	writer.Lines, writer.Unsaved = nil, slices.Clone(writer.Unsaved)
	for _, line := range state.Writer.Lines {
		if slices.ContainsFunc(h.unanswered, func(request *wire.Request) bool { return flushes(request, &line) }) {
			writer.Volatile, writer.Unsaved = true, append(writer.Unsaved, line.Process)
		} else {
			writer.Lines = append(writer.Lines, line)
		}
	}
	state.Writer = &writer
	return state
}
