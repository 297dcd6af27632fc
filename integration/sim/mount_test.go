package sim

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tlogfs/tlogfs/engine/codec"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// longestAbsence ends the calls of a mount whose node never comes back, so that the run can report that.
const longestAbsence = 2 * time.Minute

// daemon is one run of the process that serves a mount. What it says or saves after ctx has ended is lost.
type daemon struct {
	ctx   context.Context
	files vfs.FileSystem
	// retries counts the calls that the daemon has itself made again, on another node.
	retries func() uint64
}

// mount stands for the kernel and package fs: it keeps the state of each handle, resumes the handles in each
// new daemon, and repeats the calls that the last one left unanswered. Its machine is a member or a host.
type mount struct {
	vfs.FileSystem // for the methods that the simulation never calls
	run            *run
	member         *node
	host           *host
	// process is the mount as its callers see it. It has no engine, and never dies.
	process *process
	// numbers gives tokens and sequences. It starts at the mount's id.
	numbers atomic.Uint64

	mu        sync.Mutex
	handles   map[*mountedHandle]struct{}
	freeSlots []uint64
	// ambush, if set, is a fault that runs beside the next change or write.
	ambush func()
}

// serving returns the mount's daemon, or nil if there is none.
func (m *mount) serving() *daemon {
	if m.host != nil {
		return m.host.serving()
	}
	if p := m.member.running(); p != nil {
		return &daemon{ctx: p.ctx, files: p.engine.FileSystem(), retries: func() uint64 { return 0 }}
	}
	return nil
}

func (m *mount) killDaemon(downtime time.Duration) {
	m.run.log("FAULT kill the daemon of %s, for %v", m.process.name, downtime)
	if m.host != nil {
		m.host.killDaemon(downtime)
	} else {
		m.member.kill(downtime)
	}
}

// awaitDaemon returns nil if the mount has ended, or has had no daemon for too long.
func (m *mount) awaitDaemon() *daemon {
	for began := time.Now(); m.process.ctx.Err() == nil && time.Since(began) < longestAbsence; time.Sleep(20 * time.Millisecond) {
		if d := m.serving(); d != nil && d.ctx.Err() == nil {
			return d
		}
	}
	return nil
}

// resumeInEachDaemon does not wait for handles to be used, because until they are resumed their locks and holds may lapse.
func (m *mount) resumeInEachDaemon() {
	for d := m.awaitDaemon(); d != nil; d = m.awaitDaemon() {
		m.mu.Lock()
		handles := slices.Collect(maps.Keys(m.handles))
		m.mu.Unlock()
		for _, h := range handles {
			m.run.background.Go(func() { _, _ = h.in(d) }) // The handle's next call meets the same error, or resumes it.
		}
		select {
		case <-d.ctx.Done():
		case <-m.process.ctx.Done():
		}
	}
}

func (m *mount) setAmbush(fault func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ambush = fault
}

func (m *mount) springAmbush() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ambush != nil {
		m.run.background.Go(m.ambush)
		m.ambush = nil
	}
}

type retriedKey struct{}

// noteRetries returns a context under which a mount counts how often it may have made a call again.
func noteRetries(ctx context.Context, repeats *int) context.Context {
	return context.WithValue(ctx, retriedKey{}, repeats)
}

// call makes a call in one daemon after another, until one lives to answer it.
func (m *mount) call(ctx context.Context, subject tlog.ID, do func(context.Context, *daemon) error) error {
	attempt := vfs.Attempt{Token: m.numbers.Add(1), Subject: subject}
	repeats, asked := ctx.Value(retriedKey{}).(*int)
	if !asked {
		repeats = new(int)
	}
	for d := m.awaitDaemon(); d != nil; d = m.awaitDaemon() {
		retries := d.retries()
		err := do(vfs.WithAttempt(d.ctx, attempt), d)
		*repeats += int(d.retries() - retries)
		if d.ctx.Err() == nil {
			return err
		}
		attempt.Retry = true
		*repeats++
	}
	return errDied
}

// ask is call for one that has a result.
func ask[T any](ctx context.Context, m *mount, do func(context.Context, vfs.FileSystem) (T, error)) (result T, err error) {
	err = m.call(ctx, 0, func(ctx context.Context, d *daemon) (err error) {
		result, err = do(ctx, d.files)
		return err
	})
	return result, err
}

func (m *mount) Lookup(ctx context.Context, c meta.Caller, dir tlog.ID, name string) (vfs.Found, error) {
	return ask(ctx, m, func(ctx context.Context, f vfs.FileSystem) (vfs.Found, error) { return f.Lookup(ctx, c, dir, name) })
}

func (m *mount) List(ctx context.Context, c meta.Caller, dir tlog.ID) ([]meta.Entry, error) {
	return ask(ctx, m, func(ctx context.Context, f vfs.FileSystem) ([]meta.Entry, error) { return f.List(ctx, c, dir) })
}

func (m *mount) Create(ctx context.Context, c meta.Caller, dir tlog.ID, name string, mode uint32) (vfs.Found, error) {
	m.springAmbush()
	return ask(ctx, m, func(ctx context.Context, f vfs.FileSystem) (vfs.Found, error) {
		return f.Create(ctx, c, dir, name, mode)
	})
}

func (m *mount) ChangeXattr(ctx context.Context, c meta.Caller, ref vfs.Ref, change meta.XattrChange) error {
	m.springAmbush()
	return m.call(ctx, 0, func(ctx context.Context, d *daemon) error { return d.files.ChangeXattr(ctx, c, ref, change) })
}

func (m *mount) Remove(ctx context.Context, c meta.Caller, dir tlog.ID, name string) error {
	m.springAmbush()
	return m.call(ctx, vfs.AttemptOf(ctx).Subject, func(ctx context.Context, d *daemon) error { return d.files.Remove(ctx, c, dir, name) })
}

func (m *mount) Rename(ctx context.Context, c meta.Caller, from, to meta.Name, noReplace bool) error {
	m.springAmbush()
	return m.call(ctx, vfs.AttemptOf(ctx).Subject, func(ctx context.Context, d *daemon) error { return d.files.Rename(ctx, c, from, to, noReplace) })
}

func (m *mount) Open(ctx context.Context, c meta.Caller, ref vfs.Ref, at meta.Name, flags vfs.OpenFlags) (vfs.Handle, error) {
	var h *mountedHandle
	err := m.call(ctx, 0, func(ctx context.Context, d *daemon) error {
		inner, err := d.files.Open(ctx, c, ref, at, flags)
		if err == nil {
			h = &mountedHandle{mount: m, opened: *inner.Opened(), turn: make(chan struct{}, 1)}
			h.adopt(d, inner)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handles[h] = struct{}{}
	if last := len(m.freeSlots) - 1; last >= 0 {
		h.slot, m.freeSlots = m.freeSlots[last], m.freeSlots[:last]
	} else {
		h.slot = m.numbers.Add(1)
	}
	return h, nil
}

// mountedHandle is an open file of a mount.
type mountedHandle struct {
	vfs.Handle // for the methods that the simulation never calls
	mount      *mount
	opened     meta.Info
	slot       uint64

	// turn guards these three. It is no mutex, because virtual time stands still while a goroutine waits for one.
	turn     chan struct{}
	inner    vfs.Handle
	servedBy context.Context
	released bool

	mu       sync.Mutex
	state    []byte
	progress vfs.Progress
	// lastWrite is the sequence of the last write that a daemon has begun.
	lastWrite atomic.Uint64
}

func (h *mountedHandle) adopt(d *daemon, inner vfs.Handle) {
	h.inner, h.servedBy = inner, d.ctx
	inner.Track(func(state vfs.HandleState) { h.save(d, func() { h.state = codec.Marshal(state) }) })
	if h.slot == 0 {
		h.saveProgress(d, inner)
	}
}

func (h *mountedHandle) save(d *daemon, store func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if d.ctx.Err() == nil {
		store()
	}
}

func (h *mountedHandle) saveProgress(d *daemon, inner vfs.Handle) {
	progress := inner.Progress()
	h.save(d, func() { h.progress = progress })
}

func (h *mountedHandle) savedState() (state vfs.HandleState) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := codec.Unmarshal(h.state, &state); err != nil {
		h.mount.run.fail("error: the state of a handle: %v", err)
	}
	state.Progress, state.LastWrite = h.progress, h.lastWrite.Load()
	return state
}

// servingNode returns the node that has the handle of a host. For a member's it returns "".
func (h *mountedHandle) servingNode() string {
	if at := h.savedState().Remote; at != nil {
		return at.Node
	}
	return ""
}

// in returns the handle as a daemon has it, and resumes it there if need be.
func (h *mountedHandle) in(d *daemon) (vfs.Handle, error) {
	h.turn <- struct{}{}
	defer func() { <-h.turn }()
	switch {
	case h.released || d.ctx.Err() != nil:
		return nil, errDied
	case h.servedBy == d.ctx:
		return h.inner, nil
	}
	inner, err := d.files.Resume(d.ctx, h.savedState())
	h.mount.run.log("%s resumes a handle of log %d: %v", h.mount.process.name, h.opened.ID, err)
	if err == nil {
		h.adopt(d, inner)
	}
	return inner, err
}

func (h *mountedHandle) call(ctx context.Context, do func(context.Context, vfs.Handle) error) error {
	return h.mount.call(ctx, 0, func(ctx context.Context, d *daemon) error {
		inner, err := h.in(d)
		if err != nil {
			return err
		}
		defer h.saveProgress(d, inner)
		return do(ctx, inner)
	})
}

func (h *mountedHandle) Opened() *meta.Info { return &h.opened }

// CanStartWrite says no, because Write chooses for itself.
func (h *mountedHandle) CanStartWrite(vfs.Write) bool { return false }

func (h *mountedHandle) Write(ctx context.Context, w vfs.Write) error {
	w.Tag = vfs.Tag{Slot: h.slot, Sequence: h.mount.numbers.Add(1)}
	h.mount.springAmbush()
	return h.call(ctx, func(ctx context.Context, inner vfs.Handle) error {
		h.lastWrite.Store(w.Tag.Sequence)
		w.Retry = vfs.AttemptOf(ctx).Retry
		if !w.Retry && !w.Sync && inner.CanStartWrite(w) {
			return startWrite(inner, w)
		}
		return inner.Write(ctx, w)
	})
}

func (h *mountedHandle) ReadAt(ctx, waiting context.Context, p []byte, offset uint64) (n int, err error) {
	err = h.call(ctx, func(ctx context.Context, inner vfs.Handle) (err error) {
		n, err = inner.ReadAt(ctx, waiting, p, offset)
		return err
	})
	return n, err
}

func (h *mountedHandle) Flush(ctx context.Context, process uint64) error {
	h.mount.springAmbush()
	return h.call(ctx, func(ctx context.Context, inner vfs.Handle) error { return inner.Flush(ctx, process) })
}

func (h *mountedHandle) SetLock(ctx, waiting context.Context, l vfs.Lock) error {
	h.mount.springAmbush()
	return h.call(ctx, func(ctx context.Context, inner vfs.Handle) error { return inner.SetLock(ctx, waiting, l) })
}

func (h *mountedHandle) Close(ctx context.Context) error {
	var closed vfs.Handle
	err := h.call(ctx, func(ctx context.Context, inner vfs.Handle) error {
		closed = inner
		return inner.Close(ctx)
	})
	h.turn <- struct{}{}
	h.released = true
	inner, servedBy := h.inner, h.servedBy
	<-h.turn
	if inner != closed && servedBy.Err() == nil { // The handle was resumed in the background just after this call had failed to.
		err = inner.Close(servedBy)
	}
	m := h.mount
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.handles, h)
	m.freeSlots = append(m.freeSlots, h.slot)
	return err
}
