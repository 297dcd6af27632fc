package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine"
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
	"github.com/tlogfs/tlogfs/engine/vfs"
)

// hostSilence is how long a node keeps the handles of a host that it does not hear.
const hostSilence = 10 * time.Second

// startMounts makes the plan's mounts, which last until stop is called.
func (r *run) startMounts() (stop func()) {
	life, stop := context.WithCancel(context.Background())
	d := r.dice("mounts")
	for i := range r.Hosts + r.MemberMounts {
		m := &mount{run: r, handles: map[*mountedHandle]struct{}{}}
		m.process = &process{ctx: life, mount: m}
		m.numbers.Store(uint64(i+1) << 32)
		if i < r.Hosts {
			m.host = r.newHost(fmt.Sprint("h", i+1))
			m.process.name = m.host.name
			r.background.Go(func() { m.host.supervise(life) })
		} else {
			m.member = pick(d, r.nodes[:r.Founders]...)
			m.process.name = m.member.name + "'s mount"
		}
		r.background.Go(m.resumeInEachDaemon)
		r.mounts = append(r.mounts, m)
	}
	return stop
}

// files returns the file system of a node's process, or of a mount.
func (p *process) files() vfs.FileSystem {
	if p.mount != nil {
		return p.mount
	}
	return p.engine.FileSystem()
}

// mounted returns the client that makes this one's system calls: through its mount if it has one, and otherwise straight on its node.
func (c *client) mounted() *client {
	if c.mount == nil {
		return c
	}
	return &client{run: c.run, label: c.label, dice: c.dice, via: c.mount.process, mount: c.mount}
}

// steadySince returns the time since which every node has been running, with a link to every other. That is now if one is not.
func (r *run) steadySince() time.Time {
	var latest time.Time
	for _, a := range r.nodes {
		p := a.running()
		if p == nil && a.hasStarted() {
			return time.Now()
		}
		if p == nil {
			continue
		}
		latest = later(latest, p.started)
		for _, b := range r.nodes {
			if b.hasStarted() {
				latest = later(latest, r.network.linkedAt(a.name, b.name))
			}
		}
	}
	return latest
}

func later(a, b time.Time) time.Time {
	return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare)
}

// countedAfter returns a time such that the nodes must have kept, without a break, each handle and lock that a mount has got since.
// A host's own faults are no excuse until it may have been silent for too long.
func (r *run) countedAfter() time.Time {
	return later(r.steadySince(), time.Now().Add(3*time.Second-hostSilence))
}

func (r *run) countedSince(since time.Time) bool { return r.countedAfter().Before(since) }

// vacate removes or renames the file that has a name, as the kernel and package fs do: it looks the name up, says
// which file it means, and begins again if another has taken the name meanwhile.
func (c *client) vacate(op nameOp, call func(context.Context, vfs.FileSystem) error) error {
	for {
		if c.mount != nil {
			var err error
			if op.log, err = c.lookupName(op.name); err != nil {
				return errcode.Busy.New("the change was not sent: %v", err)
			}
		}
		_, err := c.change(&op, func(ctx context.Context, files vfs.FileSystem) error {
			return call(vfs.WithAttempt(ctx, vfs.Attempt{Subject: op.log}), files)
		})
		if c.mount == nil || !errors.Is(err, errcode.Deleted) {
			return err
		}
	}
}

// mountFaults are the faults that only a run with mounts has.
func (m *nemesis) mountFaults() []func() {
	if len(m.mounts) == 0 {
		return nil
	}
	faults := []func(){m.ambush, m.ambush, m.ambush}
	if m.Hosts > 0 {
		faults = append(faults, m.killHostDaemon, m.partitionHost, m.partitionHost)
	}
	return faults
}

func (m *nemesis) anyHost() *mount { return pick(m.dice, m.mounts[:m.Hosts]...) }

func (m *nemesis) killHostDaemon() { m.anyHost().killDaemon(m.faultLength()) }

func (m *nemesis) partitionHost() {
	nodes := pick(m.dice, []*node{m.anyNode()}, []*node{m.anyNode(), m.anyNode()}, m.nodes)
	m.undoLater(m.cutOff(m.anyHost().host.name, nodes, pick(m.dice, outbound, inbound, outbound|inbound)))
}

// ambush has a fault strike during each mount's next change or write, which one at a random time seldom does.
func (m *nemesis) ambush() {
	for _, target := range m.mounts {
		delay, length, n := m.dice.duration(0, 12*time.Millisecond), m.faultLength(), m.anyNode()
		strike := func() { target.killDaemon(length / 2) }
		if target.host != nil && m.dice.oneIn(2) {
			cut := pick(m.dice, outbound, inbound, outbound|inbound)
			strike = func() { m.isolateFromHost(target.host, n, cut, length) }
		}
		target.setAmbush(func() {
			time.Sleep(delay)
			strike()
		})
	}
}

// isolateFromHost cuts a node off from a host and from the other nodes, so that it may finish a call long after the host has made it again.
func (r *run) isolateFromHost(h *host, n *node, directions direction, length time.Duration) {
	first, undoFirst := r.cutOff(h.name, []*node{n}, directions)
	second, undoSecond := r.cutOff(n.name, r.nodes, outbound|inbound)
	r.log("FAULT %s and %s, for %v", first, second, length)
	time.Sleep(length)
	undoFirst()
	undoSecond()
}

// writeAcrossRotations has a write go to the successor of the log that its handle knows, and be retried once that has been rotated too.
func (c *client) writeAcrossRotations(log engine.ID) {
	f := c.openToAppend(log)
	if f == nil {
		return
	}
	defer f.close()
	rotator := c.elsewhere()
	rotateHead := func() {
		if head, _ := rotator.lookupName(f.seen.name); head != 0 && rotator.move() {
			rotator.rotateTo(head, rotator.freeName())
		}
	}
	rotateHead()
	if serving := f.handle.(*mountedHandle).servingNode(); serving != "" && c.dice.oneIn(2) {
		f.writeThroughIsolated(serving, rotateHead)
		return
	}
	delay := c.dice.duration(0, 30*time.Millisecond)
	var faults sync.WaitGroup
	defer faults.Wait()
	faults.Go(func() {
		time.Sleep(delay)
		c.mount.killDaemon(300 * time.Millisecond)
		time.Sleep(50 * time.Millisecond)
		rotateHead()
	})
	_ = f.send(f.newAppend())
	_ = f.send(f.newAppend())
}

// writeThroughIsolated leaves a write's first attempt on a node that is cut off, until the host has made it again and meanwhile has returned.
func (f *openFile) writeThroughIsolated(node string, meanwhile func()) {
	c := f.client
	what, rejoin := c.cutOff(node, c.nodes, outbound|inbound)
	defer rejoin()
	c.log("FAULT %s, during a write", what)
	_ = f.send(f.newAppend())
	meanwhile()
}

// freeName returns a name that was free a moment ago, if there is one.
func (c *client) freeName() name {
	entries, _ := c.list()
	for i := range len(directory{}) {
		if !slices.ContainsFunc(entries, func(e meta.Entry) bool { return e.Name == name(i).String() }) {
			return name(i)
		}
	}
	return c.anyName()
}

// vanish takes the client's machine away until its lock has lapsed. A host that is paused looks the same to the nodes as one that is cut off.
func (c *client) vanish() (comeBack func()) {
	var what string
	absence := lockGrace
	switch {
	case c.mount == nil:
		what, comeBack = c.cutOff(c.via.name, c.nodes, outbound|inbound)
	case c.mount.host == nil:
		what, comeBack = c.cutOff(c.mount.member.name, c.nodes, outbound|inbound)
	default:
		what, comeBack = c.cutOff(c.mount.host.name, c.nodes, outbound|inbound)
		absence = hostSilence
	}
	c.log("FAULT %s, until the lock is lost", what)
	if c.mount != nil && c.dice.oneIn(2) {
		c.mount.killDaemon(absence)
	}
	time.Sleep(absence)
	return comeBack
}

// checkHandles requires that no node keeps a handle that its mount has closed, or has resumed elsewhere.
func (r *run) checkHandles() error {
	for _, n := range r.nodes {
		if p := n.running(); p != nil && p.engine.Stats().Handles > 0 {
			return fmt.Errorf("%s has %d handles", n.name, p.engine.Stats().Handles)
		}
	}
	return nil
}
