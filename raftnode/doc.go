// Package raftnode runs many Raft groups on one node, over one store and one
// link to each other node.
//
// A Host is the node. A Group is its replica of one Raft group, loaded when
// first needed; the group's Raft log is a tlog.Log, and its state a Machine.
// Groups have no goroutines: whoever brings a message, a proposal or a finished
// write runs Raft under the group's lock, and answers proposals after unlocking.
// The messages and small writes that result are queued, and dispatched when a
// burst of events ends, so that many groups share each system call. Whoever steps
// a group must dispatch before it waits for the disk or the network.
//
// A group with nothing to do is not ticked and sends nothing. Links carry one
// heartbeat for the pair of nodes, and a follower trusts its leader for as long
// as that node is alive. Elections happen on demand, when a request finds no leader.
//
// Locks are taken in this order: Group.mu, the Machine's own, Host.mu, lane.mu.
package raftnode
