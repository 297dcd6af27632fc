package remote

import (
	"context"
	"errors"
	"math/rand/v2"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

func (f *FileSystem) Open(ctx context.Context, c meta.Caller, ref vfs.Ref, at meta.Name, flags vfs.OpenFlags) (vfs.Handle, error) {
	request := requestOn(wire.Open, c, ref)
	request.At, request.Flags = at, flags
	return f.open(ctx, f.nearRef(ref, flags.Write), request)
}

func (f *FileSystem) OpenOrCreate(ctx context.Context, c meta.Caller, at meta.Name, mode uint32, flags vfs.OpenFlags) (vfs.Handle, error) {
	request := requestAt(wire.OpenOrCreate, c, at)
	request.Mode, request.Flags = mode, flags
	return f.open(ctx, f.home, request)
}

func (f *FileSystem) open(ctx context.Context, choose anyLink, request *wire.Request) (vfs.Handle, error) {
	h := &handle{fs: f, flags: request.Flags, uid: request.Caller.UID, view: request.Ref.View}
	attempts := &opening{handle: h, choose: choose}
	reply, err := f.askAs(ctx, attempts, &invocation{request: request, handle: h})
	if err != nil {
		attempts.giveUp()
		return nil, err
	}
	h.opened, h.closesLog, h.at = infoOf(reply), reply.ClosesLog, attempts.last
	f.join(h, h.at.link)
	return h, nil
}

// Resume does not wait for a node, so that one log without a quorum holds up no other's handles. If the
// node refuses the state, every call on the handle says so.
func (f *FileSystem) Resume(_ context.Context, state vfs.HandleState) (vfs.Handle, error) {
	h := &handle{fs: f, flags: state.Flags, uid: state.Caller.UID, view: state.Ref.View, state: state, progress: state.Progress}
	h.opened.Entry = meta.Entry{ID: state.Ref.ID, Kind: meta.Log}
	h.closesLog = state.Writer != nil && state.Writer.ClosesLog
	h.lastWrite.Store(state.LastWrite)
	var l *link
	if state.Remote != nil {
		h.former = append(h.former, *state.Remote)
		l = f.pool.to(state.Remote.Node)
	}
	f.join(h, l)
	if len(state.Locks) > 0 {
		h.site.locks.Store(true)
	}
	return h, nil
}

// opening is the route of a call that makes a handle. Each attempt makes one under a new number.
type opening struct {
	handle *handle
	choose anyLink
	last   place
}

func (o *opening) enter() (place, error) {
	l := o.choose()
	if l == nil {
		return place{}, nil
	}
	o.giveUp()
	o.last = o.handle.newPlace(l)
	return o.last, nil
}

func (*opening) leave() {}

// giveUp abandons whatever the last attempt has made.
func (o *opening) giveUp() {
	if o.last.link != nil {
		o.handle.fs.pool.abandon(o.last.vacate())
		o.last = place{}
	}
}

// newPlace chooses a number at random, so that it differs from those of the mount's earlier connections and daemons.
func (h *handle) newPlace(l *link) place {
	at := place{link: l, number: rand.Uint64()}
	l.attach(at.number, h)
	return at
}

// vacate stops listening for the handle that is at a place, and returns what abandons it.
func (p place) vacate() vfs.RemoteHandle {
	p.link.detach(p.number)
	return vfs.RemoteHandle{Node: p.link.node(), Number: p.number}
}

func (h *handle) place() place {
	h.site.mu.Lock()
	defer h.site.mu.Unlock()
	return h.at
}

// dependsOnNode reports whether the handle's node has something in memory that a move would report as lost.
func (h *handle) dependsOnNode() bool {
	state := h.currentState()
	return state.Progress.Pipelined != 0 || state.Writer != nil && state.Writer.Volatile
}

// drain has the handle's node commit what it has in memory, if it can still be reached.
// A node that is stopping also commits an unfinished line that is too long to move.
func (h *handle) drain() {
	if at := h.place(); at.link != nil && h.dependsOnNode() {
		request := &wire.Request{Op: wire.Drain, ClosesLog: !at.link.usable() && h.currentState().Writer.Volatile}
		attempt(h.fs.life, at, &invocation{request: request, handle: h, deadline: h.fs.newDeadline()})
	}
}

// displace takes the handle off its link. If it is still open there, it stays so until abandonFormer.
func (h *handle) displace(stillOpen bool) {
	h.site.mu.Lock()
	at := h.at
	h.at = place{}
	if at.link != nil && stillOpen {
		h.former = append(h.former, vfs.RemoteHandle{Node: at.link.node(), Number: at.number})
	}
	h.site.mu.Unlock()
	if at.link != nil {
		at.vacate()
	}
}

// resumeOn makes one attempt to bring the handle to a link.
func (h *handle) resumeOn(l *link) {
	h.displace(true)
	h.giveUpFlushes()
	state := h.currentState()
	state.Remote = nil
	at := h.newPlace(l)
	o := attempt(h.fs.life, at, &invocation{request: &wire.Request{Op: wire.Resume, State: &state}, handle: h})
	err := o.err()
	s := h.site
	s.mu.Lock()
	resumed := o.fate == answered && err == nil && h.failure == nil
	switch {
	case resumed:
		h.at = at
	case o.fate == lost: // The handle that it may have made has the locks, so it is kept until another has them.
		h.former = append(h.former, vfs.RemoteHandle{Node: l.node(), Number: at.number})
	case err != nil && !errcode.Uncertain(err) && !errors.Is(err, errcode.TooMany) && h.failure == nil:
		h.failure = err
	}
	s.mu.Unlock()
	if resumed {
		h.fs.resumes.Add(1)
	} else if unwanted := at.vacate(); o.fate != lost {
		h.fs.pool.abandon(unwanted)
	}
}

// abandonFormer gives up the handle's earlier places, unless it has yet to be resumed.
func (h *handle) abandonFormer() {
	h.site.mu.Lock()
	var former []vfs.RemoteHandle
	if h.at.link != nil || h.failure != nil {
		former, h.former = h.former, nil
	}
	h.site.mu.Unlock()
	for _, old := range former {
		h.fs.pool.abandon(old)
	}
}
