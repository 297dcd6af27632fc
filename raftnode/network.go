package raftnode

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/fxamacker/cbor/v2"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/tlogfs/tlogfs/raftnode/internal/cluster"
	"github.com/tlogfs/tlogfs/raftnode/internal/transport"
	"github.com/tlogfs/tlogfs/tlog"
)

type (
	// Method says what a call asks for. The owner's methods start at FirstOwnerMethod.
	Method = transport.Method
	// Incoming is a call from another node. Its Reply must be called once, and does not block.
	Incoming = transport.Incoming
	// Outgoing is a call that has been sent. Its Wait must follow.
	Outgoing = transport.Outgoing
	// EagerConn is a connection that can be written to without waiting, which saves waking a thread for a few bytes.
	EagerConn = transport.EagerConn
)

const (
	methodTails Method = iota + 1
	methodEntries
	methodFingerprint
	methodOutvoted

	// FirstOwnerMethod is the first method that is the owner's to define.
	FirstOwnerMethod Method = 16
	// Ordered marks methods whose calls carry records, and arrive in the order they were started.
	Ordered = transport.Ordered
)

const (
	// LinkConns is the number of connections in a link.
	LinkConns = transport.LinkConns
	// MaxFrameBytes bounds what a peer can make this node allocate.
	MaxFrameBytes = transport.MaxFrameBytes

	callTimeout = 3 * time.Second
)

// Attach makes a link of connections to a node whose identity the caller has
// checked. It replaces any other link to that node. The result is closed when the link ends.
func (h *Host) Attach(node NodeID, boot uint64, conns [LinkConns]net.Conn) <-chan struct{} {
	return h.transport.Attach(node, boot, conns)
}

// Detach ends the link to a node.
func (h *Host) Detach(node NodeID) { h.transport.Detach(node) }

// Expel ends the link to a node that is no longer a member, and stops counting its clock.
func (h *Host) Expel(node NodeID) {
	h.expelled.Store(node, nil)
	h.transport.Expel(node)
}

// withoutExpelled leaves out the replicas that will never answer again, because their nodes are no longer members.
func (h *Host) withoutExpelled(replicas []ReplicaID) []ReplicaID {
	return slices.DeleteFunc(slices.Clone(replicas), func(replica ReplicaID) bool {
		_, expelled := h.expelled.Load(replica.Node())
		return expelled
	})
}

// Start sends a call. The body must not change afterwards.
func (h *Host) Start(node NodeID, method Method, body []byte) (Outgoing, error) {
	return h.transport.Start(node, method, body)
}

// Broadcast sends every live node a call that wants no reply.
func (h *Host) Broadcast(method Method, body []byte) { h.transport.Broadcast(method, body) }

// Peer returns the state of a node, which may be this one.
func (h *Host) Peer(node NodeID) PeerState { return h.transport.Peer(node) }

// Live reports whether a node is this one or has a link to it.
func (h *Host) Live(node NodeID) bool { return h.Peer(node).Live }

// Full reports whether a node has said that it has no room for records.
func (h *Host) Full(node NodeID) bool { return h.Peer(node).Full }

// LivePeers returns the other nodes that have a link to this one.
func (h *Host) LivePeers() []NodeID { return h.transport.LivePeers() }

// MajorityLive reports whether this node can reach most of these voters.
func (h *Host) MajorityLive(voters []ReplicaID) bool { return cluster.MajorityLive(h, voters) }

// MajorityHasRoom reports whether records can commit among these voters without a full disk's help.
func (h *Host) MajorityHasRoom(voters []ReplicaID) bool { return cluster.MajorityHasRoom(h, voters) }

// MeasureSpace updates whether this node counts as full, which otherwise happens with each heartbeat.
// It may wait for the disk.
func (h *Host) MeasureSpace() { h.transport.MeasureSpace() }

// EstimateSpace is MeasureSpace without a system call. It goes by what has been written since the last measurement.
func (h *Host) EstimateSpace() { h.transport.SetShortage(h.Store.Shortage()) }

// Now is this node's clock, unless that is more than a second from the median of the members' clocks that it has heard.
func (h *Host) Now() time.Time { return h.transport.Now() }

// NotePassed tells Now of a Unix time that has passed. It decides between two clocks that disagree, where there is no third.
func (h *Host) NotePassed(unixNano int64) { h.transport.NotePassed(unixNano) }

// AgreedNanos is the Unix time that the clocks of a majority of so many members have reached, or 0 if too few have been heard.
func (h *Host) AgreedNanos(members int) int64 { return h.transport.AgreedNanos(members) }

// handler is the host as its transport sees it.
type handler struct{ host *Host }

func (h handler) Deliver(group tlog.ID, m *raftpb.Message) { h.host.deliver(group, m) }
func (h handler) Drained()                                 { h.host.dispatch() }
func (h handler) PeerChanged(node NodeID)                  { h.host.Owner.PeerChanged(node) }

func (h handler) Serve(call Incoming) {
	switch call.Method {
	case methodTails:
		go serveCall(call, h.host.tailsOf)
	case methodEntries:
		go serveCall(call, h.host.entriesForRepair)
	case methodFingerprint:
		go serveCall(call, h.host.fingerprintFor)
	case methodOutvoted:
		go serveCall(call, h.host.outvoted)
	default:
		h.host.Owner.Serve(call)
	}
}

// serveCall answers one of this package's own calls, whose requests and replies are CBOR.
func serveCall[Request, Reply any](call Incoming, answer func(Request) Reply) {
	var request Request
	var reply []byte
	if cbor.Unmarshal(call.Body, &request) == nil {
		reply, _ = cbor.Marshal(answer(request)) // The caller takes an empty reply for a failure.
	}
	call.Reply(reply)
}

// call is the other end of serveCall.
func (h *Host) call(ctx context.Context, node NodeID, method Method, request, reply any) error {
	body, err := cbor.Marshal(request)
	if err != nil {
		return err
	}
	outgoing, err := h.Start(node, method, body)
	if err != nil {
		return err
	}
	body, err = outgoing.Wait(ctx, callTimeout)
	if err != nil {
		return err
	}
	return cbor.Unmarshal(body, reply)
}
