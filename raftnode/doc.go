// Package raftnode runs many Raft groups on one node, over one store and one
// link to each other node. docs/raft.md lists its parts and its departures from plain Raft.
//
// A Host is the node. A Group is its replica of one Raft group, loaded when
// first needed. The group's Raft log is a tlog.Log, and its state is a Machine.
//
// A group with nothing to do is not ticked and sends nothing. Links carry one
// heartbeat for the pair of nodes, and a follower trusts its leader for as long
// as that node is alive. Elections happen on demand, when a request finds no leader.
//
// # Goroutines
//
// Groups have no goroutines. Whoever brings a message, a proposal, a tick or a finished write runs
// Raft under the group's lock. The messages and small writes that result are queued, and are
// dispatched when a burst of events ends, so that many groups share each system call.
//
// The journal's writer, the ticker and the links' readers are shared by all groups. They never read a
// segment or load a group, and nobody does either under a group's lock. Entries that are not in memory
// are read on a goroutine of their own. A group is loaded by the caller of Host.Group, or in the
// background while its messages and the proposals of Host.Propose wait in order.
//
// # Locks
//
// Locks are taken in this order:
//
//  1. tlog's Log.writing, which the store's flush holds when it asks a group for its state.
//  2. Group.mu. Nobody holds that of two groups.
//  3. The Machine's own locks.
//  4. The registry's lock.
//  5. tlog's Log.mu and Store.mu, and the locks of the ticker, the hold timer, the repairer and the transport.
//
// # Callbacks
//
// Every function that a caller passes in (Proposal.Done, Proposal.BeforeWait and Barrier's done) and every
// method of Owner runs with none of this package's locks held. Done and done run exactly once, perhaps before
// the call that took them returns, and perhaps on a shared goroutine. So they may call Host.Propose, and any
// method of their group that does not wait for the disk, but must not block. Only the Machine is called
// under a lock, and its documentation says what it may do.
package raftnode
