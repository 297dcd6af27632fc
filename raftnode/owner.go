package raftnode

import "github.com/tlogfs/tlogfs/tlog"

// Machine is a group's replicated state.
//
// Its methods are called one at a time: while the group loads, and from then on under the group's lock,
// often on a goroutine that all groups share. They may take locks of their own that nobody holds while calling
// a Group, and may call the Host's Now, EstimateSpace, Peer, Live, Full, LivePeers, MajorityLive and
// MajorityHasRoom. They must not call anything else in this package, read a log, or wait for another goroutine.
// An error or a panic stops the replica, which is later loaded again.
type Machine interface {
	// Restore replaces the state with one that Snapshot returned.
	Restore(state []byte) error
	// Snapshot returns the state as applied.
	Snapshot() []byte
	// Apply runs a committed payload. It may read no clock, random source or network.
	Apply(payload []byte) (result any, err error)
	// Lead announces that this replica leads, and has applied its whole log.
	Lead()
	// Decide judges a proposal against the state after every entry decided so
	// far, committed or not. It returns the payload to append, or else the answer.
	Decide(proposal []byte, voters []ReplicaID) (payload []byte, answer any)
	// SegmentBytes is the size at which the next segment should begin.
	SegmentBytes() int64
}

// Owner tells a Host which groups exist and serves the calls of other nodes.
type Owner interface {
	// Placement returns this node's replica of a group that is not on its disk
	// yet, or 0. With no genesis, the replica waits for a leader to fill it.
	Placement(group tlog.ID) (ReplicaID, *Genesis)
	// NewMachine returns the machine for a group that is about to be loaded.
	NewMachine(group tlog.ID) Machine
	// Serve runs on the link's reader, so it must not block, and must use Host.Propose and not Host.Group. It owns the call's body.
	Serve(call Incoming)
	// PeerChanged reports that a link came up or went down, or that a full node has room again. It must not block.
	PeerChanged(node NodeID)
}
