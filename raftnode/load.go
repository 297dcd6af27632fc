package raftnode

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/tlogfs/tlogfs/tlog"
)

// load restores the state from the disk and starts Raft. Events wait for it.
func (g *Group) load(genesis *Genesis) {
	defer g.host.dispatch()
	defer close(g.loaded)
	g.machine = g.host.Owner.NewMachine(g.ID())
	g.mu.Lock()
	defer g.mu.Unlock()
	defer g.contain()
	g.storage.group, g.hard, g.readSerial = g, g.log.HardState(), rand.Uint64()
	if start, end := g.log.Bounds(); end.Index > 0 {
		g.last = end.Index - 1
		g.hard.Commit = max(g.hard.Commit, start.Index)
		g.restoreLatest()
		g.hard.Commit = max(g.hard.Commit, g.applied)
	}
	var err error
	g.raft, err = raft.NewRawNode(&raft.Config{
		ID: uint64(g.self()), ElectionTick: electionTicks, HeartbeatTick: heartbeatTicks,
		Storage: &g.storage, Applied: g.applied, AsyncStorageWrites: true,
		MaxSizePerMsg: maxMessageBytes, MaxInflightMsgs: 256, MaxInflightBytes: maxInflightBytes,
		CheckQuorum: true, PreVote: true, DisableProposalForwarding: true, StepDownOnRemoval: true,
		Logger: raftLogger{},
	})
	must(err)
	g.log.SetSnapshotter(g.snapshotForFlush)
	if genesis != nil && g.last == 0 {
		g.found(genesis)
	}
	if len(g.members.Voters) == 1 && g.applied < g.last {
		g.needLeader() // no other node will come to say that the rest is committed
	}
	g.advance()
}

// must stops the group on an error that leaves its state unknown.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

// contain turns a panic into the end of this one group. Raft panics on any storage error.
func (g *Group) contain() {
	cause := recover()
	if cause == nil {
		return
	}
	err, _ := cause.(error)
	if _, bug := cause.(runtime.Error); bug || err == nil {
		err = fmt.Errorf("%v\n%s", cause, debug.Stack())
	}
	if g.host.Store.Err() == nil && !errors.Is(err, tlog.ErrClosed) {
		g.host.Logger.Error("a replica stopped and will be loaded again", "log", g.ID(), "error", err)
	}
	g.host.RepairSoon(g.log, err)
	g.host.noteFault(g.ID())
	g.stopLocked(fmt.Errorf("%w: %w", ErrNoReplica, err))
	g.forgetWhenWritten(faultPause)
}

func (g *Group) stop(cause error) {
	g.mu.Lock()
	defer g.unlock()
	g.stopLocked(cause)
	g.unloading = false
}

func (g *Group) stopLocked(cause error) {
	if !g.failure.CompareAndSwap(nil, &cause) {
		return
	}
	g.ready = false
	g.lead.Store(0)
	g.failProposed()
	g.failQueued(cause)
	g.failBarriers(cause)
	g.host.forgetUnwritten(g.unwritten)
	g.unwritten = nil
	g.host.setAwake(g, false)
	g.announce()
}

func (g *Group) unloadIfIdle() {
	<-g.loaded
	g.mu.Lock()
	defer g.unlock()
	if g.Err() != nil || g.ticking || g.writing || g.ID() == SystemGroup || time.Since(g.lastUsed) < unloadAfter {
		return
	}
	g.stopLocked(ErrNoReplica)
	g.log.SetSnapshotter(nil)
	g.host.forget(g)
}

// forgetWhenWritten lets a failed group be loaded again, but not beside a write of its own.
func (g *Group) forgetWhenWritten(pause time.Duration) {
	if g.unloading = true; g.writing {
		return
	}
	time.AfterFunc(pause, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.unloading && !g.writing {
			g.host.forget(g)
		}
	})
}

// raftLogger passes on only what Raft cannot survive, as a panic that stops the one group.
type raftLogger struct{}

func (raftLogger) Debug(...any)                   {}
func (raftLogger) Debugf(string, ...any)          {}
func (raftLogger) Info(...any)                    {}
func (raftLogger) Infof(string, ...any)           {}
func (raftLogger) Warning(...any)                 {}
func (raftLogger) Warningf(string, ...any)        {}
func (raftLogger) Error(...any)                   {}
func (raftLogger) Errorf(string, ...any)          {}
func (l raftLogger) Fatal(v ...any)               { l.Panic(v...) }
func (l raftLogger) Fatalf(f string, v ...any)    { l.Panicf(f, v...) }
func (raftLogger) Panic(v ...any)                 { panic(errors.New(fmt.Sprint(v...))) }
func (raftLogger) Panicf(format string, v ...any) { panic(fmt.Errorf(format, v...)) }
