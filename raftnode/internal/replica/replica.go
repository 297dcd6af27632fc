// Package replica wires the parts of one Raft replica together. It has no lock and no
// goroutine, and after Load it never waits for the disk or the network.
//
// Its owner calls one method at a time. After each event it calls Advance, which returns the work
// to start, and it reports the end of that work as another event. An error that leaves the state
// unknown is a panic (see package fault), after which only Stop and TakeCallbacks may be called.
package replica

import (
	"time"

	"github.com/tlogfs/tlogfs/raftnode/internal/apply"
	"github.com/tlogfs/tlogfs/raftnode/internal/barrier"
	"github.com/tlogfs/tlogfs/raftnode/internal/callback"
	"github.com/tlogfs/tlogfs/raftnode/internal/checkpoint"
	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/deferral"
	"github.com/tlogfs/tlogfs/raftnode/internal/election"
	"github.com/tlogfs/tlogfs/raftnode/internal/fault"
	"github.com/tlogfs/tlogfs/raftnode/internal/membership"
	"github.com/tlogfs/tlogfs/raftnode/internal/proposal"
	"github.com/tlogfs/tlogfs/raftnode/internal/raftlog"
	"github.com/tlogfs/tlogfs/raftnode/internal/rawnode"
	"github.com/tlogfs/tlogfs/raftnode/internal/suspect"
	"github.com/tlogfs/tlogfs/raftnode/internal/writes"
	"github.com/tlogfs/tlogfs/tlog"
)

// Machine is raftnode.Machine, which documents it.
type Machine interface {
	apply.Machine
	Lead()
	Decide(proposal []byte, voters []cluster.ReplicaID) (payload []byte, answer any)
	SegmentBytes() int64
}

// Network is the replica's view of the other nodes. None of its methods waits.
type Network interface {
	cluster.Peers
	deferral.Network
}

// Genesis is how a group begins. Every founding replica must be given the same.
type Genesis struct {
	Voters []cluster.ReplicaID
	Start  tlog.Position
	State  []byte
}

// Config is what a replica is made of.
type Config struct {
	Log     *tlog.Log
	Machine Machine
	Network Network
	// Genesis founds the group if the log is blank. Without it, a blank replica waits for a leader to fill it.
	Genesis *Genesis
	// DistrustedUntil keeps a replica that has just failed from campaigning.
	DistrustedUntil time.Time
	// All the replicas of a node share these.
	Throttle  *raftlog.Throttle
	Unwritten *writes.Gauge
}

// Replica is one node's copy of a Raft group.
type Replica struct {
	log     *tlog.Log
	machine Machine
	node    *rawnode.Node

	storage    *raftlog.Storage
	writes     *writes.Queue
	applier    *apply.Applier
	proposals  *proposal.Queue
	barriers   *barrier.Queue
	elector    *election.Elector
	writer     election.Writer
	guard      *suspect.Guard
	reconciler *membership.Reconciler
	outbox     *outbox
	callbacks  callback.Queue

	// applyWaits says that committed entries cannot be applied until they have been read from the disk.
	applyWaits   bool
	changed      bool // the state or the leader has changed since the last Advance
	ticking      bool
	stalledTicks int // since a waiting request last made progress
	lastUsed     time.Time
	ledTerm      uint64 // the last term in which it took the lead
}

// Load restores a replica's state from the disk and applies the entries that are known to be committed.
func Load(config Config) *Replica {
	r := assemble(config)
	node := r.node
	if start, end := r.log.Bounds(); end.Index > 0 {
		node.Last = end.Index - 1
		node.Hard.Commit = max(node.Hard.Commit, start.Index)
		latest, index, err := checkpoint.Latest(r.log, node.Hard.Commit)
		fault.Must(err)
		r.applier.Restore(latest, index)
		node.Hard.Commit = max(node.Hard.Commit, index)
	}
	node.Start(r.storage)
	if genesis := config.Genesis; genesis != nil && node.Last == 0 {
		founding := checkpoint.Checkpoint{Members: cluster.Members{Voters: genesis.Voters}, State: genesis.State}
		first := founding.First(genesis.Start)
		node.Found(checkpoint.Snapshot(first))
		r.applier.Restore(founding, first.Index)
	}
	if node.SingleVoter() && node.Applied < node.Last {
		r.needLeader() // No other node will come to say that the rest of the log is committed.
	}
	r.handleReadies()
	for r.applyWaits {
		for _, read := range r.storage.TakeReads() {
			read.Run()
			fault.Must(r.ReadDone(read))
		}
	}
	return r
}

func assemble(config Config) *Replica {
	log := config.Log
	node := &rawnode.Node{Self: cluster.ReplicaID(log.Replica()), System: log.ID() == cluster.SystemGroup, Peers: config.Network, Hard: log.HardState()}
	r := &Replica{log: log, machine: config.Machine, node: node}
	r.storage = raftlog.New(log, node, config.Throttle)
	r.applier = apply.New(node, config.Machine)
	r.proposals = proposal.NewQueue(&r.callbacks)
	r.barriers = barrier.NewQueue(node, &r.callbacks)
	r.elector = election.New(node, log, candidate{r}, config.DistrustedUntil)
	r.guard = suspect.NewGuard(log, node.Self)
	r.reconciler = membership.NewReconciler(node)
	r.outbox = &outbox{log: log, node: node, network: config.Network, elector: r.elector, deferred: deferral.New(log.ID(), config.Network)}
	r.writes = writes.NewQueue(log, config.Unwritten, r.outbox.route)
	return r
}

// Stop answers every request that is waiting, and drops the writes that have not begun.
func (r *Replica) Stop(cause error) {
	r.proposals.FailAppended()
	r.proposals.FailUndecided(cause)
	r.barriers.Fail(cause)
	r.writes.Drop()
}

// TakeCallbacks returns the answers that have been reached, for the owner to run with no lock held.
func (r *Replica) TakeCallbacks() callback.Queue { return r.callbacks.Take() }

// StateToSave returns the state for the store's flush, or nil if it is not worth saving.
func (r *Replica) StateToSave() *tlog.Snapshot { return r.applier.StateToSave() }
