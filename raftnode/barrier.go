package raftnode

import (
	"encoding/binary"
	"slices"

	"go.etcd.io/raft/v3"
)

// A ReadIndex request that has had no answer for this long is made again.
const readRetryTicks = 4

// barriers batches linearizable reads: all that wait share the next ReadIndex.
type barriers struct {
	waiting    []barrier // for a ReadIndex to be requested
	asking     []barrier // for its answer
	confirmed  []barrier // for their index to be applied
	readSerial uint64
	readTicks  int
}

type barrier struct {
	index   uint64
	decided bool // it guards a leader's decision, and means nothing under another
	done    func(error)
}

// Barrier calls done, under the group's lock, once this replica has applied all
// that was committed before the call. It elects a leader if there is none.
func (g *Group) Barrier(done func(error)) {
	ran := g.run(func() {
		if g.Leader() == 0 && !g.canElect() {
			g.callForElection()
			done(NotLeaderError{})
			return
		}
		g.waiting = append(g.waiting, barrier{done: done})
		g.needLeader()
	})
	if !ran {
		done(g.Err())
	}
}

func (g *Group) requestReadIndex() bool {
	if len(g.waiting) == 0 || len(g.asking) > 0 || g.Leader() == 0 || g.role == raft.StateLeader && !g.ready {
		return false
	}
	g.asking, g.waiting = g.waiting, nil
	g.readSerial++
	g.askReadIndex()
	return true
}

func (g *Group) askReadIndex() {
	if g.readTicks = 0; g.ready && len(g.members.Voters) == 1 {
		g.confirm(g.hard.Commit)
	} else {
		g.raft.ReadIndex(binary.LittleEndian.AppendUint64(nil, g.readSerial))
	}
}

func (g *Group) readIndexKnown(state raft.ReadState) {
	if len(state.RequestCtx) == 8 && binary.LittleEndian.Uint64(state.RequestCtx) == g.readSerial {
		g.confirm(state.Index)
	}
}

func (g *Group) confirm(index uint64) {
	for _, b := range g.asking {
		b.index = max(b.index, index)
		g.confirmed = append(g.confirmed, b)
	}
	g.asking = nil
	g.finishBarriers()
}

func (g *Group) finishBarriers() {
	g.confirmed = slices.DeleteFunc(g.confirmed, func(b barrier) bool {
		if b.index > g.applied {
			return false
		}
		g.stalledTicks = 0
		b.done(nil)
		return true
	})
}

func (g *Group) barriersPending() bool { return len(g.waiting)+len(g.asking)+len(g.confirmed) > 0 }

func (g *Group) takeBarriers() []barrier {
	all := slices.Concat(g.confirmed, g.asking, g.waiting)
	g.waiting, g.asking, g.confirmed = nil, nil, nil
	return all
}

// restartBarriers asks the new leader.
func (g *Group) restartBarriers() {
	for _, b := range g.takeBarriers() {
		if b.decided {
			b.done(NotLeaderError{g.Leader()})
		} else {
			g.waiting = append(g.waiting, b)
		}
	}
}

func (g *Group) failBarriers(err error) {
	for _, b := range g.takeBarriers() {
		b.done(err)
	}
}

// tickBarriers asks again under the same serial, so that a slow answer still counts. A leader's
// heartbeats repeat its question, unless its last follower has been removed meanwhile.
func (g *Group) tickBarriers() {
	repeated := g.role == raft.StateLeader && (!g.ready || len(g.members.Voters) > 1)
	if g.readTicks++; len(g.asking) > 0 && g.readTicks >= readRetryTicks && !repeated {
		g.askReadIndex()
	}
}
