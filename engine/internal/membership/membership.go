// Package membership joins what the catalogue says about the cluster's nodes with what
// this node's links say: who is up, who is lost, and who has room for a new log.
//
// It has no lock and no goroutine, and needs no quorum.
package membership

import (
	"cmp"
	"slices"
	"time"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Links is what this node's connections say about each node, itself included.
type Links interface {
	Peer(node raftnode.NodeID) raftnode.PeerState
	// MeasureSpace updates whether this node counts as full.
	MeasureSpace()
}

// Catalog is the replicated list of members.
type Catalog interface {
	AllMembers() []catalog.Member
	Load(node raftnode.NodeID) int
}

// Config describes this node.
type Config struct {
	Self raftnode.NodeID
	Name string
	// Seeds stand in for the members until this node has received the catalogue.
	Seeds []catalog.Member
	// StoppedOnPurpose says that this node's last run ended with a clean stop.
	StoppedOnPurpose               bool
	FailureGrace, MaintenanceGrace time.Duration
}

// View is the cluster's nodes as this node sees them.
type View struct {
	config  Config
	links   Links
	catalog Catalog
}

// New returns a view.
func New(config Config, links Links, members Catalog) *View { return &View{config, links, members} }

// Self is this node.
func (v *View) Self() raftnode.NodeID { return v.config.Self }

// Peer returns the state of the link to a node.
func (v *View) Peer(node raftnode.NodeID) raftnode.PeerState { return v.links.Peer(node) }

// All returns every member there has been, removed ones too, in order of id.
func (v *View) All() []catalog.Member {
	if members := v.catalog.AllMembers(); len(members) >= len(v.config.Seeds) {
		return members
	}
	return v.config.Seeds
}

// Current returns the members that have not been removed.
func (v *View) Current() []catalog.Member { return catalog.NotRemoved(v.All()) }

// Member returns the zero Member for a node that this one has not heard of.
func (v *View) Member(node raftnode.NodeID) catalog.Member { return catalog.MemberByID(v.All(), node) }

// Name returns a node's name.
func (v *View) Name(node raftnode.NodeID) string {
	if node == v.config.Self {
		return v.config.Name
	}
	return v.Member(node).Name
}

// DownFor is how long this node has been without a link to another.
func (v *View) DownFor(node raftnode.NodeID) time.Duration {
	peer := v.Peer(node)
	if peer.Live {
		return 0
	}
	return time.Since(cmp.Or(peer.Since, v.Peer(v.config.Self).Since))
}

// Grace is how long a node may be away before its replicas count as lost.
func (v *View) Grace(m catalog.Member) time.Duration {
	peer := v.Peer(m.ID)
	// When a whole cluster is stopped, the last nodes have no quorum to record that they stop on purpose.
	stoppedTogether := peer.Since.IsZero() && v.config.StoppedOnPurpose
	if m.Stopped || peer.Leaving || stoppedTogether {
		return v.config.MaintenanceGrace
	}
	return v.config.FailureGrace
}

// Lost reports whether a node has been away for longer than its grace.
func (v *View) Lost(m catalog.Member) bool {
	return !v.Peer(m.ID).Live && v.DownFor(m.ID) >= v.Grace(m)
}

// Health is one word for a node's state: up, full, lost, stopped or down.
func (v *View) Health(m catalog.Member) string {
	switch peer := v.Peer(m.ID); {
	case peer.Full:
		return "full"
	case peer.Live:
		return "up"
	case v.Lost(m):
		return "lost"
	case m.Stopped || peer.Leaving:
		return "stopped"
	}
	return "down"
}

// QuorumFor is how long this node has had links to a majority of some replicas.
func (v *View) QuorumFor(replicas []raftnode.ReplicaID) time.Duration {
	var upFor []time.Duration
	for _, replica := range replicas {
		if peer := v.Peer(replica.Node()); peer.Live {
			upFor = append(upFor, time.Since(peer.Since))
		}
	}
	if len(upFor) <= len(replicas)/2 {
		return 0
	}
	slices.Sort(upFor)
	return upFor[len(upFor)-1-len(replicas)/2]
}

// LostForGood reports whether so many of a log's nodes have been removed that it can never have a quorum again.
func (v *View) LostForGood(p *catalog.Placement) bool { return p.LostForGood(v.All()) }

// AnyFull reports whether some member has no room for records.
func (v *View) AnyFull() bool {
	return slices.ContainsFunc(v.All(), func(m catalog.Member) bool { return v.Peer(m.ID).Full })
}

// lacking returns what one of the full members has run out of.
func (v *View) lacking() (lacks disk.Resource) {
	for _, m := range v.All() {
		lacks = max(lacks, v.Peer(m.ID).Lacks)
	}
	return lacks
}

// Candidates returns the nodes that a new log may be placed on. It refuses if too few have
// room for a majority of the log's replicas, because asking the catalogue would take room too.
func (v *View) Candidates(replicas int) (c catalog.Candidates, err error) {
	v.links.MeasureSpace() // Room may have been made since the last heartbeat.
	for _, m := range v.catalog.AllMembers() {
		switch peer := v.Peer(m.ID); {
		case m.State >= catalog.Removing || v.Lost(m):
		case !takesReplicas(peer):
			c.Away = append(c.Away, m.ID)
		case m.ID == v.config.Self:
			c.Live = slices.Insert(c.Live, 0, m.ID)
		default:
			c.Live = append(c.Live, m.ID)
		}
	}
	if len(c.Live) <= min(len(c.Live)+len(c.Away), replicas)/2 && v.AnyFull() {
		return c, errcode.NoSpace.New("too many nodes have run out of %v", v.lacking())
	}
	return c, nil
}

// Replacement returns the least loaded node that could take a new replica of a log, or 0.
func (v *View) Replacement(p *catalog.Placement) (best raftnode.NodeID) {
	for _, m := range v.catalog.AllMembers() {
		able := m.State == catalog.Active && p.On(m.ID) == 0 && takesReplicas(v.Peer(m.ID))
		if able && (best == 0 || v.catalog.Load(m.ID) < v.catalog.Load(best)) {
			best = m.ID
		}
	}
	return best
}

func takesReplicas(peer raftnode.PeerState) bool { return peer.Live && !peer.Full && !peer.Leaving }
