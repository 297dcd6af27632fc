package raftnode

import (
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/callback"
	"github.com/tlogfs/tlogfs/raftnode/internal/fault"
	"github.com/tlogfs/tlogfs/raftnode/internal/raftlog"
	"github.com/tlogfs/tlogfs/raftnode/internal/replica"
	"github.com/tlogfs/tlogfs/raftnode/internal/writes"
)

// run handles one event and dispatches what results. It reports false, without calling event, if the group has stopped.
func (g *Group) run(event func()) (ran bool) {
	defer g.host.dispatch()
	return g.step(event)
}

// step is run, but leaves messages and small writes queued, for the caller to dispatch with those of other events.
func (g *Group) step(event func()) (ran bool) {
	direct, ran := g.stepKeepingWrite(event)
	if direct != nil {
		go g.write(direct)
	}
	return ran
}

// stepKeepingWrite runs an event under the group's lock, and starts the work that follows from it. Unlike step, it
// returns the batch, if any, that the journal could not take. The caller must pass that to write.
func (g *Group) stepKeepingWrite(event func()) (direct writes.Batch, ran bool) {
	<-g.loaded
	g.mu.Lock()
	defer g.unlock()
	defer g.containPanic()
	if g.Err() != nil {
		return nil, false
	}
	ran = true // The result must say so even after a panic, since stopping the group answers the event's request.
	event()
	return g.start(g.replica.Advance()), ran
}

// unlock releases the group's lock, and then runs the callbacks that fell due under it.
func (g *Group) unlock() {
	var callbacks callback.Queue
	if g.replica != nil {
		callbacks = g.replica.TakeCallbacks()
	}
	g.mu.Unlock()
	callbacks.Run()
}

// start begins the work that the replica has asked for, except a write that the journal cannot take, which it returns.
func (g *Group) start(work replica.Work) (direct writes.Batch) {
	if work.Changed {
		g.lead.Store(uint64(g.replica.Lead()))
		g.singleVoter.Store(len(g.replica.Members().Voters) == 1)
		g.notifyWatchers()
	}
	for _, read := range work.Reads {
		g.host.workers.Go(func() { g.read(read) })
	}
	if work.CompareTails {
		go g.compareTails(g.replica.Members().Voters)
	}
	if work.StartTicking {
		g.host.ticker.add(g)
	}
	if work.StartHoldTimer {
		g.host.holdTimer.add(g)
	}
	if work.Write == nil {
		return nil
	}
	batch := work.Write
	queued := batch.Queue(g.log, func(err error) { g.writeDone(batch, err) })
	g.writing = true
	if queued {
		return nil
	}
	return batch
}

// write makes a batch durable on the caller's goroutine.
func (g *Group) write(batch writes.Batch) {
	g.writeDone(batch, batch.Write(g.log))
	g.host.dispatch()
}

// writeDone tells the replica that a batch is durable, which releases the acknowledgements that waited for it.
// The caller must send them: write calls Host.dispatch, and the journal calls Transport.Flush through Store.AfterSync.
func (g *Group) writeDone(batch writes.Batch, err error) {
	g.host.unwritten.Release(batch)
	ran := g.step(func() {
		g.writing = false
		fault.Must(err)
		g.replica.WriteDone(batch)
	})
	if !ran {
		g.writeDoneWhileStopped()
	}
}

// read fetches entries that Raft has asked for, on a goroutine of its own.
func (g *Group) read(read *raftlog.Read) {
	read.Run()
	var err error
	g.run(func() { err = g.replica.ReadDone(read) })
	g.host.RepairSoon(g.log, err)
}

// receive steps a message from another replica. The caller must dispatch.
func (g *Group) receive(m *raftpb.Message) {
	g.step(func() {
		if g.checkLeader(m) {
			g.replica.Receive(m)
		}
	})
}

// tick steps a tick. The caller must dispatch.
func (g *Group) tick() {
	g.step(func() {
		if !g.replica.Tick() {
			g.host.ticker.remove(g)
		}
	})
}

// sendHeldAppends queues the appends that were held for deferred followers. The caller must flush the transport.
func (g *Group) sendHeldAppends() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.replica.HoldTimerExpired()
}
